"""What stored runs rely on. A change to any value here needs a new format, and a migration."""

import numpy as np

import pipeline
from pipeline.instrument.noise import thermal_noise
from pipeline.instrument.survey import Survey
from pipeline.store import keys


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
    flat = np.ones((8, 8))
    noise = thermal_noise(Survey(2.0, 0.7, 0.1, 0.3, flat, 8 * flat, flat > 0, 26.0, 400.0), 16, 1)
    np.testing.assert_allclose(
        noise[::8, 9, 4:6].ravel(), [1.38082, 0.99929, -0.37495, 1.81742], atol=1e-4
    )
