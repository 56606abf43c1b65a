"""Scores DataFrames of flows with a stored model version. docs/api.md is the manual."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import polars as pl

from zeek_bridge.errors import UserError
from zeek_bridge.features.observer import Described, Describer, Observations, Observer
from zeek_bridge.logs.kinds import CONN
from zeek_bridge.logs.parse.columns import convert
from zeek_bridge.model.verdicts import VERDICT
from zeek_bridge.model.version import Model
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.models import ModelShelf, read_model

if TYPE_CHECKING:
    import pandas as pd

SLICE_ROWS = 1 << 16  # Few enough to stay in the cache between steps, and enough to hide each call's cost.
MAX_THREADS = 4  # Context is filled in by one thread, which more helpers than this would only wait for.

SCORES = pl.Schema({"uid": pl.String(), "verdict": VERDICT, "suspicion": pl.Float32(), "novel": pl.Boolean()})

Frame = TypeVar("Frame")
T = TypeVar("T")
Slicer = Callable[[slice], pl.DataFrame]  # Gives some rows of a frame, as polars has them.


def load_model(source: str | os.PathLike[str], version: int | None = None) -> Model:
    """The model version in use in a state folder, another version stored there, or a model file."""
    path = Path(source).expanduser()
    if path.is_file():
        model = read_model(path, str(path))
        if version not in (None, model.version):
            raise UserError(f"{path} holds model version {model.version}, not {version}")
        return model
    with StateFolder(path) as folder:
        if version is None and not (version := folder.get("summary", {}).get("model_version")):
            raise UserError(f"the state in {path} has no model yet; `zeek-bridge status` says why")
        return ModelShelf(folder).load(version)


def score(flows: Frame, model: Model) -> Frame:
    """A row of SCORES for each row of `flows`, in the same order and the same kind of DataFrame."""
    return Scorer(model).score(flows)


class Scorer:
    """Scores a log that comes in parts, remembering what each host did in the earlier ones.

    `model` may be replaced between calls. One scorer serves one sensor, and one caller at a time.
    """

    def __init__(self, model: Model) -> None:
        if not isinstance(model, Model):
            raise TypeError(f"the model must come from load_model, not be a {type(model).__name__}")
        self.model = model
        self._observer = Observer()

    def score(self, flows: Frame) -> Frame:
        if isinstance(flows, pl.DataFrame):
            return cast(Frame, pl.concat(self._score(len(flows), flows.__getitem__, lambda scores: scores)))
        import pandas as pd

        if not isinstance(flows, pd.DataFrame):
            raise TypeError(f"the flows must be a polars or pandas DataFrame, not a {type(flows).__name__}")
        parts = self._score(len(flows), _slicer_of_pandas(flows), pl.DataFrame.to_pandas)
        return pd.concat(parts).set_axis(flows.index)

    def _score(self, count: int, slicer: Slicer, deliver: Callable[[pl.DataFrame], T]) -> list[T]:
        # Only `observe` must see the flows in order. The steps before and after it run in other threads.
        threads, describer = min(MAX_THREADS, pl.thread_pool_size()), _Describer()
        slices = (slice(start, start + SLICE_ROWS) for start in range(0, max(count, 1), SLICE_ROWS))
        with ThreadPoolExecutor(threads, "score") as pool:
            described = _map_ahead(pool, lambda rows: describer.describe(slicer(rows)), slices, threads)
            observed = ((list(map(self._observer.observe, parts)), usable) for parts, usable in described)
            return list(_map_ahead(pool, lambda part: deliver(self._judge(part)), observed, threads))

    def _judge(self, observed: tuple[list[Observations], pl.Series]) -> pl.DataFrame:
        parts, usable = observed
        if not parts:
            return SCORES.to_frame().clear(len(usable))
        [flows] = parts
        scores = self.model.score(flows.features, flows.behaviour)
        columns = flows.flows["uid"], scores.named(), scores.suspicion, scores.novel
        rows = pl.DataFrame(dict(zip(SCORES, columns, strict=True)))
        return (
            rows if usable.all() else rows.select(pl.all().gather((usable.cum_sum() - 1).set(~usable, None)))
        )


class _Describer(threading.local):
    """A describer caches what it has seen of Zeek's texts, so each thread has its own."""

    def __init__(self) -> None:
        self._describer = Describer()

    def describe(self, rows: pl.DataFrame) -> tuple[list[Described], pl.Series]:
        flows, usable = convert(rows, sensor="")
        return self._describer.describe(flows if usable.all() else flows.filter(usable)), usable


def _map_ahead(pool: Executor, work: Callable[[Any], T], items: Iterable[Any], ahead: int) -> Iterator[T]:
    """As `pool.map`, but with only so many results held at a time."""
    running: deque[Future[T]] = deque()
    for item in items:
        running.append(pool.submit(work, item))
        if len(running) > ahead:
            yield running.popleft().result()
    yield from (future.result() for future in running)


def _slicer_of_pandas(flows: "pd.DataFrame") -> Slicer:
    # zat makes the time the index.
    flows = flows.reset_index([name for name in flows.index.names if name in CONN.types.keys() - set(flows)])
    names = [name for name in flows.columns if CONN.columns_in([str(name)])]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise UserError(f"the flows have more than one column {repeated.pop()}")
    readers = {str(name): _reader(flows[name]) for name in names}
    return lambda rows: pl.DataFrame([read(rows).alias(name) for name, read in readers.items()])


def _reader(column: "pd.Series") -> Callable[[slice], pl.Series]:
    def converted(values: "pd.Series | pd.Index") -> pl.Series:
        try:
            return pl.Series(values, nan_to_null=True)
        except (TypeError, ValueError) as error:
            raise UserError(f"column {column.name} must hold one kind of text, number or time") from error

    if column.dtype != "category":
        return lambda rows: converted(column.iloc[rows])
    # polars would look up each of the categories for every slice. The code of a missing value is -1.
    categories = converted(column.cat.categories).extend_constant(None, 1).rechunk()
    codes = column.cat.codes.to_numpy()
    return lambda rows: categories.gather(codes[rows])
