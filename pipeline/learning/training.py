"""Training, from one checkpoint to a later one."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.config.cases import Case
from pipeline.config.training import Training
from pipeline.errors import WigglesError
from pipeline.instrument.mosaic import Mosaic
from pipeline.instrument.telescope import Telescope
from pipeline.learning.checkpoint import Checkpoint
from pipeline.learning.hardware import (
    claim_device,
    device_name,
    mixed_precision,
    refuse_unusable_gpu,
)
from pipeline.learning.losses import Loss, build_loss
from pipeline.learning.modes import Modes
from pipeline.learning.restorers import build_restorer
from pipeline.learning.samples import Sample, Sampler, TrueBox, crop_shape, mean_of_first
from pipeline.learning.schedule import boxes_in_use, crops_per_read, learning_rate
from pipeline.learning.survey_modes import restore_survey

VALIDATION_SAMPLES = 16


def begin(
    settings: Training, telescope: Telescope, case: Case, boxes: Sequence[TrueBox]
) -> Checkpoint:
    with torch.random.fork_rng(devices=[]):
        torch.random.default_generator.manual_seed(settings.seed)
        weights = build_restorer(settings, isinstance(telescope, Mosaic)).state_dict()
    return Checkpoint(settings.completed(), telescope, case, mean_of_first(boxes), weights)


class _Objective(nn.Module):
    """The loss of a batch of samples."""

    def __init__(self, restorer: nn.Module, loss: Loss, modes: Modes) -> None:
        super().__init__()
        self.restorer, self.loss, self.modes = restorer, loss, modes

    def forward(self, samples: list[Sample]) -> Tensor:
        modes, device = self.modes, self.modes.kept.device
        pairs = torch.from_numpy(np.stack([one.pair for one in samples])).to(device)
        points = torch.from_numpy(np.stack([one.point for one in samples])).to(device)
        truth, noisy = pairs.unbind(1)
        if coverages := [one.coverage for one in samples if one.coverage]:
            each = zip(noisy.split(1), coverages, samples, strict=True)
            restored = torch.cat(
                [restore_survey(self.restorer, x, told, s.mean_tb, s.point) for x, told, s in each]
            )
            # Nothing is asked of the cells that were not observed.
            gain = torch.from_numpy(np.stack([one.gain for one in coverages])).to(device)
            return self.loss(gain * restored, gain * truth, modes)
        observed = modes.filtered(noisy, lambda parts, y: parts * modes.kept_real[:, y])
        with mixed_precision(device):
            restored = self.restorer(observed, modes, *([points] if points.numel() else []))
        return self.loss(restored.float(), truth, modes)


def training_sampler(start: Checkpoint, boxes: Sequence[TrueBox]) -> Sampler:
    settings = start.settings
    per_step = settings.batch * settings.processes
    return Sampler(
        boxes,
        lambda number: boxes_in_use(settings, number // per_step, len(boxes)),
        crop_shape(settings.crop, boxes[0].shape[0], start.telescope),
        start.mean_tb,
        start.telescope,
        start.case,
        settings.seed,
        crops_per_read(settings, len(boxes)),
    )


def train(
    start: Checkpoint,
    stop: int,
    boxes: Sequence[TrueBox],
    validation: Sequence[TrueBox],
    rank: int = 0,
) -> Checkpoint:
    """Go on to step `stop`. Only the boxes that the schedule allows by then are touched."""
    settings, began = start.settings, time.perf_counter()
    refuse_unusable_gpu(settings.device)
    device = claim_device(settings.device, rank)
    restorer = start.restorer().to(device)
    if not any(weights.numel() for weights in restorer.parameters()):
        return replace(start, step=stop)
    sampler = training_sampler(start, boxes)
    modes = Modes.of(start.telescope, sampler.shape, device)
    objective = _Objective(restorer, build_loss(settings, modes, start.case), modes)
    shared: nn.Module = objective
    if settings.processes > 1:
        shared = nn.parallel.DistributedDataParallel(objective)
    optimiser = torch.optim.Adam(restorer.parameters(), betas=(0.9, 0.98), fused=True)
    if start.optimiser:
        optimiser.load_state_dict(start.optimiser)

    per_step = settings.batch * settings.processes
    samples = sampler.draw(range(start.step * per_step + rank, stop * per_step, settings.processes))
    total = torch.zeros((), device=device)
    for step in range(start.step, stop):
        loss = shared(list(islice(samples, settings.batch)))
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(restorer.parameters(), 1.0)
        optimiser.param_groups[0]["lr"] = learning_rate(settings, step)
        optimiser.step()
        total += loss.detach()
    if not total.isfinite():
        raise WigglesError(f"training diverged before step {stop}: lower training.learning_rate")

    record: dict[str, Any] = {
        "step": stop,
        "loss": total.item() / (stop - start.step),
        "seconds": time.perf_counter() - began,
        "waiting_seconds": sampler.waited,
        "validation_loss": None,
        "device": device_name(device),
    }
    if validation:
        # Every box gets a turn, if there are samples enough.
        each = max(1, VALIDATION_SAMPLES // max(2, len(validation)))
        held_out = replace(sampler, boxes=validation, boxes_in_use=None, crops_per_block=each)
        record["validation_loss"] = _validate(objective, held_out)
    weights = {name: tensor.cpu() for name, tensor in restorer.state_dict().items()}
    state = optimiser.state_dict() if stop < settings.steps else None
    return replace(
        start, weights=weights, optimiser=state, step=stop, history=[*start.history, record]
    )


@torch.no_grad()
def _validate(objective: _Objective, sampler: Sampler) -> float:
    objective.eval()
    samples = sampler.draw(range(VALIDATION_SAMPLES))
    return float(np.mean([objective([sample]).item() for sample in samples]))
