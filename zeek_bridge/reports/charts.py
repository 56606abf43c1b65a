"""Lays out charts. The template `parts.html` draws them as SVG, and the style sheet colours them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

WIDTH, HEIGHT = 520, 210
LEFT, RIGHT, TOP, BOTTOM = 62, 498, 10, 184  # Of the plotting area.
MAX_BAR_WIDTH = 36
MAX_DOTTED = 40  # A line with more points than this has no dots.
LETTER_WIDTH = 7.5
COLOURS = 6

Values = Mapping[str, Sequence[float | None]]  # For each series, its value at each label.
Wording = Callable[[float], str]


class Tick(NamedTuple):
    at: float
    text: str


class Mark(NamedTuple):
    """A dot or, if it has a size, a bar."""

    x: float
    y: float
    tip: str
    width: float = 0
    height: float = 0


class Series(NamedTuple):
    name: str
    colour: int
    path: str = ""
    dots: Sequence[Mark] = ()
    bars: Sequence[Mark] = ()


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    series: list[Series] = field(default_factory=list)


def percent(share: float) -> str:
    return f"{share * 100:.3g}%"


def count(value: float) -> str:
    unit, name = next(
        ((unit, name) for unit, name in ((1e9, " G"), (1e6, " M"), (1e3, " k")) if value >= unit), (1, "")
    )
    return f"{value / unit:.4g}{name}"


class _Scale:
    """From zero to a round number, in about four steps."""

    def __init__(
        self, most: float, start: float, stop: float, wording: Wording, least_step: float = 0
    ) -> None:
        rough = max((most or 1) / 5, least_step)
        power = 10 ** math.floor(math.log10(rough))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough * 0.999)
        steps = max(1, math.ceil((most or 1) / step - 1e-9))
        self._start, self._unit = start, (stop - start) / (steps * step)
        self.ticks = [Tick(self(number * step), wording(number * step)) for number in range(steps + 1)]

    def __call__(self, value: float) -> float:
        return float(round(self._start + value * self._unit, 1))


def lines(
    title: str, caption: str, labels: Sequence[str], values: Values, wording: Wording = percent
) -> Chart:
    """A line for each series, broken where a value is None."""
    y = _Scale(max((value or 0 for row in values.values() for value in row), default=0), BOTTOM, TOP, wording)
    places = _places(labels)
    chart = Chart(title, caption, _label_ticks(labels), y.ticks)
    for name, row in values.items():
        marks = [
            None if value is None else Mark(x, y(value), f"{name}, {label}: {wording(value)}")
            for x, label, value in zip(places, labels, row, strict=True)
        ]
        _add_line(chart, name, marks)
    return chart


def bars(title: str, caption: str, labels: Sequence[str], values: Values, wording: Wording = count) -> Chart:
    """Amounts, with the series stacked."""
    stacks = [[value or 0 for value in stack] for stack in zip(*values.values(), strict=True)]
    y = _Scale(max(map(sum, stacks), default=0), BOTTOM, TOP, wording, least_step=wording is count)
    width = round(min(0.76 * (RIGHT - LEFT) / max(len(labels), 1), MAX_BAR_WIDTH), 1)
    chart = Chart(title, caption, _label_ticks(labels), y.ticks)
    for level, name in enumerate(values):
        marks = []
        for x, label, stack in zip(_places(labels), labels, stacks, strict=True):
            if stack[level]:
                base, top = y(sum(stack[:level])), y(sum(stack[: level + 1]))
                tip = f"{name}, {label}: {wording(stack[level])}"
                marks.append(Mark(round(x - width / 2, 1), top, tip, width, round(base - top, 1)))
        chart.series.append(Series(name, level % COLOURS, bars=marks))
    return chart


def curves(title: str, caption: str, points: Mapping[str, Sequence[tuple[float, float]]]) -> Chart:
    """One share against another."""
    everything = [point for row in points.values() for point in row]
    x = _Scale(max((point[0] for point in everything), default=0), LEFT, RIGHT, percent)
    y = _Scale(max((point[1] for point in everything), default=0), BOTTOM, TOP, percent)
    chart = Chart(title, caption, x.ticks, y.ticks)
    for name, row in points.items():
        _add_line(chart, name, [Mark(x(a), y(b), f"{name}: {percent(b)} at {percent(a)}") for a, b in row])
    return chart


def _add_line(chart: Chart, name: str, marks: Sequence[Mark | None]) -> None:
    runs = [list(filter(None, run)) for present, run in groupby(marks, bool) if present]
    path = " ".join("M" + "L".join(f"{mark.x} {mark.y}" for mark in run) for run in runs)
    dots = [mark for run in runs if len(marks) <= MAX_DOTTED or len(run) == 1 for mark in run]
    chart.series.append(Series(name, len(chart.series) % COLOURS, path, dots))


def _places(labels: Sequence[str]) -> list[float]:
    return [round(LEFT + (RIGHT - LEFT) * (place + 0.5) / len(labels), 1) for place in range(len(labels))]


def _label_ticks(labels: Sequence[str]) -> list[Tick]:
    """As many labels as fit without touching each other or the edge."""
    room = (max(map(len, labels), default=0) + 2) * LETTER_WIDTH
    ticks: list[Tick] = []
    for x, label in zip(_places(labels), labels, strict=True):
        if label and (not ticks or x - ticks[-1].at >= room) and x + len(label) * LETTER_WIDTH / 2 <= WIDTH:
            ticks.append(Tick(x, label))
    return ticks
