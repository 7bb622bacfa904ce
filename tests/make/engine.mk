# The stand-in CUDA runtime, and real engines on it. docs/internals/stand-in.md explains both.

# Cargo's profile for the runtime and for the wheel that the engines get. `dev` builds sooner.
ENGINE_PROFILE ?= release
ENGINE_BUILD := target/$(if $(filter dev,$(ENGINE_PROFILE)),debug,$(ENGINE_PROFILE))
STANDIN_RUNTIME := target/standin-runtime

.PHONY: standin-runtime debug-runtime

test-tools: $(STANDIN_RUNTIME)/kernels.cubin
test-e2e: debug-runtime
test-release: standin-runtime

debug-runtime: debug-build $(STANDIN_RUNTIME)/kernels.cubin
	install --strip target/debug/libstandin_runtime.so $(STANDIN_RUNTIME)/libcudart.so.13

# Built together with `pping`, so that their dependencies get the same features. The copy has the name of NVIDIA's
# runtime, by which call sites know framework code, and no more symbols than that has.
standin-runtime: $(STANDIN_RUNTIME)/kernels.cubin
	cargo build --locked --profile $(ENGINE_PROFILE) -p pping-cupti -p standin-runtime
	install --strip $(ENGINE_BUILD)/libstandin_runtime.so $(STANDIN_RUNTIME)/libcudart.so.13
	ln -sf $(abspath $(ENGINE_BUILD))/pping $(STANDIN_RUNTIME)/pping

$(STANDIN_RUNTIME)/kernels.cubin: tests/standin/runtime/kernels.h | $(VENV)/installed
	mkdir -p $(@D)
	$(CC) -E -P $< -o $(@D)/kernels.ptx
	$(VENV)/lib/python3*/site-packages/nvidia/cu13/bin/ptxas -arch=sm_90 $(@D)/kernels.ptx -o $@

# An engine's own environment holds gigabytes, and is kept. The small one in target/engine sees its packages, and is
# made again for each wheel.
ENGINES := .tools/engine
UV := $(ENGINES)/tools/bin/uv --quiet --system-certs

.PHONY: test-engine engine-wheel
.PRECIOUS: $(ENGINES)/%/installed

# `make test-engine CASES=moe` selects tests as `pytest -k` does, and `PPING_GRAPHS=whole` times every engine's graphs
# as wholes. The captures that are left are then opened in the dashboard. Needs micromamba and chromium.
test-engine: engine-wheel-vllm engine-wheel-sglang $(VENV)/installed .tools/browser/installed
	$(VENV)/bin/pytest tests/engine $(if $(CASES),-k '$(CASES)')
	PPING_BINARY=$(abspath target/engine/vllm/bin/pping) .tools/browser/bin/pytest tests/tools/browser/real_engine.py

engine-wheel: standin-runtime $(ENGINES)/tools/installed
	rm -f target/engine/*.whl
	$(ENGINES)/tools/bin/maturin build --quiet --profile $(ENGINE_PROFILE) --compatibility linux --auditwheel skip \
	    --out target/engine

engine-wheel-%: engine-wheel $(ENGINES)/%/installed
	$(UV) venv --clear --python $(ENGINES)/$*/bin/python target/engine/$*
	$(UV) pip install --python target/engine/$*/bin/python --constraint tests/requirements.txt target/engine/*.whl
	echo "import site; site.addsitedir('$$(realpath $(ENGINES)/$*/lib/python3*/site-packages)')" \
	    > $$(echo target/engine/$*/lib/python3*/site-packages)/engine.pth
	sed '1c #!$(abspath target/engine/$*/bin/python)' $(ENGINES)/$*/bin/$* > target/engine/$*/bin/$*
	chmod +x target/engine/$*/bin/$*
	ln -s $(abspath $(ENGINES)/$*/bin/ninja) target/engine/$*/bin/ninja
	mkdir -p $(ENGINES)/$*/standin
	ln -s $$(realpath $(ENGINES)/$*/standin) target/engine/$*/standin

$(ENGINES)/tools/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check $(filter maturin%,$(WHEEL_TOOLS)) uv==0.13.15
	touch $@

$(ENGINES)/%/installed: tests/engine/%.txt | $(ENGINES)/tools/installed
	$(UV) venv --allow-existing --python $(PYTHON) $(@D)
	UV_HTTP_TIMEOUT=600 $(UV) pip install --python $(@D)/bin/python -r $<
	touch $@

# SGLang's compilers look for a toolkit in the usual layout, which NVIDIA's wheels do not have. One of its kernels
# does not compile with GCC 12.
test-engine: $(ENGINES)/sglang/standin/cuda
$(ENGINES)/sglang/standin/cuda: | $(ENGINES)/sglang/installed
	$(MICROMAMBA) create --yes --quiet --prefix $(abspath $@)/gcc --channel conda-forge gxx=13
	mkdir $@/lib64
	ln -s ../gcc/lib/libstdc++.so.6 $@/lib64
	toolkit=$$(realpath $(ENGINES)/sglang/lib/python3*/site-packages/nvidia/cu13) && \
	    ln -s $$toolkit/bin $$toolkit/include $$toolkit/nvvm $@ && ln -s $$toolkit/lib/libcudart.so.13 $@/lib64/libcudart.so
