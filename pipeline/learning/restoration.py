"""Applying a trained network to a whole cube."""

from dataclasses import replace

import numpy as np
import torch

from pipeline.config.cases import Case
from pipeline.hydrogen.halo_model import brightening
from pipeline.instrument.coverage import Coverage
from pipeline.instrument.imprint import Imprint
from pipeline.instrument.reduction import FADE
from pipeline.learning.checkpoint import Checkpoint
from pipeline.learning.hardware import claim_device
from pipeline.learning.modes import Modes
from pipeline.learning.restored_map import RestoredMap
from pipeline.learning.survey_modes import restore_survey


def observe_and_restore(
    checkpoint: Checkpoint,
    sky: np.ndarray,
    noise_seed: int | None,
    device: str,
    imprint: Imprint | None = None,
) -> tuple[np.ndarray, RestoredMap]:
    """Through the checkpoint's own telescope. The `imprint` is taken from a noisy map."""
    telescope, noisy = checkpoint.telescope, noise_seed is not None
    observed = telescope.observe(sky, noise_seed)
    restored = infer_and_restore(checkpoint, observed, telescope.coverage(sky.shape, noisy), device)
    if imprint and noisy:
        imprint.subtract(telescope, restored.cube)
    return observed, restored


def infer_and_restore(
    checkpoint: Checkpoint, observed: np.ndarray, coverage: Coverage, device: str
) -> RestoredMap:
    # A cube from beyond the model's redshifts is dimmed to the nearest of them.
    nearest = float(np.clip(coverage.redshift, *checkpoint.redshifts))
    brighter = brightening(coverage.redshift, nearest)
    told = coverage
    if brighter != 1:
        observed = observed / np.float32(brighter)
        told = replace(coverage, noise_level=coverage.noise_level / brighter, redshift=nearest)
    hydrogen = checkpoint.infer(observed, told)
    cube = restore(checkpoint, observed, device, hydrogen, told)
    cube *= np.float32(brighter)
    return RestoredMap(cube, coverage, checkpoint.expected_mean(coverage, hydrogen), hydrogen)


@torch.no_grad()
def restore(
    checkpoint: Checkpoint,
    observed: np.ndarray,
    device: str = "auto",
    hydrogen: np.ndarray | None = None,
    coverage: Coverage | None = None,
) -> np.ndarray:
    """ΔT_b with every mode, from a masked cube. Both are in mK.

    A wide model needs the `hydrogen` that it has inferred from the cube, and a mosaic's needs the
    cube's `coverage`.

    This is in float32 whatever the training used, so that it is the same on any hardware.
    """
    place, mean_tb = claim_device(device), checkpoint.expected_mean(coverage, hydrogen)
    cube = torch.from_numpy(np.divide(observed, mean_tb, dtype=np.float32))[None].to(place)
    restorer = checkpoint.restorer().to(place).eval()
    point = np.zeros(0) if hydrogen is None else hydrogen
    if coverage and checkpoint.is_for_mosaic:
        restored = restore_survey(restorer, cube, coverage, mean_tb, point)[0].cpu().numpy()
        mean = np.average(restored, weights=coverage.gain**2)
        # Training asks nothing of cells that are hardly seen.
        return (restored - mean) * np.minimum(coverage.gain / FADE, 1) * np.float32(mean_tb)
    modes = Modes.of(checkpoint.telescope, observed.shape, place)
    points = [cube.new_tensor(point)[None]] if point.size else []
    estimate = restorer(cube, modes, *points).float()
    if checkpoint.case is Case.NOISE_FREE:
        hidden = ~modes.kept_real
        # Of the difference, which is a new tensor even if a user's module returns its input.
        estimate = modes.filtered(estimate - cube, lambda parts, y: parts * hidden[:, y]).add_(cube)
    return estimate[0].sub_(estimate.mean()).mul_(mean_tb).cpu().numpy()
