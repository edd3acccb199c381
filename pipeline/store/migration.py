"""Format 1's manifest in today's terms.

Nothing else of a format 1 run changes. So reading one writes nothing, and the first command that
adds to it converts it by replacing one file.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import zarr

from pipeline.config.keys import digest
from pipeline.config.observations import Analysis
from pipeline.config.root import seeds_of, split_of
from pipeline.config.suites import suites_of
from pipeline.store.boxes import BoxGroup
from pipeline.store.inputs import thaw_config
from pipeline.store.paths import RunFolder
from pipeline.store.records import DamageError

DIAMETER = "noise.dish_diameter"

Saved = Mapping[str, Any]


def from_format_1(run: RunFolder, old: Saved) -> dict[str, Any]:
    """That format listed each request that a run had had, with the last stage that it completed."""
    suites = {one["name"]: _suite(run, one) for one in old["suites"]}
    imported = {name: list(one["seeds"]) for name, one in suites.items() if one["imported"]}
    made = set(_rows(imported))
    observations = {
        one["name"]: _observation(one, is_first=not place)
        for place, one in enumerate(old["observations"])
    }
    analyses: dict[str, list[Analysis]] = {name: [] for name in observations}
    for request in old["campaigns"]:
        asked = {name: list(seeds) for name, seeds in _seeds(run, request)}
        for name in asked.keys() & suites.keys():
            suites[name]["seeds"] = sorted({*suites[name]["seeds"], *asked[name]})
        if request["completed"]:
            made.update(_boxes_and_tables(old, asked))
        if (name := request["observation"]) is None:
            continue
        (observation,) = (one for one in old["observations"] if one["name"] == name)
        made.add(f"data.zarr/_tables/{observation['survey']}")
        if request["completed"] in ("train", "analyze"):
            made.update(f"models/{key}" for key in observation["models"].values())
        if request["config"]["realizations.test"]:
            analyses[name] += _analyses(run, name, asked, imported)
            if request["completed"] == "analyze":
                latest = analyses[name][-1]
                made.update(_rows(latest, f"/observations/{name}"))
                made.update(
                    [f"observations/{name}/{digest(latest)}", f"the latest results of {name}"]
                )
    for name, observation in observations.items():
        observation["analyses"] = _shown_last(run, observation, analyses[name])
    return {"suites": suites.values(), "observations": observations.values(), "made": made}


def _config(old: Saved) -> dict[str, Any]:
    # That format's hydrogen had no line widths.
    widths = {"hydrogen.line_width_scale": 0} if old["hydrogen.recipe"] == "physical" else {}
    # The diameter's old default must not pass for a choice when the array is later changed.
    is_ska = old["noise.array"] != "meerkat" and "noise.dish_table" not in old
    return {
        key: x for key, x in old.items() if not (is_ska and (key, x) == (DIAMETER, 15))
    } | widths


def _observation(old: Saved, is_first: bool) -> dict[str, Any]:
    config, implied = _config(old["config"]), {DIAMETER: old["config"][DIAMETER]}
    return {"name": old["name"], "config": config, "is_first": is_first, "implied": implied}


def _suite(run: RunFolder, old: Saved) -> dict[str, Any]:
    suite = {key: old[key] for key in ("name", "wiggle_shift", "twin")}
    suite["config"] = _config(old["config"])
    suite["is_superseded"] = old["config"]["hydrogen.velocity_dispersion"] > 0
    if "imported" not in old:
        return suite | {"seeds": [], "imported": None}
    imported = {key: old["imported"][key] for key in ("digest", "sources")}
    imported["most_halos"] = _most_halos(BoxGroup(run, old["name"]))
    return suite | {"seeds": seeds_of("test", len(imported["sources"])), "imported": imported}


def _most_halos(group: BoxGroup) -> int:
    """The length of an imported suite's halo table, from whichever of its traces are whole."""
    counts = [0]
    with suppress(OSError, ValueError):
        counts.append(zarr.open_array(group.path / "halos" / "table", mode="r").shape[1])
    for seed in group.finished():
        with suppress(DamageError):
            counts.append(group.row(seed).record().facts.get("halos", 0))
    return max(counts)


def _seeds(run: RunFolder, request: Saved) -> Iterator[tuple[str, tuple[int, ...]]]:
    for name, suite in suites_of(thaw_config(run, request["config"])).items():
        yield name, suite.seeds


def _rows(seeds: Analysis, subgroup: str = "") -> list[str]:
    return [f"{suite}{subgroup}, seed {seed}" for suite in seeds for seed in seeds[suite]]


def _boxes_and_tables(old: Saved, asked: Analysis) -> Iterator[str]:
    yield from _rows(asked)
    for suite in old["suites"]:
        if asked.get(suite["name"]):
            physics = {key: x for key, x in suite["settings"].items() if key != "wiggle_shift"}
            yield f"data.zarr/_tables/{suite['power']}"
            yield f"data.zarr/_tables/calibration-{digest(physics)}"


def _analyses(run: RunFolder, name: str, asked: Analysis, imported: Analysis) -> list[Analysis]:
    """A request's results from before each import, where it has them, and those with all."""
    own = {suite: [s for s in seeds if split_of(s) != "train"] for suite, seeds in asked.items()}
    earlier = [own | dict(list(imported.items())[:count]) for count in range(len(imported))]
    stored = [one for one in earlier if (run.observations / name / digest(one)).exists()]
    return [*stored, own | imported]


def _shown_last(run: RunFolder, observation: Saved, analyses: list[Analysis]) -> list[Analysis]:
    """Each once. The latest is the one whose results were copied to where users look."""
    folder = run.observations / observation["name"]
    shown = (run.path if observation["is_first"] else folder) / "results.json"

    def is_shown(analysis: Analysis) -> bool:
        kept = folder / digest(analysis) / "results.json"
        return shown.is_file() and kept.is_file() and kept.read_bytes() == shown.read_bytes()

    return sorted({digest(one): one for one in analyses}.values(), key=is_shown)
