import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import pipeline
from pipeline.campaign.running import Watcher
from pipeline.campaign.verify import repair, verify
from pipeline.config.cases import Case
from pipeline.instrument.dishes import SKA_MID
from pipeline.store.paths import RunFolder


@pytest.fixture
def folder(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


def damage(folder):
    return {one.where: one.problem for one in verify(RunFolder.at(folder)).damage}


@pytest.fixture
def mend(tiny_config):
    return lambda folder: repair(RunFolder.at(folder), tiny_config().cluster, Watcher())


def kinds_of_file(folder):
    """One file of each name and depth, from all that holds a run's data."""
    files = (file.relative_to(folder) for file in sorted(folder.rglob("*")) if file.is_file())
    scratch = ("cluster", "progress.json", ".wiggles-lock", "validation.html")
    kinds = {}
    for file in files:
        if file.parts[0] not in scratch:
            general = [part.split("-")[0].strip("0123456789.") for part in file.parts[-2:]]
            kinds[len(file.parts), *general] = file
    return list(kinds.values())


def test_the_loss_of_any_kind_of_file_is_noticed(folder):
    files = kinds_of_file(folder)
    assert len(files) > 60
    for file in files:
        aside = (folder / file).rename(folder.parent / "aside")
        assert damage(folder), file
        aside.rename(folder / file)
    assert damage(folder) == {}


def test_lost_coordinates_results_and_root_are_repaired(folder, tiny_run, mend):
    group = Path("data.zarr/wiggle/observations/default")
    (folder / group / "k" / "c.0").unlink()
    (folder / "data.zarr" / "zarr.json").unlink()
    (folder / "report.html").unlink()
    (folder / "data.zarr" / "nowiggle" / "split" / "c" / "0").write_bytes(b"spoilt")
    xr.testing.assert_identical(pipeline.open_spectra(folder), pipeline.open_spectra(tiny_run))
    assert damage(folder) == {
        "data.zarr/zarr.json": "it is missing or altered",
        "nowiggle": "its list of seeds is altered",
        "wiggle/observations/default": "k is missing or altered",
        "the latest results of default": "report.html is missing",
    }
    mend(folder)
    assert damage(folder) == {}
    assert (folder / "report.html").read_bytes() == (tiny_run / "report.html").read_bytes()
    mended, whole = (xr.open_zarr(run / group, consolidated=False) for run in (folder, tiny_run))
    xr.testing.assert_identical(mended, whole)


def test_edited_settings_and_results_are_noticed(folder, mend):
    for name, old, new in (("data.zarr/zarr.json", "0.8102", "0.9"), ("results.json", "400", "4")):
        (folder / name).write_text((folder / name).read_text().replace(old, new))
    assert pipeline.open_config(folder).cosmology.sigma8 == 0.8102
    assert set(damage(folder)) == {"data.zarr/zarr.json", "the latest results of default"}
    mend(folder)
    assert damage(folder) == {}


def test_a_lost_input_is_named_and_comes_back_from_its_original(tmp_path, tiny_config, run_here):
    config = tiny_config(**{"noise.dish_table": SKA_MID, "realizations.test": 0})
    folder = run_here(config, tmp_path, "observe")
    (copy,) = folder.glob("inputs/*")
    copy.write_text(copy.read_text().replace("5109272.111", "5109273.111"))
    with pytest.raises(pipeline.WigglesError, match=r"copy of noise\.dish_table, is altered"):
        damage(folder)
    copy.unlink()
    with pytest.raises(pipeline.WigglesError, match=r"copy of noise\.dish_table, is missing"):
        pipeline.open(folder)
    run_here(config, folder, "observe")
    assert damage(folder) == {}


def test_a_lost_imported_box_is_never_called_repaired(folder, tmp_path, wiggles, tiny_arguments):
    files = [pipeline.export(folder, tmp_path / f"{s}.npy", s)[0] for s in (200_001, 200_002)]
    pipeline.import_suite(files, folder, "mine")
    shutil.rmtree(folder / "records" / "mine" / "200002")
    result = wiggles("verify", folder, "--repair")
    assert result.returncode == 1 and "repaired" not in result.stdout
    assert "mine, seed 200002 cannot be made again: the suite mine was imported" in result.stderr
    result = wiggles("run", "demo", "--out", folder, "--until=train", *tiny_arguments())
    assert "will lack seed 200002 of the imported suite mine" in result.stdout
    pipeline.import_suite(files, folder, "mine")
    assert damage(folder) == {}


def test_records_hold_the_release_and_their_inputs_checksums(tiny_run):
    def read(pattern):
        return json.loads(min(tiny_run.glob(f"{pattern}/record.json")).read_bytes())

    records = [json.loads(file.read_bytes()) for file in tiny_run.rglob("record.json")]
    assert {record["release"] for record in records} == {pipeline.__version__}
    inputs = read("records/wiggle,observations,default/200001")["inputs"]
    assert len(inputs) == 9 and "wiggle, seed 200001" in inputs
    model = read("models/noisy-*")
    assert model["checksum"] in inputs.values()
    assert {f"nowiggle, seed {seed}" for seed in (1, 2, 3)} < set(model["inputs"])


def test_a_model_that_comes_back_with_other_weights_renews_all_that_followed_from_it(
    folder, tiny_run, tiny_config, run_here, monkeypatch, mend
):
    shutil.rmtree(min(folder.glob("models/noisy-*")))
    with monkeypatch.context() as patch:
        # As another machine's rounding would, only more so.
        patch.setattr("pipeline.learning.training.learning_rate", lambda *_: 1e-4)
        run_here(tiny_config(), folder, "train")
    assert "restored_noisy" not in pipeline.open(folder, "wiggle")
    assert (
        "made from an earlier models/noisy"
        in damage(folder)["nowiggle/observations/default, seed 100001"]
    )

    mend(folder)
    assert damage(folder) == {}
    for box in pipeline.open(folder, "wiggle").groupby("realization"):
        box = box[1].squeeze()
        again = pipeline.restore(box.observed_noisy, folder, noisy=True)
        np.testing.assert_allclose(again, box.restored_noisy, atol=1e-4)
    new, old = (
        json.loads((run / "results.json").read_bytes())["suites"]["wiggle"]
        for run in (folder, tiny_run)
    )
    assert new[Case.NOISY]["coarse_bins"] != old[Case.NOISY]["coarse_bins"]
    assert new[Case.NOISE_FREE]["coarse_bins"] == old[Case.NOISE_FREE]["coarse_bins"]


def test_another_byte_order_in_an_arrays_description_is_noticed(folder):
    description = folder / "data.zarr" / "wiggle" / "delta_tb" / "zarr.json"
    description.write_text(description.read_text().replace("little", "big"))
    assert damage(folder) == {"wiggle": "delta_tb is missing or altered"}


def test_matter_may_be_deleted_whole_but_not_in_part(folder, tiny_config, run_here):
    shutil.rmtree(min(folder.glob("records/_matter*/200001")))
    assert list(damage(folder).values()) == ["it is missing"]
    for path in (folder / "data.zarr" / "_matter", *folder.glob("records/_matter*")):
        shutil.rmtree(path)
    assert damage(folder) == {}
    run_here(tiny_config(**{"realizations.test": 3}), folder, "simulate")
    assert damage(folder) == {}


def test_what_needs_a_lost_import_waits_for_it(folder, tmp_path, tiny_config, run_here, mend):
    files = pipeline.export(folder, tmp_path / "a.npy", 200_001)
    pipeline.import_suite(files, folder, "mine")
    run_here(tiny_config(), folder)
    shutil.rmtree(folder / "data.zarr" / "mine")
    stuck = mend(folder).beyond_repair
    assert "import it again" in stuck["mine/observations/default, seed 200001"]
    pipeline.import_suite(files, folder, "mine")
    assert set(damage(folder)) == {"mine/observations/default, seed 200001"}


def test_an_observation_that_came_to_nothing_leaves_nothing_behind(
    tmp_path, tiny_config, run_here, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("pipeline.learning.training.begin", lambda *_: 1 / 0)
        run_here(tiny_config(**{"realizations.validation": 2, "training.steps": 3000}), tmp_path)
    run_here(tiny_config(), tmp_path)
    group = tmp_path / "data.zarr" / "nowiggle" / "observations" / "default"
    stored = xr.open_zarr(group, consolidated=False)
    assert stored.realization.values.tolist() == [100_001, 200_001, 200_002]
    assert stored.attrs["training.steps"] == 20
