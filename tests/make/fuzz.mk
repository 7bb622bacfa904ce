# Coverage-guided fuzzing of every parser. It needs a C++ compiler.
# A panic, 20 seconds on one input, or 2 GB of memory is a finding. It is saved in target/fuzz/findings, and
# `TARGET=NAME target/fuzz/debug/fuzzer FILE` runs it again. tests/fuzz/src/lib.rs lists the targets.

.PHONY: fuzz lint-fuzz

FUZZ_SECONDS ?= 60
FUZZ := target/fuzz
# Real files to start from as well as the fixtures.
FUZZ_DATA ?= $(wildcard ../shared/data)

# Not --locked: the lock file pins what it names, and follows the workspace's crates when they gain a dependency.
fuzz: $(FUZZ)/seeds
	RUSTC_WRAPPER=$(abspath tests/fuzz/instrument.sh) cargo build --manifest-path tests/fuzz/Cargo.toml --target-dir $(FUZZ)
	tests/fuzz/run.sh $(FUZZ) $(FUZZ_SECONDS) $(TARGET)

$(FUZZ)/seeds: tests/fuzz/seeds.py .tools/zstandard/installed | build fixtures
	PYTHONPATH=.tools/zstandard $(VENV)/bin/python $< $(PPING) $@ $(FUZZ_DATA)

.tools/zstandard/installed: | $(VENV)/installed
	$(PIP) --upgrade --target $(@D) zstandard==0.25.0
	touch $@

# Clippy sees the targets as an example of the root package.
lint: lint-fuzz
lint-fuzz:
	rustfmt --check --edition 2024 tests/fuzz/src/lib.rs tests/fuzz/src/main.rs
