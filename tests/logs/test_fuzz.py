"""A few seeded seconds of what `scripts/fuzz` does for as long as it is given."""

import os
import random

import pytest

from tests.logs.contracts import TARGETS, check_file, mutated
from tests.logs.samples import PACKERS

ROUNDS = int(os.environ.get("ROUNDS", "3"))


@pytest.mark.parametrize("target", TARGETS)
def test_mutated_input_keeps_the_contract(target):
    seeds, check, open_logs = TARGETS[target]
    generator = random.Random(target)
    for seed in seeds * ROUNDS:
        check(b"".join(mutated(seed, generator) for _ in range(20)))
        check_file(open_logs, mutated(seed, generator))


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_mutated_archives_are_read_or_refused(pack):
    seeds, _, open_logs = TARGETS["conn"]
    generator = random.Random(0)
    for _ in range(10 * ROUNDS):
        check_file(open_logs, mutated(pack(seeds[0]) * 2, generator))
