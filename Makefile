PYTHON ?= python3
# Without cached bytecode, every start takes several times as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-all lint check-image check-cluster check-gpu

# Serves the shipped models. Pass flags as in: make run ARGS="--port 8080"
run: .venv/installed
	.venv/bin/demur serve $(ARGS)

test: .venv-dev/installed
	.venv-dev/bin/pytest -m "not slow" $(ARGS)

test-all: .venv-dev/installed
	.venv-dev/bin/pytest $(ARGS)

# These two need the programs of `.ci/install-tools --deployment`, and the first needs root.
check-image check-cluster: check-%: .venv-dev/installed
	.venv-dev/bin/pytest docker/checks/test_$*.py $(ARGS)

# Takes the active environment if it can train, so that it needs no network, and so that it tries
# the onnxruntime-gpu that is installed there.
check-gpu:
	@python=$(PYTHON); $$python -c "import demur_training, timm" 2>/dev/null \
		|| { python=.venv-dev/bin/python; $(MAKE) .venv-dev/installed; } \
		&& HF_HUB_OFFLINE=1 $$python -m benchmarks.check_gpu $(ARGS)

lint: .venv-dev/installed
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports

# Serving needs no torch, so it has an environment of its own.
.venv/installed: WHAT = .
.venv-dev/installed: WHAT = .[train,ray,postgres,dev]
%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet uv
	$*/bin/uv pip install --quiet --python $*/bin/python --editable "$(WHAT)"
	touch $@
