"""`Denoiser`'s network and its gradient for CPUs, with the hidden layer never leaving registers.

A row of `hidden` is one unit's weight on each field and then its bias. `output` has a row for each
unit too, and then a row of biases.
"""

import numpy as np

from pipeline.numerics.jit import inline, reordering_kernel

FIELDS = 5
# Cells. Three blocks of fields fit a 32 KiB cache, and with no power of two do not collide in it.
BLOCK = 448

Fields = tuple[np.ndarray, ...]
Values = tuple[np.float32, np.float32, np.float32, np.float32, np.float32]

_ZERO, _HALF, _ONE, _SIXTH = map(np.float32, (0, 1 / 2, 1, 1 / 6))
_ZEROS, _ONES = (_ZERO, _ZERO, _ZERO, _ZERO, _ZERO), (_ONE, _ONE, _ONE, _ONE, _ONE)
# Blocks share one array, so that the compiler can see that they do not overlap.
_INPUT, _OUTPUT, _BACK, _END = (part * FIELDS * BLOCK for part in range(4))


@inline
def _read(array: np.ndarray, first: int, step: int) -> Values:
    at, by = np.uintp(first), np.uintp(step)
    last = at + by + by
    return array[at], array[at + by], array[last], array[last + by], array[last + by + by]


@inline
def _dot(a: Values, b: Values, start: np.float32) -> np.float32:
    return start + a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3] + a[4] * b[4]


@inline
def _added(to: Values, factor: np.float32, values: Values) -> Values:
    a, b, c, d, e = values
    return (
        to[0] + factor * a,
        to[1] + factor * b,
        to[2] + factor * c,
        to[3] + factor * d,
        to[4] + factor * e,
    )


@inline
def _add(array: np.ndarray, first: int, step: int, factor: np.float32, values: Values) -> None:
    for field, total in enumerate(_added(_read(array, first, step), factor, values)):
        array[np.uintp(first + field * step)] = total


@inline
def _gate(signal: np.float32) -> np.float32:
    """Hard swish is the signal times this."""
    return min(max(signal * _SIXTH + _HALF, _ZERO), _ONE)


@inline
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for cell in range(min(len(source), len(target))):
        target[cell] = source[cell]


@inline
def _load(fields: Fields, block: int, work: np.ndarray, first: int) -> None:
    for field in range(FIELDS):
        row = work[first + field * BLOCK :][:BLOCK]
        row[len(fields[field]) - block * BLOCK :] = 0
        _copy(fields[field][block * BLOCK :], row)


@inline
def _store(work: np.ndarray, first: int, fields: Fields, block: int) -> None:
    for field in range(FIELDS):
        _copy(work[first + field * BLOCK :][:BLOCK], fields[field][block * BLOCK :])


@reordering_kernel
def _workspace() -> np.ndarray:
    """On a 64-byte boundary, so that no vector straddles two cache lines."""
    work = np.empty(_END + 16, np.float32)
    return work[-np.intp(work.ctypes.data) % 64 // 4 :]


@reordering_kernel
def forward(
    start: int, stop: int, hidden: np.ndarray, output: np.ndarray, fields: Fields, results: Fields
) -> None:
    """Fill a range of blocks of `results`, which may be the `fields` themselves."""
    work = _workspace()
    for block in range(start, stop):
        _load(fields, block, work, _INPUT)
        for field in range(FIELDS):
            offset = output[-1, field]
            for cell in range(BLOCK):
                work[np.uintp(_OUTPUT + field * BLOCK + cell)] = work[cell] + offset
        for unit in range(len(hidden)):
            inward, bias = _read(hidden[unit], 0, 1), hidden[unit, -1]
            outward = _read(output[unit], 0, 1)
            for cell in range(BLOCK):
                signal = _dot(inward, _read(work, _INPUT + cell, BLOCK), bias)
                _add(work, _OUTPUT + cell, BLOCK, signal * _gate(signal), outward)
        _store(work, _OUTPUT, results, block)


@reordering_kernel
def backward(
    blocks: int,
    hidden: np.ndarray,
    output: np.ndarray,
    fields: Fields,
    by_results: Fields,
    by_fields: Fields,
) -> tuple[np.ndarray, np.ndarray]:
    """From a loss's gradient by the results, fill that by the fields, and return the weights'."""
    by_hidden, by_output = np.zeros_like(hidden), np.zeros_like(output)
    work = _workspace()
    for block in range(blocks):
        _load(fields, block, work, _INPUT)
        _load(by_results, block, work, _OUTPUT)
        work[_BACK:] = 0
        by_offsets = _ZEROS
        for cell in range(BLOCK):
            errors = _read(work, _OUTPUT + cell, BLOCK)
            by_offsets = _added(by_offsets, _ONE, errors)
            work[_BACK + cell] = _dot(errors, _ONES, _ZERO)
        _add(by_output[-1], 0, 1, _ONE, by_offsets)
        for unit in range(len(hidden)):
            inward, bias = _read(hidden[unit], 0, 1), hidden[unit, -1]
            outward = _read(output[unit], 0, 1)
            by_inward, by_bias, by_outward = _ZEROS, _ZERO, _ZEROS
            for cell in range(BLOCK):
                inputs = _read(work, _INPUT + cell, BLOCK)
                errors = _read(work, _OUTPUT + cell, BLOCK)
                signal = _dot(inward, inputs, bias)
                gate = _gate(signal)
                slope = gate + (signal * _SIXTH if abs(signal) < 3 else _ZERO)
                by_signal = slope * _dot(outward, errors, _ZERO)
                by_inward = _added(by_inward, by_signal, inputs)
                by_bias += by_signal
                by_outward = _added(by_outward, signal * gate, errors)
                _add(work, _BACK + cell, BLOCK, by_signal, inward)
            _add(by_hidden[unit], 0, 1, _ONE, by_inward)
            by_hidden[unit, -1] += by_bias
            _add(by_output[unit], 0, 1, _ONE, by_outward)
        _store(work, _BACK, by_fields, block)
    return by_hidden, by_output
