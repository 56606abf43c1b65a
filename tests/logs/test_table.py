"""The kernels that read TSV and JSON, against Python's own `split`, `int`, `float` and `json`."""

import json
import random
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from tests.logs.contracts import mutated
from zeek_bridge.logs.parse import cells
from zeek_bridge.logs.parse.jsonl import MAX_DEPTH, MIN_RECORD_BYTES
from zeek_bridge.logs.parse.records import VERBATIM, Layout, Records, Wanted
from zeek_bridge.logs.parse.table import STRETCH_BYTES, Column, Table
from zeek_bridge.logs.parse.tsv import Shape

COLUMNS = {"count": Column(0, pl.Int64()), "text": Column(1, pl.String()), "time": Column(3, pl.Float64())}
LAYOUT = Layout(
    {
        "text": Wanted(pl.String(), [("text",), ("inner", "text")]),
        "count": Wanted(pl.Int64(), [("inner", "deeper", "sixteen_bytes_ok")]),
        "whole": Wanted(VERBATIM, [("whole",)]),
    }
)
NEAR_MISSES = ["tex", "text ", "texts", "sixteen_bytes_ok!", "sixteen_bytes_no", "", "x"]


def some_text(generator, alphabet="abc -.09é漢🙂"):
    return "".join(
        generator.choices(alphabet, k=generator.choice([0, 1, 3, 4, 5, 12, 13, 17, 24, 25, 70, 200]))
    )


def some_digits(generator, most):
    return "".join(generator.choices("0123456789", k=generator.randint(1, most)))


def some_fields(generator):
    time = f"{some_digits(generator, 9)}.{some_digits(generator, 6)}"
    count, time = generator.choice([some_digits(generator, 16), "-"]), generator.choice([time, "7", "-"])
    return [count, some_text(generator), some_text(generator), time]


def some_value(generator, depth=0):
    if depth < 3 and generator.random() < 0.3:
        values = [some_value(generator, depth + 1) for _ in range(generator.randrange(3))]
        return generator.choice([values, dict(zip(["text", *NEAR_MISSES], values, strict=False))])
    return generator.choice([None, True, -1.5e-9, 12, some_text(generator, '"\\{}[],: \n\té🙂')])


def some_record(generator):
    def among_others(**wanted):
        members = [
            *wanted.items(),
            *((key, some_value(generator)) for key in generator.sample(NEAR_MISSES, 3)),
        ]
        return dict(generator.sample(members, len(members)))

    text, count = (
        some_text(generator, 'ab"\\/{},\n\0é🙂'),
        generator.choice([None, generator.randrange(10**16)]),
    )
    place = generator.choice([({"text": text}, {}), ({}, {"text": text})])
    inner = among_others(deeper=among_others(sixteen_bytes_ok=count), **place[1])
    whole = [some_value(generator)]
    return among_others(inner=inner, whole=whole, **place[0]), (text, count, whole)


def as_line(record, generator):
    separators = generator.choice([(",", ":"), (", ", ": "), (" \t,", "\r : ")])
    return json.dumps(record, separators=separators, ensure_ascii=generator.random() < 0.5).encode()


def in_parts(lines, generator):
    cuts = [0, *sorted(generator.sample(range(len(lines)), 3)), len(lines)]
    return [b"\n".join(lines[start:stop]) for start, stop in pairwise(cuts)]


@pytest.mark.parametrize("count", [3, 40, STRETCH_BYTES // 20])
def test_tsv_is_read_as_python_reads_it(count):
    generator = random.Random(count)
    lines = [(some_fields(generator) * 2)[: generator.choice([4, 4, 4, 2, 6])] for _ in range(count)]
    texts = ["\t".join(fields).encode() + generator.choice([b"", b"\r"]) for fields in lines]
    table = Table(in_parts(texts, generator), Shape(4, may_end_empty=False), COLUMNS)
    assert table.frame.select(list(COLUMNS)).rows() == [
        (None if count == "-" else int(count), text, None if time == "-" else float(time))
        for count, text, _, time in (fields for fields in lines if len(fields) == 4)
    ]
    assert table.lines().to_list() == ["\t".join(fields) for fields in lines if len(fields) == 4]
    assert table.strays().to_list() == ["\t".join(fields) for fields in lines if len(fields) != 4]


@pytest.mark.parametrize(
    "odd", ["1e3", "-1", "+1", " 1", "1:", "/1", ".5", "1.2.3", "1" * 17, "9007199254.740993"]
)
def test_a_column_with_another_spelling_comes_as_text(odd):
    rows = f"1\ta\tb\t2.5\n{odd}\ta\tb\t{odd}\n".encode()
    frame = Table([rows], Shape(4, may_end_empty=False), COLUMNS).frame
    assert (frame["count"].to_list(), frame["time"].to_list()) == (["1", odd], ["2.5", odd])


@pytest.mark.parametrize("count", [3, 40, STRETCH_BYTES // 100])
def test_json_is_read_as_python_reads_it(count):
    generator = random.Random(count)
    written, expected = zip(*(some_record(generator) for _ in range(count)), strict=True)
    records = Records(in_parts([as_line(record, generator) for record in written], generator), LAYOUT)
    found = [
        (text, count, json.loads(whole)) for text, count, whole in records.frame[[*LAYOUT.columns]].rows()
    ]
    assert (found, len(records.broken)) == (list(expected), 0)


def test_json_that_is_cut_short_anywhere_is_broken():
    generator = random.Random(0)
    for _ in range(20):
        line = as_line(some_record(generator)[0], generator)
        records = Records([b"\n".join(line[:end] for end in range(1, len(line)))], LAYOUT)
        assert (len(records.frame), len(records.broken)) == (0, len(line) - 1)


def test_damage_costs_only_lines_that_python_refuses_too():
    def is_record(line):
        try:
            return isinstance(json.loads(line), dict) and len(line) >= MIN_RECORD_BYTES
        except ValueError:
            return False

    generator = random.Random(0)
    lines = [mutated(as_line(some_record(generator)[0], generator), generator) for _ in range(3000)]
    broken = Records([b"\n".join(lines)], LAYOUT).broken
    assert len(broken) > 1000
    assert not any(map(is_record, broken))


@pytest.mark.parametrize(("depth", "rows"), [(MAX_DEPTH, 1), (MAX_DEPTH + 1, 0)])
def test_nesting_has_a_limit(depth, rows):
    line = b'{"a":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"
    assert len(Records([line], LAYOUT).frame) == rows


@pytest.mark.parametrize("length", [13, 17, 25])
def test_rows_of_nothing_but_long_texts_fit(length):
    columns = {str(field): Column(field, pl.String()) for field in range(3)}
    text = "a" * length
    table = Table([f"{text}\t{text}\t{text}\n".encode() * 1000], Shape(3, may_end_empty=False), columns)
    assert table.frame.unique().rows() == [(text,) * 3]


@pytest.mark.parametrize("end", [200, 10**6])
def test_a_kernel_that_strays_from_its_text_raises(end):
    text, before, after = np.zeros(200, np.uint8), np.array([end - 4], np.int32), np.array([end], np.int32)
    with pytest.raises(IndexError):
        cells.views(text, before, after, np.empty(2, np.uint64), np.empty(8, np.uint64), 0)
