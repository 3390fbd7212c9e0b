"""Importing mxstore changes nothing else about the process."""

import pytest

import mxstore as mxs


def test_import_starts_no_thread(run_python):
    code = """
        import os, numpy
        before = set(os.listdir("/proc/self/task"))
        import mxstore
        print(len(set(os.listdir("/proc/self/task")) - before))
    """
    assert run_python(code).stdout == "0\n"


def test_import_loads_no_package_but_numpy(run_python):
    code = """
        import sys, numpy
        before = set(sys.modules)
        import mxstore
        files = {name for name, module in sys.modules.items() if hasattr(module, "__file__")}
        packages = {name.partition(".")[0] for name in files - before} - sys.stdlib_module_names
        print(sorted(packages - {"numpy"}))
    """
    assert run_python(code).stdout == "['mxstore']\n"


def test_import_leaves_numpy_on_its_own_allocator(run_python):
    code = """
        import numpy, mxstore
        array = numpy.ones(1 << 20)
        print(numpy._core.multiarray.get_handler_name(array), mxstore.stats().num_allocs)
    """
    assert run_python(code).stdout == "default_allocator 0\n"


@pytest.mark.parametrize("package", [mxs, mxs.allocators, mxs.platforms])
def test_every_public_name_exists(package):
    assert [name for name in package.__all__ if not hasattr(package, name)] == []
