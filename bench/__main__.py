"""The command line."""

from __future__ import annotations

import argparse
import importlib
import sys

from bench.errors import BenchError
from bench.harness.machine import print_machine
from bench.harness.options import Options

# Always run in this order: the last one hooks NumPy in this process.
QUESTIONS = {
    "alloc": "alloc",
    "refill": "refill",
    "layouts": "layouts",
    "transfer": "transfer",
    "streams": "streams",
    "checkpoint": "checkpoint",
    "exchange": "exchange",
    "handoff": "handoff",
    "cluster": "cluster",
    "vectorize": "vectorize",
    "startup": "startup",
    "growth": "growth",
    "cores": "cores",
    "numpy": "numpy_programs",
    "torch": "torch_programs",
    "profiler": "profiler",
}


def names(text: str) -> list[str]:
    return text.split(",")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m bench", description="Measures mxstore against its peers."
    )
    parser.add_argument(
        "questions", nargs="*", metavar="QUESTION", help=f"{', '.join(QUESTIONS)} (default: all)"
    )
    parser.add_argument("--rounds", type=int, default=5, metavar="N", help="default: 5")
    parser.add_argument(
        "--only", type=names, default=[], metavar="NAME,...", help="run only these rows"
    )
    parser.add_argument(
        "--arms",
        type=names,
        default=[],
        metavar="NAME,...",
        help="run only these contenders, and the baseline that their ratios need",
    )
    return parser


def require_known(kind: str, asked: list[str], known: list[str]) -> None:
    for name in asked:
        if name not in known:
            raise BenchError(f"no {kind} {name!r}: choose from {', '.join(dict.fromkeys(known))}")


def answer(asked: list[str], options: Options) -> None:
    if options.rounds < 1:
        raise BenchError(f"--rounds must be at least 1, got {options.rounds}")
    require_known("question", asked, list(QUESTIONS))
    questions = [
        importlib.import_module(f"bench.questions.{module}")
        for name, module in QUESTIONS.items()
        if name in asked or not asked
    ]
    require_known("row", options.only, [case for each in questions for case in each.CASES])
    require_known("arm", options.arms, [arm for each in questions for arm in each.ARMS])
    print_machine(options.rounds)
    for question in questions:
        if options.select_cases(question.CASES):
            question.run(options)


def main() -> None:
    args = make_parser().parse_args()
    try:
        answer(args.questions, Options(args.rounds, args.only, args.arms))
    except BenchError as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    main()
