"""Which features decided a verdict, and how they compare with normal traffic."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.features.table import FEATURES, Codes, decode
from zeek_bridge.model.version import Model

DRAWS = 200
MAX_REASONS, MIN_WEIGHT = 6, 0.04
_NAMES_NOT_AMOUNTS = ("", "port", "type")  # Units whose values are equal or not, never larger.


def weights(model: Model, flow: Codes, others: Codes) -> NDArray[np.float64]:
    """Each feature's part in how much more suspicious the flow is than the others: its Shapley value.

    Each of the others is turned into the flow one feature at a time, in a random order, and every step's
    change in suspicion is credited to the feature that made it (Strumbelj and Kononenko's estimate).
    """
    count = len(FEATURES)
    turns = np.random.default_rng(0).permuted(np.tile(np.arange(count), (len(others), 1)), axis=1)
    turned = turns[:, None, :] < np.arange(count + 1)[None, :, None]
    paths = np.where(turned, flow, others[:, None, :]).reshape(-1, count)
    suspicion = model.score(paths, np.zeros(len(paths), np.uint64)).suspicion.reshape(len(others), -1)
    return np.asarray(np.take_along_axis(np.diff(suspicion), turns, axis=1).mean(axis=0), np.float64)


def deciding(flow: Codes, pushes: NDArray[np.float64], normal: Codes) -> list[dict[str, Any]]:
    """The features that pushed hardest towards the verdict, each with its share of all such pushes."""
    shares = pushes.clip(0) / max(pushes.clip(0).sum(), 1e-9)
    chosen = [int(index) for index in np.argsort(-shares)[:MAX_REASONS] if shares[index] >= MIN_WEIGHT]
    return [_compared(index, flow, normal) | {"weight": round(float(shares[index]), 2)} for index in chosen]


def unusual(flow: Codes, normal: Codes) -> list[dict[str, Any]]:
    """For a verdict that no feature decided: those in which the flow lies furthest out."""
    if not len(normal):
        return []
    as_far_out = np.minimum((normal <= flow).mean(axis=0), (normal >= flow).mean(axis=0))
    chosen = np.argsort(as_far_out, kind="stable")[:MAX_REASONS]
    return [_compared(int(index), flow, normal) | {"weight": None} for index in chosen]


def _compared(index: int, flow: Codes, normal: Codes) -> dict[str, Any]:
    feature, code, codes = FEATURES[index], flow[index : index + 1], normal[:, index]
    usual: dict[str, float] | None = None
    if len(codes) and feature.unit in _NAMES_NOT_AMOUNTS:
        usual = {"same": float(np.mean(codes == code))}
    elif len(codes):
        low, median, high = np.quantile(decode(codes), [0.1, 0.5, 0.9], method="nearest").tolist()
        usual = {"low": low, "median": median, "high": high}
    value = decode(code).item()
    return {
        "name": feature.name,
        "meaning": feature.meaning,
        "unit": feature.unit,
        "value": value if feature.unit else bool(value),
        "normal": usual,
    }
