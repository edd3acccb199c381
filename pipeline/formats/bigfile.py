"""Particles, halos and meshes in bigfile folders, as FastPM and nbodykit lay them out.

Those programs centre cell i on i·dx, and we on (i+½)·dx. No mesh is interpolated to mend that.
Instead their origin is placed at the centre of our first cell, so that positions lose half a cell
on the way out, and gain it on the way in.
"""

from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import scipy.fft
import xarray as xr

from pipeline.errors import WigglesError
from pipeline.formats.bigfile_blocks import list_blocks, open_block, read_attributes, write_block
from pipeline.formats.catalogue import check_finite, members_from_mass
from pipeline.formats.cube import (
    DIMENSIONLESS,
    MILLIKELVIN,
    Cube,
    checked_values,
    cubic_cell,
    has_mean,
)
from pipeline.formats.nbodykit import recorded_cosmology
from pipeline.formats.stored import (
    CGS_UNITS,
    MASS_UNIT,
    StoredSnapshot,
    choose,
    count_rows,
    declared_units,
    header_number,
    load,
)
from pipeline.mesh.catalogue import halo_catalogue
from pipeline.mesh.particles import Snapshot
from pipeline.numerics.constants import CRITICAL_DENSITY

_DARK_MATTER = "1"  # FastPM's dataset, after Gadget's particle type
_OFFSET = "OriginOffset"  # our attribute: the Mpc/h that were taken from each coordinate


def holds_particles(path: Path, dataset: str | None = None) -> bool:
    """Whether a bigfile, or its named dataset, is a catalogue rather than a mesh."""
    found = _datasets(path, "Position")
    return dataset.strip("/") in found if dataset else bool(found)


def open_bigfile(
    path: str | Path,
    dataset: str | None = None,
    redshift: float | None = None,
    omega_m: float | None = None,
    cell_size: float = 0.0,
) -> StoredSnapshot:
    """Read a particle catalogue's headers and check its files; `.read()` loads it.

    nbodykit need not record `redshift` or `omega_m`: they are used where the header lacks them.
    `cell_size` is that of the mesh for which the particles are meant.
    """
    path = Path(path)
    found = _datasets(path, "Position")
    default = _DARK_MATTER if _DARK_MATTER in found else None
    folder = path / choose(path, "particle catalogue", found, dataset or default)
    header = _header(path, folder)
    cosmology = recorded_cosmology(path, header)
    a = _scale_factor(path, header) or (redshift is not None and 1 / (1 + redshift))
    if not a > 0:
        raise WigglesError(f"{path} does not record its redshift; give it")
    length, speed = _units(path, header, a)
    box_size = (header_number(path, header, "BoxSize") or 0) * length
    omega_m = header_number(path, header, "OmegaM", "Omega0") or cosmology.get("omega_m", omega_m)
    positions = open_block(folder / "Position", 3)
    mass = _particle_mass(path, header)
    if not mass:
        if not omega_m:
            raise WigglesError(f"{path} records neither a particle mass nor Omega_m; give Omega_m")
        mass = omega_m * CRITICAL_DENSITY * box_size**3 / max(count_rows(positions), 1)
    return StoredSnapshot(
        path=path,
        box_size=box_size,
        redshift=max(1 / a - 1, 0.0),
        particle_mass=mass,
        omega_m=omega_m,
        h=header_number(path, header, "HubbleParam"),
        length_unit=length,
        velocity_unit=speed,
        positions=positions,
        velocities=open_block(folder / "Velocity", 3),
        ids=open_block(folder / "ID") if (folder / "ID").is_dir() else [],
        masses=open_block(folder / "Mass") if (folder / "Mass").is_dir() else [],
        cosmology=cosmology,
        offset=_offset(path, header, cell_size / 2),
    )


def write_bigfile(path: str | Path, snapshot: Snapshot, cell_size: float = 0.0) -> None:
    """Write particles as FastPM does, to go with a mesh of `cell_size`. IDs count from 0."""
    path, count = Path(path), len(snapshot.position)
    write_block(path / _DARK_MATTER)
    position = _moved(snapshot.position, -cell_size / 2, snapshot.box_size)
    write_block(path / _DARK_MATTER / "Position", position)
    write_block(path / _DARK_MATTER / "Velocity", snapshot.velocity)
    write_block(path / _DARK_MATTER / "ID", np.arange(count))
    header = {
        "BoxSize": float(snapshot.box_size),
        "Time": snapshot.scale_factor,
        "ScalingFactor": snapshot.scale_factor,
        "OmegaM": snapshot.omega_m,
        "Omega0": snapshot.omega_m,
        "OmegaLambda": snapshot.omega_m and 1 - snapshot.omega_m,
        "HubbleParam": snapshot.h,
        "MassTable": [0, snapshot.particle_mass / MASS_UNIT, 0, 0, 0, 0],
        "TotNumPart": [0, count, 0, 0, 0, 0],
        "UsePeculiarVelocity": 1,
        _OFFSET: cell_size / 2,
    }
    write_block(path / "Header", attributes=header | CGS_UNITS)


def read_bigfile_halos(
    path: str | Path, particle_mass: float | None = None, offset: float = 0.0
) -> xr.Dataset:
    """Read FastPM's or nbodykit's groups, with whichever of `read_rockstar`'s attributes they have.

    They may also have a `cosmology`. The snapshot's `particle_mass` and `offset` are used where the
    file records none of its own.
    """
    path = Path(path)
    folder = _halo_folder(path)
    header = _header(path, folder)
    a = _scale_factor(path, header)
    length, speed = _units(path, header, a or 1)
    box_size = (header_number(path, header, "BoxSize") or 0) * length
    particle_mass = _particle_mass(path, header) or particle_mass
    members, mass = _members_and_mass(folder, header, particle_mass)
    prefix = "" if (folder / "Position").is_dir() else "CM"  # nbodykit's FOF.find_features
    position, velocity = (
        load(open_block(folder / (prefix + n), 3)) for n in ("Position", "Velocity")
    )
    if not len(members) == len(mass) == len(position) == len(velocity):
        raise WigglesError(f"{folder}: its columns hold different numbers of halos")
    position = _moved(position * length, _offset(path, header, offset), box_size)
    halos = halo_catalogue(members, mass, position, velocity * speed)
    # nbodykit's first row stands for the particles in no group, and has no members.
    halos = check_finite(path, halos.isel(halo=members > 0))
    attrs = {
        "box_size": box_size,
        "scale_factor": a,
        "particle_mass": particle_mass,
        "cosmology": recorded_cosmology(path, header),
    }
    return halos.assign_attrs({name: value for name, value in attrs.items() if value})


def write_bigfile_halos(
    path: str | Path, halos: xr.Dataset, box_size: float, redshift: float, cell_size: float = 0.0
) -> None:
    """Write the columns of nbodykit's HaloCatalog, to go with a mesh of `cell_size`."""
    path = Path(path)
    columns = {
        "Length": halos.n_particles.values,
        "Mass": halos.mass.values,
        # In double precision, so that the move can be undone exactly.
        "Position": _moved(halos.position.values.astype(float), -cell_size / 2, box_size),
        "Velocity": halos.velocity.values,
    }
    for name, values in columns.items():
        write_block(path / name, values)
    header = {"BoxSize": [float(box_size)] * 3, "redshift": float(redshift), _OFFSET: cell_size / 2}
    origin = {name: halos.attrs.get(name) for name in ("suite", "seed")}
    write_block(path / "Header", attributes=header | origin)


def read_bigfile_cube(path: Path, name: str | None = None) -> Cube:
    """Read the named mesh, or the only one, whether it was saved in real or in Fourier space."""
    meshes = [each for each in list_blocks(path) if "ndarray.shape" in read_attributes(path / each)]
    block = path / choose(path, "mesh", meshes, name)
    header = read_attributes(block)
    values, shape = load(open_block(block)), header["ndarray.shape"]
    if values.size != shape.prod():
        raise WigglesError(f"{block} has {values.size:,} cells, but its header claims {shape}")
    values = values.reshape(shape)
    if values.dtype.kind == "c" and "Nmesh" in header:
        # Both programs divide by the number of cells on the way to Fourier space.
        cells = np.broadcast_to(header["Nmesh"], values.ndim).tolist()
        values = scipy.fft.irfftn(values, cells, norm="forward", overwrite_x=True)
    values, units = checked_values(path, values, str(header.get("units", "")))
    # nbodykit paints 1 + δ and records its shot noise, or makes it from a cosmology. The record
    # outlives a scaling to mK, but the mean of 1 does not.
    from_nbodykit = "shotnoise" in header or "cosmo" in header
    if units is None and from_nbodykit and has_mean(values, 1):
        units = DIMENSIONLESS
    cell_size = cubic_cell(block, header.get("BoxSize", np.zeros(1)) / values.shape) or None
    redshift = header_number(path, header, "redshift")
    cosmology = recorded_cosmology(path, header)
    return Cube(
        values, cell_size, redshift, units, cosmology, name=block.name, from_nbodykit=from_nbodykit
    )


def write_bigfile_cube(path: Path, cube: Cube, name: str) -> None:
    """Write a mesh for nbodykit's BigFileMesh(path, name)."""
    if cube.cell_size is None:
        raise WigglesError("a bigfile mesh needs the cube's cell size")
    shape = list(cube.values.shape)
    header = {
        "ndarray.shape": shape,
        "Nmesh": shape,
        "BoxSize": [cells * float(cube.cell_size) for cells in shape],
        "redshift": cube.redshift,
        "units": cube.units or MILLIKELVIN,
        **cube.facts,
    }
    write_block(path / name, np.asarray(cube.values, np.float32).ravel(), header)


def _datasets(path: Path, column: str) -> list[str]:
    blocks = map(PurePosixPath, list_blocks(path))
    return [str(block.parent) for block in blocks if block.name == column]


def _header(path: Path, folder: Path) -> dict[str, Any]:
    """The attributes of a dataset and of its bigfile, whichever of the two `path` names."""
    root = path if (path / "Header").is_dir() else path.absolute().parent
    return read_attributes(root / "Header", folder)


def _halo_folder(path: Path) -> Path:
    found = _datasets(path, "Length") or _datasets(path, "Mass")
    if not found:
        raise WigglesError(f"{path} holds no halo catalogue, with a Length or a Mass column")
    if len(found) > 1:
        choices = " or ".join(str(path / name) for name in found)
        raise WigglesError(f"{path} holds {len(found)} halo catalogues: give {choices}")
    return path / found[0]


def _members_and_mass(
    folder: Path, header: dict[str, Any], particle_mass: float | None
) -> tuple[np.ndarray, np.ndarray]:
    if not (folder / "Length").is_dir():
        mass = load(open_block(folder / "Mass"))
        return members_from_mass(folder, mass, particle_mass), mass
    members = load(open_block(folder / "Length"))
    # A Mass column is in Msun/h in nbodykit's catalogues, and not in FastPM's.
    if (folder / "Mass").is_dir() and ("particle_mass" in header or "MassTable" not in header):
        return members, load(open_block(folder / "Mass"))
    if not particle_mass:
        raise WigglesError(f"{folder} records no masses; give the particle mass")
    return members, members * particle_mass


def _offset(path: Path, header: dict[str, Any], default: float) -> float:
    recorded = header_number(path, header, _OFFSET)
    return default if recorded is None else recorded


def _moved(position: np.ndarray, offset: float, box_size: float) -> np.ndarray:
    """Wrapped only once, so that positions in the wrong unit still show."""
    moved = position + offset
    moved[moved < 0] += box_size
    moved[moved >= box_size] -= box_size
    return moved


def _scale_factor(path: Path, header: dict[str, Any]) -> float | None:
    redshift = header_number(path, header, "redshift")
    a = header_number(path, header, "ScalingFactor", "Time")
    return a or (None if redshift is None else 1 / (1 + redshift))


def _units(path: Path, header: dict[str, Any], a: float) -> tuple[float, float]:
    """The file's units in Mpc/h and in peculiar km/s."""
    length, speed, _ = declared_units(path, header)
    # MP-Gadget may store the momentum, a times the peculiar velocity.
    peculiar = header_number(path, header, "UsePeculiarVelocity") != 0
    return length or 1, (speed or 1) / (1 if peculiar else a)


def _particle_mass(path: Path, header: dict[str, Any]) -> float | None:
    if "MassTable" in header and "particle_mass" not in header:
        return float(header["MassTable"][1]) * MASS_UNIT * (declared_units(path, header)[2] or 1)
    return header_number(path, header, "particle_mass")
