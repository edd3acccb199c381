import json

import numpy as np
import pytest
import torch

import pipeline
from pipeline.campaign.verify import verify
from pipeline.config.cases import Case
from pipeline.config.training import Training
from pipeline.learning.inference import Regression, summarise
from pipeline.learning.losses import build_loss
from pipeline.learning.modes import Modes
from pipeline.learning.ranks import train_on_ranks
from pipeline.learning.restoration import restore
from pipeline.learning.training import begin, training_sampler
from pipeline.store.paths import RunFolder
from pipeline.tasks.training_boxes import RepaintedBox


@pytest.fixture(scope="module")
def drawn(wide_run):
    return json.loads((wide_run / "results.json").read_text())["suites"]["drawn"]["boxes"]


@pytest.fixture(scope="module")
def repainted(boxes):
    return [RepaintedBox(box.truth, box.truth.suite.config) for box in boxes]


def test_every_sample_has_hydrogen_of_its_own(telescope, repainted):
    start = begin(Training(prior="wide"), telescope, Case.NOISE_FREE, repainted)
    samples = list(training_sampler(start, repainted).draw(range(40)))
    points = np.array([sample.point for sample in samples])
    assert len(np.unique(points)) == points.size
    # Each is a whole box in units of its own mean, which follows the drawn Ω_HI.
    assert max(abs(sample.pair[0].mean()) for sample in samples) < 0.1
    np.testing.assert_allclose(
        [x.mean_tb for x in samples], start.mean_tb * 2 ** points[:, 0], 1e-5
    )


def test_the_wide_loss_is_least_at_full_power_and_the_other_at_r(telescope):
    torch.manual_seed(0)
    truth, junk = torch.randn(2, 8, 32, 32, 32)
    estimate, modes = 0.6 * truth + 0.8 * junk, Modes.of(telescope, (32,) * 3, torch.device("cpu"))
    amplitudes = np.arange(0.3, 1.5, 0.05)
    for prior, best in (("wide", 1.0), ("fiducial", 0.6)):
        loss = build_loss(Training(prior=prior), modes, Case.NOISY)
        losses = [loss(amplitude * estimate, truth, modes) for amplitude in amplitudes]
        assert amplitudes[np.argmin(losses)] == pytest.approx(best)


def test_the_summary_of_gaussian_noise_has_its_analytic_values_at_any_size(telescope):
    random = np.random.default_rng(0)
    small, large = (
        summarise(3 * random.standard_normal(shape, np.float32))
        for shape in ((64, 48, 96), (96, 96, 160))
    )
    np.testing.assert_allclose(small, large, atol=0.05)
    # Unsmoothed: ln 3, and the means of |u|, u|u|, 1/(1 + u²) and u/(1 + u²).
    np.testing.assert_allclose(large[-7:-2], [np.log(3), 0.7979, 0, 0.6557, 0], atol=0.005)


def test_the_regression_learns_what_is_seen_and_not_what_a_box_shares():
    random = np.random.default_rng(0)
    boxes = np.arange(400) // 10
    seen, hidden = random.uniform(-1, 1, 400), random.uniform(-1, 1, 40)[boxes]
    summaries = np.column_stack(
        [np.exp(seen + random.normal(0, 0.05, 400)), random.normal(size=(40, 8))[boxes]]
    )
    points = np.column_stack([seen, hidden])
    fitted = Regression.fit(summaries[:200], points[:200], boxes[:200])
    errors = (fitted.predict(summaries[200:]) - points[200:]).std(axis=0)
    assert 0.04 < errors[0] < 0.2 and errors[1] > 0.45


def test_the_hydrogen_is_inferred_within_its_errors(drawn):
    pulls = np.array(
        [
            [(found[name]["value"] - true[name]) / found[name]["error"] for name in true]
            for true, found in zip(drawn["drawn"], drawn["noisy"]["inferred"], strict=True)
        ]
    )
    assert 0.5 < np.sqrt(np.mean(pulls**2)) < 1.5
    for found in drawn["noisy"]["inferred"]:
        assert found["omega_hi_factor"]["error"] < 0.2 * found["omega_hi_factor"]["value"]
        assert found["line_width_scale"]["error"] < 0.35


@pytest.mark.parametrize("noisy", [False, True])
def test_twins_are_taken_to_have_the_same_hydrogen(wide_run, drawn, noisy):
    case = Case.of(noisy)
    twins = pipeline.open(wide_run, "drawn_nowiggle")[case.variable("observed")]
    for twin, stored in zip(twins, drawn[case]["inferred"], strict=True):
        found = pipeline.restore(twin, wide_run, noisy).attrs
        for name, estimate in stored.items():
            assert found[name] == pytest.approx(estimate["value"], abs=found[f"{name}_error"])


def test_adapting_brings_the_amplitude_back(wide_run, drawn, stored_model):
    model, boxes = stored_model(wide_run, Case.NOISY), pipeline.open(wide_run, "drawn").load()
    usual = model.infer(pipeline.open(wide_run).observed_noisy[0].values)
    unadapted = boxes.delta_tb.copy(
        data=[restore(model, cube, "cpu", usual) for cube in boxes.observed_noisy.values]
    )
    errors = [
        abs(np.log(cubes.wiggles.transfer(boxes.delta_tb, edges=[0.01, 0.2]))).mean().item()
        for cubes in (boxes.restored_noisy, unadapted)
    ]
    assert errors[0] < min(0.15, errors[1] / 2)
    calibrated = boxes.restored_noisy.wiggles.correct_amplitude(wide_run)
    transfer = calibrated.wiggles.transfer(boxes.delta_tb, edges=[0.01, 4.5 * 2 * np.pi / 128])
    np.testing.assert_allclose(drawn["noisy"]["transfer_calibrated"], transfer[:, 0], 0.01)


def test_the_command_restores_as_the_run_did_and_says_what_it_inferred(wide_run, wiggles, tmp_path):
    box = pipeline.open(wide_run, "drawn").isel(realization=0)
    np.save(tmp_path / "in.npy", box.observed_noisy)
    done = wiggles("restore", wide_run, tmp_path / "in.npy", "--noisy", "--out", tmp_path / "o.npy")
    assert "Inferred line_width_scale" in done.stdout
    np.testing.assert_allclose(np.load(tmp_path / "o.npy"), box.restored_noisy, atol=1e-3)
    assert "true values in brackets" in (wide_run / "report.html").read_text()
    assert verify(RunFolder.at(wide_run)).damage == []


@pytest.mark.parametrize("changes", [{"model": "unet"}, {"batch": 2}, {"processes": 2}], ids=str)
def test_any_training_learns_to_depend_on_the_hydrogen_and_resumes(telescope, repainted, changes):
    settings = Training(prior="wide", steps=6, rounds=2, width=4, crop=16, device="cpu", **changes)
    start = begin(settings, telescope, Case.NOISY, repainted)
    straight = train_on_ranks(start, 6, repainted, repainted)
    assert straight.weights["slopes"].abs().amax(1).min() > 0
    if settings.processes == 1:
        resumed = train_on_ranks(train_on_ranks(start, 3, repainted, []), 6, repainted, [])
        torch.testing.assert_close(resumed.weights, straight.weights, rtol=0, atol=0)
