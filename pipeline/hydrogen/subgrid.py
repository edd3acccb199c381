"""Poisson sampling of the halos that are too light to resolve, cell by cell."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from pipeline.hydrogen.lines import cell_shares
from pipeline.numerics.jit import inline, kernel
from pipeline.numerics.streams import bits, mean_one_lognormal, stream_key, uniform
from pipeline.numerics.threads import parallel_spans, thread_count

_LOWEST, _HIGHEST, _NODES = 1e-3, 1e5, 2048
# The values of 1 + δ at which the Poisson means are tabulated; a cell takes the nearest.
DENSITY_NODES = np.geomspace(_LOWEST, _HIGHEST, _NODES)
_NODES_PER_E_FOLD = (_NODES - 1) / np.log(_HIGHEST / _LOWEST)
# exp(−mean) must not underflow, so a larger mean is drawn as a sum of pieces.
_LARGEST_MEAN = 256.0


@dataclass(frozen=True, eq=False)
class HaloBins:
    """The sub-grid halos, by bin of mass."""

    rates: np.ndarray
    """Mean halos in a cell, by density node and bin."""
    hi_mass: np.ndarray
    """The mean of a halo, in Msun/h."""
    scatter: float
    """Of the HI mass, in dex."""
    widths: np.ndarray
    """Of the lines, in cells."""
    shift: float
    """Into redshift space, in cells for each km/s."""


def sample_halos(cells: xr.Dataset, bins: HaloBins, seed: int) -> xr.Dataset:
    """Fill (x, y, z) `cells`, which may be chunked in any way or not at all, with halos.

    `cells` holds `density` (1 + δ), `velocity` (along z, in km/s) and any `probe`.
    The result holds `hi_mass` in each cell and, for each mass bin, the `count` of halos and the
    sum of `probe` over them. A cell's draws depend only on the seed and its position, and rise
    with its mean, so twins stay alike.
    """
    shape = cells.sizes["x"], cells.sizes["y"]
    column = xr.DataArray(np.arange(np.prod(shape)).reshape(shape), dims=("x", "y"))
    rates, hi_mass = bins.rates, bins.hi_mass
    empty = np.exp(-np.minimum(rates, _LARGEST_MEAN))
    occupied_bins = ((rates > 0) * np.arange(1, rates.shape[1] + 1)).max(axis=1, initial=0)
    lines = (hi_mass, bins.scatter, *cell_shares(bins.widths))
    tables = rates, empty, occupied_bins, *lines, stream_key(seed, "subgrid")

    def sample_chunk(*chunk: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        density, shift, probe, columns = (np.array(part, order="C") for part in chunk)
        shift *= bins.shift
        mass = np.zeros(density.shape, np.float32)
        counts, probed = np.zeros((2, *columns.shape, len(hi_mass)), np.float32)
        _sample(density, shift, probe, columns, *tables, mass, counts, probed)
        return mass, counts, probed

    # Halos move along z, so whole lines of sight are sampled together.
    cells = cells.chunk(z=-1) if cells.chunks else cells
    mass, counts, probed = xr.apply_ufunc(
        sample_chunk,
        cells.density,
        cells.velocity,
        cells.probe,
        column,
        input_core_dims=[["z"], ["z"], ["z"], []],
        output_core_dims=[["z"], ["bin"], ["bin"]],
        dask="parallelized",
        dask_gufunc_kwargs={
            "output_sizes": {"bin": len(hi_mass)},
            "meta": (np.empty((0, 0, 0), np.float32),) * 3,
        },
    )
    totals = {"count": counts, "probe": probed}
    lazy = xr.Dataset({name: part.astype(float) for name, part in totals.items()}).sum(("x", "y"))
    # On this task's own threads, never back on the cluster.
    return lazy.assign(hi_mass=mass).compute(scheduler="threads", num_workers=thread_count())


def count_nodes(density: np.ndarray) -> np.ndarray:
    """The number of cells at each of DENSITY_NODES."""
    return np.sum(parallel_spans(_count_nodes, len(density), density), axis=0)


@inline
def _node(density: np.float32) -> int:
    position = np.log(max(density * np.float32(1 / _LOWEST), np.float32(1))) * _NODES_PER_E_FOLD
    return min(int(position + 0.5), _NODES - 1)


@kernel
def _count_nodes(start: int, stop: int, density: np.ndarray) -> np.ndarray:
    counts = np.zeros(_NODES, np.int64)
    for value in density[start:stop].ravel():
        counts[_node(value)] += 1
    return counts


@inline
def _poisson_quantile(quantile: float, mean: float, probability: float) -> int:
    """The inverse of the cumulative distribution, given the `probability` of zero."""
    count = 0
    while quantile > probability > 0:
        quantile -= probability
        count += 1
        probability *= mean / count
    return count


@inline
def _poisson(key: np.uint64, counter: int, mean: float, empty: float) -> int:
    count = _poisson_quantile(uniform(key, counter), min(mean, _LARGEST_MEAN), empty)
    while mean > _LARGEST_MEAN:
        mean, key = mean - _LARGEST_MEAN, bits(key, -1)
        piece = min(mean, _LARGEST_MEAN)
        count += _poisson_quantile(uniform(key, counter), piece, np.exp(-piece))
    return count


@inline
def _add_line(column: np.ndarray, first: int, amount: float, shares: np.ndarray) -> None:
    if 0 <= first <= len(column) - len(shares):
        for cell in range(len(shares)):
            column[np.uintp(first + cell)] += amount * shares[cell]
    else:
        for cell in range(len(shares)):
            column[(first + cell) % len(column)] += amount * shares[cell]


@kernel
def _sample(
    density: np.ndarray,
    shift: np.ndarray,
    probe: np.ndarray,
    columns: np.ndarray,
    rates: np.ndarray,
    empty: np.ndarray,
    occupied_bins: np.ndarray,
    hi_mass: np.ndarray,
    scatter: float,
    reach: np.ndarray,
    shares: np.ndarray,
    key: np.uint64,
    mass: np.ndarray,
    counts: np.ndarray,
    probed: np.ndarray,
) -> None:
    depth, bins, places = density.shape[2], len(hi_mass), shares.shape[1]
    # Listing a column's non-empty bins first keeps unpredictable branches out of the longest loop.
    hits = np.empty((depth * bins + 1, 2), np.int32)
    nodes, keys = np.empty(depth, np.int64), np.empty(depth, np.uint64)
    for i, j in np.ndindex(columns.shape):
        found = 0
        for z in range(depth):
            node = nodes[z] = _node(density[i, j, z])
            cell_key = keys[z] = bits(key, columns[i, j] * depth + z)
            for mass_bin in range(occupied_bins[node]):
                hits[found, 0], hits[found, 1] = z, mass_bin
                found += uniform(cell_key, mass_bin) > empty[node, mass_bin]
        for hit in range(found):
            z, mass_bin = hits[hit, 0], hits[hit, 1]
            node = nodes[z]
            count = _poisson(keys[z], mass_bin, rates[node, mass_bin], empty[node, mass_bin])
            counts[i, j, mass_bin] += count
            probed[i, j, mass_bin] += count * probe[i, j, z]
            halo_key = bits(keys[z], bins + mass_bin)
            for halo in range(count):
                # Each halo sits anywhere in its cell, which keeps the shot noise isotropic.
                centre = uniform(halo_key, 2 * halo) + shift[i, j, z]
                moved = np.floor(centre)
                place = min(int((centre - moved) * places), places - 1)
                factor = mean_one_lognormal(halo_key, 2 * halo + 1, scatter) if scatter else 1.0
                line = shares[mass_bin, place, : 2 * reach[mass_bin] + 1]
                first = z + int(moved) - reach[mass_bin]
                _add_line(mass[i, j], first, factor * hi_mass[mass_bin], line)
