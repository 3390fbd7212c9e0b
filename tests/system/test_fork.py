"""Fork and shutdown, each in a process of its own."""

import textwrap

import pytest

PRELUDE = """
import os, signal, threading, traceback
import numpy as np
import mxstore as mxs
from mxstore.allocators import *
from residency import pages_of, resident_bytes

MIB = 1 << 20

def in_child(action):
    pid = os.fork()
    if pid == 0:
        signal.alarm(200)
        try:
            action()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    status = os.waitpid(pid, 0)[1]
    assert status == 0, status

def filled(nbytes, value, **options):
    array = np.asarray(mxs.alloc(nbytes, **options))
    array[:] = value
    return array
"""


def script(body):
    return PRELUDE + textwrap.dedent(body)


def test_a_child_inherits_live_blocks_and_no_cached_pages(run_python):
    body = """
        pool = PoolAllocator(max_cached="1GiB")
        below, middle, above = [filled(8 * MIB + 64, n, allocator=pool) for n in (1, 2, 3)]
        cached = pages_of([(middle.ctypes.data, middle.nbytes)])
        del middle

        def child():
            assert resident_bytes(cached) == 0
            assert (below == 1).all() and (above == 3).all()
            assert not np.asarray(mxs.alloc(8 * MIB, zero=True, allocator=pool)).any()

        in_child(child)
        print(resident_bytes(cached) >= 8 * MIB)
    """
    assert run_python(script(body)).stdout == "True\n"


def test_pages_cached_at_one_fork_and_live_at_the_next_are_inherited(run_python):
    body = """
        def reuse_and_fork():
            array = filled(8 * MIB, 7)
            in_child(lambda: np.testing.assert_equal(array.min(), 7))

        filled(8 * MIB, 1)
        in_child(reuse_and_fork)
        reuse_and_fork()
        print("inherited")
    """
    assert run_python(script(body)).stdout == "inherited\n"


@pytest.mark.unsanitized("its quarantine can be locked in the child", under="address")
def test_no_lock_or_worker_is_stuck_in_the_child_of_a_busy_process(run_python):
    body = """
        from concurrent.futures import ThreadPoolExecutor

        mxs.set_num_threads(3)
        debug = DebugAllocator(PoolAllocator())
        source = np.arange(512 * 1024, dtype=np.float32).reshape(512, -1)
        done = threading.Event()

        def work():
            for allocator in (None, debug):
                mxs.alloc(100, allocator=allocator)
                mxs.alloc(MIB, zero=True, allocator=allocator)
            with registry.register(str(threading.get_ident()), 1, debug, replace=True):
                back = mxs.astensor(source.T).to("interpreter", layout="C").to("host")
            assert np.array_equal(back, source.T)
            mxs.trim()

        def keep_working():
            while not done.is_set():
                work()

        with ThreadPoolExecutor(3) as threads:
            busy = [threads.submit(keep_working) for _ in range(3)]
            try:
                for _ in range(20):
                    in_child(work)
            finally:
                done.set()
        print([thread.exception() for thread in busy])
    """
    assert run_python(script(body)).stdout == "[None, None, None]\n"


def test_a_child_copies_on_one_thread_unless_told_otherwise(run_python):
    body = "in_child(lambda: print(mxs.get_num_threads(), flush=True))"
    assert run_python(script(body)).stdout == "1\n"


def test_blocks_that_are_live_at_shutdown_go_quietly(run_python):
    body = """
        from python_allocators import BytearrayAllocator

        python = BytearrayAllocator()
        allocators = [None, python, PoolAllocator(python), DebugAllocator(PoolAllocator())]
        python.blocks = [filled(MIB, 1, allocator=allocator) for allocator in allocators]
        tensors = [mxs.zeros(10, "f4", allocator=allocator) for allocator in allocators]
        on_device = mxs.zeros(10, "f4", mxs.InterpreterDevice("1MiB"))

        def churn():
            while True:
                mxs.zeros((512, 512), "f4").T.to(layout="C")

        threading.Thread(target=churn, daemon=True).start()
    """
    assert run_python(script(body)).stderr == ""


def test_a_child_that_a_launch_forked_uses_its_operands_and_hears_of_failures(run_python):
    code = """
        import os
        import mxstore as mxs

        device = mxs.device("interpreter")
        x = mxs.zeros(2, "u1", device)

        def fork(array):
            if os.fork() == 0:
                print(x.to("host").numpy().tolist(), flush=True)
                stream = device.stream()
                stream.launch(lambda: 1 / 0)
                try:
                    stream.synchronize()
                except mxs.DeviceError as error:
                    print(type(error.__cause__).__name__, flush=True)
                os._exit(0)
            os.wait()

        device.stream().launch(fork, writes=[x])
        device.synchronize()
    """
    assert run_python(code).stdout.split("\n") == ["[0, 0]", "ZeroDivisionError", ""]
