"""Puts one process of `mxstore run` on the pool, once the program has imported NumPy.

Installing any earlier would import NumPy, and so start its thread pool before the
program could set OMP_NUM_THREADS. A process that never uses tensors pays nothing either.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
from importlib.machinery import SourceFileLoader
from types import ModuleType

TYPE_CHECKING = False  # `typing` is slow to import, and every child runs this file.
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import TracebackType

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
# Read now, since the program may change its environment before it imports NumPy.
_LIMIT = os.environ.get("MXSTORE_RUN_LIMIT")
_MAIN_PID = os.environ.get("MXSTORE_RUN_PID")
_PROFILE = os.environ.get("MXSTORE_RUN_PROFILE")
_JOB = os.environ.get("MXSTORE_RUN_JOB", "")

_imports = ModuleType("_mxstore_run_imports")
_started = threading.Lock()
_entered: list[object] = []  # Never left, and kept alive for as long as the process.


def arm() -> None:
    path = os.path.join(_PACKAGE, "hooks", "imports.py")
    SourceFileLoader(_imports.__name__, path).exec_module(_imports)
    _imports.when_imported("numpy", _start_once)
    _imports.when_imported("mxstore", _start_once)  # Before one of its modules imports NumPy.
    if _PROFILE is not None and _is_main():
        atexit.register(_report, _PROFILE)  # The first to be registered runs last.


def _is_main() -> bool:
    return str(os.getpid()) == _MAIN_PID


def _start_once() -> None:
    if not _started.acquire(blocking=False):
        return
    try:
        _check_same_package()
        _start()
    except Exception as error:  # Raising here would break the program's own import.
        if _is_main():
            print(
                f"mxstore: running without the pool, a limit or a profile: {error!r}",
                file=sys.stderr,
            )


def _check_same_package() -> None:
    from importlib.util import find_spec

    spec = find_spec("mxstore")
    origin = spec and spec.origin
    if not origin or not os.path.samefile(os.path.dirname(origin), _PACKAGE):
        raise ImportError(f"the program's `import mxstore` finds {origin}, not {_PACKAGE}")


def _start() -> None:
    import mxstore

    mxstore.install()
    if _LIMIT is not None:
        limit = mxstore.limit(_LIMIT)
        limit.__enter__()
        _entered.append(limit)
        _explain_uncaught(limit.explain)
    if _PROFILE is not None:
        from mxstore.profiler.profile import join_job

        join_job(_PROFILE, _JOB, is_child=not _is_main())


def _report(path: str) -> None:
    if not _is_main():
        return
    _started.acquire(blocking=False)  # The report imports NumPy, which must start nothing now.
    from mxstore.cli.report import report_finished_job

    report_finished_job(path)


def _explain_uncaught(explain: Callable[[BaseException], object]) -> None:
    """NumPy's own MemoryError does not say that a limit caused it."""
    show, show_in_thread = sys.excepthook, threading.excepthook

    def excepthook(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        explain(error)
        show(kind, error, traceback)

    def thread_excepthook(failure: threading.ExceptHookArgs) -> None:
        if failure.exc_value is not None:
            explain(failure.exc_value)
        show_in_thread(failure)

    sys.excepthook, threading.excepthook = excepthook, thread_excepthook
