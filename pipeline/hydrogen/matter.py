"""What the hydrogen step needs of the particles, so that they can be freed before it."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from pipeline.mesh.grid import Grid
from pipeline.mesh.painting import paint_tsc
from pipeline.mesh.particles import Snapshot
from pipeline.numerics.threads import parallel_spans


@dataclass(frozen=True, eq=False)
class MatterFields:
    grid: Grid
    density: np.ndarray
    """1 + δ."""
    apparent_density: np.ndarray
    """1 + δ in redshift space."""
    velocity: np.ndarray
    """The mass-weighted peculiar velocity of each cell along the line of sight, in km/s."""


def paint_matter(snapshot: Snapshot, grid: Grid, shift_per_velocity: float) -> MatterFields:
    """`shift_per_velocity` is the displacement into redshift space, in Mpc/h for each km/s."""
    speed = snapshot.velocity[:, 2]
    density = paint_tsc(grid, snapshot.position)
    apparent = paint_tsc(grid, snapshot.position, velocity=speed, shift=shift_per_velocity)
    velocity = paint_tsc(grid, snapshot.position, weight=speed)

    def normalise(start: int, stop: int) -> None:
        counts, momentum = density[start:stop], velocity[start:stop]
        np.divide(momentum, counts, out=momentum, where=counts > 0)
        for field in (counts, apparent[start:stop]):
            field *= grid.count / len(speed)

    parallel_spans(normalise, grid.cells)
    return MatterFields(grid, density, apparent, velocity)


def cut_out(
    matter: MatterFields, halos: xr.Dataset, region: tuple[slice, ...]
) -> tuple[MatterFields, xr.Dataset]:
    """The cells of a region, and the halos in them."""
    cubes = [one[region] for one in (matter.density, matter.apparent_density, matter.velocity)]
    grid = Grid(cubes[0].shape, matter.grid.cell_size)
    return MatterFields(grid, *cubes), halos_in(halos, region, grid)


def halos_in(halos: xr.Dataset, region: tuple[slice, ...], grid: Grid) -> xr.Dataset:
    """With positions from the corner of the region, whose cells are those of `grid`."""
    corner = grid.cell_size * np.array([axis.start for axis in region], np.float32)
    position = halos.position.values - corner
    inside = ((position >= 0) & (position < grid.cell_size * np.array(grid.shape))).all(axis=1)
    return halos.isel(halo=inside).assign(position=(halos.position.dims, position[inside]))
