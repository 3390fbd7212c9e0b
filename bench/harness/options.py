"""What the command line asked for."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """An empty `only` or `arms` selects everything."""

    rounds: int
    only: list[str]
    arms: list[str]

    def select_cases(self, cases: Iterable[str]) -> list[str]:
        return [case for case in cases if case in self.only or not self.only]

    def select_arms(self, arms: Iterable[str], *, always: Collection[str]) -> list[str]:
        return [arm for arm in arms if arm in always or arm in self.arms or not self.arms]
