"""NumPy's threads beside threadpoolctl and the libraries that start worker processes."""

import pytest


def test_threadpoolctl_bounds_the_threads_and_restores_them(run_python):
    code = """
        import os, mxstore as mxs
        mxs.install()
        from threadpoolctl import threadpool_info, threadpool_limits
        print([each["num_threads"] for each in threadpool_info() if each["user_api"] == "mxstore"])
        for limits in [dict(limits=1), dict(limits=8), dict(limits=1, user_api="blas")]:
            with threadpool_limits(**limits):
                print(mxs.get_num_threads())
        print(mxs.get_num_threads(), flush=True)
        if os.fork() == 0:
            print(mxs.get_num_threads(), flush=True)
            os._exit(0)
        os.wait()
        with threadpool_limits(1):
            mxs.set_num_threads(8)
        mxs.set_num_threads(6)
        print(mxs.get_num_threads())
    """
    printed = run_python(code, {"MXSTORE_NUM_THREADS": "4"}).stdout.split()
    assert printed == ["[4]", "1", "4", "4", "4", "1", "6"]


@pytest.mark.parametrize(
    "code",
    [
        """
        import joblib
        print(*joblib.Parallel(2)([joblib.delayed(mxs.get_num_threads)()]))
        """,
        """
        from distributed import Client
        with Client(n_workers=1, host="127.0.0.1", dashboard_address=None) as client:
            print(client.submit(mxs.get_num_threads).result())
        """,
        """
        from torch.utils.data import DataLoader
        print(*DataLoader([0], num_workers=1, collate_fn=lambda batch: mxs.get_num_threads()))
        """,
    ],
    ids=["joblib", "dask", "DataLoader"],
)
def test_a_librarys_worker_process_has_one_thread(run_python, code):
    program = f"        import mxstore as mxs{code}print(mxs.get_num_threads())"
    assert run_python(program, {"MXSTORE_NUM_THREADS": "4"}).stdout.split() == ["1", "4"]
