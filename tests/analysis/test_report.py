"""The results, report and validation of real, tiny runs, made without a cluster."""

import base64
import io
import json
import re
import shutil

import matplotlib.image
import numpy as np
import pytest
from typer.testing import CliRunner

import pipeline
from pipeline.analysis.amplitude import AmplitudeCorrection, fit_correction
from pipeline.analysis.validation import instrument
from pipeline.analysis.validation.check import Check
from pipeline.cli import app
from pipeline.errors import WigglesError
from pipeline.report import pages

pytestmark = pytest.mark.filterwarnings("error")

SMALLEST = {"hydrogen.calibration_boxes": 1, "realizations.train": 1, "training.steps": 2}


@pytest.fixture(scope="module")
def analyse(run_here, tiny_config):
    """Make or grow a run, and return the results and the report of its last observation."""

    def analyse(folder, settings):
        config = tiny_config(**SMALLEST | settings)
        before = set(folder.glob("**/report.html"))
        run_here(config, folder, report=True)
        report = min(set(folder.glob("**/report.html")) - before, key=lambda path: len(path.parts))
        text = report.with_name("results.json").read_text()
        return json.loads(text, parse_constant=pytest.fail), report.read_text(encoding="utf-8")

    return analyse


@pytest.fixture(scope="module")
def ordinary(tmp_path_factory, analyse):
    folder = tmp_path_factory.mktemp("ordinary")
    return folder, *analyse(folder, {})


def test_results_agree_with_the_stored_cubes(ordinary):
    folder, results, _ = ordinary
    boxes = pipeline.open(folder, suite="wiggle")
    true, restored = (
        np.fft.fftn(boxes[name].values, axes=(1, 2, 3)) for name in ("delta_tb", "restored_noisy")
    )
    n = np.fft.fftfreq(32, 1 / 32)
    # With a fundamental of 0.098 h/Mpc, the bin from 0.5 to 0.8 holds these shells.
    inside = np.isin(np.rint(np.sqrt(n[:, None, None] ** 2 + n[:, None] ** 2 + n**2)), [5, 6, 7, 8])
    true, restored = true[:, inside], restored[:, inside]
    norms = np.linalg.norm(true), np.linalg.norm(restored)

    bins = results["suites"]["wiggle"]["noisy"]["coarse_bins"]
    row = bins["k_low"].index(0.5)
    assert bins["transfer_raw"][row] == pytest.approx(norms[1] / norms[0], rel=1e-4)
    correlation = np.vdot(true, restored).real / np.prod(norms)
    assert bins["correlation"][row] == pytest.approx(correlation, rel=1e-4)
    assert results["observing_time"] == {
        "hours_per_pointing": 400,
        "pointings": 1,
        "total_hours": 400,
    }
    assert [record["step"] for record in results["training"]["noisy"]][-1] == 2


def test_the_stored_correction_is_the_validation_boxes_and_gives_the_calibrated_transfer(ordinary):
    folder, results, _ = ordinary
    correction = AmplitudeCorrection.from_dict(results["amplitude_correction"]["noisy"])
    box = pipeline.open_spectra(folder, suite="nowiggle").sel(realization=[100001])
    assert correction == fit_correction(box.sel(field="true"), box.sel(field="restored_noisy"), 0.3)
    shells = results["suites"]["wiggle"]["noisy"]["shells"]
    expected = correction(np.array(shells["k"])) * shells["transfer_raw"]
    np.testing.assert_allclose(shells["transfer_calibrated"], expected)


def test_the_report_stands_alone_with_each_figure(ordinary):
    _, results, page = ordinary
    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert all(link.startswith(("data:", "#")) for link in links)
    images = [link.partition("base64,")[2] for link in links if link.startswith("data:image")]
    assert len(images) == 10
    for image in images:
        assert matplotlib.image.imread(io.BytesIO(base64.b64decode(image))).std() > 0.05
    assert re.findall(r"Figure (\d+)\)\.</b>", page) == list("1245678")
    assert f"{results['suites']['wiggle']['noisy']['coarse_bins']['correlation'][-1]:.3f}" in page
    assert "reproduce the publication" not in page
    assert "<h2>Observing time" not in page


def test_other_hours_are_shown_together(ordinary, analyse, tmp_path):
    shutil.copytree(ordinary[0], tmp_path / "run")
    results, page = analyse(tmp_path / "run", {"noise.hours": 4})
    assert results["observation"] == "hours=4"
    section = page.partition("<h2>Observing time")[2].partition("<h2>")[0]
    assert re.findall(r"<tr><td>(\d+)</td>", section) == ["4", "400"]


def test_the_barest_run_with_extra_suites(analyse, run_here, tiny_config, tmp_path):
    settings = {
        "realizations.validation": 0,
        "realizations.test": 1,
        "training.model": "positivity",
        "halos.min_particles": 10_000,
        "hydrogen.recipe": "paper",
        "noise.recipe": "paper",
        "suites.finer.box.steps": 12,
    }
    folder = run_here(tiny_config(**SMALLEST | settings), tmp_path / "run", "simulate")
    np.save(tmp_path / "cube.npy", pipeline.open(folder, suite="wiggle").delta_tb[0])
    pipeline.import_suite(tmp_path / "cube.npy", folder, "theirs", overrides={"cosmology.h": 0.7})
    results, page = analyse(folder, settings)
    assert pipeline.open_halos(folder, 200001, "wiggle").sizes["halo"] == 0
    assert list(results["suites"]) == ["wiggle", "finer", "theirs"]
    _, finer, theirs = results["suites"].values()
    assert finer["changed_settings"] == {"box.steps": 12}
    assert set(finer["noisy"]["shells"]["transfer_calibrated"]) == {None}
    assert finer["noisy"]["paired_ratio"]["alpha"] == {"value": None, "error": None}
    assert "paired_ratio" not in theirs["noisy"]
    ours = results["suites"]["wiggle"]["noise_free"]["shells"]["correlation"]
    assert theirs["noise_free"]["shells"]["correlation"] == pytest.approx(ours, abs=1e-3)
    for phrase in (
        "stand-in for another code",
        "reproduce the publication",
        "Imported",
        "not trained",
    ):
        assert page.count(phrase) == 1


def test_validate_after_simulating_alone(run_here, tiny_config, tmp_path):
    run_here(tiny_config(**SMALLEST, **{"realizations.test": 0}), tmp_path, "simulate")
    outcome = CliRunner().invoke(app, ["validate", str(tmp_path)])
    assert outcome.exit_code == 0
    assert re.search("HI bias .* too little volume", outcome.output)
    assert "Noise" not in outcome.output
    assert "data:image/png" in (tmp_path / "validation.html").read_text(encoding="utf-8")


def test_a_failed_check_fails_the_command(ordinary, monkeypatch):
    monkeypatch.setitem(instrument.VISIBILITIES, "aa4", 5_000_000)
    outcome = CliRunner().invoke(app, ["validate", str(ordinary[0])])
    assert re.search("Visibilities .* FAIL", outcome.output)
    assert isinstance(outcome.exception, WigglesError)
    assert str(outcome.exception) == "the validation failed: Visibilities of one track"


def test_a_small_error_keeps_a_digit_and_zero_has_no_sign():
    assert pages._estimate({"value": 0.07447, "error": 3.4e-5}, 4) == "0.07447 ± 0.00003"
    assert pages._estimate({"value": -1e-5, "error": 2e-4}, 4) == "0.0000 ± 0.0002"


def test_text_stays_text():
    page = pages.validation_page([Check("<script>", "a & b", 1, 0, 2)])
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
