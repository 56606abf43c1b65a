"""Scores DataFrames of Zeek's logs with a stored model version. docs/api.md is the manual."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from ipaddress import ip_network
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, TypeVar, Unpack, cast

import polars as pl

from zeek_bridge.channels.findings import Finding
from zeek_bridge.errors import UserError
from zeek_bridge.features.addresses import Network
from zeek_bridge.features.observer import Described, Describer, Observations, Observer
from zeek_bridge.logs.kinds import CONN, KINDS, LogKind
from zeek_bridge.logs.parse.columns import conform_details, convert
from zeek_bridge.model.verdicts import VERDICT, Scores
from zeek_bridge.model.version import Model
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.models import ModelShelf, read_model

if TYPE_CHECKING:
    import pandas as pd

    from zeek_bridge.pipeline.lone_sensor import LoneSensor

    AnyFrame: TypeAlias = pl.DataFrame | pd.DataFrame

SLICE_ROWS = 1 << 16  # Few enough to stay in the cache between steps, and enough to hide each call's cost.
MAX_THREADS = 4  # Context is filled in by one thread, which more helpers than this would only wait for.

SCORES = pl.Schema({"uid": pl.String(), "verdict": VERDICT, "suspicion": pl.Float32(), "novel": pl.Boolean()})

Frame = TypeVar("Frame")
T = TypeVar("T")
Slicer = Callable[[slice], pl.DataFrame]  # Gives some rows of a frame, as polars has them.


class Logs(TypedDict, total=False):
    """The logs that may accompany the conn rows."""

    dns: "AnyFrame | None"
    ssl: "AnyFrame | None"
    http: "AnyFrame | None"
    x509: "AnyFrame | None"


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


def score(flows: Frame, model: Model, **logs: Unpack[Logs]) -> Frame:
    """A row of SCORES for each row of `flows`, in the same order and the same kind of DataFrame."""
    return Scorer(model).score(flows, **logs)


def findings(flows: "AnyFrame", model: Model, **logs: Unpack[Logs]) -> list[Finding]:
    """The channels of finished logs that are judged to be attacks, the most suspicious first."""
    scorer = Scorer(model, channels=True)
    scorer.score(flows, **logs)
    return scorer.take_findings(final=True)


class Scorer:
    """Scores logs that come in parts, remembering what each host did in the earlier ones.

    `model` may be replaced between calls. One scorer serves one sensor, and one caller at a time.
    Following channels takes time, so without `channels` it begins only when another log is first given.
    """

    def __init__(
        self,
        model: Model,
        *,
        channels: bool = False,
        sensitivity: float = 0.5,
        local_nets: Iterable[str] = (),
    ) -> None:
        if not isinstance(model, Model):
            raise TypeError(f"the model must come from load_model, not be a {type(model).__name__}")
        if not 0 <= sensitivity <= 1:
            raise UserError(f"the sensitivity must be from 0 to 1, not {sensitivity}")
        self.model = model
        self._sensitivity, self._local_nets = sensitivity, _networks(local_nets)
        self._observer = Observer(self._local_nets)
        self._channels = self._new_channels() if channels else None

    def score(self, flows: Frame, **logs: Unpack[Logs]) -> Frame:
        count, slicer = _sliced(flows, CONN)
        if given := {log: rows for log, rows in logs.items() if rows is not None}:
            details = conform_details(
                {log: _whole(rows, KINDS.get(log, CONN)) for log, rows in given.items()}
            )
            self._channels = self._channels or self._new_channels()
            self._channels.add_details(details)
        if isinstance(flows, pl.DataFrame):
            return cast(Frame, pl.concat(self._score(count, slicer, lambda scores: scores)))
        import pandas as pd

        scores = pd.concat(self._score(count, slicer, pl.DataFrame.to_pandas))
        return cast(Frame, scores.set_axis(cast(pd.DataFrame, flows).index))

    def take_findings(self, *, final: bool = False) -> list[Finding]:
        """Those since the last call. With `final`, the logs have ended and no channel waits any longer."""
        if not self._channels:
            raise UserError("this scorer has followed no channels; make it with channels=True")
        if final:
            self._channels.settle(self.model)
        return self._channels.take_findings()

    def _new_channels(self) -> "LoneSensor":
        from zeek_bridge.pipeline.lone_sensor import LoneSensor

        return LoneSensor(self._sensitivity, self._local_nets)

    def _score(self, count: int, slicer: Slicer, deliver: Callable[[pl.DataFrame], T]) -> list[T]:
        # Context and channels must see the flows in order. The other steps run in other threads.
        threads, describer = min(MAX_THREADS, pl.thread_pool_size()), _Describer()
        slices = (slice(start, start + SLICE_ROWS) for start in range(0, max(count, 1), SLICE_ROWS))
        with ThreadPoolExecutor(threads, "score") as pool:
            described = _map_ahead(pool, lambda rows: describer.describe(slicer(rows)), slices, threads)
            observed = (self._observe(*part) for part in described)
            return list(_map_ahead(pool, lambda judge: deliver(judge()), observed, threads))

    def _observe(self, parts: list[Described], usable: pl.Series) -> Callable[[], pl.DataFrame]:
        """Returns the work that is left, which any thread may do."""
        if not parts:
            return lambda: SCORES.to_frame().clear(len(usable))
        [flows] = map(self._observer.observe, parts)
        if self._channels:
            return partial(_as_rows, flows, self._channels.score(flows, self.model), usable)
        return lambda: _as_rows(flows, self.model.score(flows.features, flows.behaviour), usable)


def _as_rows(flows: Observations, scores: Scores, usable: pl.Series) -> pl.DataFrame:
    columns = flows.flows["uid"], scores.named(), scores.suspicion, scores.novel
    rows = pl.DataFrame(dict(zip(SCORES, columns, strict=True)))
    return rows if usable.all() else rows.select(pl.all().gather((usable.cum_sum() - 1).set(~usable, None)))


def _networks(texts: Iterable[str]) -> list[Network]:
    try:
        return [ip_network(text, strict=False) for text in ([texts] if isinstance(texts, str) else texts)]
    except ValueError as error:
        raise UserError(f"local_nets: {error}") from None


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


def _whole(frame: object, kind: LogKind) -> pl.DataFrame:
    return _sliced(frame, kind)[1](slice(None))


def _sliced(frame: object, kind: LogKind) -> tuple[int, Slicer]:
    """The number of rows, and a way to get some of them."""
    if isinstance(frame, pl.DataFrame):
        return len(frame), frame.__getitem__
    pandas = sys.modules.get("pandas")
    if not (pandas and isinstance(frame, pandas.DataFrame)):
        raise TypeError(
            f"the {kind.name} rows must be a polars or pandas DataFrame, not a {type(frame).__name__}"
        )
    # zat makes the time the index.
    table = frame.reset_index([name for name in frame.index.names if name in kind.types.keys() - set(frame)])
    names = [name for name in table.columns if kind.columns_in([str(name)])]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise UserError(f"the {kind.name} rows have more than one column {repeated.pop()}")
    readers = {str(name): _reader(table[name]) for name in names}
    return len(table), lambda rows: pl.DataFrame([read(rows).alias(name) for name, read in readers.items()])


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
