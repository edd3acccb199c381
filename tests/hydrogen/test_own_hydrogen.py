import shutil

import numpy as np
import pytest

import pipeline
from pipeline.config.suites import suites_of

SOURCE = """
import numpy as np

def hi_mass(mass):
    return 3e10 * (mass / 6e11) ** 0.53 * np.exp(-((6e11 / mass) ** 0.35))
"""


def test_a_users_function_paints_a_suite_and_is_not_needed_again(
    tiny_run, tiny_arguments, wiggles, tmp_path, monkeypatch
):
    folder = shutil.copytree(tiny_run, tmp_path / "run")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    arguments = tiny_arguments(**{"suites.mine.hydrogen.hi_mass": "my_gas:hi_mass"})

    (tmp_path / "my_gas.py").write_text(SOURCE)
    assert wiggles("run", "demo", "--out", folder, *arguments).returncode == 0
    assert "your own function" in (folder / "report.html").read_text()
    (tmp_path / "my_gas.py").write_text(SOURCE.replace("3e10", "4e10"))
    assert "hydrogen.hi_mass was" in wiggles("run", "demo", "--out", folder, *arguments).stderr

    (tmp_path / "my_gas.py").unlink()
    shutil.rmtree(folder / "records" / "mine" / "200001")
    assert wiggles("verify", folder, "--repair").returncode == 0
    # That function is twice the default one.
    mine, usual = (pipeline.open(folder, suite).delta_tb for suite in ("mine", "wiggle"))
    np.testing.assert_allclose(mine, 2 * usual, rtol=1e-3, atol=1e-3)


def test_a_step_function_fills_only_the_halos_above_it(tiny_run):
    config = pipeline.open_config(tiny_run, {"hydrogen.hi_mass": lambda m: 1e10 * (m > 3e13)})
    halos, box = pipeline.open_halos(tiny_run, 1), pipeline.open(tiny_run).sel(realization=1)
    sky = pipeline.paint_hydrogen(
        box, halos, config, pipeline.calibrate_hydrogen(config, tiny_run), 1
    )
    clear = np.abs(np.log10(sky.assigned_mass / 3e13)) > 0.02
    np.testing.assert_allclose(sky.hi_mass[clear], 1e10 * (sky.assigned_mass[clear] > 3e13))
    assert (sky.delta_tb + sky.mean_tb < 1e-6).mean() > 0.8 and sky.mean_tb > 0


def test_diffuse_hydrogen_follows_a_power_of_the_density(tiny_run):
    changes = {"hydrogen.diffuse_fraction": 1, "hydrogen.diffuse_exponent": 1.5}
    config, box = (
        pipeline.open_config(tiny_run, changes),
        pipeline.open(tiny_run).sel(realization=1),
    )
    calibration = pipeline.calibrate_hydrogen(config, tiny_run)
    sky = pipeline.paint_hydrogen(box, pipeline.open_halos(tiny_run, 1), config, calibration, 1)
    expected = box.matter_apparent**1.5
    np.testing.assert_allclose(
        sky.delta_tb / box.mean_tb, expected / expected.mean() - 1, 1e-4, 1e-5
    )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("no_such_module:f", "No module named 'no_such_module'"),
        ("my gas.py", "package.module:function"),
        (3e10, "package.module:function"),
        (lambda mass: 1e9 if mass > 1e11 else 0, "should take an array"),
        (lambda mass, redshift: mass, "missing 1 required"),
        (lambda mass: mass - 1e9, r"gives -9e\+08 for a halo of 1e\+08"),
        (lambda mass: np.log10(mass), "in Msun/h"),
        (lambda mass: 2e8 * mass, r"gives 2e\+16 for a halo of 1e\+08"),
    ],
)
def test_a_function_that_is_no_hi_mass_is_refused(function, message):
    with pytest.raises(pipeline.WigglesError, match=message):
        pipeline.load_config("demo", {"hydrogen.hi_mass": function})


def test_a_function_that_fills_no_sampled_halo_is_refused(tiny_config, tmp_path):
    config = tiny_config(**{"hydrogen.hi_mass": lambda mass: 0.05 * mass * (mass < 5e9)})
    with pytest.raises(pipeline.WigglesError, match=r"no HI above hydrogen\.m_hard"):
        pipeline.run(config, tmp_path / "run")


def test_a_suites_function_displaces_the_runs_parameters(tiny_config):
    config = tiny_config(**{"hydrogen.alpha": 0.6, "suites.mine.hydrogen.hi_mass": np.sqrt})
    assert suites_of(config)["mine"].config.hydrogen.alpha is None


def test_a_function_and_the_parameters_that_it_replaces_are_not_both_taken():
    with pytest.raises(pipeline.WigglesError, match=r"^hydrogen: hi_mass takes the place"):
        pipeline.load_config("demo", {"hydrogen.hi_mass": np.sqrt, "hydrogen.alpha": 0.4})
