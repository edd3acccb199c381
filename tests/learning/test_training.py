from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import pipeline
from pipeline.config.cases import Case
from pipeline.config.training import Training
from pipeline.learning.checkpoint import Checkpoint
from pipeline.learning.ranks import train_on_ranks
from pipeline.learning.restoration import restore
from pipeline.learning.samples import Sampler, Sky
from pipeline.learning.schedule import boxes_in_use
from pipeline.learning.training import begin, train, training_sampler


def settings(**changes):
    return Training(**{"steps": 24, "rounds": 2, "width": 4, "crop": 16, "device": "cpu"} | changes)


@pytest.mark.parametrize("model", ["unrolled", "unet"])
def test_resuming_from_a_file_gives_the_same_weights(telescope, boxes, tmp_path, model):
    start = begin(settings(model=model), telescope, Case.NOISY, boxes)
    train(start, 13, boxes, boxes[:1]).save(tmp_path / "half.pt")
    assert torch.load(tmp_path / "half.pt", weights_only=True)["step"] == 13
    resumed = train(Checkpoint.load(tmp_path / "half.pt"), 24, boxes, [])
    straight = train(start, 24, boxes, [])
    torch.testing.assert_close(resumed.weights, straight.weights, rtol=0, atol=0)
    assert any(
        not torch.equal(start.weights[name], value) for name, value in straight.weights.items()
    )


def first_steps(telescope, boxes, **changes):
    """How the weights move in 24 steps, and the record of those steps."""
    start = begin(settings(**changes), telescope, Case.NOISY, boxes)
    end = train_on_ranks(start, 24, boxes, boxes)
    moves = [(end.weights[name] - value).flatten() for name, value in start.weights.items()]
    return torch.cat(moves), end.history[-1]


def test_two_processes_train_as_one_with_twice_the_batch(telescope, boxes):
    # Not by their weights: those that set only the mean have no gradient, so Adam moves them by
    # rounding errors alone.
    observed = telescope.observe(boxes[0].truth.delta_tb(), 1)
    two, together, alone = (
        restore(train_on_ranks(begin(one, telescope, Case.NOISY, boxes), 24, boxes, []), observed)
        for one in (settings(processes=2), settings(batch=2), settings())
    )
    assert np.std(two - together) < 0.01 * np.std(two - alone)


def test_the_schedule_starts_small_and_ends_on_every_box():
    counts = [boxes_in_use(Training(steps=1000), step, 170) for step in range(1000)]
    assert counts == sorted(counts)
    assert (counts[0], set(counts[500:])) == (4, {170})


class Uniform:
    def __init__(self, mean_tb, cells=200):
        self.mean_tb, self.shape = mean_tb, (cells,) * 3

    def read(self, region):
        zeros = np.broadcast_to(np.float32(0), self.shape)[region]
        return lambda part, seed: Sky(zeros[part], self.mean_tb)


@given(st.integers(1, 200), st.integers(0, 1500), st.integers(1, 3))
@example(170, 660, 1)
def test_training_draws_from_every_box(telescope, count, more_steps, batch):
    steps = 2 * -(-count // batch) + more_steps
    boxes = [Uniform(1 + number, cells=4) for number in range(count)]
    start = Checkpoint(Training(steps=steps, batch=batch), telescope, Case.NOISE_FREE, 1.0, {})
    samples = training_sampler(start, boxes).draw(range(steps * batch))
    assert {sample.pair[0, 0, 0, 0] for sample in samples} == set(range(count))


def test_a_gpu_that_torch_cannot_use_is_named_and_the_device_is_recorded(
    telescope, boxes, monkeypatch
):
    def too_old():
        raise RuntimeError("The NVIDIA driver on your system is too old")

    automatic, on_cpu = (
        begin(settings(device=device), telescope, Case.NOISY, boxes) for device in ("auto", "cpu")
    )
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "init", too_old)
    with pytest.raises(pipeline.WigglesError, match="driver on your system is too old"):
        train(automatic, 1, boxes, [])
    assert train(on_cpu, 1, boxes, []).history[-1]["device"] == "CPU"


def test_samples_have_fresh_noise_and_come_from_every_box_in_use(telescope):
    sampler = Sampler(
        [*map(Uniform, (1, 2, 3, 4))], lambda _: 3, (32,) * 3, 1.0, telescope, Case.NOISY, 0, 8
    )
    truth, noisy = np.stack([sample.pair for sample in sampler.draw(range(24))], axis=1)
    assert set(np.unique(truth)) == {0, 1, 2}
    noise = (noisy - truth).reshape(24, -1)
    assert noise.var() == pytest.approx(telescope.noise_power.mean() / 8, 0.02)
    assert np.abs(np.corrcoef(noise) - np.eye(24)).max() < 0.03


def test_a_checkpoint_keeps_the_width_and_rate_that_were_left_to_its_model(telescope, boxes):
    kept = [
        begin(Training(**changes), telescope, Case.NOISE_FREE, boxes).settings
        for changes in ({}, {"model": "unet"}, {"model": "unet", "learning_rate": 0.5})
    ]
    assert [(one.width, one.learning_rate) for one in kept] == [(32, 0.02), (16, 0.003), (16, 0.5)]


@pytest.fixture
def users_model(tmp_path, monkeypatch):
    """An importable `module:Class` that adds an expression in its one parameter to its input."""

    def write(name, parameter, addition):
        module, _, kind = name.partition(":")
        (tmp_path / f"{module}.py").write_text(
            "import torch\n"
            f"class {kind}(torch.nn.Module):\n"
            "    def __init__(self):\n"
            "        super().__init__()\n"
            f"        self.{parameter} = torch.nn.Parameter(torch.zeros(()))\n"
            "    def forward(self, observed, modes):\n"
            f"        return observed + {addition}\n"
        )
        monkeypatch.syspath_prepend(tmp_path)

    return write


def test_the_loss_ignores_an_offset_which_restoration_drops(telescope, boxes, users_model):
    users_model("offset_model:Offset", "offset", "self.offset")
    start = begin(settings(model="offset_model:Offset"), telescope, Case.NOISY, boxes)
    shifted = replace(start, weights={"offset": torch.tensor(3.0)})
    losses = [train(one, 2, boxes, []).history[-1]["loss"] for one in (start, shifted)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-4)


def test_a_users_own_module_is_trained(telescope, boxes, users_model):
    users_model("my_model:Square", "gain", "self.gain * observed**2")
    start = begin(settings(model="my_model:Square"), telescope, Case.NOISE_FREE, boxes)
    assert train(start, 24, boxes, []).weights["gain"] > 0
    with pytest.raises(pipeline.WigglesError, match=r"has changed since.*gain"):
        replace(start, weights={"scale": torch.zeros(())}).restorer()
    for name, reason in (("my_model:Cube", "no attribute"), ("os:getcwd", "not a subclass")):
        with pytest.raises(pipeline.WigglesError, match=reason):
            begin(settings(model=name), telescope, Case.NOISE_FREE, boxes)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("model", ["unrolled", "unet"])
def test_cuda_trains_as_the_cpu_does(telescope, boxes, model):
    # A few steps only: rounding differences grow, and soon set two trainings on different paths.
    (on_gpu, gpu_record), (on_cpu, cpu_record) = (
        first_steps(telescope, boxes, model=model, device=device, crop=32)
        for device in ("cuda", "cpu")
    )
    assert (on_gpu - on_cpu).norm() < 0.1 * on_cpu.norm()
    for kind in ("loss", "validation_loss"):
        assert gpu_record[kind] == pytest.approx(cpu_record[kind], abs=0.005)
