"""How members trained at some sites fare at others: the cross-data-set table, and a new site's first day."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from zeek_bridge.errors import UserError
from zeek_bridge.evaluation import sources
from zeek_bridge.evaluation.contenders import PipelineRun
from zeek_bridge.evaluation.sources import Step, Traffic
from zeek_bridge.evaluation.tally import figures, share
from zeek_bridge.evaluation.teacher import Teacher
from zeek_bridge.evaluation.traffic import DAY
from zeek_bridge.features.observer import OBSERVED
from zeek_bridge.model.imported import MAX_IMPORTED, ImportedMember, weights_of
from zeek_bridge.model.verdicts import ATTACK
from zeek_bridge.model.version import Model
from zeek_bridge.settings import Settings
from zeek_bridge.training.imported.candidates import Contest, f1, hold_contest
from zeek_bridge.training.papers.examples import Examples

FORMAT = 1  # Of the results.
MAX_FLOWS = 200_000  # Held of each site, drawn by their hash, so that two sites hold the same shared flows.

_IDENTITY = pl.struct("uid", "orig_h", "orig_p", "resp_h", "resp_p").hash()


def open_site(path: Path, settings: Settings, seed: int = 0) -> Traffic:
    """A folder with conn.log, truth.csv and perhaps eve.json; a labelled conn log; or NetFlow v2 CSV."""
    if not path.is_dir():
        is_netflow = path.name.lower().endswith((".csv", ".csv.gz"))
        traffic = sources.from_netflow(path, seed) if is_netflow else sources.from_labelled_logs([str(path)])
        return traffic.taught_by(Teacher(seed=seed))
    zeek, eve, truth = (sorted(path.glob(f"{name}*")) for name in ("conn.log", "eve.json", "truth.csv"))
    if not (zeek and truth):
        raise UserError(f"the folder {path} needs a conn.log and a truth.csv, plain or gzip")
    logs = {"zeek": list(map(str, zeek)), "eve": list(map(str, eve))}
    traffic = sources.from_logs(settings.model_copy(update=logs), truth[0])
    return traffic if eve else traffic.taught_by(Teacher(seed=seed))


def labelled_flows(traffic: Traffic) -> pl.DataFrame:
    """The `features`, `attack` and `identity` of the flows whose truth is known."""
    held = pl.DataFrame(
        schema={"features": OBSERVED["features"], "attack": pl.Boolean, "identity": pl.UInt64}
    )
    for step in traffic.steps:
        label = step.truth["label"]
        rows = step.flows.flows.select(
            pl.Series("features", step.flows.features), attack=label == "attack", identity=_IDENTITY
        )
        held = pl.concat([held, rows.filter(label != "unknown")]).bottom_k(MAX_FLOWS, by="identity")
    return held.sort("identity")


def cross_site(paths: Sequence[Path], settings: Settings, seed: int = 0) -> dict[str, Any]:
    """The results, ready for JSON. Each row has a cell for each site, in order."""
    names = [path.resolve().name for path in paths]
    if not 2 <= len(set(names)) == len(names) <= MAX_IMPORTED:
        raise UserError(f"name from 2 to {MAX_IMPORTED} data sets, each by another name")
    flows = [labelled_flows(open_site(path, settings, seed)) for path in paths]
    shared = pl.concat(site["identity"].unique() for site in flows)
    own = [
        site.remove(pl.col("identity").is_in(shared.filter(shared.is_duplicated()).implode()))
        for site in flows
    ]
    contests = [_contest(name, Examples.of(site), seed) for name, site in zip(names, own, strict=True)]
    tests = [contest.test for contest in contests]
    members = [contest.winner._replace(name=name) for name, contest in zip(names, contests, strict=True)]
    others = [tuple(member for member in members if member.name != name) for name in names]
    return {
        "format": FORMAT,
        "sites": [
            {"name": name, "shared_flows": len(before) - len(after), "test_flows": len(test.attack)}
            for name, before, after, test in zip(names, flows, own, tests, strict=True)
        ],
        "candidates": [
            {
                "trained_on": name,
                "kind": kind,
                "chosen": kind == contest.winner.name,
                "cells": [_cell(classifier.margins(test.codes) > 0, test) for test in tests],
            }
            for name, contest in zip(names, contests, strict=True)
            for kind, classifier in contest.candidates.items()
        ],
        "ensemble": [_vote(tuple(members), test) for test in tests],
        "without_own_member": [_vote(imported, test) for imported, test in zip(others, tests, strict=True)],
        "flagging_everything": [_cell(np.ones_like(test.attack), test) for test in tests],
        "first_day": [
            first_day(open_site(path, settings, seed), imported, settings)
            for path, imported in zip(paths, others, strict=True)
        ],
    }


def first_day(
    traffic: Traffic, imported: tuple[ImportedMember, ...], settings: Settings
) -> dict[str, Any] | None:
    """The real pipeline, with and without the imported members. None for flows without times."""
    if not traffic.timed:
        return None
    runs = {"alone": PipelineRun(settings), "with_imports": PipelineRun(settings)}
    trainer = runs["with_imports"].engine.trainer
    trainer.import_members(imported, 0.0)
    for step in _first_day(traffic):
        for run in runs.values():
            run.take(step)
    results = {name: figures(run.entries()[0].tally.counts()) for name, run in runs.items()}
    return results | {"say_afterwards": weights_of(trainer.imported_members())}


def _first_day(traffic: Traffic) -> Iterator[Step]:
    end = None
    for step in traffic.steps:
        end = step.times[0] + DAY if end is None else end
        rows = slice(count := int(np.argmax(np.append(step.times >= end, True))))
        if count:
            truth = step.truth[rows].with_columns(scored=pl.lit(1, pl.Int8))
            yield step._replace(flows=step.flows[rows], times=step.times[rows], truth=truth)
        if count < len(step.times):
            return


def _contest(name: str, examples: Examples, seed: int) -> Contest:
    try:
        return hold_contest(examples, seed)
    except UserError as error:
        raise UserError(f"{name}: {error}") from error


def _vote(imported: tuple[ImportedMember, ...], test: Examples) -> dict[str, float | None]:
    scores = Model.of_imported(imported).score(test.codes, np.zeros(len(test.codes), np.uint64))
    return _cell(scores.verdicts == ATTACK, test)


def _cell(flagged: np.ndarray, test: Examples) -> dict[str, float | None]:
    false_positives = share(int(flagged[~test.attack].sum()), int(np.sum(~test.attack)))
    return {"f1": round(f1(flagged, test.attack), 4), "false_positive_rate": false_positives}
