"""A small network that is applied to each cell by itself."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.learning.restorers import cell_kernels
from pipeline.learning.restorers.cell_kernels import BLOCK, FIELDS
from pipeline.numerics.threads import parallel_spans

# The hidden layer of a whole box would not fit in a GPU's memory.
CELLS_AT_ONCE = 1 << 23


class Denoiser(nn.Module):
    """FIELDS fields to as many, each the first input plus the output of one hard-swish layer.

    Without gradients the fields are overwritten, because a large box has no room for a second set.
    """

    features: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden = nn.Parameter(torch.empty(width, FIELDS + 1).uniform_(-0.7, 0.7))
        output = torch.empty(width + 1, FIELDS).uniform_(-0.07, 0.07) / width**0.5
        # The second field starts as a copy of the first, to remember it by.
        output[:, 1] = output[:, 0]
        self.output = nn.Parameter(output)
        # Training is far quicker on these features than on the fields: each plus one, so that empty
        # cells are zeros, and for the second its small difference from the first.
        features = torch.eye(FIELDS + 1)
        features[:, -1] = 1
        features[1] = features[0] - features[1]
        self.register_buffer("features", features, persistent=False)

    def forward(self, fields: Sequence[Tensor]) -> Sequence[Tensor]:
        hidden, fields = self.hidden @ self.features, [field.contiguous() for field in fields]
        if torch.is_grad_enabled():
            apply = _OnCpu.apply if hidden.is_cpu else on_any_device
            return apply(hidden, self.output, *fields)
        if hidden.is_cpu:
            arrays = _arrays(hidden, self.output, fields, fields)
            parallel_spans(cell_kernels.forward, _blocks(fields), *arrays)
        else:
            overwrite_on_any_device(hidden, self.output, *fields)
        return fields


def on_any_device(hidden: Tensor, output: Tensor, *fields: Tensor) -> tuple[Tensor, ...]:
    inputs = torch.stack(fields, -1)
    units = functional.hardswish(functional.linear(inputs, hidden[:, :-1], hidden[:, -1]))
    return (inputs[..., :1] + functional.linear(units, output[:-1].T, output[-1])).unbind(-1)


def overwrite_on_any_device(hidden: Tensor, output: Tensor, *fields: Tensor) -> None:
    for cells in zip(*(field.view(-1).split(CELLS_AT_ONCE) for field in fields), strict=True):
        for old, new in zip(cells, on_any_device(hidden, output, *cells), strict=True):
            old.copy_(new)


class _OnCpu(torch.autograd.Function):
    """`on_any_device`, several times faster."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, output: Tensor, *fields: Tensor) -> Any:
        context.save_for_backward(hidden, output, *fields)
        results = _like(fields)
        cell_kernels.forward(0, _blocks(fields), *_arrays(hidden, output, fields, results))
        return results

    @staticmethod
    def backward(context: Any, *by_results: Tensor) -> Any:
        hidden, output, *fields = context.saved_tensors
        by_fields = _like(fields)
        arrays = _arrays(hidden, output, fields, by_results, by_fields)
        return *map(torch.from_numpy, cell_kernels.backward(_blocks(fields), *arrays)), *by_fields


def _blocks(fields: Sequence[Tensor]) -> int:
    return -(-fields[0].numel() // BLOCK)


def _like(fields: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(field.new_empty(field.shape) for field in fields)


def _arrays(hidden: Tensor, output: Tensor, *groups: Sequence[Tensor]) -> list[Any]:
    flat = [tuple(field.detach().numpy().ravel() for field in group) for group in groups]
    return [hidden.detach().numpy(), output.detach().numpy(), *flat]
