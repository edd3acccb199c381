"""What stored runs rely on. A change to any value here needs a new format, and a migration."""

import numpy as np
import pytest
import torch

import pipeline
from pipeline.config.training import Training
from pipeline.instrument.noise import observe, thermal_noise
from pipeline.instrument.survey import Survey
from pipeline.learning.checkpoint import Checkpoint
from pipeline.learning.restoration import restore
from pipeline.learning.restorers import build_restorer
from pipeline.store import keys

FLAT = np.ones((8, 8))
SURVEY = Survey(2.0, 0.7, 0.1, 0.3, FLAT, 8 * FLAT, FLAT > 0, 26.0, 400.0)


def test_settings_keep_their_digests():
    config = pipeline.load_config("demo")
    found = [
        keys.power_key(config.cosmology),
        keys.calibration_key(config),
        keys.survey_key(config),
        keys.model_key(config, noisy=False),
        keys.model_key(config, noisy=True),
    ]
    assert found == [
        "power-e3fc5cc05a3f",
        "calibration-d24188c59247",
        "survey-00883d4f30a8",
        "clean-27320b7d4be8",
        "noisy-ce7b31527c36",
    ]


def test_noise_is_regenerated_as_it_was():
    noise = thermal_noise(SURVEY, 16, 1)
    np.testing.assert_allclose(
        noise[::8, 9, 4:6].ravel(), [1.38082, 0.99929, -0.37495, 1.81742], atol=1e-4
    )


@pytest.mark.parametrize(
    ("model", "expected"),
    [("unrolled", [0.68169, -0.74350, -0.90820]), ("unet", [-0.08437, 0.64254, 0.88801])],
)
def test_stored_weights_restore_as_they_did(model, expected):
    settings = Training(model=model, rounds=4, width=3)
    # Each weight follows from its name and place, so that a change to either shows.
    weights = {
        name: 0.3 * torch.sin(torch.arange(old.numel()) + sum(name.encode())).view(old.shape)
        for name, old in build_restorer(settings).state_dict().items()
    }
    observed = observe(SURVEY, np.zeros((16,) * 3), 1)
    cube = restore(Checkpoint(settings, SURVEY, True, 0.5, weights), observed, "cpu")
    np.testing.assert_allclose(cube[3, 9, 4:7], expected, rtol=1e-3)
