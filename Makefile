# `make demo` and `make test` need only Rust, Python and a C compiler; they install the rest, pinned, into .tools.

PYTHON ?= python3
MICROMAMBA ?= micromamba
VENV := .tools/venv
PIP := $(VENV)/bin/pip install --quiet --disable-pip-version-check
PPING := target/release/pping
# The tests and the demo run the debug build, which compiles much faster. The library in the engine is optimized in both.
TESTED_PPING := target/debug/pping
# Most end-to-end tests wait for a timer, so more of them than there are cores can run at once.
WORKERS ?= 5
WITH_TESTED_PPING = PPING_BINARY=$(abspath $(TESTED_PPING))
# The collector runs nvdisasm at the lowest priority. On busy cores it only gets its turn if the tests run there too.
PYTEST = $(WITH_TESTED_PPING) nice -n 19 $(VENV)/bin/pytest
# tests/needs decides at compile time which tests are ignored, and decides again when this list changes.
SUPPLIES = $$(ls -d ../shared/data .tools/pythons/3.14t $$(command -v gdb) 2> /dev/null)
# Any other choice of packages would build their dependencies again, with other features.
CARGO_TEST = PPING_TEST_SUPPLIES="$(SUPPLIES)" cargo test --locked --workspace
PYTHONS := $(addprefix .tools/pythons/,3.10 3.12 3.13 3.14 3.14t 3.15)
TYPED := shim examples tests/benches src/workloads/kernels inject/callstack/scripts tests/fixtures/build.py

# nvcc needs a C++ compiler. Without one the tests that use its cubins skip; with one, no missing tool is excused.
ifneq ($(shell command -v g++),)
export PPING_REQUIRE_TOOLS := 1
endif

# Under `make -j`, cargo would look for make's job server, which it is not given.
unexport MAKEFLAGS MFLAGS

.PHONY: build debug-build demo test test-tools test-programs test-rust test-deadlines test-e2e test-release lint fixtures
.PHONY: outside-tools test-outside-tools test-nsight test-pythons bench accuracy clean

build:
	cargo build --locked --release

# Naming a test gives the dependencies the features that they have in `cargo test`, which then does not build them again.
debug-build:
	cargo build --locked --workspace --lib --bins --test views

# Without nvdisasm the demo would show no SASS, blame or roofline.
demo: debug-build .tools/demo/installed
	VIRTUAL_ENV=$(abspath .tools/demo) $(TESTED_PPING) demo

test: lint test-rust test-e2e

# All that `make test` downloads, or compiles without cargo.
test-tools: fixtures

test-programs:
	$(CARGO_TEST) --no-run

test-rust: test-tools
	$(CARGO_TEST)

# One at a time: the library cannot tell a decoder that waits for a core from one that sleeps.
DEADLINE_TESTS = $(WITH_TESTED_PPING) $(VENV)/bin/pytest -m deadline tests/e2e
test-deadlines: debug-build test-tools
	$(DEADLINE_TESTS)

test-e2e: test-deadlines
test-release: TESTED_PPING := $(PPING)
test-release: build test-tools
test-e2e test-release:
	$(if $(filter test-release,$@),$(DEADLINE_TESTS))
	PPING_STANDIN_DIR="$$($(TESTED_PPING) lib-path --standin)" $(PYTEST) -n $(WORKERS) --dist worksteal -m 'not deadline'

lint: $(VENV)/installed
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy --strict $(TYPED)

fixtures: $(VENV)/installed .tools/cupti/installed
	$(VENV)/bin/python tests/fixtures/build.py

# The checks against tools that come from Debian or conda-forge. `outside-tools` only installs the latter.
test-outside-tools: test-nsight test-pythons
outside-tools: .tools/nsight $(PYTHONS)

# Replays the six sample reports that come with Nsight Compute. Needs micromamba.
test-nsight: debug-build $(VENV)/installed .tools/nsight
	$(PYTEST) -n 2 tests/tools/nsight

# Checks Python stacks on every supported CPython, not only those already on the machine. Needs micromamba.
test-pythons: $(PYTHONS)
	$(CARGO_TEST) --test python

# Python 3.12 and later make stacks cheaper. Needs micromamba.
bench: build fixtures .tools/pythons/3.12
	$(VENV)/bin/python tests/benches/launch.py $(PPING) $(VENV)/bin/python .tools/pythons/3.12/bin/python
	cargo bench --locked --quiet -p callstack --bench capture
	cargo bench --locked --quiet -p symbolize --bench lines

# KERNELS is a folder of kernel statistics with Nsight Compute's figures; analyze/roofline/examples/accuracy/case.rs
# has the format.
accuracy:
	cargo run --locked --quiet -p roofline --example accuracy -- $(or $(KERNELS),$(error give the folder: make accuracy KERNELS=DIR))

clean:
	rm -rf target .tools dist

# Each adds its own targets, and its prerequisites to `bench`, `test-tools`, `outside-tools` and the tests.
include $(wildcard tests/make/*.mk)

$(VENV)/installed: tests/requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) -r $<
	touch $@

.tools/demo/installed: tests/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check $$(grep '^nvidia-cuda-nvdisasm=' $<)
	touch $@

.tools/cupti/installed: tests/cupti-releases.txt | $(VENV)/installed
	for wheel in $$(grep -v '^#' $<); do \
	    test -d $(@D)/$${wheel#*==} || $(PIP) --no-deps --target $(@D)/$${wheel#*==} $$wheel || exit 1; \
	done
	touch $@

.tools/nsight:
	$(MICROMAMBA) create --yes --quiet --prefix $(abspath $@) --channel conda-forge nsight-compute=2026.1

.tools/pythons/%:
	$(MICROMAMBA) create --yes --quiet --prefix $(abspath $@) --channel conda-forge \
	    $(if $(filter %t,$*),python-freethreading=$(*:t=),python=$*)
