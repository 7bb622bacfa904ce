"""Reads the commands of the README and the guide, with the output that they quote."""

import re
from dataclasses import dataclass, field

from harness import ROOT

#: The quoted tables have the left columns of a terminal this wide, in which no cell is shortened.
TERMINAL = {"COLUMNS": "200", "TZ": "UTC"}
NUMBER = re.compile(r"\d[\d,.:-]*(?: (?:ns|us|ms|s|min)\b)?")


@dataclass
class Example:
    command: str
    quoted: list[str] = field(default_factory=list)

    def lines_missing_from(self, output):
        """Real recordings must give the quoted figures. A simulated run depends on the host, so any figure will do."""

        def normalized(text):
            return " ".join((NUMBER.sub("#", text) if output.startswith("SIMULATED") else text).split())

        whole = normalized(output)
        return [line for line in self.quoted if normalized(line) not in whole]


def examples(page):
    """In a `console` block, commands begin with `$ ` and `...` stands for omitted output. `sh` has only commands."""
    found = []
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S):
        assert language in ("console", "sh"), f"{page} has a block that would not be run:\n{block}"
        for line in block.splitlines():
            if language == "sh" or line.startswith("$ "):
                found.append(Example(re.sub(r"\s+# .*", "", line.removeprefix("$ "))))
            elif line.strip() not in ("", "..."):
                found[-1].quoted.append(line)
    return found


def reads_vllm_capture(example):
    """Whether the quoted output is real vLLM's, which only `tests/engine` can check."""
    return example.command.startswith("pping ") and example.command.split()[2:3] == ["capture"]
