"""The settings that decide a true cube."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from pipeline.config.section import Choice, Section


class Box(Section):
    """The simulated volume."""

    particles: int = Field(128, ge=16, le=1280, multiple_of=2)
    """Particles per side, and cells per side of every cube."""
    size: float = Field(256.0, ge=8, le=10_000)
    """Side of the box in Mpc/h."""
    mesh_factor: int = Field(2, ge=1, le=4)
    """Cells of the force mesh per particle spacing."""
    redshift: float = Field(1.0, ge=0, le=5)
    """Redshift of the cubes."""
    steps: int = Field(10, ge=10, le=1000)
    """Even steps in the scale factor up to a = 1. The run starts at a = 1/steps."""
    fixed_amplitude: bool = False
    """Give every initial mode its rms amplitude, so that only the phases are random."""
    paired: bool = False
    """Give each even seed the initial field of the seed before it, with the sign reversed."""

    @property
    def cell_size(self) -> float:
        """Mpc/h."""
        return self.size / self.particles

    @property
    def scale_factor(self) -> float:
        return 1 / (1 + self.redshift)


class Cosmology(Section):
    """Flat ΛCDM. The defaults are Planck 2018."""

    h: float = Field(0.6766, ge=0.3, le=1.2)
    """Hubble constant in 100 km/s/Mpc."""
    omega_m: float = Field(0.3111, ge=0.05, le=1)
    """Density of all matter, neutrinos included, over the critical density."""
    baryon_fraction: float = Field(0.15742, ge=0.01, le=0.5)
    """Ω_b/Ω_m."""
    n_s: float = Field(0.9665, ge=0.5, le=1.5)
    """Spectral index of the primordial perturbations."""
    sigma8: float = Field(0.8102, ge=0.05, le=2)
    """Linear rms overdensity in spheres of 8 Mpc/h at z = 0."""
    neutrino_mass: float = Field(0.06, ge=0, le=1)
    """Mass in eV of the one massive neutrino. It shapes the linear spectrum only."""
    power_table: Path | None = None
    """A table of k in h/Mpc and linear P(k) in (Mpc/h)³, to use in place of CLASS."""

    @property
    def sigma8_is_given(self) -> bool:
        """Whether the user chose `sigma8`. A stored run's counts as chosen: it has been checked."""
        return "sigma8" in self.model_fields_set


class Halos(Section):
    """The halo finder."""

    finder: Choice[Literal["fof", "rockstar"]] = "fof"
    """Friends-of-friends alone, or followed by Rockstar."""
    linking_length: float = Field(0.2, ge=0.05, le=0.3)
    """In units of the mean particle spacing."""
    min_particles: int = Field(20, ge=10)
    """Fewest members of a halo in the catalogue."""
    force_resolution: float = Field(0.025, gt=0, le=1)
    """Rockstar's FORCE_RES, in units of the mean particle spacing."""


class Hydrogen(Section):
    """How halos are filled with neutral hydrogen."""

    recipe: Choice[Literal["physical", "paper"]] = "physical"
    """`physical` is calibrated to Sheth-Tormen; `paper` reproduces the publication."""
    alpha: float | None = Field(None, gt=0, le=2)
    """Slope of M_HI(M). This and the next three default to Villaescusa-Navarro et al. 2018."""
    m0: float | None = Field(None, ge=1e6, le=1e13)
    """Amplitude of M_HI(M) in Msun/h."""
    m_min: float | None = Field(None, ge=1e7, le=1e14)
    """Halo mass in Msun/h of the exponential cut-off in M_HI(M)."""
    m_hard: float | None = Field(None, ge=1e8, le=1e12)
    """Mass in Msun/h of the lightest halo that is sampled."""
    hi_mass: tuple[NonNegativeFloat, ...] | None = None
    """Your own M_HI(M) in Msun/h, as `package.module:function`, in place of the first three."""
    line_width_scale: float | None = Field(None, ge=0, le=5)
    """Multiplies every halo's line width: if unset, 1 for `physical` and 0 for `paper`."""
    scatter: float = Field(0.0, ge=0, le=1)
    """Log-normal scatter in dex of each halo's M_HI, about an unchanged mean."""
    diffuse_fraction: float = Field(0.0, ge=0, le=1)
    """Share of the HI that is taken from the halos and made to follow the matter."""
    diffuse_exponent: float = Field(1.0, ge=0.1, le=3)
    """That share follows this power of the matter's density."""
    velocity_dispersion: float = Field(0.0, ge=0, le=2000)
    """A further Gaussian spread in km/s of all the HI along the line of sight."""
    calibration_boxes: int = Field(4, ge=1, le=100)
    """Reserved no-wiggle boxes on which the recipe is calibrated."""
    cosmology: Cosmology | None = None
    """A cosmology for this step alone, with the keys of `cosmology` and Planck 2018 defaults."""

    @property
    def width_scale(self) -> float:
        usual = 1.0 if self.recipe == "physical" else 0.0
        return usual if self.line_width_scale is None else self.line_width_scale

    @model_validator(mode="after")
    def _check_one_law(self) -> Self:
        if self.hi_mass and (self.alpha or self.m0 or self.m_min):
            raise ValueError("hi_mass takes the place of alpha, m0 and m_min, so leave those unset")
        return self
