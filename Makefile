# Needs only make and Python 3.11 or later: recipes call no other program of the system.
PYTHON ?= $(shell command -v python3 || command -v python)
UV_VERSION = 0.14.0
UV = .tools/uv-$(UV_VERSION)/bin/uv
RUN = $(UV) run --frozen

export UV_SYSTEM_CERTS ?= 1
export UV_PYTHON_DOWNLOADS ?= never

.PHONY: help demo bench test check install generate faults memory

help:
	@echo "make demo      watch the service learn, on local Kafka and Redis"
	@echo "make test      run the checks, then the tests (ARGS=... goes to pytest)"
	@echo "make bench     time the service beside other stream workers (ARGS=--help)"
	@echo "make faults    the long fault suite, which prints a table (about 15 minutes)"
	@echo "make memory    show that memory levels off (about 6 minutes)"
	@echo "make check     run ruff, mypy and import-linter"
	@echo "make install   install everything into .venv"
	@echo "make generate  rewrite the files that are generated from code"

demo: $(UV)
	@$(RUN) --no-dev upperhand demo $(ARGS)

test: check
	$(RUN) pytest $(ARGS)

bench: $(UV)
	$(RUN) python -m benchmarks.service $(ARGS)

faults: $(UV)
	$(RUN) python -m tests.faults.long $(ARGS)

memory: $(UV)
	$(RUN) python -m tests.faults.memory $(ARGS)

check: $(UV)
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) lint-imports --no-logo

install: $(UV)
	$(UV) sync --frozen --inexact

generate: $(UV)
	$(RUN) python schemas/generate.py
	$(RUN) python deploy/grafana/generate.py
	$(RUN) python deploy/prometheus/generate.py

$(UV):
	@echo "Installing uv into .tools"
	@"$(PYTHON)" -m venv .tools/uv-$(UV_VERSION)
	@.tools/uv-$(UV_VERSION)/bin/python -m pip install --quiet --disable-pip-version-check uv==$(UV_VERSION)
