PYTHON ?= python3
BIN := .venv/bin
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda || true)

.PHONY: demo model test lint floors install rockstar

demo: install
	$(BIN)/wiggles run demo --out runs/demo

# The model that ships as `default`.
model: install
	$(BIN)/wiggles run general --out runs/general --until train
	$(BIN)/wiggles export runs/general --what model --out pipeline/learning/default.npz --overwrite

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# A whole run, the Python interface and the cluster, on the oldest dependencies that we allow.
# torch alone stays at its locked version.
FLOORS := build/floors
FLOOR_TESTS := tests/api/test_accessor.py tests/cluster/test_local.py tests/cluster/test_scripts.py \
	tests/config tests/formats/test_cubes.py tests/formats/test_tables.py tests/store
floors:
	$(PYTHON) -m venv --clear $(FLOORS)
	$(FLOORS)/bin/python .ci/floors.py >$(FLOORS)/floors.txt
	$(FLOORS)/bin/pip install --quiet --constraint $(FLOORS)/floors.txt --editable . \
		hypothesis pytest pytest-timeout
	$(FLOORS)/bin/wiggles run --help >/dev/null
	$(FLOORS)/bin/pytest $(FLOOR_TESTS)
	rm -r $(FLOORS)

install: .venv/installed

.venv/installed: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "wiggles needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@

rockstar: install .rockstar/bin/rockstar-galaxies
	ln -sf ../../.rockstar/bin/rockstar-galaxies $(BIN)/

.rockstar/bin/rockstar-galaxies:
	@test -n "$(CONDA)" || { echo "Rockstar comes from conda-forge: install micromamba, mamba or conda first" >&2; exit 1; }
	"$(CONDA)" create --yes --quiet --prefix "$(CURDIR)/.rockstar" --override-channels --channel conda-forge rockstar-galaxies
