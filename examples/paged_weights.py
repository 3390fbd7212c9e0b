"""Runs a model that does not fit on its device, by paging the weights through two slots.

While one stream computes a layer from one slot, another uploads the next layer into the other.
The device has ordering="explicit", so it supplies no wait by itself, as CUDA would not: remove
either `wait` below, and it raises RaceError.
"""

import numpy as np

import mxstore as mxs

LAYERS = 16
WIDTH = 512
BATCH = 64


def layer(inputs, weights, outputs):
    np.tanh(inputs @ weights, out=outputs)


def run_paged(batch, layers, device):
    upload, compute = device.stream(), device.stream()
    slots = [mxs.empty((WIDTH, WIDTH), "float32", device) for _ in range(2)]
    vacated = [compute.record() for _ in slots]
    inputs = mxs.transfer(batch, device, stream=compute)
    outputs = mxs.empty(batch.shape, "float32", device)

    for index, weights in enumerate(layers):
        turn = index % len(slots)
        upload.wait(vacated[turn])  # The layer before last must be done with this slot.
        mxs.copy(slots[turn], weights, stream=upload)
        compute.wait(upload.record())  # The weights must have arrived.
        compute.launch(layer, reads=[inputs, slots[turn]], writes=[outputs])
        vacated[turn] = compute.record()
        inputs, outputs = outputs, inputs

    result = inputs.to("host", stream=compute)
    compute.synchronize()
    return result.numpy()


def main():
    random = np.random.default_rng(0)
    layers = random.standard_normal((LAYERS, WIDTH, WIDTH), np.float32) / WIDTH**0.5
    batch = random.standard_normal((BATCH, WIDTH), np.float32)
    device = mxs.InterpreterDevice("4MiB", bandwidth="1GB", check=True, ordering="explicit")

    result = run_paged(batch, layers, device)

    expected = batch
    for weights in layers:
        expected = np.tanh(expected @ weights)
    np.testing.assert_allclose(result, expected, atol=1e-5, equal_nan=False)
    peak = mxs.stats(device).peak_bytes_in_use
    print(
        f"{layers.nbytes / 2**20:.0f} MiB of weights ran in {peak / 2**20:.2f} MiB of {device}, "
        "and the result matches NumPy's."
    )


if __name__ == "__main__":
    main()
