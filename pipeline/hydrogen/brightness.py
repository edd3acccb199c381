"""From matter and halos to the 21 cm brightness temperature in redshift space."""

from dataclasses import dataclass
from typing import Any

import dask.array
import numpy as np
import xarray as xr
from scipy.ndimage import convolve1d

from pipeline.config import Config
from pipeline.cosmology.background import redshift_space_shift
from pipeline.hydrogen.calibration import Calibration, sampled_density
from pipeline.hydrogen.diagnostics import LargeScales
from pipeline.hydrogen.halo_model import HaloHydrogen, temperature_per_omega
from pipeline.hydrogen.lines import line_points, line_width, smoothing_kernel
from pipeline.hydrogen.matter import MatterFields
from pipeline.hydrogen.subgrid import HaloBins, sample_halos
from pipeline.mesh.grid import DIMENSIONS, Grid
from pipeline.mesh.painting import paint_tsc
from pipeline.numerics.constants import CRITICAL_DENSITY
from pipeline.numerics.jit import kernel
from pipeline.numerics.streams import mean_one_lognormal, stream_key, uniform

CHUNKS = (32, 64, -1)


@dataclass(frozen=True, eq=False)
class Brightness:
    delta_tb: np.ndarray
    """mK."""
    mean_tb: float
    halos: xr.Dataset
    """The catalogue, with each halo's `assigned_mass` and `hi_mass`."""
    diagnostics: dict[str, Any]
    """Sums for the validation, which add over boxes."""


def brightness_temperature(
    matter: MatterFields, halos: xr.Dataset, config: Config, calibration: Calibration, seed: int
) -> Brightness:
    """Of a whole box."""
    large_scales = LargeScales(matter)
    probe = large_scales.overdensity()
    fields = _sampled_fields(matter, config) | {"probe": probe}
    cells = xr.Dataset(
        {
            # Unnamed, because dask would otherwise hash every byte.
            name: (DIMENSIONS, dask.array.from_array(field, CHUNKS, name=False))
            for name, field in fields.items()
        }
    )
    subgrid = sample_halos(cells, _halo_bins(config, calibration), seed)
    halos = _fill_halos(halos, config, calibration, seed)
    diagnostics = large_scales.halo_sums(probe, subgrid, halos, calibration.mass_edges)
    del cells, fields, probe

    delta_tb, mean_tb = _fluctuations(subgrid.hi_mass.values, halos, matter, config)
    diagnostics |= large_scales.kaiser_sums(delta_tb, mean_tb)
    diagnostics["omega_hi"] = mean_tb / _temperature_per_omega(config)
    return Brightness(delta_tb, mean_tb, halos, diagnostics)


def block_temperature(
    matter: MatterFields, halos: xr.Dataset, config: Config, calibration: Calibration, seed: int
) -> tuple[np.ndarray, float]:
    """ΔT_b and the mean T_b alone, of a small block that is taken to be periodic."""
    fields = _sampled_fields(matter, config) | {"probe": matter.density}
    cells = xr.Dataset({name: (DIMENSIONS, field) for name, field in fields.items()})
    subgrid = sample_halos(cells, _halo_bins(config, calibration), seed)
    halos = _fill_halos(halos, config, calibration, seed)
    return _fluctuations(subgrid.hi_mass.values, halos, matter, config)


def _sampled_fields(matter: MatterFields, config: Config) -> dict[str, np.ndarray]:
    return {"density": sampled_density(matter, config.hydrogen), "velocity": matter.velocity}


def _halo_bins(config: Config, calibration: Calibration) -> HaloBins:
    edges, cells_per_speed = calibration.mass_edges, _shift(config) / config.box.cell_size
    return HaloBins(
        calibration.rates,
        calibration.hi_mass,
        config.hydrogen.scatter,
        widths=cells_per_speed * _line_widths(np.sqrt(edges[1:] * edges[:-1]), config),
        # The paper's halos are drawn in redshift space, so they do not move again.
        shift=cells_per_speed if config.hydrogen.recipe == "physical" else 0,
    )


def _fluctuations(
    subgrid: np.ndarray, halos: xr.Dataset, matter: MatterFields, config: Config
) -> tuple[np.ndarray, float]:
    """ΔT_b, which overwrites the sub-grid HI mass, and the mean T_b."""
    settings, grid, mass = config.hydrogen, matter.grid, subgrid
    mass += _paint_lines(grid, halos, config)
    mean_mass = float(mass.mean(dtype=float))
    if settings.diffuse_fraction:
        diffuse = matter.apparent_density**settings.diffuse_exponent
        mass *= 1 - settings.diffuse_fraction
        mass += settings.diffuse_fraction * mean_mass / float(diffuse.mean(dtype=float)) * diffuse
    if settings.velocity_dispersion:
        width = settings.velocity_dispersion * _shift(config) / grid.cell_size
        mass = convolve1d(mass, smoothing_kernel(width), mode="wrap")
    to_mk = _temperature_per_omega(config) / (CRITICAL_DENSITY * grid.cell_size**3)
    mass -= mean_mass
    mass *= to_mk
    return mass, mean_mass * to_mk


def _paint_lines(grid: Grid, halos: xr.Dataset, config: Config) -> np.ndarray:
    """The HI mass of resolved halos."""
    offsets, weights = line_points(_line_widths(halos.assigned_mass.values, config))
    return paint_tsc(
        grid,
        np.repeat(halos.position.values, len(weights), axis=0),
        np.outer(halos.hi_mass.values, weights).ravel(),
        (halos.velocity.values[:, 2:] + offsets).ravel(),
        _shift(config),
    )


def _line_widths(mass: np.ndarray, config: Config) -> np.ndarray:
    usual = line_width(mass, config.hydrogen_cosmology, config.box.scale_factor)
    return config.hydrogen.width_scale * usual


def _shift(config: Config) -> float:
    return redshift_space_shift(config.cosmology, config.box.scale_factor)


def _temperature_per_omega(config: Config) -> float:
    return temperature_per_omega(config.hydrogen_cosmology, config.box.scale_factor)


def _fill_halos(
    halos: xr.Dataset, config: Config, calibration: Calibration, seed: int
) -> xr.Dataset:
    # Addressed by cell rather than by row, so that a halo and its twin mostly draw alike.
    cell = (halos.position.values / config.box.cell_size).astype(np.int64)
    address = cell @ config.box.particles ** np.arange(3)
    dither, factor = _draw(address, stream_key(seed, "halos"), config.hydrogen.scatter)
    mass = halos.mass.values
    if config.hydrogen.recipe == "physical":
        # Whole numbers of particles would leave a comb in the mass function.
        mass = calibration.matched_mass(halos.n_particles.values + dither)
    hi_mass = factor * HaloHydrogen.at(config.box.redshift, config.hydrogen)(mass)
    return halos.assign(assigned_mass=("halo", mass), hi_mass=("halo", hi_mass))


@kernel
def _draw(address: np.ndarray, key: np.uint64, scatter: float) -> tuple[np.ndarray, np.ndarray]:
    dither, factor = np.empty(len(address)), np.empty(len(address))
    for halo, place in enumerate(address):
        dither[halo] = uniform(key, 2 * place)
        factor[halo] = mean_one_lognormal(key, 2 * place + 1, scatter)
    return dither, factor
