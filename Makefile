PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --dist worksteal
# Each pass by itself, the IR, the pipeline, stored files, and the corpus on one target.
QUICK := tests/passes/test_files.py tests/ir tests/manager tests/test_pipeline.py \
	tests/released/test_stored_files.py tests/passes/generic tests/passes/select \
	tests/passes/machine tests/passes/schedule tests/passes/test_random_control_flow.py \
	tests/docs/test_links.py tests/docs/test_passes.py tests/test_corpus.py::test_lower_levels

.PHONY: demo quick test bytecode lint clean

demo: $(VENV)/.has-gass
	$(BIN)/gass compile examples/saxpy.ll --arch sm_86 --emit sass
	$(BIN)/python examples/saxpy.py

quick: bytecode
	$(BIN)/ruff check .
	$(PYTEST) -x $(QUICK)

test: bytecode
	$(PYTEST)

# Tests start many processes, and none should compile the sources anew.
bytecode: $(VENV)/.has-dev
	$(BIN)/python -m compileall -q gass isa passes

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict -p gass
	$(BIN)/lint-imports

clean:
	rm -rf $(VENV) build dist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-gass: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[libdevice]"
	touch $@

$(VENV)/.has-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@
