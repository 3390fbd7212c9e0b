"""`mxstore compare`: runs a job plainly and under `mxstore run`, in turns."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import signal
import sys
from collections.abc import Iterator
from tempfile import TemporaryFile
from typing import IO, NoReturn

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from mxstore.base.display import printable
from mxstore.base.sizes import format_size
from mxstore.cli import run
from mxstore.cli.arguments import UsageError, whole_number
from mxstore.cli.compare_figures import show_figures
from mxstore.cli.compare_output import (
    Difference,
    first_difference,
    last_lines,
    own_warning,
    size_of,
)
from mxstore.cli.compare_runs import Arm, Input, Run, measure
from mxstore.cli.output import plain_console, say
from mxstore.cli.progress import showing
from mxstore.hooks.inheritance import BOOTSTRAP


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--runs N] [--threads N] (SCRIPT | -m MODULE) [ARGS...]"
    parser.epilog = (
        "The job runs several times, 12 by default, so it must be safe to repeat. "
        "The exit status is 1 if a run fails, or if the output differs only under mxstore."
    )
    parser.add_argument(
        "--runs",
        metavar="N",
        type=whole_number(2, 1000),
        default=5,
        help="the measured runs each way, after one to warm up (default: %(default)s)",
    )
    run.add_threads_option(parser)


def split_program(arguments: list[str]) -> tuple[list[str], list[str]]:
    return run.split_program(arguments, ("--runs", "--threads"))


def execute(options: argparse.Namespace) -> None:
    if options.program in ([], ["--"], ["-m"]):
        raise UsageError(
            "compare needs a script, or -m and a module (see 'mxstore compare --help')"
        )
    if options.program[0] == "-" and os.isatty(0):
        raise UsageError("compare does not read a terminal: pipe the script in, or name its file")
    if hint := run.hint_for(options.program[0]):
        raise UsageError(re.sub(r"(^|`mxstore )run ", r"\1compare ", hint))
    plain, pooled = _arms(options.program, options.threads)
    # Even pairs begin with the plain run. The pair before them warms up, and is not measured.
    turns = [plain, pooled]
    for pair in range(options.runs):
        turns += [pooled, plain] if pair % 2 else [plain, pooled]

    runs: dict[str, list[Run]] = {plain.name: [], pooled.name: []}
    differences: dict[str, Difference] = {}
    warning = None
    with TemporaryFile() as recording, TemporaryFile() as expected:
        stdin = Input(recording)
        for index, arm in enumerate(turns):
            with TemporaryFile() as output, TemporaryFile() as stderr:
                stdout = expected if index == 2 else output
                with _progress(arm.name if index >= 2 else "warming up", index, len(turns)):
                    result = measure(arm, stdin, stdout, stderr)
                if result.status:
                    _fail(f"run {index + 1} of {len(turns)} ({arm.name})", result, stdout, stderr)
                if arm is pooled:
                    warning = warning or own_warning(stderr)
                if index >= 2:
                    runs[arm.name].append(result)
                if index > 2 and (difference := first_difference(expected, stdout)):
                    differences.setdefault(arm.name, difference)
        nbytes = size_of(expected)

    show_figures(runs[plain.name], runs[pooled.name])
    if warning:
        say(f"The job was warned: {warning}")
    _judge_output(nbytes, differences.get(plain.name), differences.get(pooled.name))


def _arms(program: list[str], threads: int | None) -> tuple[Arm, Arm]:
    """Neither inherits anything from a `mxstore run` that this command is inside."""
    plain = {key: value for key, value in os.environ.items() if not key.startswith("MXSTORE_RUN_")}
    if "PYTHONPATH" in plain:
        folders = plain.pop("PYTHONPATH").split(os.pathsep)
        if kept := [folder for folder in folders if folder != BOOTSTRAP]:
            plain["PYTHONPATH"] = os.pathsep.join(kept)
    pooled = plain if threads is None else {**plain, "MXSTORE_NUM_THREADS": str(threads)}
    python = [sys.executable, *run.interpreter_options()]
    # Unlike -m, the installed script does not import the job's own types.py, say.
    launcher = sys.argv[:1] if os.path.basename(sys.argv[0]) == "mxstore" else ["-m", "mxstore"]
    return (
        Arm("plain", [*python, *program], plain),
        Arm("mxstore", [*python, *launcher, "run", *program], pooled),
    )


@contextlib.contextmanager
def _progress(title: str, index: int, total: int) -> Iterator[None]:
    console = plain_console(stderr=True)
    # FORCE_COLOR makes rich take a log file for a terminal.
    if not (sys.stderr and sys.stderr.isatty() and console.is_interactive):
        yield
        return
    bar = Progress(
        TextColumn(f"Run {index + 1} of {total}"),
        BarColumn(),
        TimeElapsedColumn(),
        TextColumn(title),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=1,  # Drawing takes processor time from the job.
    )
    bar.add_task(title, total=total, completed=index)
    with showing(bar):
        yield


def _fail(which: str, result: Run, stdout: IO[bytes], stderr: IO[bytes]) -> NoReturn:
    # Some programs, such as test runners, explain a failure on standard output.
    name, file = ("error", stderr) if size_of(stderr) else ("output", stdout)
    if lines := last_lines(file):
        print(f"The end of the job's standard {name}:", file=sys.stderr)
        for line in lines:
            print(f"  {printable(line)}", file=sys.stderr)
    if result.status < 0:
        cause = f"was ended by signal {-result.status} ({signal.strsignal(-result.status)})"
    else:
        cause = f"exited with status {result.status}"
    raise ChildProcessError(f"the comparison stopped, because {which} {cause}")


def _judge_output(nbytes: int, plain: Difference | None, pooled: Difference | None) -> None:
    """Each difference is from the first plain run that was measured, which printed `nbytes`."""
    if plain:
        say(f"Output: cannot be compared, since two plain runs already differ at line {plain.line}")
        say(f"  one:     {plain.expected}")
        say(f"  another: {plain.found}")
    elif pooled:
        say(f"Output: different under mxstore, first at line {pooled.line}")
        say(f"  plain:   {pooled.expected}")
        say(f"  mxstore: {pooled.found}")
        raise ValueError("the plain runs all printed the same, but a run under mxstore did not")
    elif nbytes:
        say(f"Output: the same in every run ({format_size(nbytes)}, and exit status 0)")
    else:
        say("Output: none to compare, though every run had exit status 0")
