"""Arrays and cubes in HDF5 files."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import h5py
import hdf5plugin  # noqa: F401 (gives HDF5 its filters for Blosc, Zstandard, LZ4 and others)
import numpy as np

from pipeline.errors import WigglesError
from pipeline.formats.cube import MILLIKELVIN, Cube, checked_values, cubic_cell
from pipeline.formats.stored import choose, header_number, header_numbers

# By their size in bytes: GADGET-4's 48-bit IDs, which NumPy lacks, and its half-precision numbers.
_WIDENED = {6: "u8", 2: "f4"}
# The labels of dimensions that stand for x, y and z.
_LABELS = ("x|ra", "y|dec", "z|los|freq|frequency|nu|channel|redshift")

_Value = TypeVar("_Value", str, float)


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path) as file:
            yield file
    except OSError as error:
        raise WigglesError(f"cannot read {path}: {str(error).splitlines()[0]}") from None


def read_rows(path: Path, dataset: h5py.Dataset, start: int, count: int) -> np.ndarray:
    storage = dataset.id.get_create_plist()
    for number, *_ in map(storage.get_filter, range(storage.get_nfilters())):
        if not h5py.h5z.filter_avail(number):
            raise WigglesError(
                f"{path} is compressed with HDF5's filter {number}, which is not installed: "
                "put its plugin on HDF5_PLUGIN_PATH"
            )
    dtype = _WIDENED.get(dataset.id.get_type().get_size()) or dataset.dtype
    values = np.empty((count, *dataset.shape[1:]), dtype)
    if values.size:
        dataset.read_direct(values, np.s_[start : start + count])
    return values


def read_hdf5_cube(path: Path, name: str | None = None) -> Cube:
    """Read the named dataset, or the only one with three axes."""
    with open_hdf5(path) as file:
        names: list[str] = []
        file.visit(names.append)
        cubes = [each for each in names if getattr(file[each], "ndim", 0) == 3]
        dataset = file[choose(path, "cube", cubes, name)]
        unit = _stated(path, dataset, "units?|bunit", lambda _, entry: _text(entry))
        stored = read_rows(path, dataset, 0, len(dataset))
        values, units = checked_values(path, stored.transpose(_order(path, dataset)), unit or "")
        cell_size = _stated(
            path, dataset, "(cell|box)_?size", partial(_cell_size, path, values.shape)
        )
        redshift = _stated(
            path, dataset, "redshift", lambda key, entry: header_number(path, {key: entry}, key)
        )
        return Cube(values, cell_size, redshift, units, name=dataset.name.rpartition("/")[2])


def write_hdf5_cube(path: Path, cube: Cube, name: str) -> None:
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset(name, data=cube.values, dtype="f4")
        units = cube.units or MILLIKELVIN
        attrs = {
            "units": units,
            "cell_size": cube.cell_size,
            "redshift": cube.redshift,
            **cube.facts,
        }
        dataset.attrs.update({key: value for key, value in attrs.items() if value is not None})
        for dimension, label in zip(dataset.dims, "xyz", strict=True):
            dimension.label = label


def _stated(
    path: Path, owner: h5py.HLObject, pattern: str, read: Callable[[str, Any], _Value | None]
) -> _Value | None:
    """What the attributes of these names say: a dataset's own, or else its nearest group's."""
    keys = [key for key in owner.attrs if re.fullmatch(pattern, key, re.IGNORECASE)]
    if not keys:
        return None if owner.name == "/" else _stated(path, owner.parent, pattern, read)
    first, *others = (read(key, owner.attrs[key]) for key in keys)
    if isinstance(first, float):
        agree = np.allclose(np.array(others, float), first, rtol=1e-3)
    else:
        agree = all(other == first for other in others)
    if not agree:
        raise WigglesError(f"{path}: the attributes {' and '.join(keys)} of {owner.name} disagree")
    return first


def _text(entry: Any) -> str:
    words = np.ravel(entry).tolist()
    return " ".join(w.decode(errors="replace") if isinstance(w, bytes) else str(w) for w in words)


def _cell_size(path: Path, shape: tuple[int, ...], key: str, entry: Any) -> float:
    lengths = header_numbers(path, key, entry)
    if len(lengths) not in (1, 3) or not np.isfinite(lengths).all():
        raise WigglesError(f"{path}: its {key} should be one length or three")
    # Cubic cells pair the longest side with the most cells, in whichever order the sides are given.
    is_box = key.lower().startswith("box")
    return cubic_cell(path, np.sort(lengths) / np.sort(shape) if is_box else lengths)


def _order(path: Path, dataset: h5py.Dataset) -> list[int]:
    """The dimensions that are x, y and z, by their labels or by their scales, as netCDF has it."""
    labels = [
        each.label or (each[0].name.rpartition("/")[2] if len(each) else "")
        for each in dataset.dims
    ]
    places = [
        (place, dimension)
        for place, pattern in enumerate(_LABELS)
        for dimension, label in enumerate(labels)
        if re.fullmatch(pattern, label, re.IGNORECASE)
    ]
    if [place for place, _ in places] == [0, 1, 2]:
        return [dimension for _, dimension in places]
    if any(place != dimension for place, dimension in places):
        raise WigglesError(
            f"{path}: the order of its dimensions {labels} is unclear; label them x, y and z, "
            "with z along the line of sight"
        )
    return [0, 1, 2]
