import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import pipeline
from pipeline.config.cases import Case

# Its optimum is twice the truth, which ours would never give.
LOSS = "def doubled(restored, true, modes):\n    return ((restored - 2 * true) ** 2).mean()\n"
LOADERS = """
import sys, numpy as np, torch, pipeline
from torch.utils.data import DataLoader, Dataset

class Boxes(Dataset):
    def __init__(self, boxes): self.boxes = boxes
    def __len__(self): return self.boxes.sizes["realization"]
    def __getitem__(self, index):
        box = self.boxes.isel(realization=index)
        return box.observed_noisy.values, box.delta_tb.values

if __name__ == "__main__":
    run = sys.argv[1]
    wide = pipeline.open_config(run, {"training.prior": "wide", "training.crop": 16})
    for data, context in (
        (Boxes(pipeline.open(run)), "fork"),
        (pipeline.training_pairs(run, length=6), "fork"),
        (pipeline.training_pairs(run, wide, length=6), "fork"),
        (pipeline.training_pairs(run, wide, length=6), "spawn"),
    ):
        # First here, which leaves threads running that a fork does not inherit.
        expected = list(DataLoader(data, 2))
        found = DataLoader(data, 2, num_workers=2, multiprocessing_context=context, timeout=90)
        torch.testing.assert_close(list(found), expected, rtol=0, atol=0)
"""


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


def test_a_users_loss_is_what_training_minimises(run, tiny_config, run_here, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_loss.py").write_text(LOSS)
    own = {"training.loss": "my_loss:doubled", "training.steps": 100, "observation.name": "own"}
    own["noise.hours"] = 1e5
    run_here(tiny_config(**own), run)
    boxes = pipeline.open(run, "wiggle", "own")
    # Our own losses leave this at 1 or less.
    assert 1.4 < boxes.restored_noisy.std() / boxes.delta_tb.std() < 2.2
    (tmp_path / "my_loss.py").write_text(LOSS.replace("2 *", "3 *"))
    with pytest.raises(pipeline.WigglesError, match=r"training\.loss_code was"):
        run_here(tiny_config(**own), run)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nowhere:loss", "No module named"),
        ("bad_losses:Loss", "not a function"),
        ("bad_losses:of_two", r"\(restored, true, modes\) failed"),
        ("builtins:slice", "not a function"),
        ("builtins:print", "a tensor of one number"),
    ],
)
def test_a_loss_that_cannot_work_is_named(run, tiny_config, run_here, name, message, monkeypatch):
    (run.parent / "bad_losses.py").write_text("class Loss: ...\ndef of_two(restored, true): ...")
    monkeypatch.syspath_prepend(run.parent)
    with pytest.raises(pipeline.WigglesError, match=message):
        run_here(tiny_config(**{"training.loss": name}), run)


def test_imported_boxes_are_trained_on_and_the_report_admits_it(
    run, tiny_config, run_here, stored_model, tmp_path
):
    own = tiny_config(**{"training.suite": "mine", "observation.name": "own"})
    with pytest.raises(pipeline.WigglesError, match="no imported suite of that name"):
        run_here(own, run)
    files = [tmp_path / f"{seed}.npy" for seed in (1, 2, 3)]
    for file, box in zip(files, pipeline.open(run).delta_tb, strict=False):
        np.save(file, 3 * box.values)
    pipeline.import_suite(files, run, "mine")
    run_here(own, run, report=True)

    usual, mine = (stored_model(run, Case.NOISY, name) for name in ("default", "own"))
    assert mine.mean_tb == pytest.approx(3 * usual.mean_tb, 0.1)
    results = json.loads((run / "observations" / "own" / "results.json").read_text())
    assert results["training_may_have_wiggles"] and list(results["suites"]) == ["wiggle"]
    assert results["amplitude_correction"]["seeds"] == [200_003]
    page = (run / "observations" / "own" / "report.html").read_text()
    assert "which may have wiggles" in page and "no box with wiggles" not in page
    with pytest.warns(UserWarning, match="imported suite mine, which may have wiggles"):
        pipeline.run(own, run)
    true = pipeline.training_pairs(run, own, split="validation", noisy=False)[0][1]
    assert true.std().item() == pytest.approx(np.load(files[2]).std(), 1e-3)


def test_pairs_are_a_true_crop_and_its_observation(tiny_run, telescope):
    clean, noisy = (pipeline.training_pairs(tiny_run, noisy=x, length=3) for x in (False, True))
    boxes = pipeline.open(tiny_run).delta_tb.values[:3]
    for box, (observed, true), (with_noise, same) in zip(boxes, clean, noisy, strict=True):
        np.testing.assert_allclose(np.sort(true - true.mean(), None), np.sort(box, None), atol=1e-4)
        np.testing.assert_allclose(observed, telescope.observe(true.numpy()), atol=1e-4)
        assert torch.equal(true, same)
        noise = telescope.observe(np.zeros(box.shape), 1)
        assert (with_noise - observed).std().item() == pytest.approx(noise.std(), 0.03)
    assert not torch.equal(pipeline.training_pairs(tiny_run, seed=1)[0][0], noisy[0][0])
    with pytest.raises(pipeline.WigglesError, match="split should be"):
        pipeline.training_pairs(tiny_run, split="test")


def test_data_loaders_with_workers_give_the_same_as_without(tiny_run, tmp_path):
    (tmp_path / "loaders.py").write_text(LOADERS)
    subprocess.run([sys.executable, tmp_path / "loaders.py", tiny_run], check=True)
