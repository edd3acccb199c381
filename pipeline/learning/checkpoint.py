"""A model as a file: plain tensors and numbers, which load with `weights_only=True`."""

import pickle
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from pipeline.config.training import Training
from pipeline.errors import WigglesError
from pipeline.instrument.survey import Survey
from pipeline.learning.restorers import build_restorer

FORMAT = 1


@dataclass
class Checkpoint:
    settings: Training
    survey: Survey
    noisy: bool
    mean_tb: float
    """Of the training set, in mK: an interferometer does not measure it."""
    weights: dict[str, torch.Tensor]
    optimiser: dict[str, Any] | None = None
    step: int = 0
    history: list[dict[str, float | None]] = field(default_factory=list)

    def restorer(self) -> nn.Module:
        # Building draws initial weights, which must not disturb the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            restorer = build_restorer(self.settings)
        try:
            restorer.load_state_dict(self.weights)
        except RuntimeError as error:
            model, reason = self.settings.model, " ".join(str(error).split())
            raise WigglesError(f"{model} has changed since it was trained. {reason}") from None
        return restorer

    def save(self, path: Path) -> None:
        survey = {
            name: torch.tensor(value) if isinstance(value, np.ndarray) else value
            for name, value in vars(self.survey).items()
        }
        plain = {"format": FORMAT, "settings": self.settings.model_dump(), "survey": survey}
        # Through a Python file, so that a full disk is an OSError.
        with path.open("wb") as file:
            torch.save(vars(self) | plain, file)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            saved = torch.load(path, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, pickle.UnpicklingError):
            raise WigglesError(f"{path} is damaged") from None
        if saved["format"] > FORMAT:
            raise WigglesError(f"{path} is in format {saved['format']}, from a later wiggles")
        survey: dict[str, Any] = {
            name: value.numpy() if isinstance(value, torch.Tensor) else value
            for name, value in saved["survey"].items()
        }
        saved |= {"settings": Training(**saved["settings"]), "survey": Survey(**survey)}
        return cls(**{one.name: saved[one.name] for one in fields(cls)})
