# Targets set up .venv first, so Python 3.11 or later, git and make are all it takes.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
READY := .venv/.installed
ALL_CORES := --numprocesses logical --maxprocesses 8 --dist worksteal

.PHONY: run setup test lint test-slow test-long bench test-gpu bench-gpu check-gpu

run: $(READY)
	"$(BIN)/snakemake" --cores all

setup: $(READY)

test: lint
	"$(BIN)/pytest" $(ALL_CORES)

lint: $(READY)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-cache

# The drivers, whole trainings and published-size models. AN4_DIR=PATH adds the ones on real speech.
# The simulated GPU changes torch for a whole process, so its two folders run on their own.
test-slow: $(READY)
	"$(BIN)/pytest" -m "slow and not long" --numprocesses 2 --dist worksteal --ignore tests/test_full_size.py
	"$(BIN)/pytest" -m slow tests/test_full_size.py
	"$(BIN)/pytest" --numprocesses 2 --dist worksteal tests/launches
	"$(BIN)/pytest" $(ALL_CORES) tests/gpu -p simulated_gpu.plugin
	"$(BIN)/pytest" -m slow $(ALL_CORES) tests/gpu -p simulated_gpu.plugin \
		--ignore tests/gpu/test_16_bits.py --ignore tests/gpu/test_compiling.py

# What CI has no time for. Run it before a release, and after changing the drivers or GPU code.
test-long: $(READY)
	"$(BIN)/pytest" -m long --numprocesses 2 --dist worksteal
	$(MAKE) test-gpu bench-gpu SIMULATED=1 PYTHON="$(BIN)/python"

# Speed beside other toolkits, into build/bench.json. PARTS="u2 beam" runs only those.
bench: build/peers/.installed
	PYTHONPATH=benchmarks:build/peers "$(BIN)/python" -m speed $(PARTS)

# The GPU targets use .venv too, unless you name a Python that has torch: make test-gpu PYTHON=python3
# SIMULATED=1 runs them on a simulated GPU, at toy sizes.
ifeq ($(origin PYTHON),file)
GPU_PYTHON := $(BIN)/python
check-gpu: $(READY)
else
GPU_PYTHON := $(PYTHON)
endif
GPU_RUN := PYTHONPATH="$(CURDIR)/src:$(CURDIR)/benchmarks:$(CURDIR)/tests$${PYTHONPATH:+:$$PYTHONPATH}" "$(GPU_PYTHON)"
GPU_OPTIONS := $(if $(filter-out 0,$(SIMULATED)),--simulated)

check-gpu:
	@$(GPU_RUN) -m gpu.check $(GPU_OPTIONS)

# Logs go to build/test-gpu/. FILES=tests/gpu/test_16_bits.py runs only that; MARKS is pytest's -m.
test-gpu: check-gpu
	@$(GPU_RUN) tests/gpu/run.py $(GPU_OPTIONS) --marks "$(MARKS)" $(FILES)

# Figures go to build/bench-gpu.json. PARTS="step decoding" runs only those.
bench-gpu: check-gpu
	@$(GPU_RUN) -m gpu $(GPU_OPTIONS) $(PARTS)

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
