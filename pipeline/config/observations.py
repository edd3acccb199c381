"""An observation of a run's cubes: one telescope, one way to train, and the boxes analysed."""

from dataclasses import dataclass, field
from typing import Any

from pipeline.config.keys import canonical
from pipeline.config.root import Config

CODE = "training.code"

Analysis = dict[str, list[int]]
"""By suite, the seeds of the boxes that one set of results covers."""


@dataclass(frozen=True)
class Observation:
    name: str
    config: Config
    is_first: bool = True
    """The first one's results are at the top of the run's directory."""
    implied: dict[str, Any] = field(default_factory=dict)
    """What the settings came to when it was asked for, such as the dishes' size or the checksum of
    a user's network. An older release's observation differs from ours where these do."""
    code: str | None = None
    """The checksum of a user's own network. It is among `implied` too, unless format 1 gave the
    models their names."""
    analyses: tuple[Analysis, ...] = ()
    """The latest comes last."""

    def settings(self) -> dict[str, Any]:
        config = self.config
        settings = canonical(
            telescope=config.telescope,
            foreground=config.foreground,
            noise=config.noise,
            training=config.training,
            realizations=config.realizations,
        )
        del settings["training.device"], settings["realizations.test"]
        if config.training.prior == "wide":
            settings |= canonical(prior=config.prior)
        return settings | self.implied

    def training_settings(self) -> dict[str, Any]:
        """Under a mosaic, training draws depths, cuts and flags of its own."""
        settings = self.settings()
        if not self.config.telescope.is_mosaic:
            return settings
        drawn = ("telescope.", "foreground.", "noise.hours")
        kept = {key: x for key, x in settings.items() if not key.startswith(drawn)}
        return kept | {"telescope.model": self.config.telescope.model}


def is_about_telescope(key: str) -> bool:
    """Any other setting of an observation is about its training."""
    return key.startswith(("telescope.", "foreground.", "noise."))
