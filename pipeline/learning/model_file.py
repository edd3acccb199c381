"""A model as one file that needs no run.

It is a NumPy archive of plain arrays, one of which is JSON. Nothing in it is unpickled or imported.
"""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline import __version__
from pipeline.config.cases import Case
from pipeline.config.root import Config, from_settings
from pipeline.config.section import flatten
from pipeline.config.training import RESTORERS
from pipeline.errors import WigglesError
from pipeline.instrument.imprint import Imprint
from pipeline.instrument.mosaic import Mosaic
from pipeline.instrument.telescope import Telescope
from pipeline.learning.inference import Regression
from pipeline.learning.posterior import ErrorModel
from pipeline.learning.record import record_of
from pipeline.learning.trained import Trained
from pipeline.learning.trust import TrustModel

FORMAT = 1
DEFAULT = Path(__file__).with_name("default.npz")
HEADER = "wiggles.json"
LARGEST = 500e6  # Bytes, when unpacked.
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    AttributeError,
    KeyError,
    TypeError,
    ValueError,
)
TABLES = {"regression": Regression, "imprint": Imprint, "errors": ErrorModel, "trust": TrustModel}


def save_model(path: Path, models: Mapping[Case, Trained]) -> None:
    """A mosaic has just the noisy one."""
    noisy = models[Case.NOISY]
    if (name := noisy.config.training.model) not in RESTORERS:
        raise WigglesError(
            f"a model's file holds no code, so it cannot hold the network {name}: pass on the "
            "run's directory and that code instead"
        )
    values: dict[str, Any] = {"telescope": vars(noisy.checkpoint.telescope)}
    for case, model in models.items():
        checkpoint = model.checkpoint
        weights = {name: tensor.numpy() for name, tensor in checkpoint.weights.items()}
        tables = (checkpoint.regression, model.imprint, model.errors, model.trust)
        values[case.value] = {"mean_tb": checkpoint.mean_tb, "weights": weights}
        values[case.value] |= {name: vars(x) for name, x in zip(TABLES, tables, strict=True) if x}
    header = {"format": FORMAT, "release": __version__, "record": record_of(noisy)}
    header |= {"settings": _portable(noisy), "had_dish_table": bool(noisy.config.noise.dish_table)}
    arrays = {
        key: np.asarray(value) for key, value in flatten(values) if not isinstance(value, dict)
    }
    arrays[HEADER] = np.array(json.dumps(header).encode())
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)  # type: ignore[arg-type]


@dataclass(frozen=True)
class ModelFile:
    path: Path

    @property
    def config(self) -> Config:
        with self._opened() as archive:
            config = from_settings(self._header(archive)["settings"], f"{self.path}: ")
        if config.training.model not in RESTORERS:
            raise WigglesError(f"{self.path} names code to run, which a model's file may not do")
        return config

    @property
    def record(self) -> dict[str, str]:
        with self._opened() as archive:
            header = self._header(archive)
            return header["record"] | {"Exported by": f"wiggles {header['release']}"}

    @property
    def had_dish_table(self) -> bool:
        with self._opened() as archive:
            return self._header(archive)["had_dish_table"]

    def trained(self, case: Case) -> Trained:
        from pipeline.learning.checkpoint import Checkpoint, as_tensors

        config = self.config
        own = Case.NOISY if config.telescope.is_mosaic else case
        with self._opened() as archive:

            def part(name: str) -> dict[str, Any]:
                keys = [key for key in archive if key.startswith(f"{name}.")]
                return {
                    key.removeprefix(f"{name}."): _number_or_array(archive[key]) for key in keys
                }

            tables = {
                name: kind(**x) for name, kind in TABLES.items() if (x := part(f"{own}.{name}"))
            }
            checkpoint = Checkpoint(
                config.training.completed(),
                (Mosaic if config.telescope.is_mosaic else Telescope)(**part("telescope")),
                own,
                float(archive[f"{own}.mean_tb"]),
                as_tensors(part(f"{own}.weights")),
                prior=config.prior if "regression" in tables else None,
                regression=tables.get("regression"),
            )
            imprint = tables.get("imprint") if case is Case.NOISY else None
            return Trained(config, checkpoint, imprint, tables["errors"], tables["trust"])

    def _header(self, archive: Mapping[str, np.ndarray]) -> dict[str, Any]:
        header = json.loads(archive[HEADER].item())
        if header["format"] > FORMAT:
            raise WigglesError(
                f"{self.path} is from wiggles {header['release']}: upgrade to read it"
            )
        return header

    @contextmanager
    def _opened(self) -> Iterator[Mapping[str, np.ndarray]]:
        file = self.path.open("rb")
        try:
            with file:
                if sum(one.file_size for one in zipfile.ZipFile(file).infolist()) > LARGEST:
                    raise WigglesError(
                        f"{self.path} unpacks to over {LARGEST / 1e6:g} MB, unlike any model"
                    )
                yield np.lib.npyio.NpzFile(file, allow_pickle=False)
        except WigglesError:
            raise
        except DAMAGE:
            raise WigglesError(
                f"{self.path} is damaged, or is not a file from `wiggles export --what model`"
            ) from None


def _number_or_array(array: np.ndarray) -> Any:
    if not np.isfinite(array).all():
        raise ValueError
    return array if array.ndim else array.item()


def _portable(model: Trained) -> dict[str, Any]:
    """Without the files that it names, whose effect is in the arrays, or where it ran."""
    config, telescope = model.config, model.checkpoint.telescope
    settings = config.model_dump(exclude={"cluster", "suites", "observation"}, exclude_none=True)
    settings["training"]["device"] = "auto"
    if config.noise.dish_table and isinstance(telescope, Mosaic):
        settings["noise"]["dish_diameter"] = telescope.dish_diameter
    return {key: x for key, x in flatten(settings) if x != {} and not isinstance(x, Path)}
