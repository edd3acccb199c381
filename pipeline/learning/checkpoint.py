"""A model as a file: plain tensors and numbers, which load with `weights_only=True`."""

import hashlib
import pickle
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from pipeline.config.cases import Case
from pipeline.config.prior import Prior
from pipeline.config.training import Training
from pipeline.errors import WigglesError
from pipeline.hydrogen.halo_model import brightening
from pipeline.hydrogen.prior import values_at
from pipeline.instrument.coverage import Coverage
from pipeline.instrument.mosaic import Mosaic
from pipeline.instrument.telescope import Telescope
from pipeline.learning.inference import Regression, summarise
from pipeline.learning.restorers import build_restorer
from pipeline.learning.source import source_checksum

FORMAT = 2


@dataclass
class Checkpoint:
    settings: Training
    telescope: Telescope
    case: Case
    mean_tb: float
    """Of the training set, in mK: an interferometer does not measure it."""
    weights: dict[str, torch.Tensor]
    optimiser: dict[str, Any] | None = None
    step: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)
    code: str | None = None
    """The checksum of the source of a user's own network."""
    prior: Prior | None = None
    """With the next, what a finished wide model needs to infer the hydrogen."""
    regression: Regression | None = None

    @property
    def is_for_mosaic(self) -> bool:
        """If so it is told each cube's coverage, and of its own telescope only the array counts."""
        return isinstance(self.telescope, Mosaic)

    @property
    def redshifts(self) -> tuple[float, float]:
        """The lowest and highest that it has learnt. Only a mosaic's model is told them."""
        if not isinstance(self.telescope, Mosaic):
            return 0, np.inf
        learnt = (self.telescope.redshift, *self.settings.redshifts)
        return min(learnt), max(learnt)

    def infer(self, observed: np.ndarray, coverage: Coverage | None = None) -> np.ndarray:
        """The hydrogen of a filtered cube in mK, as a point of the prior if the model has one."""
        if not self.regression:
            return np.zeros(0)
        summary = summarise(observed, coverage if self.is_for_mosaic else None)
        return self.regression.predict(summary[None])[0]

    def expected_mean(self, coverage: Coverage | None, hydrogen: np.ndarray | None = None) -> float:
        """T̄_b in mK at the survey's redshift, for that hydrogen or else for the run's own."""
        mean_tb = self.mean_tb
        if self.prior and hydrogen is not None:
            mean_tb *= values_at(self.prior, hydrogen)["omega_hi_factor"]
        if coverage and isinstance(self.telescope, Mosaic):
            mean_tb *= brightening(coverage.redshift, self.telescope.redshift)
        return mean_tb

    def checksum(self) -> str:
        """Of what the model computes, and not of how long it took to train."""
        content = hashlib.sha256(repr(self.mean_tb).encode())
        for tensor in self.weights.values():
            content.update(tensor.contiguous().flatten().view(torch.uint8).numpy().data)
        if self.regression:
            content.update(self.regression.weights.tobytes())
        return content.hexdigest()

    def restorer(self) -> nn.Module:
        if self.code and self.code != source_checksum("training.model", self.settings.model):
            raise WigglesError(
                f"{self.settings.model} has changed since it was trained: put its code back, or "
                "repeat `wiggles run` and use the observation that this trains"
            )
        # Building draws initial weights, which must not disturb the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            restorer = build_restorer(self.settings, self.is_for_mosaic)
        try:
            restorer.load_state_dict(self.weights)
        except RuntimeError as error:
            model, reason = self.settings.model, " ".join(str(error).split())
            raise WigglesError(f"{model} has changed since it was trained. {reason}") from None
        return restorer

    def save(self, path: Path) -> None:
        saved = vars(self) | {"format": FORMAT, "settings": self.settings.model_dump()}
        saved["noisy"] = saved.pop("case") is Case.NOISY
        saved["survey"] = as_tensors(vars(saved.pop("telescope")))
        if self.prior and self.regression:
            regression = as_tensors(vars(self.regression))
            saved |= {"prior": self.prior.model_dump(), "regression": regression}
        # Through a Python file, so that a full disk is an OSError.
        with path.open("wb") as file:
            torch.save(saved, file)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            # torch writes a CRC for each tensor, but does not read it.
            with zipfile.ZipFile(path) as archive:
                if altered := archive.testzip():
                    raise zipfile.BadZipFile(altered)
            saved = torch.load(path, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, pickle.UnpicklingError, zipfile.BadZipFile):
            raise WigglesError(f"{path} is damaged") from None
        if (version := saved.pop("format")) > FORMAT:
            raise WigglesError(f"{path} is in format {version}, from a later wiggles")
        survey = _with_arrays(saved.pop("survey"))
        telescope = Mosaic(**survey) if "baselines" in survey else Telescope(**survey)
        if saved.get("regression"):
            saved["prior"] = Prior(**saved["prior"])
            saved["regression"] = Regression(**_with_arrays(saved["regression"]))
        settings, case = Training(**saved.pop("settings")), Case.of(saved.pop("noisy"))
        return cls(settings, telescope, case, **saved)


def as_tensors(values: dict[str, Any]) -> dict[str, Any]:
    """Those that are arrays."""
    return {
        name: torch.tensor(value) if isinstance(value, np.ndarray) else value
        for name, value in values.items()
    }


def _with_arrays(saved: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value.numpy() if isinstance(value, torch.Tensor) else value
        for name, value in saved.items()
    }
