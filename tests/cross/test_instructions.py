"""The compiler really turns the kernels into vector instructions."""

import re

import pytest

NARROW = ["FLOAT16", "BFLOAT16", "FLOAT8_E4M3FN", "FLOAT8_E5M2"]
CASTS = [
    *(f"{name}_to_FLOAT32" for name in [*NARROW, "UINT8", "INT16", "INT32", "FLOAT64"]),
    *(f"FLOAT32_to_{name}" for name in [*NARROW, "UINT8", "INT16", "INT32", "FLOAT64"]),
]
ELEMENTWISE = [*CASTS, "round_to_odd", "affine32", "affine64", "swap_2", "swap_4", "swap_8"]


def body(listing, function):
    found = re.search(rf"<{function}>:\n(.*?)(?:\n\n|\Z)", listing, re.DOTALL)
    assert found, f"no function {function}"
    return found[1]


@pytest.mark.parametrize("width", [1, 2, 4, 8])
def test_transposes_use_neon_for_tiles_and_for_channels(disassembled, width):
    listing = disassembled("aarch64")
    code = body(listing, f"transpose_{width}")
    arrangement = {1: "16b", 2: "8h", 4: "4s", 8: "2d"}[width]
    assert re.search(rf"\bzip[12]\s+v\d+\.{arrangement}", code)
    called = [body(listing, name) for name in set(re.findall(r"\bbl\s+\w+ <(shuffle\S*)>", code))]
    assert re.search(r"\btbl\s+v\d+\.16b", "".join([code, *called]))


@pytest.mark.parametrize("function", ELEMENTWISE)
def test_elementwise_kernels_use_neon(disassembled, function):
    code = body(disassembled("aarch64"), function)
    assert re.search(r"\b(?!movi?\b|dup\b)\w+\s+v\d+\.(16b|8h|4s|2d), v", code)


def test_no_multiply_is_fused_with_an_add_on_aarch64(disassembled):
    for function in ("affine32", "affine64"):
        code = body(disassembled("aarch64"), function)
        assert "fmul" in code and not re.search(r"\b(fmla|fmadd)\b", code)


@pytest.mark.parametrize("function", ["transpose_1", "transpose_2", "transpose_4", "stream"])
def test_the_real_avx512_level_compiles_to_64_byte_vectors(disassembled, function):
    assert "%zmm" in body(disassembled("avx512"), function)
