# Needs only make and Python 3.11 to 3.14: recipes call no other program of the system.
SUPPORTED = import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))
ifdef PYTHON
export UV_PYTHON = $(PYTHON)
else
PYTHON = $(shell for name in python3 python python3.14 python3.13 python3.12 python3.11; do \
	$$name -c '$(SUPPORTED)' 2>&- && command -v $$name && break; done)
endif
UV_VERSION = 0.14.0
UV = .tools/uv-$(UV_VERSION)/bin/uv
RUN = $(UV) run --frozen

export UV_SYSTEM_CERTS ?= 1
export UV_PYTHON_DOWNLOADS ?= never
# With no bytecode cache, every process would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

# Most tests of the service wait more than they compute, so they run on more workers than cores.
WORKERS ?= 4

.PHONY: help demo bench test quick check install generate faults memory lowest

help:
	@echo "make demo      watch the service learn, on local Kafka and Redis"
	@echo "make test      run the checks, then the tests (ARGS=... goes to pytest)"
	@echo "make quick     run only the tests that need no Kafka"
	@echo "make bench     time the service beside other stream workers (ARGS=--help)"
	@echo "make faults    the long fault suite, which prints a table (about 22 minutes)"
	@echo "make memory    show that memory levels off (about 6 minutes)"
	@echo "make lowest    the tests, on the oldest dependencies that pyproject.toml allows"
	@echo "make check     run ruff, mypy and import-linter"
	@echo "make install   install everything into .venv"
	@echo "make generate  rewrite the files that are generated from code"

demo: $(UV)
	@$(RUN) --no-dev upperhand demo $(ARGS)

test: check
	$(RUN) pytest -n $(WORKERS) $(ARGS)

quick: $(UV)
	$(RUN) pytest -n logical --maxprocesses $(WORKERS) -m "not kafka" $(ARGS)

bench: $(UV)
	$(RUN) python -m benchmarks.service $(ARGS)

faults: $(UV)
	$(RUN) python -m tests.faults.long $(ARGS)

memory: $(UV)
	$(RUN) python -m tests.faults.memory $(ARGS)

lowest: $(UV)
	$(UV) venv --clear .tools/lowest
	$(UV) pip install --python .tools/lowest --resolution lowest-direct -r pyproject.toml -e .
	$(UV) pip install --python .tools/lowest --group dev
	.tools/lowest/bin/python -m pytest -n $(WORKERS) $(ARGS)

check: $(UV)
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) lint-imports --no-logo
	$(RUN) python tests/check_docstrings.py

install: $(UV)
	$(UV) sync --frozen --inexact

generate: $(UV)
	$(RUN) python -m schemas.generate
	$(RUN) python deploy/grafana/generate.py
	$(RUN) python deploy/prometheus/generate.py

$(UV):
	@"$(PYTHON)" -c '$(SUPPORTED)' 2>&- || { \
		echo "Upperhand needs Python 3.11 to 3.14. Install one, or name it: make PYTHON=PATH" >&2; \
		exit 1; }
	@echo "Installing uv into .tools"
	@"$(PYTHON)" -m venv .tools/uv-$(UV_VERSION)
	@.tools/uv-$(UV_VERSION)/bin/python -m pip install --quiet --disable-pip-version-check uv==$(UV_VERSION)
