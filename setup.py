"""Builds one extension per .pyx file, and the SIMD kernels once per instruction set.

MXSTORE_SANITIZE=address or thread makes a checked build in build/ under that name.
"""

import os
import platform
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PACKAGE = Path("mxstore")
JOBS = min(8, len(os.sched_getaffinity(0)))

# Fused multiply-add would make results depend on the instruction set.
FLAGS = ["-O3", "-g0", "-fvisibility=hidden", "-ffp-contract=off", "-Wno-unused-function"]
MACROS = [
    ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
    ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
]
LINK_FLAGS = ["-pthread"]
DEPENDS: list[str] = []
DIRECTIVES = {
    "language_level": 3,
    "cdivision": True,
    "auto_pickle": False,
    "autotestdict": False,
    "embedsignature": True,
    "embedsignature.format": "clinic",
}

SANITIZERS = {
    "address": ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    "thread": ["-fsanitize=thread"],
}
SANITIZER = os.environ.get("MXSTORE_SANITIZE")
if SANITIZER:
    if SANITIZER not in SANITIZERS:
        raise SystemExit(f"MXSTORE_SANITIZE must be address or thread, not {SANITIZER!r}")
    # Python's own flags would turn off its assertions, and make signed overflow go unreported.
    FLAGS += ["-O1", "-g1", "-fno-omit-frame-pointer", "-UNDEBUG", "-fno-wrapv"]
    FLAGS += ["-DMXSTORE_CHECKED", *SANITIZERS[SANITIZER]]
    LINK_FLAGS += SANITIZERS[SANITIZER]
    DEPENDS += [__file__, str(PACKAGE / "system" / "checks.h")]  # Or a check could be stale.

SIMD_EXTENSION = "mxstore.kernels.dispatch"
SIMD_SOURCE = str(PACKAGE / "kernels" / "simd" / "level.c")
SIMD_LEVELS = {"portable": []}
if platform.machine() == "x86_64":
    SIMD_LEVELS["avx2"] = ["-mavx2", "-mf16c"]
    SIMD_LEVELS["avx512"] = ["-mavx512bw", "-mavx512dq", "-mavx512vl", "-mf16c"]


class BuildWithSimdLevels(build_ext):
    def finalize_options(self) -> None:
        if SANITIZER:
            if self.inplace or self.editable_mode:
                raise SystemExit("a sanitizer build cannot be made in place: use `make sanitize`")
            self.build_lib = os.path.join("build", SANITIZER, "lib")
            self.build_temp = os.path.join("build", SANITIZER, "temp")
        super().finalize_options()
        self.parallel = self.parallel or JOBS

    def build_extension(self, ext: Extension) -> None:
        if ext.name == SIMD_EXTENSION:
            ext.depends += map(str, Path(SIMD_SOURCE).parent.iterdir())
            ext.extra_objects = [self.compile_level(level) for level in SIMD_LEVELS]
        super().build_extension(ext)

    def compile_level(self, level: str) -> str:
        (compiled,) = self.compiler.compile(
            [SIMD_SOURCE],
            output_dir=os.path.join(self.build_temp, level),
            macros=[("MX_LEVEL", level)],
            include_dirs=["."],
            extra_postargs=[*FLAGS, "-fno-trapping-math", *SIMD_LEVELS[level]],
        )
        return compiled


def extension(source: Path) -> Extension:
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        include_dirs=[".", numpy.get_include()],
        define_macros=MACROS,
        depends=DEPENDS.copy(),
        extra_compile_args=FLAGS,
        extra_link_args=LINK_FLAGS,
    )


if __name__ == "__main__":
    setup(
        cmdclass={"build_ext": BuildWithSimdLevels},
        ext_modules=cythonize(
            [extension(source) for source in sorted(PACKAGE.rglob("*.pyx"))],
            build_dir="build/cython",
            compiler_directives=DIRECTIVES,
            nthreads=JOBS,
        ),
    )
