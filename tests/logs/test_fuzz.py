"""A few seeded seconds of what `scripts/fuzz` does for as long as it is given."""

import json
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


ODD_VALUES = [
    None,
    "",
    "-1",
    "é" * 2000,
    '"\\\ud800\n',
    -1,
    2**63 - 1,
    2**70,
    1e300,
    True,
    [],
    [[1]],
    {"a": {}},
]


def with_each_value(record, value):
    for key, inner in record.items():
        yield record | {key: value}
        if isinstance(inner, dict):
            yield from (record | {key: changed} for changed in with_each_value(inner, value))


@pytest.mark.parametrize("target", TARGETS)
def test_any_value_in_any_field_keeps_the_contract(target):
    seeds, check, _ = TARGETS[target]
    records = [json.loads(each) for seed in seeds for each in seed.splitlines() if each.startswith(b'{"t')]
    assert records
    for value in ODD_VALUES:
        changed = (each for record in records for each in with_each_value(record, value))
        check("\n".join(map(json.dumps, changed)).encode())


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_mutated_archives_are_read_or_refused(pack):
    seeds, _, open_logs = TARGETS["conn"]
    generator = random.Random(0)
    for _ in range(10 * ROUNDS):
        check_file(open_logs, mutated(pack(seeds[0]) * 2, generator))
