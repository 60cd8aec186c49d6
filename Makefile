# Every target sets up .venv first, so Python 3.11 or later, git and make are all it takes.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
READY := .venv/.installed
ALL_CORES := --numprocesses logical --maxprocesses 8 --dist worksteal

.PHONY: run setup test lint test-slow bench

run: $(READY)
	"$(BIN)/snakemake" --cores all

setup: $(READY)

# The simulated GPU changes torch for a whole process, so its two folders run on their own.
test: lint
	"$(BIN)/pytest" $(ALL_CORES)
	"$(BIN)/pytest" $(ALL_CORES) tests/gpu -p simulated_gpu.plugin
	"$(BIN)/pytest" $(ALL_CORES) tests/launches

lint: $(READY)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-cache

# Killed runs, Slurm, whole trainings and published-size models. AN4_DIR=PATH adds the ones on real speech.
test-slow: $(READY)
	"$(BIN)/pytest" -m slow --numprocesses 2 --ignore tests/test_full_size.py
	"$(BIN)/pytest" -m slow tests/test_full_size.py
	"$(BIN)/pytest" -m slow --numprocesses 2 tests/gpu -p simulated_gpu.plugin
	"$(BIN)/pytest" -m slow --numprocesses 2 tests/launches

# Speed beside other toolkits, into build/bench.json. PARTS="u2 beam" runs only those.
bench: build/peers/.installed
	PYTHONPATH=benchmarks:build/peers "$(BIN)/python" -m speed $(PARTS)

build/peers/.installed: benchmarks/peers.txt | $(READY)
	rm -rf build/peers
	"$(BIN)/python" -m pip install --no-deps --target build/peers --requirement benchmarks/peers.txt
	@touch $@

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "asrlab needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install --constraint constraints.txt --editable '.[dev]'
	@touch $@
	@echo 'Ready. For the asrlab, dvc and snakemake commands: source .venv/bin/activate'
	@git config user.name >/dev/null && git config user.email >/dev/null || \
		echo '`dvc exp run` needs a git identity: set user.name and user.email with git config.'
