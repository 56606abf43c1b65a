"""Turns batches of flows into observations: the flows, their features and their keys."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.features.addresses import Network
from zeek_bridge.features.context import Context
from zeek_bridge.features.direction import LocalNetworks
from zeek_bridge.features.flow import FlowArrays, TextFlags, fill_numbers, flow_arrays, set_direction
from zeek_bridge.features.keys import Keys, connection_keys, connections_of, text_key, text_keys
from zeek_bridge.features.table import FEATURES, FLOW_WIDTH, INDEX, RECORD, Codes
from zeek_bridge.logs.schema import FLOWS, extended
from zeek_bridge.texts import copied

MAX_SENSORS = 64  # Beyond this, the sensor that has been silent longest is forgotten.

# An observed flow as it is kept for later.
OBSERVED = extended(
    FLOWS,
    features=pl.Array(pl.UInt16, len(FEATURES)),
    end=pl.Float64,
    behaviour=pl.UInt64,
    episode=pl.UInt64,
    rank=pl.UInt32,
)
_EXTRAS = [(name, dtype) for name, dtype in OBSERVED.items() if name not in FLOWS]

Rows = TypeVar("Rows", pl.DataFrame, pl.LazyFrame)


@dataclass(frozen=True)
class Observations:
    """Flows, and beside them the arrays that kernels work on."""

    flows: pl.DataFrame
    features: Codes
    end: NDArray[np.float64]
    behaviour: Keys
    episode: Keys
    rank: NDArray[np.uint32]  # 1 for the first flow of its episode.
    connection: Keys
    orig: Keys
    resp: Keys
    sent_bytes: NDArray[np.int64]  # 0 where unset.
    received_bytes: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.end)

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, later: Self) -> Self:
        arrays = (field.name for field in fields(self)[1:])
        return type(self)(
            copied(pl.concat([self.flows, later.flows], rechunk=True)),
            *(np.concatenate([getattr(self, name), getattr(later, name)]) for name in arrays),
        )

    @staticmethod
    def of(observed: pl.DataFrame) -> "Observations":
        """The inverse of `whole`."""
        return Observations(
            observed.select(FLOWS.names()),
            feature_codes(observed),
            observed["end"].to_numpy(),
            observed["behaviour"].to_numpy(),
            observed["episode"].to_numpy(),
            observed["rank"].to_numpy(),
            connections_of(observed),
            text_keys(observed["orig_h"]),
            text_keys(observed["resp_h"]),
            observed["orig_bytes"].fill_null(0).to_numpy(),
            observed["resp_bytes"].fill_null(0).to_numpy(),
        )

    def whole(self) -> pl.DataFrame:
        """Every row, as OBSERVED. Nothing is copied."""
        return self._observed(self.flows, slice(None))

    def take(self, rows: NDArray[np.integer]) -> pl.DataFrame:
        """A copy of the chosen rows, as OBSERVED."""
        return self._observed(copied(rows_of(self.flows, rows)), rows)

    def _observed(self, flows: pl.DataFrame, rows: NDArray[np.integer] | slice) -> pl.DataFrame:
        return flows.hstack([pl.Series(name, getattr(self, name)[rows], dtype) for name, dtype in _EXTRAS])


def rows_of(frame: pl.DataFrame, rows: NDArray[np.integer]) -> pl.DataFrame:
    """As `frame[rows]`, but in this thread. Waking polars' own threads costs more than a small job does."""
    return frame.select_seq(pl.all().gather(pl.Series(rows.astype(np.uint32))))


def feature_codes(observed: pl.DataFrame) -> Codes:
    """The feature matrix of OBSERVED rows."""
    return observed["features"].to_numpy(writable=True).reshape(-1, len(FEATURES))


def in_current_order(rows: Rows, names: Sequence[str]) -> Rows:
    """Stored rows, whose `features` had these names, with this release's. One that they lack reads 0."""
    if list(names) == list(INDEX):
        return rows
    stored = {name: pl.col("features").arr.get(place) for place, name in enumerate(names)}
    return rows.with_columns(features=pl.concat_arr(stored.get(name, pl.lit(0, pl.UInt16)) for name in INDEX))


class KeyedFlows(NamedTuple):
    """As much as matching needs of some FLOWS."""

    flows: pl.DataFrame
    end: NDArray[np.float64]
    connection: Keys

    @classmethod
    def of(cls, flows: pl.DataFrame) -> "KeyedFlows":
        end = (flows["ts"] + flows["duration"].fill_null(0)).to_numpy()
        return cls(flows, end, connections_of(flows))


class Described(NamedTuple):
    """One sensor's flows with their own features filled in, and their context not yet."""

    flows: pl.DataFrame
    arrays: FlowArrays
    features: Codes
    behaviour: Keys
    connection: Keys


class Describer:
    """Needs no context, so a reading thread can describe flows while earlier ones are being observed."""

    def __init__(self) -> None:
        self._text_flags = TextFlags()

    def describe(self, flows: pl.DataFrame) -> list[Described]:
        """Takes FLOWS, and gives one result for each sensor among them."""
        if flows.is_empty():
            return []
        flows = flows.rechunk()  # Once, or else each later use of a column would.
        one_sensor = (flows["sensor"] == flows.item(0, "sensor")).all()
        return [self._describe(part) for part in ([flows] if one_sensor else flows.partition_by("sensor"))]

    def _describe(self, flows: pl.DataFrame) -> Described:
        arrays = flow_arrays(flows)
        features = np.empty((len(flows), len(FEATURES)), np.uint16)
        self._text_flags.fill(flows, arrays.texts, features)
        behaviours = fill_numbers(arrays, features.view(RECORD).ravel())
        sensor = np.full(len(flows), text_key(flows.item(0, "sensor")))
        connections = connection_keys(
            sensor, arrays.orig, arrays.orig_p, arrays.resp, arrays.resp_p, arrays.proto
        )
        return Described(flows, arrays, features, behaviours, connections)


def observe(
    described: Described, context: Context | None, networks: LocalNetworks, local_nets: Sequence[Network] = ()
) -> Observations:
    """Completes the features, and adds the flows to what their sensor has seen.

    Without a context, the features and episodes that rest on it are 0.
    """
    flows, arrays, features, behaviours, connections = described
    records = features.view(RECORD).ravel()
    set_direction(arrays, records, behaviours, *networks.resolve(flows, arrays, local_nets))
    if context:
        episodes, ranks = context.fill(arrays, records)
    else:
        features[:, FLOW_WIDTH:] = 0
        episodes, ranks = np.zeros(len(flows), np.uint64), np.zeros(len(flows), np.uint32)
    episodes ^= text_key(flows.item(0, "sensor"))  # Two sites may use the same addresses.
    ends, sizes = (arrays.orig, arrays.resp), (arrays.orig_bytes, arrays.resp_bytes)
    return Observations(flows, features, arrays.end, behaviours, episodes, ranks, connections, *ends, *sizes)


class Observer(Describer):
    """Both steps, for a reader of logs that has no state. It keeps a context for each sensor."""

    def __init__(self, local_nets: Sequence[Network] = (), *, context: bool = True) -> None:
        super().__init__()
        self._local_nets = local_nets
        self._networks: defaultdict[str, LocalNetworks] = defaultdict(LocalNetworks)
        self._contexts: defaultdict[str, Context | None] = defaultdict(Context if context else lambda: None)

    def observe(self, described: Described) -> Observations:
        sensor = described.flows.item(0, "sensor")
        return observe(described, self._contexts[sensor], self._networks[sensor], self._local_nets)

    def inferred_networks(self) -> list[str]:
        return [network for networks in self._networks.values() for network in networks.inferred()]

    def observe_all(self, flows: pl.DataFrame) -> list[Observations]:
        return [self.observe(part) for part in self.describe(flows)]
