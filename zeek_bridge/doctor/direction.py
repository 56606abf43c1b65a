"""Whether the site's own hosts can be told from others."""

from collections.abc import Sequence

import polars as pl

from zeek_bridge.doctor.findings import Finding
from zeek_bridge.features.addresses import Network
from zeek_bridge.features.observer import Observer
from zeek_bridge.features.table import INDEX

MIN_PLACED_SHARE = 0.5
SHOWN_NETWORKS = 8


def check_direction(flows: pl.DataFrame, local_nets: Sequence[Network]) -> Finding:
    """Goes by the answered flows, which leaves broadcasts out."""
    observer = Observer(local_nets)
    features = observer.observe_all(flows)[0].features
    answered = features[features[:, INDEX["answered"]] > 0]
    placed = (answered[:, INDEX["local_orig"]] > 0) | (answered[:, INDEX["local_resp"]] > 0)
    if len(placed) and placed.mean() < MIN_PLACED_SHARE:
        return Finding.warning(
            "direction",
            f"{1 - placed.mean():.0%} of answered flows have no local end, so own hosts would rank too low",
            "list the site's public networks in the `local_nets` setting",
        )
    networks = list(map(str, local_nets)) or observer.inferred_networks()
    known = "the private ranges" + ("" if local_nets else ", and any that Zeek calls local")
    if not networks:
        return Finding.ok("direction", f"the local networks are {known}")
    more = f" and {len(networks) - SHOWN_NETWORKS:,} more" * (len(networks) > SHOWN_NETWORKS)
    how = "as set" if local_nets else "inferred from the traffic"
    return Finding.ok(
        "direction", f"the local networks are {', '.join(networks[:SHOWN_NETWORKS])}{more} ({how}), {known}"
    )
