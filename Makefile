# Every target does its own set-up. PYTHON, of any recent version, only installs uv if that is not on PATH.
# uv then finds or downloads the interpreter that .python-version names.
PYTHON ?= python3
UV ?= $(or $(shell command -v uv),.venv-uv/bin/uv)
UV_BOOTSTRAP := $(filter .venv-uv/bin/uv,$(UV))
COMPILE := $(UV) pip compile pyproject.toml --quiet --upgrade --no-annotate --custom-compile-command 'make constraints'
# Without bytecode, importing torch and MONAI takes several times longer wherever Python may not write it.
UV_INSTALL := $(UV) pip install --quiet --compile-bytecode --build-constraints constraints.txt
INSTALL := $(UV_INSTALL) --python .venv --constraints constraints.txt
INSTALL_DEPLOY := $(UV_INSTALL) --python .venv-deploy --constraints constraints-deploy.txt
BIN := .venv/bin

# The Deploy App SDK runs on nothing newer. Set this to a path to choose the interpreter.
DEPLOY_PYTHON ?= 3.13

.PHONY: demo deploy test test-slow test-deploy lint constraints

demo: .venv/installed
	$(BIN)/monaict demo

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile $(PYTEST_ARGS)

test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow $(PYTEST_ARGS)

# Once the SDK is installed every `import monai` loads it, so it has a separate environment.
deploy: .venv-deploy/installed

test-deploy: .venv-deploy/installed
	$(INSTALL_DEPLOY) --requirements pyproject.toml --extra test
	.venv-deploy/bin/pytest tests/deploy $(PYTEST_ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Pin the latest releases that pyproject.toml allows. The SDK's own caps would hold back the main environment.
constraints: | $(UV_BOOTSTRAP)
	$(COMPILE) --output-file constraints.txt --extra dev --group build --universal --python-version 3.14
	$(COMPILE) --output-file constraints-deploy.txt --extra deploy --extra test \
		--python-version 3.13 --python-platform x86_64-manylinux_2_35

# Run outside the checkout, where .python-version cannot make pyenv look for a version that it lacks.
.venv-uv/bin/uv:
	cd / && $(PYTHON) -m venv '$(CURDIR)/.venv-uv'
	.venv-uv/bin/python -m pip install --quiet --constraint constraints.txt uv

.venv/created: .python-version | $(UV_BOOTSTRAP)
	$(UV) venv --quiet --clear --seed .venv
	touch $@

.venv/installed: pyproject.toml constraints.txt .venv/created | $(UV_BOOTSTRAP)
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed | $(UV_BOOTSTRAP)
	$(INSTALL) --editable '.[dev]'
	touch $@

# PYENV_VERSION makes pyenv's python3.13 visible to uv.
.venv-deploy/created: | $(UV_BOOTSTRAP)
	@[ "$$(uname)" = Linux ] || { echo 'MONAI Deploy needs Linux.' >&2; exit 1; }
	@PYENV_VERSION=3.13 $(UV) venv --quiet --clear --seed --python '$(DEPLOY_PYTHON)' .venv-deploy 2>/dev/null || { \
		echo 'MONAI Deploy needs Python 3.13, which uv could not find or download; install it, or set DEPLOY_PYTHON.' >&2; \
		exit 1; }
	touch $@

.venv-deploy/installed: pyproject.toml constraints-deploy.txt .venv-deploy/created | $(UV_BOOTSTRAP)
	$(INSTALL_DEPLOY) --editable '.[deploy]'
	touch $@
