import numpy as np
import pytest
import torch

import pipeline
from pipeline.config.cases import Case
from pipeline.config.training import Training
from pipeline.instrument.planning import plan_telescope
from pipeline.learning.modes import Modes
from pipeline.learning.restoration import restore
from pipeline.learning.restorers import unet
from pipeline.learning.training import begin
from pipeline.numerics.threads import use_threads


@pytest.fixture(scope="module")
def box(trained_run):
    return pipeline.open(trained_run, "wiggle").isel(realization=0).load()


def close(one, other, tolerance=1e-4):
    return np.std(np.asarray(one) - np.asarray(other)) < tolerance * np.std(np.asarray(other))


@pytest.mark.parametrize("suffix", ["", "_noisy"])
def test_the_api_gives_the_stored_cube(trained_run, box, suffix):
    observed = box[f"observed{suffix}"].transpose("z", "x", "y")
    cube = pipeline.restore(observed, trained_run, noisy=bool(suffix))
    assert (cube.dims, cube.units) == (("x", "y", "z"), "mK")
    assert close(cube, box[f"restored{suffix}"])


def test_without_noise_the_observed_modes_come_back_unchanged(box, telescope):
    assert close(telescope.filter(box.restored.values), box.observed)


def test_the_model_has_the_problems_symmetries_and_no_seams(trained_run, box):
    def turned(cube):
        return np.tile(
            np.roll(cube.values.transpose(1, 0, 2)[::-1, :, ::-1], 11, axis=1), (3, 3, 3)
        )

    # Large enough to be filtered plane by plane, on threads.
    with use_threads(2):
        restored = pipeline.restore(turned(box.observed), trained_run)
    assert close(restored, turned(box.restored))


@pytest.mark.parametrize("copies", [(1, 2, 3), (5, 2, 1)])
def test_a_block_with_three_lengths_is_observed_and_restored_as_its_cubes_are(
    trained_run, box, telescope, copies
):
    observed = telescope.observe(np.tile(box.delta_tb.values, copies))
    restored = pipeline.restore(observed, trained_run)
    assert close(restored, np.tile(box.restored.values, copies))
    assert restored.wiggles.grid.shape == observed.shape


def test_training_beats_positivity_alone(box, telescope, boxes, correlation):
    plain = restore(
        begin(Training(model="positivity"), telescope, Case.NOISE_FREE, boxes), box.observed.values
    )
    assert 0.85 < correlation(plain, box.delta_tb) < correlation(box.restored, box.delta_tb)


def test_the_unets_tiles_join_without_seams(telescope, monkeypatch):
    torch.manual_seed(0)
    model, cube = unet.UNet(2).eval(), torch.randn(1, 56, 56, 56)
    modes = Modes.of(telescope, (56,) * 3, torch.device("cpu"))
    with torch.no_grad():
        whole = model(cube, modes)
        monkeypatch.setattr(unet, "TILE", 32)
        torch.testing.assert_close(model(cube, modes), whole, rtol=0, atol=1e-6)


def test_a_cube_that_the_model_was_not_trained_for_is_refused(trained_run, box):
    def masked(**settings):
        other = plan_telescope(pipeline.load_config("demo", {"foreground": settings}))
        return other.filter(box.delta_tb.values)

    for cube, reason in [
        (box.delta_tb, "has signal in"),
        (masked(k_min=0.2), "has signal in"),
        (masked(buffer=0.15), "lacks"),
        (box.observed.values.T, "z the last axis"),
        (box.observed.assign_coords({axis: 2 * box[axis] for axis in "xyz"}), "cells are 4 Mpc/h"),
        (box.observed.values[:, :, :31], "even sides"),
        (box.observed.where(box.x > 2), "NaN"),
    ]:
        with pytest.raises(pipeline.WigglesError, match=reason):
            pipeline.restore(cube, trained_run)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("model", ["unrolled", "unet", "positivity"])
def test_cuda_restores_as_the_cpu_does(box, telescope, boxes, model):
    checkpoint = begin(Training(model=model), telescope, Case.NOISE_FREE, boxes)
    on_gpu, on_cpu = (restore(checkpoint, box.observed.values, where) for where in ("cuda", "cpu"))
    assert close(on_gpu, on_cpu, 1e-3)
