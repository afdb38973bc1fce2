# `make demo` and `make test` set up .venv themselves. They need Python 3.11 or later and a C++ compiler.

PYTHON ?= python3
BIN := .venv/bin
BUILD_INPUTS := pyproject.toml CMakeLists.txt $(wildcard cpp/*/*)

.PHONY: demo test test-slow test-all test-quick test-lowest test-newest test-windows test-arm \
  lint gpu docs kernels clean

demo: .venv/installed
	rm -rf demo-run
	$(BIN)/conjugax demo -o demo-run

# Many tests start a process, which takes seconds longer if Python may not keep its bytecode.
TESTING := JAX_COMPILATION_CACHE_DIR=$(CURDIR)/.cache/jax JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0 \
  PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1

test: lint docs test-quick
test-all: test test-slow

test-quick: .venv/tools
	$(TESTING) $(BIN)/pytest -n 2 --dist worksteal -m 'not slow'

test-slow: .venv/tools
	$(TESTING) $(BIN)/pytest -n 2 --dist worksteal -m slow

# The cache of programs, readers, commands and figures, which lean most on other libraries.
LOWEST_TESTS := tests/runtime/test_programs.py tests/io tests/test_sklearn.py tests/fitting/test_names.py tests/nets tests/report/test_plots.py \
  tests/graphs/test_sources.py tests/viewer/test_server.py \
  $(addprefix tests/cli/test_,flags.py syllable_commands.py extract_command.py)
test-lowest: .venv-lowest/installed
	$(TESTING) .venv-lowest/bin/pytest -n 2 --dist worksteal -m 'not slow' $(LOWEST_TESTS)

.venv-lowest/installed: $(BUILD_INPUTS)
	$(PYTHON) -m venv --clear .venv-lowest
	$(PYTHON) .ci/lowest.py > .venv-lowest/constraints.txt
	.venv-lowest/bin/python -m pip install --no-compile --constraint .venv-lowest/constraints.txt \
	  --config-settings cmake.define.CONJUGAX_SETS=baseline --editable '.[test]'
	touch $@

# Automatic conjugacy reads jaxprs, and the cache of programs runs XLA's executables. Both change between releases.
# The newest JAX needs a later Python than 3.11.
NEWEST_PYTHON ?= $(PYTHON)
NEWEST_TESTS := $(addprefix tests/conjugacy/test_,properties.py refusals.py rules.py) tests/runtime/test_programs.py
test-newest:
	@$(NEWEST_PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 13))' || \
	  { echo "This needs Python 3.13 or later. Name one: make test-newest NEWEST_PYTHON=python3.13" >&2; exit 1; }
	test -x .venv-newest/bin/pip || $(NEWEST_PYTHON) -m venv .venv-newest
	.venv-newest/bin/python -m pip install --no-compile --upgrade 'jax>=0.12' scipy equinox optax lazy-loader filelock \
	  psutil safetensors pytest-xdist
	PYTHONPATH=src CONJUGAX_NATIVE=0 CONJUGAX_SEEDS=4 OPENBLAS_NUM_THREADS=1 .venv-newest/bin/pytest -n 2 $(NEWEST_TESTS)

KERNEL_TESTS := $(addprefix tests/chains/test_,native.py discrete_kernels.py gaussian_kernels.py) \
  tests/energy/test_products.py
# What depends on the system is mostly files: their names, their locks, and replacing those that are open.
WINDOWS_TESTS := tests/runtime tests/report/test_folder.py tests/cli/test_syllable_commands.py
test-windows:
	.ci/emulate windows -m pytest -m 'not slow' $(KERNEL_TESTS) $(WINDOWS_TESTS)

# Only the kernels' own cases: the emulator crashes on the JAX path's larger matrix products.
test-arm:
	.ci/emulate arm -m pytest -m 'not slow' -k baseline $(KERNEL_TESTS)

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# On a machine with an NVIDIA GPU: the speed table beside dynamax, and then the engine's tests. A failure of either
# does not stop the other.
CUDA ?= cuda13
GPU_TESTS := $(addprefix tests/,chains families energy inference fitting nets models)
gpu: export XLA_PYTHON_CLIENT_PREALLOCATE := false
gpu: .venv/tools
	$(BIN)/python -m pip install --no-compile 'jax[$(CUDA)]' 'conjugax[benchmark]'
	$(BIN)/python -c 'import jax; print(jax.devices("gpu"))'
	$(BIN)/python -m benchmarks.speed; table=$$?; \
	  $(TESTING) $(BIN)/pytest -n auto --maxprocesses 12 --dist worksteal -m 'not slow' $(GPU_TESTS) && exit $$table

docs: .venv/tools
	$(BIN)/mkdocs build

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
	  { echo "conjugax needs Python 3.11 or later. Name one: make PYTHON=python3.13" >&2; exit 1; }
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/installed: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --no-compile --editable .
	touch $@

# Naming the installed package, and not its folder, adds the extras without compiling it again.
.venv/tools: .venv/installed
	$(BIN)/python -m pip install --no-compile 'conjugax[test,lint,docs]'
	touch $@

# An incremental build into src/, for work on the C++. $(PYTHON) must have jaxlib, and cmake be on the PATH.
KERNEL_BUILD = build/$(or $(LIBRARY),all)
kernels:
	cmake -S . -B $(KERNEL_BUILD) -DCMAKE_BUILD_TYPE=Release -DPython_EXECUTABLE="$$(command -v $(PYTHON))" \
	  -DCONJUGAX_LIBRARIES="$(LIBRARY)" -DCONJUGAX_SETS="$(SETS)"
	cmake --build $(KERNEL_BUILD)
	cmake --install $(KERNEL_BUILD) --prefix src

clean:
	rm -rf .venv .venv-lowest .venv-newest .cache build dist demo-run src/conjugax/chains/*.so
