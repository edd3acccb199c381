"""Short names for what a product depends on, which stay the same from release to release."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pipeline.config.section import Section

# The settings of format 1, whose keys spell all of them out. Any later setting counts only where it
# departs from its default, so adding one renames nothing. That default is then frozen.
_FORMAT_1 = {
    "Box": "particles size mesh_factor redshift steps fixed_amplitude paired",
    "Cosmology": "h omega_m baryon_fraction n_s sigma8 neutrino_mass",
    "Halos": "finder linking_length min_particles force_resolution",
    "Hydrogen": "recipe scatter diffuse_fraction velocity_dispersion calibration_boxes",
    "Foreground": "wedge_angle buffer k_min",
    "Noise": "recipe hours array dish_diameter aperture_efficiency declination track_hours "
    "sample_seconds",
    "Training": "model steps rounds crop batch seed processes device",
    "Realizations": "train validation test",
}


def canonical(**sections: Section) -> dict[str, Any]:
    """The flat settings that identify a result. Files go by their content."""
    return dict(pair for name, section in sections.items() for pair in _identifying(name, section))


def digest(settings: Mapping[str, Any]) -> str:
    """A short name for canonical settings."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:12]


def _identifying(table: str, section: Section) -> Iterator[tuple[str, Any]]:
    kind = type(section)
    spelled_out = _FORMAT_1.get(kind.__name__, "").split()
    for name, value in section:
        key = f"{table}.{name}"
        if isinstance(value, Section):
            yield from _identifying(key, value)
        elif isinstance(value, Path):
            yield key, hashlib.sha256(value.read_bytes()).hexdigest()
        elif name in spelled_out or value != kind.model_fields[name].default:
            yield key, _summary(value) if isinstance(value, tuple) else value


def _summary(numbers: tuple[float, ...]) -> str:
    """Of a range, or of a table."""
    if len(numbers) > 2:
        return digest({"table": numbers})
    return " to ".join(str(number).removesuffix(".0") for number in numbers)
