"""The output of real vLLM that the guide quotes. `tests/e2e/test_guide.py` runs the rest of that page."""

import pytest
from manual import TERMINAL, examples, reads_vllm_capture


@pytest.mark.cases("dense-warm")
def test_the_guide_quotes_what_a_real_engine_gives(served, monkeypatch):
    for name, value in TERMINAL.items():
        monkeypatch.setenv(name, value)
    readings = [example for example in examples("docs/guide/vllm.md") if reads_vllm_capture(example)]
    assert readings
    for example in readings:
        _, command, _, *flags = example.command.split()
        output = served.pping(command, *flags)
        assert not example.lines_missing_from(output), output
