"""A mosaic as an observation of a run, and the restorer that is told about it."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

import pipeline
from pipeline.campaign.verify import verify
from pipeline.config.cases import Case
from pipeline.instrument.imagined import imagined_observation
from pipeline.learning.restoration import restore
from pipeline.learning.survey_modes import SurveyModes
from pipeline.store.paths import RunFolder


@pytest.fixture(scope="module")
def box(mosaic_run):
    return pipeline.open(mosaic_run, "wiggle").isel(realization=0).load()


@pytest.fixture(scope="module")
def model(mosaic_run, stored_model):
    return stored_model(mosaic_run, Case.NOISY)


def test_one_model_restores_both_cases(mosaic_run, box, large_scale_r):
    assert len(list(mosaic_run.glob("models/*/model.pt"))) == 1
    assert (
        large_scale_r(box.restored, box.delta_tb)
        > large_scale_r(box.restored_noisy, box.delta_tb)
        > 0.7
    )
    assert not verify(RunFolder.at(mosaic_run)).damage


def test_the_report_shows_what_flags_gains_and_the_cut_cost(mosaic_run):
    results = json.loads((mosaic_run / "results.json").read_text())
    assert np.ptp(results["hardships"]["gain_error"]["correlation"][:3], axis=0).max() < 0.01
    for name in ("flagged_fraction", "buffer"):
        easiest, *_, hardest = np.array(results["hardships"][name]["correlation"])
        assert (easiest > hardest).all()
    verdicts = {check["name"]: check["verdict"] for check in results["validation"]}
    assert [x for name, x in verdicts.items() if name.startswith(("Foregr", "Filtered"))] == [
        "pass"
    ] * 2
    assert "Flags, gains and the delay cut" in (mosaic_run / "report.html").read_text()


def test_other_flags_cuts_and_hours_need_no_new_model(
    mosaic_run, mosaic_config, run_here, large_scale_r, tmp_path
):
    folder = shutil.copytree(mosaic_run, tmp_path / "run")
    changes = {"noise.hours": 1000, "telescope.flagged_fraction": 0, "foreground.k_min": 0}
    run_here(mosaic_config(**changes, **{"observation.name": "deep"}), folder)
    assert len(list(folder.glob("models/*/model.pt"))) == 1
    usual, deep = (
        pipeline.open(folder, "wiggle", name).isel(realization=0) for name in ("default", "deep")
    )
    assert large_scale_r(deep.restored_noisy, deep.delta_tb) > 0.05 + large_scale_r(
        usual.restored_noisy, usual.delta_tb
    )
    with pytest.raises(pipeline.WigglesError, match="its noise is taken to be"):
        pipeline.restore(deep.observed_noisy, folder)


def test_the_accessor_and_restore_give_what_the_run_stored(mosaic_run, box):
    observed = box.delta_tb.wiggles.observe(pipeline.open_config(mosaic_run), noisy=True)
    np.testing.assert_allclose(observed, box.observed_noisy, atol=0.03)
    np.testing.assert_allclose(
        pipeline.restore(box.observed_noisy, mosaic_run), box.restored_noisy, atol=1e-4
    )


def test_the_truths_large_scales_do_not_reach_the_restored_map(mosaic, model, box):
    """A band with ends mixes neighbouring modes, so these lie a little within the cut."""
    kx, ky, kz = mosaic.grid(box.delta_tb.shape).wavenumbers()
    modes = np.fft.rfftn(np.random.default_rng(0).standard_normal(box.delta_tb.shape))
    other = np.fft.irfftn(modes * (np.sqrt(kx**2 + ky**2 + kz**2) < 0.25))
    other *= box.delta_tb.std().item() / other.std()
    coverage = mosaic.coverage(other.shape)
    usual, changed = (
        restore(model, mosaic.observe(box.delta_tb.values + x, 1), "cpu", None, coverage)
        for x in (0, other)
    )
    assert abs(np.sum((changed - usual) * other)) < 0.01 * np.sum(other**2)


def test_foregrounds_on_a_plain_cube_are_cleaned_by_the_mask(mosaic_run, box, large_scale_r):
    smooth = 1e3 * np.random.default_rng(0).standard_normal((64, 64, 1))
    cube = box.delta_tb + smooth * (box.frequency.values / 710) ** -2.7
    cube[..., 30:33] = 0
    restored = pipeline.restore(cube, mosaic_run, noisy=False, mask=True)
    assert large_scale_r(restored, box.delta_tb) > 0.85
    with pytest.raises(pipeline.WigglesError, match="lacks the delay filter"):
        pipeline.restore(cube, mosaic_run, noisy=False)
    rough = cube * np.random.default_rng(1).normal(1, 0.01, cube.shape)
    with pytest.raises(pipeline.WigglesError, match="would not hold"):
        pipeline.restore(rough, mosaic_run, noisy=False, mask=True)


def test_a_volume_with_holes_and_edges_is_restored_where_it_was_seen(mosaic, model, hydrogen):
    sky, ragged = hydrogen[:48, :, :40], 0
    for number in range(12):
        observed, coverage = imagined_observation(mosaic, sky, number, "test")
        if coverage.noise_level < 0.7 and coverage.gain.min() < 0.05:
            restored, seen = restore(model, observed, "cpu", None, coverage), coverage.footprint
            assert np.corrcoef(restored[seen].ravel(), sky[seen].ravel())[0, 1] > 0.4
            assert restored[coverage.gain < 0.05].std() < 0.6 * restored[seen].std()
            ragged += 1
    assert ragged


def test_the_restorers_operator_is_the_telescopes_and_has_its_gradient(mosaic):
    shape = (16, 20, 32)
    coverage = replace(mosaic, flagged_fraction=0.2).coverage(shape)
    modes = SurveyModes.of(coverage, torch.device("cpu"))
    cube, probe = torch.randn(2, 1, *shape, generator=torch.manual_seed(0))

    def seen(x):
        return modes.filtered(x, lambda parts, y: -modes.residual(0 * parts, parts, y))

    weighted = np.fft.rfft2(cube[0].numpy(), axes=(0, 1)) * coverage.uv_weight[..., None]
    expected = coverage.delay(np.fft.irfft2(weighted, axes=(0, 1)))
    np.testing.assert_allclose(seen(cube)[0], expected, atol=1e-4)
    (gradient,) = torch.autograd.grad((seen(cube.requires_grad_()) * probe).sum(), cube)
    np.testing.assert_allclose(gradient, seen(probe), atol=1e-4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_cuda_restores_a_mosaic_as_the_cpu_does(model, box):
    coverage = model.telescope.coverage(box.delta_tb.shape)
    cpu, cuda = (
        restore(model, box.observed_noisy.values, x, None, coverage) for x in ("cpu", "cuda")
    )
    assert (cuda - cpu).std() < 1e-3 * cpu.std()


def test_the_survey_preset_runs_on_workers(wiggles, tiny_arguments, tmp_path):
    small = {
        "training.mocks": 16,
        "training.steps": 4,
        "training.crop": 24,
        "realizations.test": 1,
        "cluster.workers": 2,
    }
    result = wiggles("run", "survey", "--out", tmp_path, *tiny_arguments(**small))
    assert result.returncode == 0, result.stderr
    observed = pipeline.open(tmp_path, "wiggle").observed_noisy[0]
    assert 0.5 <= pipeline.restore(observed, tmp_path).omega_hi_factor <= 2
    observed, true = pipeline.training_pairs(tmp_path)[0]
    assert observed.shape == true.shape == (16, 16, 32)
