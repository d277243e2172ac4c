# `make run` and `make test` need only Python 3.11 or newer: each makes what it needs in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)
unexport PYTHONDONTWRITEBYTECODE  # the tests start hundreds of interpreters
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: run test test-slow test-waiting test-real gpu-wheels test-gpu lint

run: $(VENV)/.cpu
	$(BIN)/pytest perf_tests -m cpu $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest -m "not real and not slow" -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

test-slow: $(VENV)/.dev
	$(BIN)/pytest -m slow -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

# Each worker has a cluster of its own. The tests of one `xdist_group` share it, and keep their order.
test-waiting: $(VENV)/.dev
	$(BIN)/pytest -m waiting -n 3 --dist loadgroup $(ARGS)

# One at a time, since each engine takes every core.
test-real: $(VENV)/.dev
	$(BIN)/pytest -m "real and not slow and not waiting" $(ARGS)

# For a GPU host that has torch and no network: `make gpu-wheels` elsewhere, then `make test-gpu` there.
# CONTRIBUTING.md describes the parts and these variables.
WHEELS ?= wheels
HOST_PYTHON ?= 3.12
HOST_ARCH ?= x86_64
PARTS ?= 1 2 3 4 5 6
PART_S ?= 280
ACCELERATOR ?= nvidia
RECORDINGS ?= results/test-gpu-$(shell date +%Y%m%d-%H%M%S)
# The wheels go in front of the host's packages, which stay as they are.
SITE = $(CURDIR)/build/gpu-site
PLATFORMS = manylinux_2_28 manylinux_2_17 manylinux2014 manylinux1

gpu-wheels:
	rm -f "$(WHEELS)"/*.whl
	$(PYTHON) -m pip download --quiet --no-deps --only-binary=:all: --python-version $(HOST_PYTHON) \
		$(PLATFORMS:%=--platform %_$(HOST_ARCH)) --constraint constraints.txt \
		--requirement tests/gpu/wheels.txt --dest "$(WHEELS)"
	@du -sh --si "$(WHEELS)"

test-gpu:
	@rm -rf "$(SITE)"
ifneq ($(wildcard $(WHEELS)/*.whl),)
	@$(PYTHON) -m pip install --quiet --no-index --no-deps --no-compile --target "$(SITE)" "$(WHEELS)"/*.whl \
		|| { echo "next: gather the wheels for this host, with HOST_PYTHON= and HOST_ARCH="; exit 1; }
endif
	@export PATH="$(SITE)/bin:$$PATH" PYTHONPATH="$(CURDIR)/src:$(SITE)$${PYTHONPATH:+:$$PYTHONPATH}"; \
	$(PYTHON) -c "import pytest, tests.conftest, tests.gpu.host, torch" \
		|| { echo "next: install torch and numpy here, and bring the folder that make gpu-wheels fills"; exit 1; }; \
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 TOKENDYNO_TEST_ACCELERATOR=$(ACCELERATOR) TOKENDYNO_TEST_PART_S=$(PART_S) \
	TOKENDYNO_TEST_RECORDINGS="$(RECORDINGS)" $(PYTHON) -m pytest $(PARTS:%=tests/gpu/test_%_*.py) -v $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.cpu: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[cpu]'
	touch $@

$(VENV)/.dev: requirements-dev.txt $(VENV)/.cpu
	$(INSTALL) --requirement requirements-dev.txt
	touch $@
