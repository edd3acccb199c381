"""The telescope as one operator: what it sees of a sky, its noise, and the modes that it keeps."""

from dataclasses import dataclass

import numpy as np

from pipeline.instrument.coverage import Coverage
from pipeline.instrument.noise import tiled_noise
from pipeline.instrument.perfect_mask import masked_coverage
from pipeline.mesh import fft
from pipeline.mesh.grid import Grid, Shape


@dataclass(frozen=True, eq=False)
class Telescope:
    """Everything about an observation that does not depend on the sky. Cubes are in mK.

    This is the ideal one, with a perfect mask and a tile of noise for each pointing.
    """

    cell_size: float
    """Mpc/h."""
    wedge_slope: float
    buffer: float
    k_min: float
    visibilities: np.ndarray
    """Of one track, in each uv cell of a pointing's tile, in FFT order like the next two."""
    noise_power: np.ndarray
    """mK² (Mpc/h)³."""
    sampled: np.ndarray
    """The uv cells whose modes are kept."""
    system_temperature: float
    """K."""
    hours: float
    """On each pointing."""

    def observe(self, sky: np.ndarray, noise_seed: int | None = None) -> np.ndarray:
        """What is seen of a true cube: with the noise of `noise_seed`, or with none."""
        if noise_seed is not None:
            noise = self.noise(sky.shape, noise_seed)
            sky = np.add(noise, sky, out=noise)
        return self.filter(sky)

    def noise(self, shape: Shape, seed: int, stream: str = "noise") -> np.ndarray:
        """Thermal noise before the filter. It is the same for twins."""
        return tiled_noise(self.noise_power / self.cell_size**3, shape, seed, stream)

    def filter(self, cube: np.ndarray) -> np.ndarray:
        """Remove the modes that the foregrounds hide or the array misses."""
        kept = self.kept_modes(cube.shape)
        cube = np.asarray(cube, np.float32)
        return fft.convolve(cube, lambda plane, y: np.multiply(plane, kept[:, y], out=plane))

    def coverage(self, shape: Shape, noisy: bool = True) -> Coverage:
        """All that is known about an observed cube but its values."""
        return masked_coverage(self, shape, noisy)

    def kept_modes(self, shape: Shape) -> np.ndarray:
        """The weight of each mode of a real FFT, which for a perfect mask is True or False."""
        kx, ky, kz = self.grid(shape).wavenumbers()
        return (kz > self.filter_edge(np.hypot(kx, ky))) & self.sampled_modes(shape)[..., None]

    def sampled_modes(self, shape: Shape) -> np.ndarray:
        """True for each (kx, ky) that a baseline samples."""
        grid = self.grid(shape)
        u, v = (
            np.rint(grid.mode_numbers(axis) * self.tile / shape[axis]).astype(int) % self.tile
            for axis in (0, 1)
        )
        sampled = self.sampled[np.ix_(u, v)]
        return sampled & mirror(sampled)

    def filter_edge(self, k_perp: np.ndarray) -> np.ndarray:
        """The k∥ above which modes are kept, in h/Mpc."""
        circle = np.sqrt(np.maximum(self.k_min**2 - k_perp**2, 0))
        return np.maximum(self.wedge_slope * k_perp + self.buffer, circle)

    def describe_filter(self) -> str:
        return f"k∥ > {self.wedge_slope:.3f}·k⊥ + {self.buffer:g} and k > {self.k_min:g} h/Mpc"

    def grid(self, shape: Shape) -> Grid:
        return Grid(shape, self.cell_size)

    @property
    def tile(self) -> int:
        """Cells across one field of view."""
        return len(self.noise_power)

    def pointings(self, shape: Shape) -> int:
        return len(self.pointing_starts(shape[0])) * len(self.pointing_starts(shape[1]))

    def pointing_starts(self, cells: int) -> np.ndarray:
        """The first cell of each pointing's tile, along a side."""
        return np.arange(0, cells, self.tile)

    def places_in_tile(self, cells: int) -> np.ndarray:
        """Where each cell along a side lies in the tile of the nearest pointing."""
        places = np.arange(cells)[:, None] - self.pointing_starts(cells)
        nearest = np.abs(places - (self.tile - 1) / 2).argmin(axis=1)
        return places[np.arange(cells), nearest].clip(0, self.tile - 1)


def mirror(plane: np.ndarray) -> np.ndarray:
    """The value at −k for each k of a plane in FFT order."""
    return np.roll(plane[::-1, ::-1], 1, axis=(0, 1))
