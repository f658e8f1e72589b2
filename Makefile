PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Beam's gcp extra slows every import of Beam, and MXNet needs NumPy 1, on which TensorFlow crashes.
FRAMEWORKS = $(VENV)-frameworks
CLUSTERS = $(VENV)-clusters
MXNET = $(VENV)-mxnet

.PHONY: demo flink-demo test test-frameworks test-clusters test-install lint

demo: $(VENV)/.base
	$(BIN)/python -m examples.draw_shapes out/demo/images
	$(BIN)/beam-pipelines convert --input out/demo/images --output out/demo/shards --size 64 --overwrite
	$(BIN)/beam-pipelines verify out/demo/shards

flink-demo: $(VENV)/.base
	$(BIN)/python -m clusters.flink_demo

test: $(VENV)/.dev
	$(BIN)/python -m pytest -m "not frameworks and not clusters and not install"

test-frameworks: $(FRAMEWORKS)/.installed $(MXNET)/.installed
	MXNET_PYTHON="$(abspath $(MXNET))/bin/python" $(FRAMEWORKS)/bin/python -m pytest -m frameworks

test-clusters: $(CLUSTERS)/bin/docker-compose
	$(CLUSTERS)/bin/python -m pytest -m clusters

test-install: $(VENV)/.dev
	$(BIN)/python -m pytest -m "install and not clusters"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Installs into the environment that holds the target.
INSTALL = $(PYTHON) -m venv $(@D) && $(@D)/bin/python -m pip install --quiet

$(VENV)/.base: pyproject.toml
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(INSTALL) --editable ".[dev]"
	touch $@

# The last three would bring a second TensorFlow or OpenCV, over the one that is installed.
$(FRAMEWORKS)/.installed: pyproject.toml
	$(INSTALL) --editable ".[dev,dev-frameworks]"
	$(@D)/bin/python -m pip install --quiet --no-deps tf-keras tf-models-official insightface
	touch $@

$(CLUSTERS)/.installed: pyproject.toml
	$(INSTALL) --editable ".[dev,dev-clusters,gcp]"
	touch $@

$(CLUSTERS)/bin/docker-compose: $(CLUSTERS)/.installed
	micromamba create --yes --quiet --prefix "$(abspath $(CLUSTERS))/compose" --channel conda-forge docker-compose
	ln -sf ../compose/bin/docker-compose $@
	touch $@

$(MXNET)/.installed: pyproject.toml
	$(INSTALL) --editable ".[mxnet]"
	touch $@
