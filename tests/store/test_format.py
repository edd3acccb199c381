"""What stored runs rely on. A change to any value here needs a new format, and a migration."""

import numpy as np
import pytest
import torch
from pydantic import create_model

import pipeline
from pipeline.campaign.request import request_of
from pipeline.config import Config
from pipeline.config.cases import Case
from pipeline.config.keys import canonical
from pipeline.config.loading import fields
from pipeline.config.physics import Hydrogen
from pipeline.config.section import Section
from pipeline.config.suites import suites_of
from pipeline.config.training import Training
from pipeline.instrument.telescope import Telescope
from pipeline.learning.checkpoint import Checkpoint
from pipeline.learning.restoration import restore
from pipeline.learning.restorers import build_restorer
from pipeline.store.manifest import Manifest
from pipeline.store.paths import NOWHERE
from pipeline.tasks.calibration import CalibrationTable
from pipeline.tasks.census import CensusTable
from pipeline.tasks.matter import MatterBox
from pipeline.tasks.model import Model
from pipeline.tasks.power import PowerTable
from pipeline.tasks.telescope import TelescopeTable

FLAT = np.ones((8, 8))
TELESCOPE = Telescope(2.0, 0.7, 0.1, 0.3, FLAT, 8 * FLAT, FLAT > 0, 26.0, 400.0)


def test_settings_keep_their_digests():
    config = pipeline.load_config("demo", {"hydrogen.line_width_scale": 0})
    observation = request_of(NOWHERE, Manifest(), config, "train").observation()
    found = [
        PowerTable(NOWHERE, config.cosmology).key,
        CalibrationTable(NOWHERE, config).key,
        TelescopeTable(NOWHERE, observation).key,
        *(Model(NOWHERE, observation, case).key for case in Case),
        CensusTable(NOWHERE, config, 300_001).key,
        MatterBox(NOWHERE, suites_of(config)["wiggle"], 200_001).group.name,
    ]
    assert found == [
        "power-e3fc5cc05a3f",
        "calibration-d24188c59247",
        "survey-00883d4f30a8",
        "clean-27320b7d4be8",
        "noisy-ce7b31527c36",
        "census-6750a998bec8-300001",
        "_matter/e315be15fef6",
    ]


def test_a_new_setting_counts_only_where_it_departs_from_its_default():
    later = create_model("Hydrogen", __base__=Hydrogen, clumping=(float, 1.0))
    assert canonical(hydrogen=later()) == canonical(hydrogen=Hydrogen())
    assert canonical(hydrogen=later(clumping=2))["hydrogen.clumping"] == 2


def test_the_defaults_that_keys_leave_out_are_frozen():
    spelled_out = canonical(**{name: x for name, x in Config() if isinstance(x, Section)})
    unkeyed = (
        "format",
        "cluster.",
        "storage.",
        "suites.",
        "hydrogen.cosmology.",
        "noise.cosmology.",
    )
    left_out = {
        key: field.default
        for key, field in fields()
        if key not in spelled_out and not key.startswith(unkeyed) and field.default is not None
    }
    # List a new setting here. Changing its default later would give two meanings to one key.
    assert left_out == {
        "hydrogen.diffuse_exponent": 1,
        "prior.omega_hi_factor": (0.5, 2),
        "prior.m_min_factor": (0.333, 3),
        "prior.slope_shift": (-0.2, 0.2),
        "prior.line_width_scale": (0, 2),
        "prior.scatter": (0, 0.4),
        "prior.diffuse_fraction": (0, 0.3),
        "telescope.model": "ideal",
        "telescope.flagged_fraction": 0,
        "telescope.flag_known_bands": True,
        "telescope.flagged_bands": (),
        "telescope.gain_error": 0,
        "telescope.seed": 0,
        "training.prior": "fiducial",
        "training.redshifts": (),
        "training.arrays": (),
        "training.mocks": 400,
    }


def test_noise_is_regenerated_as_it_was():
    noise = TELESCOPE.noise((16,) * 3, 1)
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
    observed = TELESCOPE.observe(np.zeros((16,) * 3), 1)
    cube = restore(Checkpoint(settings, TELESCOPE, Case.NOISY, 0.5, weights), observed, "cpu")
    np.testing.assert_allclose(cube[3, 9, 4:7], expected, rtol=1e-3)
