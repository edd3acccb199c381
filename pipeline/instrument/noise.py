"""Thermal noise, independent from pointing to pointing and from channel to channel."""

from itertools import product

import numpy as np
import scipy.fft

from pipeline.mesh.grid import Shape
from pipeline.numerics.jit import kernel
from pipeline.numerics.streams import polar_normal, stream_key
from pipeline.numerics.threads import parallel_map


def tiled_noise(variance: np.ndarray, shape: Shape, seed: int, stream: str) -> np.ndarray:
    """Tiles with that `variance` in each uv cell. Those that overhang the far edges are cut."""
    tile, (nx, ny, nz) = len(variance), shape
    noise = np.empty(shape, np.float32)
    # The real and imaginary parts of one complex draw make two channels, each of half its power.
    rms = np.sqrt(2 * variance).astype(np.float32)

    def point_at(corner: tuple[int, ...]) -> None:
        x, y = corner
        modes = _draw(rms, nz // 2, stream_key(seed, f"{stream}/{x // tile}/{y // tile}"))
        image = scipy.fft.ifft2(modes, axes=(0, 1), norm="ortho", overwrite_x=True)
        noise[x : x + tile, y : y + tile] = image.view(np.float32)[: nx - x, : ny - y]

    parallel_map(point_at, product(range(0, nx, tile), range(0, ny, tile)))
    return noise


def white_modes(shape: Shape, seed: int, stream: str) -> np.ndarray:
    """The (kx, ky ≥ 0, channel) modes of images whose pixels are independent, with an rms of 1."""
    nx, ny, channels = shape
    rms = np.full((nx, ny // 2 + 1), np.sqrt(nx * ny), np.float32)
    # The inverse transform keeps only the Hermitian half of these columns.
    rms[:, [0, -1]] *= np.sqrt(2)
    return _draw(rms, channels, stream_key(seed, stream))


@kernel
def _draw(rms: np.ndarray, pairs: int, key: np.uint64) -> np.ndarray:
    rows, columns = rms.shape
    modes = np.empty((rows, columns, pairs), np.complex64)
    for u, v in np.ndindex(rows, columns):
        for pair in range(pairs):
            modulus, phase = polar_normal(key, (pair * rows + u) * columns + v)
            modulus *= rms[u, v]
            modes[u, v, pair] = complex(modulus * np.cos(phase), modulus * np.sin(phase))
    return modes
