"""A whole configuration, and the seeds that it asks for."""

import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from pipeline.config.cluster import Cluster
from pipeline.config.instrument import Foreground, Noise, TelescopeSettings
from pipeline.config.physics import Box, Cosmology, Halos, Hydrogen
from pipeline.config.prior import Prior
from pipeline.config.section import Name, Section
from pipeline.config.training import Training
from pipeline.errors import WigglesError

# Each split has a range of its own, so that growing one never moves a seed to another.
SEEDS_PER_SPLIT = 100_000
SPLITS = ("train", "validation", "test", "calibration")


def seeds_of(split: str, count: int) -> range:
    first = SPLITS.index(split) * SEEDS_PER_SPLIT + 1
    return range(first, first + count)


def split_of(seed: int) -> str:
    return SPLITS[(seed - 1) // SEEDS_PER_SPLIT]


class Realizations(Section):
    """How many seeds each split has."""

    train: int = Field(20, ge=0, le=SEEDS_PER_SPLIT)
    """No-wiggle boxes to learn from: seeds 1, 2, …"""
    validation: int = Field(2, ge=0, le=SEEDS_PER_SPLIT)
    """No-wiggle boxes that follow the training and calibrate the amplitude: seeds 100001, …"""
    test: int = Field(8, ge=0, le=SEEDS_PER_SPLIT)
    """Pairs of boxes, with and without wiggles, to restore and measure: seeds 200001, …"""

    def seeds(self, split: str) -> range:
        return seeds_of(split, getattr(self, split))


class ExtraSuite(Section):
    """The test seeds again, with wiggles and other physics. Unset keys follow the run's."""

    wiggle_shift: float = Field(1.0, ge=0.8, le=1.2)
    """The α by which the wiggles are moved: P = P_nw(k)·O(k/α)."""
    from_prior: bool = False
    """Give each seed hydrogen of its own, drawn from `prior`. Its twin gets the same."""
    box: dict[str, Any] = Field({})
    """Changes to `box.steps`, `box.mesh_factor`, `box.fixed_amplitude` or `box.paired`."""
    cosmology: dict[str, Any] = Field({})
    """Changes to `cosmology`."""
    halos: dict[str, Any] = Field({})
    """Changes to `halos`."""
    hydrogen: dict[str, Any] = Field({})
    """Changes to `hydrogen`."""


class Storage(Section):
    """What a run keeps besides its cubes and results."""

    matter: bool = True
    """Keep each box's matter, in three more cubes, so that other hydrogen needs no N-body run."""


class ObservationSettings(Section):
    """The variant under which the mask, the noise, the models and their results are kept."""

    name: Name | None = None
    """The first is `default`; a later one is named for the settings that differ from it."""


class Config(Section):
    """Everything that a run needs to know."""

    format: Literal[1] = 1
    """Version of this file's format."""
    box: Box = Box()
    cosmology: Cosmology = Cosmology()
    realizations: Realizations = Realizations()
    halos: Halos = Halos()
    hydrogen: Hydrogen = Hydrogen()
    prior: Prior = Prior()
    telescope: TelescopeSettings = TelescopeSettings()
    foreground: Foreground = Foreground()
    noise: Noise = Noise()
    training: Training = Training()
    observation: ObservationSettings = ObservationSettings()
    storage: Storage = Storage()
    cluster: Cluster = Cluster()
    suites: dict[Name, ExtraSuite] = Field({})

    @property
    def hydrogen_cosmology(self) -> Cosmology:
        return self.hydrogen.cosmology or self.cosmology

    @property
    def telescope_cosmology(self) -> Cosmology:
        return self.noise.cosmology or self.cosmology

    @property
    def trained_redshifts(self) -> list[float]:
        return sorted({self.box.redshift, *self.training.redshifts})

    def at_redshift(self, redshift: float) -> Self:
        return self.model_copy(update={"box": self.box.model_copy(update={"redshift": redshift})})

    @model_validator(mode="after")
    def _check_cell_size(self) -> Self:
        # Outside this range the sub-grid model has no halos to add, or none are resolved.
        if not 0.25 <= self.box.cell_size <= 16:
            raise ValueError(
                f"box.size / box.particles is {self.box.cell_size:.3g} Mpc/h, "
                "and should be from 0.25 to 16"
            )
        return self

    @model_validator(mode="after")
    def _check_matter_is_kept(self) -> Self:
        if self.training.prior == "wide" and not self.storage.matter:
            raise ValueError('training.prior = "wide" repaints the matter, so needs storage.matter')
        return self

    @model_validator(mode="after")
    def _check_mosaic(self) -> Self:
        needed = (self.noise.recipe, self.training.model) == ("physical", "unrolled")
        if self.telescope.is_mosaic and not needed:
            raise ValueError(
                'telescope.model = "mosaic" needs noise.recipe = "physical" and '
                'training.model = "unrolled"'
            )
        is_general = self.telescope.is_mosaic and self.training.prior == "wide"
        if (self.training.redshifts or self.training.arrays) and not is_general:
            raise ValueError(
                'training.redshifts and training.arrays need telescope.model = "mosaic" and '
                'training.prior = "wide"'
            )
        return self


def split_key(key: str) -> list[str]:
    """The tables and the name in a dotted key. A suite's name may have dots of its own."""
    in_suite = (
        r"(suites)\.(.+?)\.((?:box|cosmology|halos|hydrogen)(?:\..+)?|wiggle_shift|from_prior)"
    )
    if match := re.fullmatch(in_suite, key, re.IGNORECASE):
        return [match[1], match[2], *match[3].split(".")]
    return key.split(".")


def from_settings(settings: Mapping[str, Any], scope: str = "") -> Config:
    """Validate flat, dotted settings. `scope` goes before the key in an error."""
    tables: dict[str, Any] = {}
    for key, value in settings.items():
        *parents, name = split_key(key)
        table = tables
        for parent in parents:
            table = table.setdefault(parent, {})
        table[name] = value
    try:
        return Config.model_validate(tables)
    except ValidationError as errors:
        error = errors.errors()[0]
        key = ".".join(part for part in map(str, error["loc"]) if part != "[key]")
        reason = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if error["type"] == "string_pattern_mismatch":
            reason = "a name should be letters, digits and _ . = + -, at most 80 of them"
        value = "" if isinstance(error["input"], dict) else f" = {error['input']!r}"
        where = f"{key}{value}: " if key else ""
        raise WigglesError(f"{scope}{where}{reason}") from None
