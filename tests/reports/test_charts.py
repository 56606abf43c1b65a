from zeek_bridge.reports import charts
from zeek_bridge.reports.timeline import DAY_S, HOUR_S, MAX_EMPTY, Timeline, period_length


def test_a_line_breaks_where_a_value_is_missing():
    chart = charts.lines("", "", list("abcd"), {"x": [0.0, 0.5, None, 1.0]})
    [series] = chart.series
    assert series.path.count("M") == 2
    assert [dot.y for dot in series.dots] == [charts.BOTTOM, (charts.BOTTOM + charts.TOP) / 2, charts.TOP]
    assert chart.y_ticks[-1].text == "100%"


def test_bars_stack_on_a_scale_of_whole_numbers():
    chart = charts.bars("", "", ["a"], {"low": [1], "high": [1]})
    [low], [high] = (series.bars for series in chart.series)
    assert (high.y, high.y + high.height, low.y + low.height) == (charts.TOP, low.y, charts.BOTTOM)
    assert [tick.text for tick in chart.y_ticks] == ["0", "1", "2"]


def test_a_series_without_values_draws_nothing():
    assert charts.lines("", "", ["a"], {"x": [None]}).series[0].path == ""


def test_periods_grow_with_the_data_but_not_with_its_gaps():
    assert period_length(range(0, 2 * DAY_S, HOUR_S)) == HOUR_S
    assert period_length(range(0, 30 * DAY_S, HOUR_S)) == DAY_S
    assert period_length([0, 900 * DAY_S]) == HOUR_S


def test_a_long_gap_is_drawn_short():
    values = {0: "a", DAY_S: "b", 99 * DAY_S: "c"}
    assert Timeline(values, DAY_S).along(values) == ["a", "b", *[None] * MAX_EMPTY, "c"]
