# Every target sets up what it needs, in $(VENV).
PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints.txt
WERROR ?= OFF
FUZZ_SECONDS ?= 600

PY := $(VENV)/bin/python
PIP := $(PY) -m pip install --quiet --disable-pip-version-check --constraint $(CONSTRAINTS)
BUILD := $(PIP) --no-build-isolation -C build-dir=$(VENV)/build -C cmake.define.MASKAHEAD_WERROR=$(WERROR)
BENCHMARKS ?= masks
CSRC := $(shell find csrc -type f)

.PHONY: demo test lint format fuzz benchmark benchmark-gpu sanitize test-lowest test-engines

demo: $(VENV)/.built
	$(PY) examples/extract.py

test: $(VENV)/.dev $(VENV)/.built
	$(PY) -m pytest $(ARGS)

lint: $(VENV)/.dev
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	$(PY) tests/checkers/run.py
	$(VENV)/bin/clang-format --dry-run --Werror $(CSRC)

format: $(VENV)/.dev
	$(PY) -m ruff format .
	$(PY) -m ruff check --fix .
	$(VENV)/bin/clang-format -i $(CSRC)

fuzz: $(VENV)/.dev $(VENV)/.built
	for name in regex gbnf schema structural_tag; do $(PY) -m fuzz.$$name $(FUZZ_SECONDS) || exit 1; done

benchmark: $(VENV)/.dev $(VENV)/.built
	for name in $(BENCHMARKS); do $(PY) -m benchmarks.$$name || exit 1; done

benchmark-gpu: $(VENV)/.dev $(VENV)/.built
	$(PY) -m benchmarks.gpu $(ARGS)

# The tests that drive the core, under AddressSanitizer with UndefinedBehaviorSanitizer, then ThreadSanitizer.
sanitize: $(VENV)/.dev $(VENV)/.built
	PATH="$(abspath $(VENV))/bin:$$PATH" tests/sanitize.sh address,undefined $(ARGS)
	PATH="$(abspath $(VENV))/bin:$$PATH" tests/sanitize.sh thread $(ARGS)

# The tests again, in an environment of their own, with each dependency at its lower bound.
test-lowest: build/lowest.txt
	$(MAKE) test VENV=$(VENV)-lowest CONSTRAINTS=build/lowest.txt

# The adapters inside their real engines, each in an environment of its own. ENGINES="vllm ray" picks some.
test-engines:
	PYTHON=$(PYTHON) tests/engines/run.sh $(ENGINES)

build/lowest.txt: pyproject.toml
	mkdir -p build
	sed -n '/^dependencies/,/^]/s/^ *"\(.*\)>=\(.*\)",$$/\1==\2/p' $< > $@

# torch goes first and alone, so that no other package chooses its version.
$(VENV)/.tools: $(CONSTRAINTS)
	test -x $(PY) || $(PYTHON) -m venv $(VENV)
	$(PIP) 'pip>=23.1'
	$(PIP) torch
	$(PIP) 'scikit-build-core>=0.10' 'nanobind>=2.4' cmake ninja
	touch $@

$(VENV)/.built: $(VENV)/.tools pyproject.toml CMakeLists.txt $(shell find csrc)
	$(BUILD) --editable .
	touch $@

# llama-models and mistral-common (with the three after it) are here only for their tokenizers.
$(VENV)/.dev: $(VENV)/.tools pyproject.toml | $(VENV)/.built
	$(BUILD) --editable '.[dev]'
	$(PIP) --no-deps llama-models mistral-common sentencepiece pydantic-extra-types pycountry
	touch $@
