"""What the network returns below k = 0.3 must come from the small scales, and from nowhere else."""

import shutil

import numpy as np
import pytest
import torch

import pipeline
from pipeline.config.cases import Case
from pipeline.store.records import Record

SEED = 200_001


def restored_seeds(folder):
    boxes = pipeline.open(folder, "wiggle")
    return (
        boxes.restored[:, 0, 0, 0].dropna("realization").realization if "restored" in boxes else []
    )


@pytest.fixture(scope="module", params=["trained_run", "wide_run"])
def run(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def box(run):
    return pipeline.open(run, "wiggle").sel(realization=SEED).load()


def test_the_hidden_modes_are_restored(run, box, correlation):
    is_wide = pipeline.open_config(run).training.prior == "wide"
    assert correlation(box.restored, box.delta_tb) > (0.965 if is_wide else 0.98)
    assert correlation(box.restored_noisy, box.delta_tb) > (0.87 if is_wide else 0.9)


def test_the_truths_masked_modes_and_mean_do_not_reach_restored(
    run, box, telescope, true_box, run_here, tmp_path
):
    folder = shutil.copytree(run, tmp_path / "run")
    other = np.random.default_rng(0).normal(0, box.delta_tb.std(), box.delta_tb.shape)
    changed = box.observed.values + other - telescope.filter(other)
    row = true_box(folder, SEED, "wiggle").place
    row.forget()
    row.write({"delta_tb": changed, "mean_tb": 3 * box.mean_tb.item()}, Record())
    assert SEED not in restored_seeds(folder)
    run_here(pipeline.open_config(folder, {"cluster.threads": 1}), folder)

    again = pipeline.open(folder, "wiggle").sel(realization=SEED)
    assert (again.delta_tb - box.delta_tb).std() > 0.5 * box.delta_tb.std()
    for name in ("restored", "restored_noisy"):
        assert (again[name] - box[name]).std() < 1e-4 * box[name].std()


def test_the_weights_are_the_same_with_no_wiggle_suite(
    tiny_run, tiny_config, run_here, stored_model, tmp_path
):
    alone = run_here(tiny_config(**{"realizations.test": 0}), tmp_path)
    assert not (alone / "data.zarr" / "wiggle").exists()
    for case in Case:
        one, other = (stored_model(run, case) for run in (alone, tiny_run))
        assert one.mean_tb == other.mean_tb
        torch.testing.assert_close(one.weights, other.weights, rtol=0, atol=0)


def test_a_wide_model_is_the_same_with_no_wiggle_suite(
    tiny_config, run_here, stored_model, tmp_path
):
    wide = {"training.prior": "wide", "training.mocks": 16, "suites.drawn.from_prior": True}
    runs = [
        run_here(
            tiny_config(**wide, **{"realizations.test": count}), tmp_path / str(count), "train"
        )
        for count in (0, 2)
    ]
    assert [(run / "data.zarr" / "drawn").exists() for run in runs] == [False, True]
    for case in Case:
        one, other = (stored_model(run, case) for run in runs)
        torch.testing.assert_close(one.weights, other.weights, rtol=0, atol=0)
        np.testing.assert_equal(vars(one.regression), vars(other.regression))


@pytest.mark.parametrize("noisy", [False, True])
def test_randomised_phases_restore_nothing(run, box, correlation, noisy):
    turn = np.fft.rfftn(np.random.default_rng(1).normal(size=box.observed.shape))
    scrambled = np.fft.irfftn(np.fft.rfftn(box.observed.values) * turn / np.abs(turn))
    # About 450 independent modes, weighted unevenly, give r a spread of 0.05.
    assert (
        abs(correlation(pipeline.restore(scrambled, run, noisy, force=True), box.delta_tb)) < 0.15
    )
