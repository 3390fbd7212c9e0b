"""Fuzzes one parser, or each in turn: `PYTHONPATH=tests python -m fuzz TARGET SECONDS`.

It needs atheris. An input that breaks a property is left in build/fuzz/, and `--replay FILE` runs
it again. Keep a finding as a test beside the parser's others, not as a file.
"""

from __future__ import annotations

import argparse
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from fuzz.targets import NAMES, find_target

FINDINGS = Path(__file__).parents[2] / "build" / "fuzz"
# The inputs are a few kilobytes, so nothing has a reason to come near these.
BOUNDS = ["-max_len=16384", "-timeout=10", "-rss_limit_mb=1024"]


def fuzz(name: str, seconds: int, replay: str | None, folder: Path) -> None:
    """Does not return: libFuzzer ends the process."""
    import atheris

    with atheris.instrument_imports(include=["mxstore", "zipfile"]):
        target = find_target(name)
        seeds = target.seeds(folder)
        target.check(seeds[0], folder)  # For the modules that are imported late.

    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        rng = random.Random(seed)
        if rng.random() < 0.5:
            return bytes(atheris.Mutate(data, max_size))
        return target.mutate(data, rng)[:max_size]

    corpus = folder / "corpus"
    corpus.mkdir()
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)
    FINDINGS.mkdir(parents=True, exist_ok=True)
    flags = [f"-max_total_time={seconds}", f"-artifact_prefix={FINDINGS}/{name}-", *BOUNDS]
    atheris.Setup(
        [sys.argv[0], *flags, "-verbosity=0", "-print_final_stats=1", replay or str(corpus)],
        lambda data: target.check(data, folder),
        custom_mutator=mutate,
    )
    atheris.Fuzz()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description="Fuzzes mxstore's parsers.")
    parser.add_argument("target", choices=[*NAMES, "all"])
    parser.add_argument("seconds", type=int, nargs="?", default=60, help="for each; default: 60")
    parser.add_argument("--replay", metavar="FILE", help="run this input alone")
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.seconds < 1:
        parser.error(f"seconds must be at least 1, got {args.seconds}")
    if args.folder:
        fuzz(args.target, args.seconds, args.replay, args.folder)
    failed = []
    for name in NAMES if args.target == "all" else [args.target]:
        print(f"== {name}", flush=True)
        # In a child, because libFuzzer exits without running anything that could clean up.
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "fuzz", name, str(args.seconds), "--folder", folder]
            if subprocess.call(command + (["--replay", args.replay] if args.replay else [])):
                failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
