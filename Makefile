# Everything runs in a local virtual environment, which the first target that needs it makes.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(shell find mxstore -name '*.pyx' -o -name '*.pxd' -o -name '*.[ch]') setup.py
COMPILED := $(subst /,.,$(basename $(shell find mxstore -name '*.pyx')))

.PHONY: build demo test test-interop test-cross test-numpy lint bench clean
.PHONY: test-package test-pythons sanitize fuzz stress
.PRECIOUS: $(VENV)/has-%

build: $(VENV)/built

demo: build
	$(BIN)/mxstore demo

test: build $(VENV)/has-test
	$(BIN)/python -m pytest -q --ignore=tests/interop --ignore=tests/cross \
		--ignore=tests/packaging $(ARGS)

test-interop: build $(VENV)/has-test $(VENV)/has-interop
	$(BIN)/python -m pytest -q tests/interop $(ARGS)

test-cross: build $(VENV)/has-test $(VENV)/has-cross
	$(BIN)/python -m pytest -q tests/cross $(ARGS)

test-package: $(VENV)/has-package
	$(BIN)/python -m pytest -q tests/packaging $(ARGS)

test-pythons: $(VENV)/has-package
	$(BIN)/python tests/packaging/pythons.py $(ENDS)

test-numpy: build $(VENV)/has-numpy-tests
	PATH="$(abspath $(BIN)):$$PATH" python tests/numpy_suite.py

sanitize: build $(VENV)/has-test
	$(BIN)/python tests/sanitizers $(ARGS)

fuzz: build $(VENV)/has-fuzz
	PYTHONPATH=tests $(BIN)/python -m fuzz $(or $(ARGS),all 60)

stress: build
	$(BIN)/python tests/robustness/stress.py $(or $(ARGS),--seconds 600 --seed 1)

lint: build $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $(shell find mxstore tests -name '*.pyx' -o -name '*.pxd')
	$(BIN)/mypy
	$(BIN)/stubtest --mypy-config-file pyproject.toml --allowlist tests/stubtest.txt $(COMPILED)

bench: build $(VENV)/has-bench
	$(BIN)/python -m bench $(ARGS)

clean:
	rm -rf build dist *.egg-info $(VENV)/installed $(VENV)/built
	find mxstore -name '*.so' -delete

$(VENV)/ready:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q 'pip>=25.1'
	touch $@

# One dependency group of pyproject.toml.
$(VENV)/has-%: pyproject.toml | $(VENV)/ready
	$(BIN)/python -m pip install -q --group $*
	touch $@

$(VENV)/installed: $(VENV)/has-build
	$(BIN)/python -m pip install -q --no-build-isolation --editable .
	touch $@ $(VENV)/built

$(VENV)/built: $(NATIVE) | $(VENV)/installed
	@test -z "$$(find $(NATIVE) -newer $@)" || $(BIN)/python setup.py -q build_ext --inplace
	touch $@
