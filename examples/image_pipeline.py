"""Prepares batches of images on a device, with a function that is written for one image.

`prefetch` moves the next batch while this one is worked on, `vectorize` runs the function where the
batch is, and `profile` shows what that took.
"""

import numpy as np

import mxstore as mxs

BATCHES = 8
BATCH_SHAPE = (64, 72, 72, 3)
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)


def prepare(image, mirrored):
    """Turns a 72x72x3 image of bytes into 3x32x32 normalised floats."""
    cropped = image[4:-4, 4:-4]
    pixels = np.where(mirrored, cropped[:, ::-1], cropped).astype(np.float32) / 255
    halved = pixels.reshape(32, 2, 32, 2, 3).mean(axis=(1, 3))
    return ((halved - MEAN) / STD).transpose(2, 0, 1)


def load_batches():
    # Random choices are made out here, one for each image, and passed in.
    random = np.random.default_rng(0)
    for _ in range(BATCHES):
        yield random.integers(0, 256, BATCH_SHAPE, np.uint8), random.random(BATCH_SHAPE[0]) < 0.5


def main():
    device = mxs.InterpreterDevice("64MiB", bandwidth="2GB")
    prepare_batch = mxs.vectorize(prepare, strict=True)
    print(prepare_batch.explain(*mxs.transfer(next(load_batches()), device)))

    with mxs.profile() as profile:
        prepared = [
            prepare_batch(images, mirrored).to("host").numpy()
            for images, mirrored in mxs.prefetch(load_batches(), device)
        ]

    for batch, result in zip(load_batches(), prepared, strict=True):
        expected = np.stack([prepare(*example) for example in zip(*batch, strict=True)])
        np.testing.assert_allclose(result, expected, atol=1e-5, equal_nan=False)
    peak = profile.peak(device)
    print(f"\nThe results match a loop's. {device} peaked at {peak.nbytes / 2**20:.1f} MiB:")
    for site in peak.sites:
        print(f"  {site.nbytes / 2**20:4.1f} MiB from line {site.line} of {site.filename}")


if __name__ == "__main__":
    main()
