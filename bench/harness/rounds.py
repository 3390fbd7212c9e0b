"""Interleaving, so that a machine's changing moods fall on every arm alike."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

Sample = TypeVar("Sample")


def interleave(
    cases: Mapping[str, Mapping[str, Callable[[], Sample]]], rounds: int
) -> dict[str, dict[str, list[Sample]]]:
    """Calls each arm of each case once a round. Returns samples by case, arm and round.

    The arms of a case run back to back, starting one further along in each round.
    """
    samples: dict[str, dict[str, list[Sample]]] = {
        case: {arm: [] for arm in arms} for case, arms in cases.items()
    }
    for turn in range(rounds):
        started = time.monotonic()
        for position, (case, arms) in enumerate(cases.items()):
            order = list(arms)
            first = (turn + position) % len(order)
            for arm in order[first:] + order[:first]:
                samples[case][arm].append(arms[arm]())
        elapsed = time.monotonic() - started
        print(f"round {turn + 1} of {rounds}: {elapsed:.0f} s", file=sys.stderr)
    return samples
