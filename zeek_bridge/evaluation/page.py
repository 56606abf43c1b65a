"""An evaluation's results as a page."""

from typing import Any

from zeek_bridge.reports import charts
from zeek_bridge.reports.page import figure, render
from zeek_bridge.reports.timeline import DAY_S, HOUR_S, Timeline

MAX_PLOTTED_REJECTION = 0.5

_RATES = {
    "F1": ("f1", ".3f"),
    "False positives": ("false_positive_rate", ".2%"),
    "False negatives": ("false_negative_rate", ".2%"),
    "Rejected": ("reject_rate", ".2%"),
    "Unalerted found": ("recall_unalerted", ".2%"),
}
RATE_HEADS = tuple(_RATES)


def rate_cells(row: dict[str, Any]) -> list[str]:
    return [figure(row[name], pattern) for name, pattern in _RATES.values()]


def evaluation_page(results: dict[str, Any]) -> str:
    over_time = _over_time(results) if results["timed"] else []
    plots = {"over_time": over_time, "experiments": _experiments(results)}
    return render("evaluation.html", **results, **plots, heads=RATE_HEADS, cells=rate_cells)


def _over_time(results: dict[str, Any]) -> list[charts.Chart]:
    methods = results["methods"]
    timeline = Timeline([period["start"] for period in methods[0]["periods"]], results["period_s"])
    best_first = sorted(results["baselines"], key=lambda row: -(row["f1"] or 0))
    compared = (methods + best_first)[: max(len(methods), min(len(methods) + 3, charts.COLOURS))]

    def values(name: str, rows: list[dict[str, Any]]) -> charts.Values:
        return {row["name"]: timeline.along({p["start"]: p[name] for p in row["periods"]}) for row in rows}

    plots: list[tuple[str, str, list[dict[str, Any]], charts.Wording]] = [
        ("F1", "f1", compared, "{:.2f}".format),
        ("False positives", "false_positive_rate", compared, charts.percent),
        ("False negatives", "false_negative_rate", compared, charts.percent),
        ("Rejected", "reject_rate", methods, charts.percent),
        ("Evidence stored", "bytes_stored", methods, lambda size: f"{size / 1e6:.3g} MB"),
        ("Update CPU", "update_cpu_s", methods, "{:.3g} s".format),
    ]
    return [
        charts.lines(
            title,
            f"Per {timeline.unit}{', beside the best baselines' * (len(rows) > len(methods))}",
            timeline.labels,
            values(name, rows),
            wording,
        )
        for title, name, rows, wording in plots
    ]


def _experiments(results: dict[str, Any]) -> list[charts.Chart]:
    plots, curves = [], {}
    for row in results["methods"] + results["baselines"]:
        points = [(point["reject_rate"], point["error_rate"]) for point in row["error_reject_curve"]]
        if points := [point for point in points if point[0] <= MAX_PLOTTED_REJECTION]:
            curves[row["name"]] = points
    if curves:
        caption = "Error among accepted flows (up) against flows rejected (across), in hindsight"
        plots.append(charts.curves("Error against rejection", caption, curves))
    if sweep := results["delays"]:
        names = {"F1": "f1", "rejected": "reject_rate", "false positives": "false_positive_rate"}
        plots.append(
            charts.lines(
                "Label delay",
                f"{sweep[0]['name']}, as labels fall due later",
                [_brief(row["label_delay_s"]) for row in sweep],
                {title: [row[name] for row in sweep] for title, name in names.items()},
            )
        )
    return plots


def _brief(seconds: float) -> str:
    return f"{seconds / DAY_S:g} d" if seconds >= DAY_S else f"{seconds / HOUR_S:g} h"
