PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
MXNET_VENV = $(VENV)-mxnet

.PHONY: demo test test-frameworks test-install lint

demo: $(VENV)/.base
	$(BIN)/python -m examples.draw_shapes out/demo/images
	$(BIN)/beam-pipelines convert --input out/demo/images --output out/demo/shards --size 64 --overwrite
	$(BIN)/beam-pipelines verify out/demo/shards

test: $(VENV)/.dev
	$(BIN)/python -m pytest -m "not frameworks and not clusters and not install"

test-frameworks: $(VENV)/.dev $(MXNET_VENV)/.installed
	MXNET_PYTHON="$(abspath $(MXNET_VENV))/bin/python" $(BIN)/python -m pytest -m frameworks

test-install: $(VENV)/.dev
	$(BIN)/python -m pytest -m install

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

# MXNet needs NumPy 1, on which TensorFlow crashes.
$(MXNET_VENV)/.installed:
	$(PYTHON) -m venv $(MXNET_VENV)
	$(MXNET_VENV)/bin/python -m pip install --quiet mxnet==1.9.1 "numpy<2"
	touch $@
