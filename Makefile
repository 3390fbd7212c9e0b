# Everything runs in a local virtual environment, which the first target that needs it makes.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check install -qq --prefer-binary
PYTEST := $(BIN)/python -m pytest -q
# `ARGS=-n0` runs the tests in one process.
PARALLEL := -n auto --maxprocesses=8 --dist=worksteal
ORDINARY := --ignore=tests/interop --ignore=tests/cross --ignore=tests/packaging \
	--ignore=tests/simulated_gpu
# Those of gcc 15. Older ones do not hold their locks across fork, so a child hangs now and then.
SANITIZER_RUNTIMES ?= build/runtimes/lib
NATIVE := $(shell find src -name '*.pyx' -o -name '*.pxd' -o -name '*.[ch]') setup.py
COMPILED := $(subst /,.,$(patsubst src/%.pyx,%,$(shell find src -name '*.pyx')))

# The tests start Python a thousand times, and each would compile mxstore again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: build demo test quick coverage test-interop test-cross test-numpy lint docs bench clean
.PHONY: test-simulated-gpu test-operators test-gpu test-package test-pythons sanitize fuzz stress
.PRECIOUS: $(VENV)/has-%
.NOTPARALLEL:

build: $(VENV)/built

demo: build
	$(BIN)/mxstore demo

test: build $(VENV)/has-test
	$(PYTEST) $(PARALLEL) $(ORDINARY) $(ARGS)

quick: build $(VENV)/has-test
	$(PYTEST) $(PARALLEL) $(ORDINARY) --ignore=tests/robustness --ignore=tests/sharing \
		--ignore=tests/fuzz -m "not (slow or numerical)" $(ARGS)

# Of the Python modules, in the tests' children too. The fault sweep would trip over the tracer.
coverage: build $(VENV)/has-coverage
	$(BIN)/coverage erase
	$(BIN)/coverage run -m pytest -q $(PARALLEL) $(ORDINARY) --ignore=tests/robustness $(ARGS)
	$(BIN)/coverage combine -q
	$(BIN)/coverage html -q --directory=build/coverage/html
	$(BIN)/coverage report --skip-covered

# `make test` skips the cases in the last four that need other libraries.
test-interop: build $(VENV)/has-test $(VENV)/has-interop
	$(PYTEST) tests/interop tests/vectorizers/test_fallback.py \
		tests/vectorizers/test_out_of_sight.py tests/cli/test_report.py \
		tests/hooks/threads/test_scipy.py $(ARGS)

# Its conftest.py says which tests each of the three finds.
test-simulated-gpu: export OMP_NUM_THREADS := 1
test-simulated-gpu: build $(VENV)/has-test $(VENV)/has-interop
	$(BIN)/mxstore run --gpu 2x4GiB -m pytest -q tests/simulated_gpu $(ARGS)
	$(BIN)/mxstore run --gpu 1TiB --dry-run --steps 1000 -m pytest -q tests/simulated_gpu $(ARGS)
	$(PYTEST) tests/simulated_gpu $(ARGS)

test-operators: build $(VENV)/has-operators
	$(BIN)/mxstore run --gpu 8GiB tests/simulated_gpu/databases.py $(ARGS)

test-cross: build $(VENV)/has-test
	$(PYTEST) tests/cross $(ARGS)

# A machine with a GPU may have no network, so this uses $(PYTHON) as it is, and installs nothing.
GPU_PIECES := contract tests bench cores
GPU_contract := pytest -q tests/devices/test_contract.py -k "cuda or pinned"
GPU_tests := pytest -q -rs tests/gpu
GPU_bench := bench cuda
GPU_cores := bench cores
PIECE ?= $(GPU_PIECES)

test-gpu: export MXSTORE_TEST_GPU := 1
test-gpu: export PYTHONUNBUFFERED := 1
test-gpu: export PYTHONPATH := $(CURDIR)/src$(if $(PYTHONPATH),:$(PYTHONPATH))
test-gpu:
	$(if $(filter-out $(GPU_PIECES),$(or $(PIECE),none)),$(error PIECE is one of: $(GPU_PIECES)))
	$(PYTHON) setup.py -q build_ext --inplace
	$(PYTHON) -c 'import mxstore; print(mxstore.device("cuda").model)'
	failed=; $(foreach piece,$(PIECE), \
		$(PYTHON) -m $(GPU_$(piece)) $(ARGS) || failed="$$failed $(piece)";) \
		test -z "$$failed" || { echo "Failed:$$failed"; exit 1; }

test-package: build $(VENV)/has-package
	$(PYTEST) tests/packaging $(ARGS)

test-pythons: build $(VENV)/has-test
	$(BIN)/python tests/packaging/pythons.py $(VERSIONS)

test-numpy: build $(VENV)/has-numpy-tests
	PATH="$(abspath $(BIN)):$$PATH" python tests/numpy_suite.py $(ARGS)

sanitize: build $(VENV)/has-test $(SANITIZER_RUNTIMES)/libasan.so
	SANITIZER_RUNTIMES=$(abspath $(SANITIZER_RUNTIMES)) $(BIN)/python tests/sanitizers $(ARGS)

build/runtimes/lib/libasan.so:
	micromamba create -q -y -p $(abspath build/runtimes) -c conda-forge libsanitizer=15

fuzz: build $(VENV)/has-fuzz
	PYTHONPATH=tests $(BIN)/python -m fuzz $(or $(ARGS),all 60)

stress: build
	$(BIN)/python tests/robustness/stress.py $(or $(ARGS),--seconds 600 --seed 1)

lint: build $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $(shell find src tests -name '*.pyx' -o -name '*.pxd')
	$(BIN)/mypy
	$(BIN)/stubtest --mypy-config-file pyproject.toml --allowlist tests/stubtest.txt $(COMPILED)

docs: build $(VENV)/has-docs
	$(BIN)/mkdocs build --strict --site-dir build/site

bench: build $(VENV)/has-bench
	$(BIN)/python -m bench $(ARGS)

clean:
	rm -rf build dist src/*.egg-info $(VENV)/installed $(VENV)/built
	find src -name '*.so' -delete

$(VENV)/ready:
	$(PYTHON) -m venv $(VENV)
	$(PIP) 'pip>=25.1'
	touch $@

# One dependency group of pyproject.toml. Built from source, safetensors would need Rust.
$(VENV)/has-%: pyproject.toml | $(VENV)/ready
	$(PIP) --only-binary=safetensors --group $*
	touch $@

# Of its thousands of modules, Python compiles the few that come to be used.
$(VENV)/has-interop: PIP += --no-compile

$(VENV)/installed: $(VENV)/has-build
	$(PIP) --no-build-isolation --editable .
	$(BIN)/python -m compileall -q src
	touch $@ $(VENV)/built

$(VENV)/built: $(NATIVE) | $(VENV)/installed
	@test -z "$$(find $(NATIVE) -newer $@)" || $(BIN)/python setup.py -q build_ext --inplace
	touch $@
