"""From samples to a figure with its spread, and its target."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median


@dataclass(frozen=True)
class Ratio:
    value: float
    rounds: list[float]

    def __str__(self) -> str:
        if len(self.rounds) == 1:
            return f"{self.value:.2f}x"
        return f"{self.value:.2f}x ({min(self.rounds):.2f}-{max(self.rounds):.2f})"


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Ratio:
    """Returns the median of the ratios within each round."""
    rounds = [above / below for above, below in zip(numerators, denominators, strict=True)]
    return Ratio(median(rounds), rounds)


def mean_ratio(ratios: Sequence[Ratio]) -> Ratio:
    """Returns the geometric mean of the medians, spread as that of each round's own ratios."""
    rounds = zip(*(each.rounds for each in ratios), strict=True)
    return Ratio(
        geometric_mean(each.value for each in ratios), [geometric_mean(turn) for turn in rounds]
    )


def at_least(target: float, value: float, unit: str = "x") -> str:
    return f">= {target:g}{unit}: {'met' if value >= target else 'MISSED'}"


def at_most(target: float, value: float, unit: str = "x") -> str:
    return f"<= {target:g}{unit}: {'met' if value <= target else 'MISSED'}"


def duration(samples: Sequence[float]) -> str:
    """Returns the median of some seconds, as people read it."""
    seconds = median(samples)
    for unit, scale in (("ns", 1e9), ("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.2f} s"
