"""The suites of a run: sets of realizations with one spectrum and one set of physics."""

from dataclasses import dataclass
from typing import Any

from pipeline.config.keys import canonical
from pipeline.config.root import Config, from_settings
from pipeline.config.section import flatten
from pipeline.errors import WigglesError

NOWIGGLE = "nowiggle"
WIGGLE = "wiggle"


@dataclass(frozen=True)
class Imported:
    """Where a suite's boxes came from, if the run did not make them."""

    digest: str
    """Of their contents and settings."""
    sources: tuple[str, ...]
    most_halos: int = 0


@dataclass(frozen=True)
class Suite:
    name: str
    config: Config
    """The run's configuration with this suite's changes."""
    seeds: tuple[int, ...]
    wiggle_shift: float | None = None
    """The α of the wiggles, or None without them."""
    twin: str | None = None
    """For a suite with wiggles, the one that differs only by their absence."""
    imported: Imported | None = None
    from_prior: bool = False
    """Whether each seed has hydrogen of its own."""
    is_superseded: bool = False
    """Whether these settings now give other cubes than the ones that are stored."""

    def settings(self) -> dict[str, Any]:
        """Just what a cube of this suite depends on."""
        shift = {} if self.wiggle_shift is None else {"wiggle_shift": self.wiggle_shift}
        drawn = {"from_prior": True} | canonical(prior=self.config.prior) if self.from_prior else {}
        return physics_settings(self.config) | shift | drawn

    def matter_settings(self) -> dict[str, Any]:
        """Just what its particles and halos depend on."""
        if self.imported:
            return {"imported": self.imported.digest}
        gas = ("hydrogen.", "prior.", "from_prior")
        return {key: x for key, x in self.settings().items() if not key.startswith(gas)}


def physics_settings(config: Config) -> dict[str, Any]:
    """What twins, and so their calibration, have in common."""
    # Format 1 had no line widths, so a key that does not mention them stands for none.
    widths = {"line_width_scale": config.hydrogen.width_scale or None}
    hydrogen = config.hydrogen.model_copy(update=widths)
    return canonical(
        box=config.box, cosmology=config.cosmology, halos=config.halos, hydrogen=hydrogen
    )


def suites_of(config: Config) -> dict[str, Suite]:
    """Every suite by name; a twin comes before the suites that refer to it."""
    splits = ("train", "validation", "test")
    every_seed = tuple(seed for split in splits for seed in config.realizations.seeds(split))
    test_seeds = tuple(config.realizations.seeds("test"))
    suites = {
        NOWIGGLE: Suite(NOWIGGLE, config, every_seed),
        WIGGLE: Suite(WIGGLE, config, test_seeds, 1.0, NOWIGGLE),
    }
    for name, extra in config.suites.items():
        if name.lower() == WIGGLE or name.lower().endswith(NOWIGGLE):
            raise WigglesError(f"suites.{name}: that name is reserved")
        changed = _changed(config, name)
        twin = NOWIGGLE
        drawn = extra.from_prior
        if drawn or physics_settings(changed) != physics_settings(config):
            twin = f"{name}_{NOWIGGLE}"
            suites[twin] = Suite(twin, changed, test_seeds, from_prior=drawn)
        suites[name] = Suite(name, changed, test_seeds, extra.wiggle_shift, twin, from_prior=drawn)
    return suites


def _changed(config: Config, name: str) -> Config:
    own = {"wiggle_shift", "from_prior"}
    changes = config.suites[name].model_dump(exclude=own, exclude_defaults=True)
    base = config.model_dump(exclude={"suites"}, exclude_none=True, exclude_unset=True)
    if "hi_mass" in changes.get("hydrogen", {}):
        for replaced in ("alpha", "m0", "m_min"):
            base.get("hydrogen", {}).pop(replaced, None)
    changed = from_settings(dict([*flatten(base), *flatten(changes)]), scope=f"suites.{name}.")
    for key in ("particles", "size", "redshift"):
        if getattr(changed.box, key) != getattr(config.box, key):
            raise WigglesError(f"suites.{name}.box.{key}: all suites of a run share this setting")
    return changed
