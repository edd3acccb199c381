"""Learned message passing: rounds of cell-by-cell denoising, each pulled back to the data.

The denoiser sees only its own cell's fields, and every filter is a smooth function of (k⊥, |k∥|).
So the model has the problem's symmetries exactly, and fits a box of any size.
"""

import math
from functools import partial

import torch
from torch import Tensor, nn

from pipeline.learning.modes import Modes
from pipeline.learning.restorers.denoiser import Denoiser
from pipeline.learning.survey_modes import SurveyModes

# The fields that a cell keeps beside its estimate.
MEMORIES = 4
# Per axis, spaced in asinh(k/KNEE): far too few for a filter to draw wiggles.
FILTER_NODES, KNEE = 6, 0.125
# Filters must move further than the denoiser's weights in the same steps.
FILTER_GAIN = 4.0
# With under half of the modes observed, rounds converge sooner if they overshoot.
INITIAL_PULL = 1.7
# One field is smoothed now and then, and so tells each cell of its surroundings.
CONTEXT, ROUNDS_PER_SMOOTHING = 2, 3
SMOOTHING_WIDTH = 0.45  # At first, in Nyquist wavenumbers.


def _basis(k: Tensor, top: float) -> Tensor:
    place = torch.asinh(k / KNEE) * ((FILTER_NODES - 1) / math.asinh(top / KNEE))
    return torch.softmax(-((place[..., None] - torch.arange(FILTER_NODES).to(k)) ** 2), -1)


class Unrolled(nn.Module):
    def __init__(self, rounds: int, width: int, inputs: int = 0) -> None:
        super().__init__()
        self.denoisers = nn.ModuleList(Denoiser(width, 1 + MEMORIES, inputs) for _ in range(rounds))
        nodes = KNEE * torch.sinh(torch.linspace(0, math.asinh(1 / KNEE), FILTER_NODES))
        smoothing = torch.exp(-(nodes[:, None] ** 2 + nodes**2) / SMOOTHING_WIDTH**2)
        ones = torch.ones_like(smoothing)
        initial = torch.stack([ones, INITIAL_PULL * ones, smoothing])
        self.filters = nn.Parameter(initial.repeat(rounds, 1, 1, 1) / FILTER_GAIN)

    def forward(self, observed: Tensor, modes: Modes | SurveyModes) -> Tensor:
        # The model lives on small differences between its fields, which bfloat16 would lose.
        with torch.autocast(observed.device.type, enabled=False):
            return self._rounds(observed, modes)

    def _rounds(self, observed: Tensor, modes: Modes | SurveyModes) -> Tensor:
        across = _basis(modes.k_perp, math.sqrt(2))
        along = _basis(modes.k_along, 1).T
        data = modes.spectrum(observed)

        def towards_data(gain: Tensor, pull: Tensor, parts: Tensor, y: slice) -> Tensor:
            residual = modes.residual(data, parts, y)
            return (parts * (across[:, y] @ gain)).addcmul_(residual, across[:, y] @ pull)

        def smoothed(blur: Tensor, parts: Tensor, y: slice) -> Tensor:
            return parts * (across[:, y] @ blur)

        # The estimate, and what each cell remembers from round to round.
        fields = [observed.clone(), *(torch.zeros_like(observed) for _ in range(MEMORIES))]
        for count, (gain, pull, blur) in enumerate(FILTER_GAIN * self.filters @ along):
            fields = list(self.denoisers[count](fields, modes.inputs))
            fields[0] = modes.filtered(fields[0], partial(towards_data, gain, pull))
            if count % ROUNDS_PER_SMOOTHING == 0 and count + 1 < len(self.denoisers):
                fields[CONTEXT] = modes.filtered(fields[CONTEXT], partial(smoothed, blur))
        return fields[0]
