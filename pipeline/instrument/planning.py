"""From the settings of an observation to its telescope."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import constants

from pipeline.config import Config
from pipeline.config.instrument import Noise, TelescopeSettings
from pipeline.config.physics import Box, Cosmology
from pipeline.cosmology.background import comoving_distance, expansion_rate
from pipeline.errors import WigglesError
from pipeline.instrument.dishes import (
    MEERKAT_LOWEST,
    all_dishes,
    count_visibilities,
    observing_dishes,
    track_samples,
)
from pipeline.instrument.flags import KNOWN_BANDS
from pipeline.instrument.mosaic import Mosaic
from pipeline.instrument.telescope import Telescope, mirror
from pipeline.numerics.constants import HUBBLE, LIGHT_SPEED, REST_FREQUENCY

# Band 1 ends at 350 MHz, and band 2 starts at 950 MHz.
HIGHEST_REDSHIFT = 3.06
BAND_2 = 950.0
SMALLEST_TILE, LARGEST_MOSAIC_TILE = 4, 128
# Along a side of a tile's uv cell. The bins of a mosaic's baselines are then about a metre wide.
BINS_PER_CELL = 15


@dataclass(frozen=True)
class Sightline:
    """How the box lies on the sky and in frequency."""

    distance: float
    """Comoving, in Mpc/h."""
    frequency: float
    """Of the box's centre, in MHz."""
    channel_width: float
    """Of one cell, in MHz."""


def sightline(config: Config) -> Sightline:
    return sightline_at(config.cosmology, config.box.scale_factor, config.box.cell_size)


def sightline_at(cosmology: Cosmology, a: float, cell_size: float) -> Sightline:
    megahertz_per_length = REST_FREQUENCY * a**2 * HUBBLE * expansion_rate(cosmology, a)
    width = megahertz_per_length / LIGHT_SPEED * cell_size
    return Sightline(comoving_distance(cosmology, a), REST_FREQUENCY * a, width)


def horizon_slope(cosmology: Cosmology, a: float) -> float:
    """The k∥/k⊥ of a foreground on the horizon."""
    speed = a * HUBBLE * expansion_rate(cosmology, a)
    return float(speed * (comoving_distance(cosmology, a) / LIGHT_SPEED))


def system_temperature(frequency: float) -> float:
    """K at a frequency in MHz: receiver, CMB, spill-over and Galaxy."""
    receiver = 7.5 if frequency >= BAND_2 else 15 + 30 * (frequency / 1000 - 0.75) ** 2
    return receiver + 2.73 + 3 + 25 * (408 / frequency) ** 2.75


def implied_settings(config: Config) -> dict[str, Any]:
    """What the noise settings come to for this array and redshift."""
    noise = config.noise
    dishes, diameter = observing_dishes(noise, sightline(config).frequency)
    implied = {"noise.dish_diameter": diameter, "noise.sample_seconds": track_samples(noise)[1]}
    if len(dishes) < len(all_dishes(noise)[0]):
        implied["noise.dishes"] = len(dishes)
    return implied


def telescopes_to_learn(config: Config) -> list[Telescope]:
    """Its own array and those of `training.arrays`, if they can observe its redshift."""
    others = [{"array": name, "dish_table": None} for name in config.training.arrays]
    found = []
    for changes in ({}, *others):
        noise = config.noise.model_copy(update=changes)
        if not changes or noise.array != "meerkat" or sightline(config).frequency >= MEERKAT_LOWEST:
            found.append(_mosaic(config.box, config.telescope_cosmology, noise))
    return found


@lru_cache(maxsize=32)
def _mosaic(box: Box, cosmology: Cosmology, noise: Noise) -> Telescope:
    settings = TelescopeSettings(model="mosaic")
    return plan_telescope(Config(box=box, cosmology=cosmology, noise=noise, telescope=settings))


def plan_telescope(config: Config) -> Telescope:
    config = config.model_copy(update={"cosmology": config.telescope_cosmology})
    box, noise, line = config.box, config.noise, sightline(config)
    if box.redshift > HIGHEST_REDSHIFT:
        raise WigglesError(
            f"box.redshift = {box.redshift:g} is at {line.frequency:.0f} MHz, below SKA-Mid's "
            f"bands, which reach z = {HIGHEST_REDSHIFT}; `--until simulate` needs no telescope"
        )
    wavelength = constants.c / (line.frequency * constants.mega)
    dishes, diameter = observing_dishes(noise, line.frequency)
    field_of_view = wavelength / diameter * line.distance
    tile = round(field_of_view / box.cell_size)
    if tile < SMALLEST_TILE:
        raise WigglesError(
            f"at box.redshift = {box.redshift:g} a pointing is {field_of_view:.2g} Mpc/h wide, "
            f"less than {SMALLEST_TILE} cells; `--until simulate` needs no telescope"
        )
    pixel = box.cell_size / line.distance
    visibilities = count_visibilities(dishes, noise, tile, wavelength / (tile * pixel))
    if not visibilities.any():
        raise WigglesError("the array has no baseline short enough to see structure in these cells")

    temperature = noise.system_temperature or system_temperature(line.frequency)
    area = noise.aperture_efficiency * np.pi * diameter**2 / 4
    samples = visibilities.sum() / 2 * noise.hours / noise.track_hours
    _, seconds = track_samples(noise)
    bandwidth = line.channel_width * constants.mega
    flux = constants.k * temperature / (area * np.sqrt(bandwidth * seconds * samples))
    image_rms = flux * wavelength**2 / (2 * constants.k * pixel**2) / constants.milli

    # An even tile's outermost cells are their own conjugates, and share their samples.
    weight = (visibilities + mirror(visibilities)) / (2 * visibilities.mean())
    # No baseline sees a tile's own mean, which must not come out free of noise.
    weight[0, 0] = weight[0, 0] or weight[weight > 0].min()
    sampled = np.ones_like(weight, bool)
    if noise.recipe == "physical":
        sampled = weight > 0
        weight[sampled] = 1 / weight[sampled]

    horizon = horizon_slope(config.cosmology, box.scale_factor)
    ideal = Telescope(
        cell_size=box.cell_size,
        wedge_slope=float(horizon * np.sin(np.radians(config.foreground.wedge_angle))),
        buffer=config.foreground.buffer,
        k_min=config.foreground.k_min,
        visibilities=visibilities,
        noise_power=box.cell_size**3 * image_rms**2 * weight,
        sampled=sampled,
        system_temperature=temperature,
        hours=noise.hours,
    )
    if not config.telescope.is_mosaic:
        return ideal
    if tile > LARGEST_MOSAIC_TILE:
        raise WigglesError(
            f"a pointing is {tile} cells wide, and a mosaic can have at most "
            f"{LARGEST_MOSAIC_TILE}: use larger cells"
        )
    bins, settings = BINS_PER_CELL * tile | 1, config.telescope
    bin_metres = wavelength / (bins * pixel)
    bands = [*settings.flagged_bands, *(KNOWN_BANDS if settings.flag_known_bands else ())]
    return Mosaic(
        **vars(ideal),
        baselines=np.fft.fftshift(count_visibilities(dishes, noise, bins, bin_metres)).astype("i4"),
        bin_metres=bin_metres,
        dish_diameter=diameter,
        pixel=pixel,
        frequency=line.frequency,
        channel_width=line.channel_width,
        horizon_slope=horizon,
        dirty_rms=float(image_rms),
        flagged_fraction=settings.flagged_fraction,
        flagged_bands=np.reshape(bands, (-1, 2)).astype(float),
        gain_error=settings.gain_error,
        seed=settings.seed,
    )
