"""Applying a trained model to a whole cube."""

import numpy as np
import torch

from pipeline.config.cases import Case
from pipeline.instrument.coverage import Coverage
from pipeline.learning.checkpoint import Checkpoint
from pipeline.learning.hardware import claim_device
from pipeline.learning.inference import Inferred
from pipeline.learning.modes import Modes
from pipeline.learning.survey_modes import restore_survey


def infer_and_restore(
    checkpoint: Checkpoint, observed: np.ndarray, coverage: Coverage | None, device: str
) -> tuple[np.ndarray, Inferred | None]:
    hydrogen = checkpoint.infer(observed, coverage)
    return restore(checkpoint, observed, device, hydrogen, coverage), hydrogen


@torch.no_grad()
def restore(
    checkpoint: Checkpoint,
    observed: np.ndarray,
    device: str = "auto",
    hydrogen: Inferred | None = None,
    coverage: Coverage | None = None,
) -> np.ndarray:
    """ΔT_b with every mode, from a masked cube. Both are in mK.

    A wide model needs the `hydrogen` that it has inferred from the cube, and a mosaic's needs the
    cube's `coverage`.

    This is in float32 whatever the training used, so that it is the same on any hardware.
    """
    place = claim_device(device)
    mean_tb = checkpoint.mean_tb * (hydrogen.omega_factor if hydrogen else 1)
    cube = torch.from_numpy(np.divide(observed, mean_tb, dtype=np.float32))[None].to(place)
    restorer = checkpoint.restorer().to(place).eval()
    point = hydrogen.point if hydrogen else np.zeros(0)
    if coverage:
        restored = restore_survey(restorer, cube, coverage, mean_tb, point)[0].cpu().numpy()
        mean = np.average(restored, weights=coverage.gain**2)
        return np.ascontiguousarray((restored - mean) * np.float32(mean_tb))
    modes = Modes.of(checkpoint.telescope, observed.shape, place)
    estimate = restorer(cube, modes, *([cube.new_tensor(point)[None]] if hydrogen else [])).float()
    if checkpoint.case is Case.NOISE_FREE:
        hidden = ~modes.kept_real
        # Of the difference, which is a new tensor even if a user's module returns its input.
        estimate = modes.filtered(estimate - cube, lambda parts, y: parts * hidden[:, y]).add_(cube)
    return estimate[0].sub_(estimate.mean()).mul_(mean_tb).cpu().numpy()
