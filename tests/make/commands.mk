# Every command and HTTP route, on small and large inputs of each kind.

.PHONY: bench-commands

bench: bench-commands

# `make bench-commands KINDS=trace` selects among capture, trace, ranks, nsys and logs.
bench-commands: build fixtures
	cargo build --locked --quiet --release -p capture --example serving-capture
	$(VENV)/bin/python tests/benches/commands.py $(PPING) $(dir $(PPING))examples/serving-capture $(KINDS)
