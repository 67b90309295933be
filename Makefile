PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint clean

demo: $(VENV)/.has-gass
	$(BIN)/gass compile examples/saxpy.ll --arch sm_86 --emit sass
	$(BIN)/python examples/saxpy.py

test: $(VENV)/.has-dev
	$(BIN)/python -m pytest -q -n auto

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
