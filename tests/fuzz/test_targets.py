"""A short, seeded run of each target, which needs no fuzzer."""

import random

import pytest

from fuzz.targets import NAMES, find_target

MUTANTS = 200


@pytest.mark.parametrize("name", NAMES)
def test_seeds_parse_and_their_mutants_parse_or_are_refused(name, tmp_path):
    target, rng = find_target(name), random.Random(0)
    seeds = target.seeds(tmp_path)
    assert all(target.check(seed, tmp_path) for seed in seeds)
    mutants = (target.mutate(rng.choice(seeds), rng) for _ in range(MUTANTS))
    assert {target.check(mutant, tmp_path) for mutant in mutants} == {True, False}
