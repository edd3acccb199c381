"""A model as one file, and the one that ships."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pipeline
from pipeline.config.cases import Case
from pipeline.config.loading import with_overrides
from pipeline.learning.model_file import DEFAULT, HEADER, ModelFile

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def exported(tiny_run, wiggles, tmp_path_factory):
    file = tmp_path_factory.mktemp("model") / "mine.npz"
    done = wiggles("export", tiny_run, "--what", "model", "--out", file)
    assert done.returncode == 0, done.stderr
    return file


def rewritten(source, target, change=lambda header: None, **more):
    arrays = dict(np.load(source))
    change(header := json.loads(arrays[HEADER].item()))
    np.savez(target, **arrays | {HEADER: np.array(json.dumps(header).encode())} | more)
    return target


@pytest.mark.parametrize("case", Case)
def test_a_file_restores_as_its_run_does(tiny_run, exported, case):
    cube = pipeline.open(tiny_run, "wiggle")[case.variable("observed")][0]
    own, given = (pipeline.restore(cube, model) for model in (tiny_run, exported))
    np.testing.assert_array_equal(given, own)
    np.testing.assert_array_equal(given.wiggles.samples(1), own.wiggles.samples(1))


def test_a_file_names_no_path_of_its_maker(tiny_run, exported, wiggles):
    assert str(tiny_run.parent).encode() not in np.load(exported)[HEADER].item()
    assert "400 h a pointing" in wiggles("model", exported).stdout


class Payload:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


def test_loading_runs_no_code(exported, tmp_path, monkeypatch):
    marker = tmp_path / "ran"
    pickled = rewritten(
        exported, tmp_path / "a.npz", **{"noisy.mean_tb": np.array(Payload(marker))}
    )
    with pytest.raises(pipeline.WigglesError, match="is damaged"):
        ModelFile(pickled).trained(Case.NOISY)

    (tmp_path / "named.py").write_text(f"open({str(marker)!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    for key in ("training.model", "hydrogen.hi_mass"):
        naming = rewritten(
            exported, tmp_path / "b.npz", lambda h, k=key: h["settings"].update({k: "named:x"})
        )
        with pytest.raises(pipeline.WigglesError):
            ModelFile(naming).trained(Case.NOISY)
    assert not marker.exists()


@given(st.data())
def test_a_damaged_file_is_refused_or_unharmed(exported, data):
    content, file = bytearray(exported.read_bytes()), exported.with_name("damaged.npz")
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    file.write_bytes(content[: data.draw(st.sampled_from([None, 0, 1000]))])
    try:
        found = ModelFile(file).trained(Case.NOISY)
    except pipeline.WigglesError:
        return
    whole = ModelFile(exported).trained(Case.NOISY)
    assert found.checkpoint.checksum() == whole.checkpoint.checksum()
    np.testing.assert_array_equal(found.errors.spectrum, whole.errors.spectrum)


def test_mistakes_are_named(exported, observed, tmp_path):
    later = rewritten(exported, tmp_path / "later.npz", lambda header: header.update(format=9))
    plain = observed[0].values
    for cube, model, options, message in [
        (observed[0], later, {}, "upgrade to read it"),
        (observed[0], tmp_path / "none", {}, "there is no"),
        (observed[0], ROOT / "README.md", {}, "is not a file from"),
        (observed[0], "default", {"observation": "x"}, "is not a run"),
        (
            observed[0],
            "default",
            {"overrides": {"training.steps": 3}},
            "does not describe a survey",
        ),
        (observed[0], exported, {"overrides": {"noise.hours": 3}}, "knows only its own survey"),
        (plain, "default", {}, "does not tell its redshift"),
    ]:
        with pytest.raises(pipeline.WigglesError, match=message):
            pipeline.restore(cube, model, **options)


def test_the_shipped_model_is_small_and_is_what_its_preset_makes():
    assert DEFAULT.stat().st_size <= 2e6
    shipped, preset = ModelFile(DEFAULT).config, pipeline.load_config("general")
    for table in ("box", "cosmology", "hydrogen", "prior", "noise", "training"):
        assert getattr(shipped, table) == getattr(preset, table)


@pytest.mark.parametrize(
    ("changes", "least"),
    [
        ({"telescope.model": "ideal", "telescope.flagged_fraction": 0}, 0.85),
        ({"noise.array": "meerkat", "noise.hours": 2500}, 0.6),
        ({"foreground.buffer": 0.2}, 0.7),
    ],
    ids=str,
)
def test_the_shipped_model_serves_other_surveys(drawn, survey, changes, least):
    other, truth = with_overrides(survey, changes), drawn[:3]
    cubes = truth.wiggles.observe(other, noisy=True)
    found = truth.copy(data=[pipeline.restore(cube, "default", config=other) for cube in cubes])
    assert found.wiggles.cross_correlation(truth, edges=[0.01, 0.3]).mean() > least


def test_a_wheel_restores_the_reference_images_straight_after_installation(reference, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "pipeline", source / "pipeline", ignore=shutil.ignore_patterns("__py*"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path]
    subprocess.run([*pip, source], check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")

    folder, out = reference / "wsclean_pointing", tmp_path / "restored.fits"
    command = [sys.executable, "-m", "pipeline.cli", "restore", "default", folder / "*-dirty.fits"]
    subprocess.run(
        [*command, "--psf", folder / "*-psf.fits", "--out", out], cwd=tmp_path / "site", check=True
    )
    assert pipeline.open_cube(out, "error").median() > 0
