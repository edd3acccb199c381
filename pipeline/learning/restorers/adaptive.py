"""Any restorer, made to depend on a few numbers that describe the hydrogen or the survey."""

import torch
from torch import Tensor, nn
from torch.func import functional_call

from pipeline.learning.modes import Modes
from pipeline.learning.survey_modes import SurveyModes

# Every coordinate's slope takes a whole step of Adam's, and together they would overshoot.
GAIN = 0.1


class Adaptive(nn.Module):
    """Each of the restorer's weights is a linear function of a point with so many `coordinates`."""

    def __init__(self, restorer: nn.Module, coordinates: int) -> None:
        super().__init__()
        self.restorer = restorer
        count = sum(weights.numel() for weights in restorer.parameters())
        self.slopes = nn.Parameter(torch.zeros(coordinates, count))

    def forward(self, observed: Tensor, modes: Modes | SurveyModes, points: Tensor) -> Tensor:
        """`points` has a row for each cube."""
        with torch.autocast(points.device.type, enabled=False):
            changes = GAIN * points @ self.slopes
        pairs = zip(changes, observed.split(1), strict=True)
        cubes = [functional_call(self.restorer, self._moved(by), (x, modes)) for by, x in pairs]
        # Joining would copy a whole box.
        return cubes[0] if len(cubes) == 1 else torch.cat(cubes)

    def _moved(self, change: Tensor) -> dict[str, Tensor]:
        weights = dict(self.restorer.named_parameters())
        parts = change.split([one.numel() for one in weights.values()])
        return {
            name: one + part.view(one.shape)
            for (name, one), part in zip(weights.items(), parts, strict=True)
        }
