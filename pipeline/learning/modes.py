"""The Fourier modes of a cube, as restorers see them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pipeline.instrument.telescope import Telescope
from pipeline.mesh import fft
from pipeline.mesh.grid import Shape

_CUBE = (-3, -2, -1)

Response = Callable[[Tensor, slice], Tensor]
"""New modes from old: those of `real_modes` in a range of y, which it is given too."""


@dataclass(frozen=True, eq=False)
class Modes:
    kept: Tensor
    """(x, y, kz): True where the mode is observed."""
    k_perp: Tensor
    """(x, y), in units of the Nyquist wavenumber like the next."""
    k_par: Tensor
    """(kz,)."""
    inputs: tuple[Tensor, ...] = ()
    """Under a perfect mask every cell is observed alike, so none needs describing."""

    @classmethod
    def of(cls, telescope: Telescope, shape: Shape, device: torch.device) -> Self:
        grid = telescope.grid(shape)
        kx, ky, kz = (torch.tensor(k / grid.nyquist).float().to(device) for k in grid.wavenumbers())
        kept = torch.from_numpy(telescope.kept_modes(shape)).to(device)
        return cls(kept, torch.hypot(kx, ky)[..., 0], kz[0, 0])

    @cached_property
    def kept_real(self) -> Tensor:
        """`kept`, for the modes of `real_modes`."""
        return self.kept.repeat_interleave(2, -1)

    @property
    def k_along(self) -> Tensor:
        """`k_par`, for the same."""
        return self.k_par.repeat_interleave(2)

    def spectrum(self, cubes: Tensor) -> Tensor:
        return real_modes(cubes)

    def residual(self, data: Tensor, parts: Tensor, y: slice) -> Tensor:
        """The observed modes, less what the telescope would see of `parts`."""
        return data[:, :, y].addcmul(parts, self.kept_real[:, y], value=-1)

    def filtered(self, cubes: Tensor, response: Response) -> Tensor:
        """Change the modes of float32 cubes, which may be overwritten."""
        if not _is_one_large_box(cubes):
            parts = response(real_modes(cubes), slice(None))
            return torch.fft.irfftn(torch.view_as_complex(parts.unflatten(-1, (-1, 2))), dim=_CUBE)

        def apply(plane: np.ndarray, y: int) -> None:
            parts = torch.from_numpy(plane.view(np.float32))[None, :, None]
            parts.copy_(response(parts, slice(y, y + 1)))

        # The planes are already spread over the threads.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            fft.convolve(cubes[0].numpy(), apply, self._work, cubes[0].numpy())
        finally:
            torch.set_num_threads(threads)
        return cubes

    @cached_property
    def _work(self) -> np.ndarray:
        """Kept between transforms: touching fresh memory can take as long as they do."""
        return np.empty(self.kept.shape, np.complex64)


def real_modes(cubes: Tensor) -> Tensor:
    """Unnormalised modes as real numbers, two for each kz.

    torch would make a complex copy of any filter that multiplied complex modes.
    """
    if _is_one_large_box(cubes):
        return torch.from_numpy(fft.forward(cubes[0].numpy()).view(np.float32))[None]
    return torch.view_as_real(torch.fft.rfftn(cubes, dim=_CUBE)).flatten(-2)


def _is_one_large_box(array: Tensor) -> bool:
    """Once a cube outgrows the cache, our FFT by planes is several times faster than torch's."""
    return array.is_cpu and not array.requires_grad and len(array) == 1 and array.numel() > 128**3
