"""The settings that turn a true cube into an observed one."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from pipeline.config.physics import Cosmology
from pipeline.config.section import Choice, Section

Bands = tuple[tuple[float, float], ...]
Array = Choice[Literal["aa4", "aa*", "meerkat"]]


class Foreground(Section):
    """The modes lost to foregrounds."""

    wedge_angle: float = Field(90.0, ge=0, le=90)
    """Angle in degrees out to which foregrounds leak into the wedge. 90 is the horizon."""
    buffer: float = Field(0.1, ge=0)
    """Width in h/Mpc of the band lost above the wedge."""
    k_min: float = Field(0.3, ge=0)
    """Every mode below this wavenumber in h/Mpc is lost too."""


class TelescopeSettings(Section):
    """How true to life the observation is. All but `model` are for a mosaic."""

    model: Choice[Literal["ideal", "mosaic"]] = "ideal"
    """`ideal` is a perfect mask and tiles of noise; `mosaic` has foregrounds, beams and PSFs."""
    flagged_fraction: float = Field(0.0, ge=0, le=0.5)
    """Share of the channels that are flagged at random."""
    flag_known_bands: bool = True
    """Also flag the bands that MeerKAT loses: 768–778, 801–821 and 925–960 MHz."""
    flagged_bands: tuple[tuple[float, float], ...] = Field(())
    """Further bands to flag, in MHz, as in `[[700, 702], [715.5, 716]]`."""
    gain_error: float = Field(0.0, ge=0, le=0.1)
    """The rms error of each pointing's gain, which is independent from channel to channel."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Of the foregrounds, the random flags and the gains, which all boxes share."""

    @property
    def is_mosaic(self) -> bool:
        return self.model == "mosaic"

    @field_validator("flagged_bands", mode="wrap")
    @classmethod
    def _check_bands(cls, given: Any, parse: Callable[[Any], Bands]) -> Bands:
        with suppress(ValidationError):
            bands = parse(given)
            if all(100 < low <= high < 2000 for low, high in bands):
                return tuple(sorted(bands))
        raise ValueError("should be a list of [low, high] in MHz, as in [[700, 702]]")

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        if not self.is_mosaic and self.model_dump(exclude_defaults=True):
            raise ValueError('flags, gains and their seed need model = "mosaic"')
        return self


class Noise(Section):
    """The array and its thermal noise."""

    recipe: Choice[Literal["physical", "paper"]] = "physical"
    """`physical` weights signal and noise alike; `paper` reproduces the publication."""
    hours: float = Field(400.0, gt=0)
    """Time on each pointing."""
    array: Array = "aa4"
    """The dishes of SKA-Mid that observe."""
    dish_table: Path | None = None
    """A table of dishes in ITRF or local metres, to use in place of `array`."""
    dish_diameter: float | None = Field(None, ge=1, le=100)
    """In metres, for every dish. The default is the median of the array's or the table's, or 15."""
    aperture_efficiency: float = Field(0.81, gt=0, le=1)
    """Effective over geometric area of a dish."""
    declination: float = Field(2.205833, ge=-90, le=90)
    """Of the field, in degrees. The default is COSMOS."""
    track_hours: float = Field(8.0, gt=0, le=24)
    """Length of one track, centred on transit."""
    sample_seconds: float = Field(30.0, ge=1, le=600)
    """Integration time of one visibility."""
    system_temperature: float | None = Field(None, gt=0)
    """In K. The default is SKA-Mid's at the observed frequency."""
    cosmology: Cosmology | None = None
    """A cosmology for the telescope's distances and wedge alone, with the keys of `cosmology`."""
