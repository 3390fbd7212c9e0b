"""NumPy programs, from 8 elements to hundreds of MiB.

Some spend their time on large temporaries, some in compiled libraries and some in the interpreter.
The last two kinds have nothing to gain from an allocator, and are here to show what they lose.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

Step = Callable[[], np.ndarray]


def stencil() -> Step:
    """Heat diffusion on a 1000x1000 grid: 8 MB temporaries."""
    start = np.random.default_rng(0).random((1000, 1000))

    def step() -> np.ndarray:
        grid = start.copy()
        for _ in range(4):
            inner = grid[1:-1, 1:-1]
            around = grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]
            grid[1:-1, 1:-1] = inner + 0.1 * (around - 4 * inner)
        return grid

    return step


def normalise() -> Step:
    """Standardises and clips a feature matrix of 128 MiB."""
    features = np.random.default_rng(0).random((1 << 17, 256), dtype=np.float32)

    def step() -> np.ndarray:
        scores = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-6)
        return np.clip(scores, -1.5, 1.5).mean(axis=0)

    return step


def softmax() -> Step:
    """Softmax and entropy of 256 rows of logits over a 32,000-word vocabulary: 31 MiB."""
    logits = np.random.default_rng(0).random((256, 32_000), dtype=np.float32) * 10

    def step() -> np.ndarray:
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities = weights / weights.sum(axis=1, keepdims=True)
        return -(probabilities * np.log(probabilities)).sum(axis=1)

    return step


def images() -> Step:
    """Crops, flips, scales and normalises 720p frames, one at a time."""
    frames = np.random.default_rng(0).integers(0, 256, (4, 720, 1280, 3), dtype=np.uint8)
    mean = np.array([0.485, 0.456, 0.406], np.float32)
    deviation = np.array([0.229, 0.224, 0.225], np.float32)

    def preprocess(frame: np.ndarray) -> np.ndarray:
        image = frame[:, 280:1000][:, ::-1].astype(np.float32) / 255
        return np.ascontiguousarray(((image - mean) / deviation).transpose(2, 0, 1))

    return lambda: np.array([preprocess(frame).mean(axis=(1, 2)) for frame in frames])


def collate() -> Step:
    """Stacks shuffled 3x224x224 samples into batches of 64 (37 MiB) and scales them."""
    random = np.random.default_rng(0)
    samples = list(random.integers(0, 256, (128, 3, 224, 224), dtype=np.uint8))
    batches = random.permutation(len(samples)).reshape(-1, 64)

    def step() -> np.ndarray:
        means = []
        for indices in batches:
            batch = np.stack([samples[index].astype(np.float32) / 255 for index in indices])
            means.append(batch.mean(axis=(1, 2, 3)))
        return np.concatenate(means)

    return step


def dataframe() -> Step:
    """pandas column arithmetic, a filter and a group-by on a million rows."""
    import pandas as pd

    random, rows = np.random.default_rng(0), 1_000_000
    sales = pd.DataFrame(
        {
            "store": random.integers(0, 500, rows),
            "quantity": random.integers(1, 20, rows),
            "price": random.random(rows) * 100,
            "discount": random.random(rows) * 0.3,
        }
    )

    def step() -> np.ndarray:
        table = sales.assign(revenue=sales.price * sales.quantity * (1 - sales.discount))
        table["margin"] = (table.revenue - 0.6 * table.price * table.quantity) / table.revenue
        return table[table.margin > 0.2].groupby("store").revenue.sum().to_numpy()

    return step


def sklearn_pipeline() -> Step:
    """Fits scikit-learn's scaler, PCA and ridge regression on 40,000x64, and predicts."""
    from sklearn.decomposition import PCA
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    random = np.random.default_rng(0)
    features = random.random((40_000, 64)) @ random.random((64, 64))
    target = features @ random.random(64) + random.random(len(features))

    def step() -> np.ndarray:
        model = make_pipeline(StandardScaler(), PCA(16, random_state=0), Ridge())
        return model.fit(features, target).predict(features)

    return step


def scipy_filters() -> Step:
    """Blurs a 1024x1024 image with SciPy, finds its edges and takes their spectrum."""
    from scipy import fft, ndimage

    image = np.random.default_rng(0).random((1024, 1024))

    def step() -> np.ndarray:
        smooth = ndimage.gaussian_filter(image, 2)
        edges = np.hypot(ndimage.sobel(smooth, 0), ndimage.sobel(smooth, 1))
        return np.abs(fft.rfft2(edges))

    return step


def pairwise() -> Step:
    """Nearest neighbours from a 1,000x5,000 distance matrix (38 MiB)."""
    random = np.random.default_rng(0)
    queries, points = random.random((1000, 32)), random.random((5000, 32))

    def step() -> np.ndarray:
        squares = (queries**2).sum(axis=1)[:, None] + (points**2).sum(axis=1)
        distances = np.sqrt(np.maximum(squares - 2 * queries @ points.T, 0))
        return distances.min(axis=1)

    return step


def zeros_dense() -> Step:
    """Overlap-add into accumulators from `np.zeros` (32 MiB each), every element written."""
    tile = np.random.default_rng(0).random((512, 512))

    def step() -> np.ndarray:
        total, weight = np.zeros((2048, 2048)), np.zeros((2048, 2048))
        for top in range(0, 1537, 384):
            for left in range(0, 1537, 384):
                total[top : top + 512, left : left + 512] += tile
                weight[top : top + 512, left : left + 512] += 1
        total /= weight
        return total.sum(axis=0)

    return step


def zeros_sparse() -> Step:
    """A 256 MiB `np.zeros` buffer sized for the worst case, of which about 1% is used."""
    events = np.random.default_rng(0).random((40_000, 8))

    def step() -> np.ndarray:
        log = np.zeros((1 << 22, 8))
        used = 0
        for chunk in np.split(events, 40):
            log[used : used + len(chunk)] = chunk
            used += len(chunk)
        return log[: used + 1].sum(axis=0)

    return step


def growing() -> Step:
    """Appends to an array with `np.concatenate` until it holds 12 MiB: no size comes twice."""
    chunk = np.random.default_rng(0).random((250, 64))

    def step() -> np.ndarray:
        rows = np.empty((0, 64))
        for index in range(100):
            rows = np.concatenate([rows, chunk + index])
        return rows.sum(axis=0)

    return step


def ragged() -> Step:
    """Audio clips of random lengths (4 KiB to 8 MiB), some kept for a while in a cache."""
    random = np.random.default_rng(0)
    recording = random.random(1 << 21, dtype=np.float32) - 0.5
    lengths = (2 ** random.uniform(10, 21, 100)).astype(int).tolist()
    slots = random.integers(0, 16, len(lengths)).tolist()

    def step() -> np.ndarray:
        cache, energies = {}, []
        for length, slot in zip(lengths, slots, strict=True):
            clip = recording[:length]
            emphasised = clip[1:] - 0.97 * clip[:-1]
            cache[slot] = emphasised / np.abs(emphasised).max()
            energies.append((cache[slot] ** 2).mean())
        return np.array(energies)

    return step


def kilobytes() -> Step:
    """Trains a two-layer network by hand on batches of 32: arrays of 2 to 32 KiB."""
    random = np.random.default_rng(0)
    inputs, targets = random.random((100, 32, 64)), random.random((100, 32, 8))
    start = random.normal(0, 0.1, (64, 64)), random.normal(0, 0.1, (64, 8))

    def step() -> np.ndarray:
        first, second = start
        for batch, wanted in zip(inputs, targets, strict=True):
            hidden = np.maximum(batch @ first, 0)
            error = (hidden @ second - wanted) / len(batch)
            first = first - 0.01 * (batch.T @ ((error @ second.T) * (hidden > 0)))
            second = second - 0.01 * (hidden.T @ error)
        return second

    return step


def tiny() -> Step:
    """Integrates eight damped oscillators: every array has 8 elements."""
    stiffness = np.linspace(1, 2, 8)

    def step() -> np.ndarray:
        position, velocity = np.ones(8), np.zeros(8)
        for _ in range(2000):
            velocity = velocity - 0.01 * (stiffness * position + 0.05 * velocity)
            position = position + 0.01 * velocity
        return position

    return step


WORKLOADS = [
    stencil,
    normalise,
    softmax,
    images,
    collate,
    dataframe,
    sklearn_pipeline,
    scipy_filters,
    pairwise,
    zeros_dense,
    zeros_sparse,
    growing,
    ragged,
    kilobytes,
    tiny,
]
