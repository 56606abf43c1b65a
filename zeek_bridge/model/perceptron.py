"""A multilayer perceptron with logistic hidden layers, as plain arrays."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.features.table import FEATURES, Codes
from zeek_bridge.kernels import njit
from zeek_bridge.model.trees import is_array


class Perceptron(NamedTuple):
    widths: NDArray[np.int64]  # Of each layer, from the features to the one output.
    weights: NDArray[np.float32]  # Layer by layer: its biases, then a row of weights for each input.

    def margins(self, codes: Codes) -> NDArray[np.float64]:
        """The log-odds of an attack."""
        return _forward(self.widths, self.weights, codes)

    def is_sound(self) -> bool:
        widths = self.widths.tolist()
        return (
            is_array(self.widths, np.int64, len(widths))
            and (widths[0], widths[-1]) == (len(FEATURES), 1)
            and min(widths) > 0
            and is_array(self.weights, np.float32, sum((widths[i] + 1) * w for i, w in enumerate(widths[1:])))
            and bool(np.isfinite(self.weights).all())
        )


# Not a matrix product, whose rounding would depend on where batches were cut.
@njit(cache=True, nogil=True, error_model="numpy")
def _forward(widths: NDArray[np.int64], weights: NDArray[np.float32], codes: Codes) -> NDArray[np.float64]:
    margins = np.empty(len(codes))
    inputs, sums = np.empty(widths.max(), np.float32), np.empty(widths.max(), np.float32)
    for flow in range(len(codes)):
        for feature in range(widths[0]):
            inputs[feature] = codes[flow, feature]
        start = 0
        for layer in range(1, len(widths)):
            width = widths[layer]
            sums[:] = 0
            for source in range(-1, widths[layer - 1]):
                signal, row = inputs[source] if source >= 0 else np.float32(1), weights[start:]
                for unit in range(width):
                    sums[unit] += signal * row[unit]
                start += width
            for unit in range(width):
                inputs[unit] = np.float32(1) / (np.float32(1) + np.exp(-sums[unit]))
        margins[flow] = sums[0]
    return margins
