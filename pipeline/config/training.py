"""The settings of the restorer and its training."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from pipeline.config.instrument import Array
from pipeline.config.section import Choice, Name, Section
from pipeline.config.users_code import is_import_name

RESTORERS = ("unrolled", "unet", "positivity")
# The width and learning rate that did best on validation boxes, at equal time.
TUNED = {"unrolled": (32, 0.02), "unet": (16, 0.003)}


class Training(Section):
    """The restorer and its training."""

    model: str = "unrolled"
    """`unrolled`, `unet`, `positivity`, or your own `nn.Module` as `package.module:Class`."""
    prior: Choice[Literal["fiducial", "wide"]] = "fiducial"
    """`fiducial` trains on the run's own hydrogen, and `wide` on all that `[prior]` allows."""
    redshifts: tuple[Annotated[float, Field(ge=0.1, le=3)], ...] = Field(())
    """Further redshifts for a wide mosaic model to learn, as in `[0.5, 1.5]`. From 0.1 to 3."""
    arrays: tuple[Array, ...] = Field(())
    """Further arrays for it to learn, as in `["aa*", "meerkat"]`."""
    loss: str | None = None
    """Your own loss, as `package.module:function`."""
    suite: Name | None = None
    """An imported suite to train on, in place of the run's own boxes without wiggles."""
    steps: int = Field(1500, ge=1, le=10_000_000)
    """Optimiser steps for each of the two models, without and with noise."""
    rounds: int = Field(8, ge=1, le=100)
    """Rounds of the unrolled model."""
    width: int | None = Field(None, ge=2, le=256)
    """Hidden channels: if unset, 32 for the unrolled model, and 16 for the U-Net's finest level."""
    crop: int = Field(48, ge=16, le=256, multiple_of=4)
    """Cells per side of a training sample, if the box has that many."""
    batch: int = Field(1, ge=1, le=256)
    """Samples a step in each process."""
    learning_rate: float | None = Field(None, gt=0, le=1)
    """Adam's peak rate: if unset, 0.02 for the unrolled model, and 0.003 for any other."""
    mocks: int = Field(400, ge=16, le=4000, multiple_of=8)
    """Mocks of up to 128³ cells on which a wide or mosaic model learns its inference and errors."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Of the initial weights, the samples and their noise."""
    processes: int = Field(1, ge=1, le=64)
    """Training processes on the trainer's node: one for each GPU."""
    device: Choice[Literal["auto", "cpu", "cuda"]] = "auto"
    """Where models are trained and applied. `auto` takes CUDA wherever a worker has it."""

    def completed(self) -> Self:
        """With the model's own values for what is unset."""
        return self.model_copy(update={"width": self.channels, "learning_rate": self.peak_rate})

    @property
    def restoring_device(self) -> str:
        """Boxes are restored by workers, and on laptops, that may lack the trainer's GPU."""
        return "cpu" if self.device == "cpu" else "auto"

    @property
    def channels(self) -> int:
        return self.width or TUNED.get(self.model, TUNED["unet"])[0]

    @property
    def peak_rate(self) -> float:
        return self.learning_rate or TUNED.get(self.model, TUNED["unet"])[1]

    @field_validator("model")
    @classmethod
    def _check_model(cls, name: str) -> str:
        if name.lower() in RESTORERS:
            return name.lower()
        if not is_import_name(name):
            raise ValueError(f"should be {', '.join(RESTORERS)} or package.module:Class")
        return name

    @field_validator("loss")
    @classmethod
    def _check_loss(cls, name: str | None) -> str | None:
        if name is not None and not is_import_name(name):
            raise ValueError("should be package.module:function")
        return name

    @field_validator("redshifts", "arrays")
    @classmethod
    def _each_once(cls, values: tuple) -> tuple:
        return tuple(sorted(set(values)))

    @model_validator(mode="after")
    def _check_boxes(self) -> Self:
        if self.suite and self.prior == "wide":
            raise ValueError(
                'prior = "wide" repaints the run\'s own boxes, so it cannot train on a suite'
            )
        return self
