"""Gives waiting alerts the keys of format 2.

Format 1 kept no endpoints with an alert, only this key, where `h` is polars' hash of a text:

    mix(mix(h(client), client port) + mix(h(server), server port) + h(sensor), protocol)

`mix` can be undone. So for each server that the kept flows name, what remains of the key either begins as
the hash of a known client does, and then ends in its port, or the alert is not about that server.
"""

import numpy as np
import polars as pl

from zeek_bridge.features.keys import Keys, connections_of

# Pairs of an alert and a server, which take some seconds. The latest alerts go first.
MAX_TRIES = 200_000_000

_SPREAD, _FOLD = 0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93  # The two multipliers of `mix`.
_ENDS = ("sensor", "orig_h", "resp_h", "resp_p", "proto")


def rekeyed(alerts: pl.DataFrame, flows: list[pl.DataFrame]) -> pl.DataFrame:
    """WAITING alerts with their `sensor`. If no kept flow names an alert's hosts, that is null."""
    keys, found = alerts["connection"].unique(maintain_order=True), []
    if flows and len(known := pl.concat(part.select(_ENDS) for part in flows)):
        found = _endpoints(keys.reverse().to_numpy(), known)
    if not found:
        return alerts.with_columns(sensor=pl.lit(None, pl.String))
    ends = pl.from_dicts(found, {"connection": pl.UInt64, "orig_p": pl.UInt16, **known.schema})
    ends = ends.with_columns(new=connections_of(ends))
    joined = alerts.join(ends, on="connection", how="left", maintain_order="left")
    return joined.with_columns(connection=pl.coalesce("new", "connection")).select(*alerts.columns, "sensor")


def _endpoints(keys: Keys, known: pl.DataFrame) -> list[dict[str, object]]:
    servers, clients = known.drop("orig_h").unique(), known["orig_h"].unique()
    ports, protocols = (servers[name].to_numpy().astype(np.uint64) for name in ("resp_p", "proto"))
    server_parts = _folded(_spread(servers["resp_h"]) ^ ports, _FOLD) + servers["sensor"].hash().to_numpy()
    order = np.argsort(_spread(clients))
    client_parts, unfold = _spread(clients)[order], pow(_FOLD, -1, 2**64)
    beginnings = client_parts >> 16
    found = []
    for key in keys[: MAX_TRIES // len(servers)]:
        sums = (_folded(np.array([key]), unfold) ^ protocols) * np.uint64(pow(_SPREAD, -1, 2**64))
        rests = _folded(sums - server_parts, unfold)
        places = np.searchsorted(beginnings, rests >> 16) % len(beginnings)
        for server in np.flatnonzero(beginnings[places] == rests >> 16)[:1].tolist():
            port, client = rests[server] ^ client_parts[places[server]], clients[int(order[places[server]])]
            ends = {"orig_h": client, "orig_p": int(port), **servers.row(server, named=True)}
            found.append({"connection": int(key), **ends})
    return found


def _spread(addresses: pl.Series) -> Keys:
    return np.asarray(addresses.hash().to_numpy() * np.uint64(_SPREAD))


def _folded(words: Keys, multiplier: int) -> Keys:
    """The second half of `mix` or, with the inverse multiplier, its inverse."""
    words = (words ^ words >> 32) * np.uint64(multiplier)
    return np.asarray(words ^ words >> 32)
