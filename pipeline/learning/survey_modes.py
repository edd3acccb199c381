"""The modes of a survey's cube: waves across the sky, and cosines along a band that has ends."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.fft
import torch
from torch import Tensor, nn

from pipeline.instrument.coverage import Coverage
from pipeline.learning.modes import Response

_SKY = (1, 2)
# In the mean T_b. Noisier data are scaled down, so that one network sees a narrow range of values.
LOUDEST_NOISE = 4.0


def restore_survey(
    restorer: nn.Module, cube: Tensor, coverage: Coverage, mean_tb: float, hydrogen: np.ndarray
) -> Tensor:
    """Of one (1, x, y, z) cube in units of `mean_tb`. `hydrogen` is its point of any prior."""
    damping = 1 / math.hypot(1, coverage.noise_level / mean_tb / LOUDEST_NOISE)
    point = cube.new_tensor(np.append(hydrogen, coverage.conditions(mean_tb)))
    return restorer(damping * cube, SurveyModes.of(coverage, cube.device, damping), point[None])


@dataclass(frozen=True, eq=False)
class SurveyModes:
    """What `Modes` is for a perfect mask. The modes are real, and shaped (1, wave, 2, cosine)."""

    k_perp: Tensor
    """(wave, 1), in units of the Nyquist wavenumber like the next."""
    k_along: Tensor
    inputs: tuple[Tensor, ...]
    """Cubes that say how well each cell is observed."""
    order: Tensor
    """Of the waves, which brings together those that share a filter."""
    cosines: Tensor
    filters: list[tuple[int, Tensor]]
    """How many rows each applies to, and its matrix between cosines."""
    uv_weight: Tensor

    @classmethod
    def of(cls, coverage: Coverage, device: torch.device, damping: float = 1) -> Self:
        def tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(np.ascontiguousarray(array, np.float32)).to(device)

        delay = coverage.delay
        channels, rings = len(delay.flagged), list(delay.rings())
        order = np.concatenate([members for members, _ in rings])
        cosines = tensor(scipy.fft.dct(np.eye(channels), norm="ortho"))
        return cls(
            tensor(delay.k_perp.ravel()[order, None] / delay.grid.nyquist),
            tensor(np.arange(channels) / channels),
            tuple(tensor(cube)[None] for cube in coverage.cell_inputs()),
            torch.from_numpy(order).to(device),
            cosines,
            [(2 * len(members), cosines.T @ tensor(one) @ cosines) for members, one in rings],
            tensor(damping * coverage.uv_weight.ravel()[order, None, None]),
        )

    def spectrum(self, cubes: Tensor) -> Tensor:
        waves = torch.view_as_real(torch.fft.rfftn(cubes, dim=_SKY)).flatten(1, 2).mT
        return waves.index_select(1, self.order) @ self.cosines

    def residual(self, data: Tensor, parts: Tensor, y: slice) -> Tensor:
        return data.addcmul(_Filter.apply(parts, self.filters), self.uv_weight, value=-1)

    def filtered(self, cubes: Tensor, response: Response) -> Tensor:
        parts = response(self.spectrum(cubes), slice(None)) @ self.cosines.T
        parts = parts.mT.index_select(1, self.order.argsort()).contiguous()
        waves = torch.view_as_complex(parts).unflatten(1, (cubes.shape[1], -1))
        return torch.fft.irfftn(waves, dim=_SKY)


class _Filter(torch.autograd.Function):
    """The delay filter. It is symmetric, so it is its own gradient."""

    @staticmethod
    def forward(context: Any, parts: Tensor, filters: list[tuple[int, Tensor]]) -> Tensor:
        context.filters = filters
        rows = parts.flatten(0, 2)
        result, counts = torch.empty_like(rows), [count for count, _ in filters]
        for (_, matrix), old, new in zip(
            filters, rows.split(counts), result.split(counts), strict=True
        ):
            torch.mm(old, matrix, out=new)
        return result.view(parts.shape)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return _Filter.forward(context, gradient.contiguous(), context.filters), None
