# Builds for aarch64 on an x86-64 machine, and tests the result under qemu-user. Needs micromamba. Not part of CI.

ARM := .tools/aarch64
ARM_TARGET := aarch64-unknown-linux-gnu
ARM_PACKAGES := rust=1.94.0 rust-std-$(ARM_TARGET)=1.94.0 gxx_impl_linux-aarch64=14.3.0 sysroot_linux-aarch64=2.39 \
    qemu-execve-aarch64=10.2.2
ARM_PYTHON_RELEASES := 3.10.20 3.11.15 3.12.13 3.13.15 3.14.4
ARM_PYTHONS := $(addprefix $(ARM)/pythons/,$(basename $(ARM_PYTHON_RELEASES)))
# There are no Arm wheels before 12.3, and one of another patch release for 13.5.
ARM_CUPTI := $(subst 13.5.76,13.5.25,$(shell grep -Ev '^\#|==12\.[012]\.' tests/cupti-releases.txt))
ARM_PIP := $(PIP) --only-binary :all: $(patsubst %,--platform manylinux%_aarch64,2014 _2_25 _2_28)
ARM_OUT := target/aarch64
EMULATE := $(abspath tests/tools/aarch64/emulate)
WITH_ARM_RUST := PATH="$(abspath $(ARM)/cross/bin):$$PATH" RUSTC_WRAPPER=$(abspath tests/tools/aarch64/rustc-wrapper)
ARM_PYTEST := PPING_BINARY=$(abspath $(ARM_OUT)/installed/bin/pping) PPING_HOST_BINARY=$(abspath $(TESTED_PPING)) \
    PPING_TEST_ENGINE_PYTHON=$(abspath $(ARM)/pythons/3.12/bin/python) $(EMULATE) $(VENV)/bin/pytest
# Emulation is about 20 times slower, so only these tests of injection and stacks run.
ARM_E2E := $(addprefix tests/e2e/test_, \
    call_sites.py::test_python_frames_equal_tracebacks_and_native_ones_lie_between \
    call_sites.py::test_a_stack_past_the_limit_is_cut_and_marked \
    call_sites.py::test_the_headline_is_the_models_line_with_its_modules_and_operators \
    recording.py::test_each_mode_counts_every_launch \
    recording.py::test_copies_and_memsets_are_traced \
    recording.py::test_several_processes_gpus_and_threads_feed_one_collector \
    nvtx.py::test_every_kind_of_range_through_the_c_headers \
    doctor.py::test_the_stand_in_is_healthy_and_says_that_it_is_simulated)

.PHONY: test-aarch64 test-aarch64-rust test-aarch64-layouts test-aarch64-e2e test-aarch64-64k aarch64-wheel

test-aarch64: test-aarch64-layouts test-aarch64-rust test-aarch64-e2e

# The headers of 3.14 and 3.15 are the same for both processors, and conda-forge has no recent build of those for Arm.
test-aarch64-layouts: $(ARM)/installed .tools/pythons/3.14 .tools/pythons/3.15
	$(EMULATE) $(PYTHON) inject/callstack/scripts/layouts.py $(ARM)/pythons/3.1[0-3]/bin/python \
	    .tools/pythons/3.1[45]/bin/python | diff - inject/callstack/src/python/layouts.rs

# The skipped tests need a gdb, a libpython or a free-threaded Python for aarch64.
test-aarch64-rust: $(ARM)/installed
	$(WITH_ARM_RUST) CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-conda-linux-gnu-gcc \
	    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=$(EMULATE) \
	    PPING_TEST_PYTHONS=$$(printf '%s/bin/python:' $(abspath $(ARM_PYTHONS))) \
	    cargo test --locked --no-fail-fast --target $(ARM_TARGET) --target-dir $(ARM_OUT)/tests \
	    --config profile.dev.package.callstack.opt-level=2 \
	    -p callstack -p wire -p cupti-sys -- --skip gdb --skip libpython --skip linked_in --skip other_interpreters

test-aarch64-e2e: aarch64-wheel debug-build
	$(ARM_PYTEST) -n 2 tests/tools/aarch64
	$(ARM_PYTEST) -n 2 $(ARM_E2E)

# Programs are told that pages have 64 KiB, and get mappings aligned to that. qemu dropped this option in release 9, and
# it fails with conda-forge's C library. So both come from Debian 12, on which this target must run. With this option
# qemu's SVE loads fault in the last page of the dynamic loader, so SVE is off. The test of forks is here because qemu 10
# aborts when a forked child starts a thread.
WITH_64K_PAGES := QEMU=$(abspath $(ARM)/debian/usr/bin/qemu-aarch64-static) QEMU_PAGESIZE=65536 SVE=sve=off,sme=off \
    SYSROOT=$(abspath $(ARM)/debian/usr/aarch64-linux-gnu)
test-aarch64-64k: aarch64-wheel debug-build $(ARM)/debian/installed
	$(WITH_64K_PAGES) $(ARM_PYTEST) -n 2 tests/tools/aarch64 -k 'not demo and not wheel'
	$(WITH_64K_PAGES) $(ARM_PYTEST) tests/e2e/test_entry_points.py::test_children_forked_before_cuda_start_afresh

# The debug build of the wheel, installed with NVIDIA's nvdisasm for Arm.
aarch64-wheel: $(ARM)/installed .tools/wheel/installed
	rm -rf $(ARM_OUT)/dist $(ARM_OUT)/installed
	export $(WITH_ARM_RUST) && \
	    $(call BUILD_WHEEL,--profile dev --target $(ARM_TARGET) --target-dir $(ARM_OUT)/wheel --out $(ARM_OUT)/dist)
	$(ARM_PIP) --target $(ARM_OUT)/installed $(ARM_OUT)/dist/*.whl $$(grep '^nvidia-cuda-nvdisasm=' tests/requirements.txt)

$(ARM)/installed: $(ARM)/cross/compilers $(ARM)/cupti/installed $(ARM_PYTHONS) | fixtures
	touch $@

$(ARM)/cross/compilers:
	$(MICROMAMBA) create --yes --quiet --prefix $(abspath $(@D)) --channel conda-forge $(ARM_PACKAGES)
	cp $(@D)/lib/gcc/aarch64-conda-linux-gnu/*/lib*.so.[16] $(@D)/aarch64-conda-linux-gnu/sysroot/lib64
	mkdir $@
	ln -s ../bin/aarch64-conda-linux-gnu-gcc $@/cc
	ln -s ../bin/aarch64-conda-linux-gnu-g++ $@/g++

$(ARM)/cupti/installed: tests/cupti-releases.txt | $(VENV)/installed
	for wheel in $(ARM_CUPTI); do \
	    test -d $(@D)/$${wheel#*==} || $(ARM_PIP) --no-deps --target $(@D)/$${wheel#*==} $$wheel || exit 1; \
	done
	touch $@

$(ARM)/pythons/%:
	$(MICROMAMBA) create --yes --quiet --platform linux-aarch64 --prefix $(abspath $@) --channel conda-forge \
	    python=$(filter $*.%,$(ARM_PYTHON_RELEASES))

# The packages are only unpacked. Installing qemu's would change how the whole machine starts programs.
$(ARM)/debian/installed:
	mkdir -p $(@D)
	cd $(@D) && apt-get download 'qemu-user-static=1:7.2+*' 'libc6-arm64-cross=2.36-*' 'libgcc-s1-arm64-cross=12.*' && \
	    for package in *.deb; do dpkg --extract $$package . && rm $$package || exit 1; done
	find $(@D)/usr/bin -name 'qemu-*' ! -name qemu-aarch64-static -delete
	touch $@
