"""Layout changes and casts that programs really make."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Copy:
    """A C-ordered array of `shape`, transposed by `axes`, into a C-ordered destination.

    `index` is applied first. `result` is the destination's dtype, if it differs.
    """

    source: str
    shape: tuple[int, ...]
    axes: tuple[int, ...] | None = None
    index: tuple[object, ...] = (...,)
    result: str | None = None
    normalises: bool = False


SWAP = (1, 0)
TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
TO_CHW, TO_HWC = (2, 0, 1), (1, 2, 0)
ALL, BACKWARDS = slice(None), slice(None, None, -1)

LAYOUTS = {
    "matrix-512": Copy("float32", (512, 512), SWAP),
    "matrix-odd": Copy("float32", (3001, 2999), SWAP),
    "matrix-8192": Copy("float32", (8192, 8192), SWAP),
    "matrix-float64": Copy("float64", (1000, 1000), SWAP),
    "fft-corner-turn": Copy("complex128", (1024, 2048), SWAP),
    "mlp-weight": Copy("bfloat16", (11008, 4096), SWAP),
    "int8-weight": Copy("int8", (4096, 4096), SWAP),
    "table-to-columns": Copy("float64", (250_000, 20), SWAP),
    "points-to-columns": Copy("float32", (1_000_000, 3), SWAP),
    "frame-to-chw": Copy("uint8", (1080, 1920, 3), TO_CHW),
    "frame-to-hwc": Copy("uint8", (3, 2160, 3840), TO_HWC),
    "rgba-to-rgb-planes": Copy("uint8", (1080, 1920, 4), TO_CHW, (..., slice(3))),
    "bgr-to-rgb": Copy("uint8", (1080, 1920, 3), None, (..., BACKWARDS)),
    "photo-transposed": Copy("uint8", (1500, 2000, 3), (1, 0, 2)),
    "images-to-nchw": Copy("float32", (64, 224, 224, 3), TO_NCHW),
    "features-to-nhwc": Copy("float32", (32, 128, 56, 56), TO_NHWC),
    "features-to-nchw": Copy("float16", (32, 14, 14, 1024), TO_NCHW),
    "filters-to-hwio": Copy("float32", (512, 512, 3, 3), (2, 3, 1, 0)),
    "split-heads": Copy("bfloat16", (4, 2048, 16, 128), (0, 2, 1, 3)),
    "keys-transposed": Copy("float16", (8, 512, 12, 64), TO_NHWC),
    "split-qkv": Copy("float32", (8, 197, 3, 12, 64), (2, 0, 3, 1, 4)),
    "volume-reversed": Copy("int16", (128, 512, 512), (2, 1, 0)),
    "volume-rotated": Copy("float32", (155, 240, 240), TO_HWC),
    "stereo-to-planar": Copy("int16", (2_646_000, 2), SWAP),
    "surround-interleaved": Copy("float32", (6, 1_440_000), SWAP),
    "video-to-ncthw": Copy("uint8", (4, 16, 224, 224, 3), (0, 4, 1, 2, 3)),
    "vit-patches": Copy("float32", (32, 3, 14, 16, 14, 16), (0, 2, 4, 3, 5, 1)),
    "swin-windows": Copy("float32", (16, 8, 7, 8, 7, 96), (0, 1, 3, 2, 4, 5)),
    "pixel-shuffle": Copy("float32", (2, 16, 2, 2, 270, 480), (0, 1, 4, 2, 5, 3)),
    "tensor-contraction": Copy("float64", (12, 12, 12, 14, 14, 14), (4, 1, 5, 0, 3, 2)),
}
CONTIGUOUS = {
    f"contiguous-{mebibytes}": Copy("float32", (mebibytes << 18,)) for mebibytes in (4, 64, 256)
}
NARROW = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
CASTS = {
    **{f"to-{name}": Copy("float32", (4096, 4096), result=name) for name in NARROW},
    **{f"from-{name}": Copy(name, (4096, 4096), result="float32") for name in NARROW},
}
FUSED = {"normalise": Copy("uint8", (1080, 1920, 3), TO_CHW, result="float32", normalises=True)}
TINY = {"64-bytes": Copy("float32", (16,))}
