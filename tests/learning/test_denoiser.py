"""The CPU's kernels against torch's own layers and autograd, which are what a GPU runs."""

import pytest
import torch

from pipeline.learning.restorers import denoiser as module
from pipeline.learning.restorers.cell_kernels import BLOCK, FIELDS
from pipeline.learning.restorers.denoiser import Denoiser, on_any_device
from pipeline.numerics.threads import use_threads

SHAPES = [(1, 3), (1, BLOCK), (2, BLOCK + 1), (3, 9, 10, 11)]


def example(shape, width):
    torch.manual_seed(width)
    denoiser = Denoiser(width)
    with torch.no_grad():
        denoiser.output.normal_()
    # Wide enough to reach all three pieces of the activation.
    return denoiser, [4 * torch.randn(shape) for _ in range(FIELDS)]


def by_torch(denoiser, fields):
    return on_any_device(denoiser.hidden @ denoiser.features, denoiser.output, *fields)


@pytest.mark.parametrize("width", [2, 7, 32])
@pytest.mark.parametrize("shape", SHAPES)
def test_values_and_gradients_are_torchs(shape, width):
    denoiser, fields = example(shape, width)
    inputs = [*denoiser.parameters(), *(field.requires_grad_() for field in fields)]
    # Strided, as the gradients that autograd hands over may be.
    by_results = torch.randn(*shape, FIELDS).unbind(-1)
    found, expected = (
        [*results, *torch.autograd.grad(results, inputs, by_results)]
        for results in (denoiser(fields), by_torch(denoiser, fields))
    )
    for ours, torchs in zip(found, expected, strict=True):
        assert (ours - torchs).abs().max() < 1e-5 * torchs.abs().max()


@pytest.mark.parametrize("shape", SHAPES)
def test_working_in_place_on_any_number_of_threads_gives_the_trainings_values(shape):
    denoiser, fields = example(shape, 8)
    expected = denoiser(fields)
    for threads in (1, 3):
        with use_threads(threads), torch.no_grad():
            found = denoiser([field.clone() for field in fields])
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


@torch.no_grad()
def test_a_gpus_way_of_working_in_place_gives_the_same_values(monkeypatch):
    monkeypatch.setattr(module, "CELLS_AT_ONCE", 1000)
    denoiser, fields = example(SHAPES[-1], 8)
    expected = denoiser([field.clone() for field in fields])
    module.overwrite_on_any_device(denoiser.hidden @ denoiser.features, denoiser.output, *fields)
    torch.testing.assert_close(fields, expected, rtol=1e-5, atol=1e-4)
