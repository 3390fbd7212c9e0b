"""`mxstore run`: becomes the real interpreter, with a bootstrap folder on its PYTHONPATH.

Python itself then runs the program, so there is nothing to imitate, and children inherit the
folder along with the rest of the environment.
"""

from __future__ import annotations

import argparse
import importlib
import itertools
import os
import re
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec

from mxstore.base.cards import CARDS, parse_gpus
from mxstore.base.sizes import parse_size
from mxstore.cli.arguments import UsageError, checked_by, whole_number
from mxstore.hooks.inheritance import pass_on_gpus, pass_on_hooks

_OPTIONS_WITH_A_VALUE = ("--threads", "--limit", "--job-limit", "--profile", "--gpu", "--steps")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s [--threads N] [--limit SIZE] [--job-limit SIZE] [--profile FILE]\n"
        "                   [--gpu GPU [--dry-run [--steps N]]] (SCRIPT | -m MODULE) [ARGS...]"
    )
    parser.epilog = (
        "SCRIPT is a file, a folder or zip with a __main__.py, or - for standard input. "
        "Everything after SCRIPT or MODULE belongs to the program."
    )
    add_threads_option(parser)
    parser.add_argument(
        "--limit",
        metavar="SIZE",
        type=checked_by(parse_size),
        help="the most tensor memory that each process may hold, such as 2GiB",
    )
    parser.add_argument(
        "--job-limit",
        metavar="SIZE",
        type=checked_by(parse_size),
        help="the most tensor memory that all the job's processes may hold together",
    )
    parser.add_argument(
        "--profile",
        metavar="FILE",
        help="record which lines hold the memory, save that here, and end with a report",
    )
    parser.add_argument(
        "--gpu",
        type=checked_by(_checked_gpus),
        help='make "cuda" a simulated GPU: a size such as 24GiB, several as in 2x16GiB, or one of '
        + ", ".join(CARDS),
    )
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="skip the GPU's arithmetic and use no real memory, to learn only whether it fits",
    )
    parser.add_argument(
        "--steps",
        metavar="N",
        type=whole_number(1, 10**9),
        help="end a dry run after so many optimizer steps, and not once its peak has repeated",
    )


def _checked_gpus(text: str) -> str:
    parse_gpus(text)
    return text


def add_threads_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threads",
        metavar="N",
        type=whole_number(1, 256),
        help="the most threads that a large NumPy call may use, in place of one for each core",
    )


def split_program(
    arguments: list[str], with_a_value: tuple[str, ...] = _OPTIONS_WITH_A_VALUE
) -> tuple[list[str], list[str]]:
    """Returns our options, then Python's arguments, which argparse would not leave intact."""
    index = 0
    while index < len(arguments):
        word = arguments[index]
        if word in ("-", "--") or word.startswith("-m") or not word.startswith("-"):
            break
        index += 2 if word in with_a_value else 1
    return arguments[:index], arguments[index:]


def execute(options: argparse.Namespace) -> None:
    if options.program in ([], ["--"], ["-m"]):
        raise UsageError("run needs a script, or -m and a module (see 'mxstore run --help')")
    if options.dry_run and options.gpu is None:
        raise UsageError("--dry-run needs a GPU to fit, as in --gpu 24GiB or --gpu a100-40gb")
    if options.steps is not None and not options.dry_run:
        raise UsageError("--steps is for --dry-run")
    if options.threads is None and os.environ.get("MXSTORE_NUM_THREADS"):
        importlib.import_module("mxstore.kernels.thread_limits")  # It refuses a bad number.
    if options.program[0] == "torchrun" and not os.path.exists("torchrun"):
        options.program[:1] = ["-m", "torch.distributed.run"]
    command = [sys.executable, *interpreter_options(), *options.program]
    environment = _environment(options)
    if hint := hint_for(options.program[0]):
        print(f"mxstore: {hint}", file=sys.stderr, flush=True)
    os.execve(sys.executable, command, environment)


def hint_for(script: str) -> str | None:
    """Of a command that is given for a script, Python will only say that it cannot open it."""
    if os.path.exists(script):
        return None
    if re.fullmatch(r"python[0-9.]*", script):
        return f"run starts Python itself: drop `{script}`, as in `mxstore run job.py`"
    # PathFinder also sees the job's own modules, which this process may not import.
    if script.isidentifier() and (
        script in sys.modules or PathFinder.find_spec(script) or find_spec(script)
    ):
        return f"{script} is a module, not a file: use `mxstore run -m {script}`"
    return None


def _environment(options: argparse.Namespace) -> dict[str, str]:
    environment = dict(os.environ)
    pass_on_hooks(environment)
    if options.gpu is not None:
        _require_supported_torch()
        number = parse_gpus(options.gpu).number
        pass_on_gpus(environment, options.gpu, number, options.dry_run, options.steps)
    # Inside a job that is being profiled, a run with no file of its own is one more child.
    if options.profile is not None or "MXSTORE_RUN_PROFILE" not in environment:
        environment["MXSTORE_RUN_PID"] = str(os.getpid())
    if options.threads is not None:
        environment["MXSTORE_NUM_THREADS"] = str(options.threads)
    if environment.get("MXSTORE_NUM_THREADS") != "1":
        # After each call, OpenBLAS's threads would hold the cores for 2**26 cycles or more.
        environment.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    if options.limit is not None:
        environment["MXSTORE_RUN_LIMIT"] = str(options.limit)
    if options.job_limit is not None:  # The limits of the runs around this one still hold.
        outer = environment.get("MXSTORE_RUN_JOB_LIMITS", "")
        environment["MXSTORE_RUN_JOB_LIMITS"] = f"{outer} {_begin_job_limit(options.job_limit)}"
    if options.profile is not None:
        environment["MXSTORE_RUN_PROFILE"] = os.path.abspath(options.profile)
        environment["MXSTORE_RUN_JOB"] = _begin_profile(options.profile, options.program)
        environment["MXSTORE_RUN_BOARD"] = _profile_board()
    return environment


def _begin_job_limit(nbytes: int) -> str:
    from mxstore.allocators.job.address import create_board
    from mxstore.allocators.job.job_budget import BOARD_BYTES

    try:
        return f"{nbytes}@{create_board(BOARD_BYTES)}"
    except OSError as error:
        raise ValueError(f"cannot enforce --job-limit: {error}") from None


def _profile_board() -> str:
    """Without one, as under a low `ulimit -f`, the report estimates the whole job."""
    from mxstore.allocators.job.address import create_board
    from mxstore.profiler.recorder.job_recorder import BOARD_BYTES

    try:
        return create_board(BOARD_BYTES)
    except OSError:
        return ""


def _require_supported_torch() -> None:
    from importlib.metadata import distributions

    from mxstore.hooks.torch.gpu.versions import require_supported

    for found in itertools.islice(distributions(name="torch"), 1):
        try:
            require_supported(found.version)
        except RuntimeError as error:
            raise ValueError(str(error)) from None


def _begin_profile(path: str, program: list[str]) -> str:
    """Returns the job's id, having written an empty profile.

    That shows now whether the path can be written, and stands if the program never loads NumPy.
    """
    from mxstore.profiler.file import check_replaceable
    from mxstore.profiler.job import Job
    from mxstore.profiler.profile import join_job

    try:
        check_replaceable(path)
    except FileExistsError:
        raise UsageError(f"--profile would overwrite {path}, which is not a profile") from None
    job = Job(root=os.getpid())
    sys.argv = program  # The profile takes its command from here.
    join_job(path, job, is_child=False).stop()
    return job.name


def interpreter_options() -> list[str]:
    """What came before `-m mxstore`, as in `python -u -m mxstore run job.py`."""
    *given, launcher = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1] or [""]
    if launcher == "mxstore" and given:
        launcher = given.pop() + launcher
    if not (launcher.startswith("-") and launcher.endswith("mmxstore")):
        return []  # The options in an installed script's first line are not the user's.
    if sys.flags.ignore_environment or sys.flags.no_site:
        raise UsageError("run cannot start under python -E, -I or -S, which skip its bootstrap")
    joined = launcher.removesuffix("mmxstore")  # The -u of -um.
    return given if joined == "-" else [*given, joined]
