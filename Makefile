# Needs only Python 3.11 or later. uv lives in .uv, and the locked packages in .venv.
PYTHON ?= python3
UV_VERSION = 0.14.0
UV = .uv/bin/uv
SYNC = $(UV) sync --quiet --frozen --inexact --no-python-downloads --python $(PYTHON)

# Without cached bytecode, each command takes a second longer to start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run demo test test-container lint install install-all

run: install
	exec .venv/bin/windvane serve $(ARGS)

demo: install
	exec .venv/bin/windvane demo $(ARGS)

# On two cores, a third worker costs more than the waits that it fills. tests/workers.py sets the order.
test: install-all
	.venv/bin/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

# Needs Docker or podman, with Compose. tests/container/deployment.py lists the variables that it takes.
test-container: $(UV)
	$(SYNC) --extra postgres
	.venv/bin/pytest tests/container $(ARGS)

lint: install-all
	$(UV) lock --check --quiet
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

install: $(UV)
	$(SYNC) --no-dev

install-all: $(UV)
	$(SYNC) --all-extras

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet uv==$(UV_VERSION)
