"""An allocator that is compiled outside the package."""

import shutil
import subprocess
import sys
from pathlib import Path

import mxstore


def test_it_wins_the_registry_and_serves_numpy(tmp_path, run_python):
    shutil.copy(Path(__file__).with_name("bump.pyx"), tmp_path)
    build = f"""
from Cython.Build import cythonize
from setuptools import setup
setup(ext_modules=cythonize("bump.pyx", include_path=[{str(Path(mxstore.__file__).parents[1])!r}]))
"""
    subprocess.run([sys.executable, "-c", build, "build_ext", "-i"], cwd=tmp_path, check=True)
    code = """
        import bump, numpy as np, mxstore as mxs
        mxs.install()
        allocator = bump.BumpAllocator()
        with mxs.allocators.registry.register("bump", 200, allocator):
            storage, array = mxs.alloc(100, alignment=256), np.zeros(1000, np.uint8)
            try:
                mxs.alloc("2MiB")
            except mxs.OutOfMemoryError as error:
                print(error.requested)
        print(storage.allocator is allocator, storage.ptr % 256, allocator.stats().bytes_in_use)
        del storage, array
        print(allocator.freed, allocator.stats().bytes_in_use)
    """
    output = run_python(code, {"PYTHONPATH": str(tmp_path)}).stdout
    assert output == "2097152\nTrue 0 1100\n1100 0\n"
