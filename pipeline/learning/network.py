"""Small dense networks, each held as one vector of weights. They run on NumPy or on torch."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Network:
    hidden: tuple[int, ...]
    outputs: int

    def __call__(self, weights: Any, own: Any, shared: Any) -> Any:
        """Each row has its `own` inputs. The `shared` ones may be a single row for all."""
        values, used = own, 0
        for inputs, outputs in self._layers(own.shape[-1] + shared.shape[-1]):
            layer = weights[used : used + (inputs + 1) * outputs].reshape(inputs + 1, outputs)
            matrix, bias = layer[:-1], layer[-1]
            if used:
                # Squareplus, which is smooth and needs nothing but arithmetic.
                values = (values + (values * values + 1) ** 0.5) @ matrix / 2 + bias
            else:
                values = own @ matrix[: own.shape[-1]] + (shared @ matrix[own.shape[-1] :] + bias)
            used += (inputs + 1) * outputs
        return values

    def initial(self, inputs: int, random: np.random.Generator) -> np.ndarray:
        """Weights whose outputs are all zero."""
        layers = [random.normal(0, n**-0.5, (n + 1, m)) for n, m in self._layers(inputs)]
        layers[-1][:] = 0
        return np.concatenate([layer.ravel() for layer in layers], dtype=np.float32)

    def _layers(self, inputs: int) -> list[tuple[int, int]]:
        return list(pairwise((inputs, *self.hidden, self.outputs)))
