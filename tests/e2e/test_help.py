"""Every command's help has examples that the real parser takes, and bash completes with the real script."""

import re
import shlex

import pytest
from completing import IN_EVERY_SHELL, typing_into

# Without what the shell does around a call.
CALL = re.compile(r"(?<![\w/-])pping(-vllm)? ((?:\"[^\"]*\"|[^|&>)\n])*)")
# With these, in an empty folder, each command gives up right after its arguments are parsed.
OBSTACLES = {
    "PATH": "",
    "PPING_SIMULATE": "absent.json",
    "PPING_SOCKET": "absent.sock",
    "PPING_RETAIN": "never",
    "PPING_TOKEN_FILE": "absent.token",
}


def commands(pping):
    listed = pping("--help").stdout.split("Commands:\n")[1].split("\n\n")[0]
    return [name for name in re.findall(r"^  (\S+)", listed, re.MULTILINE) if name != "help"]


def examples(text):
    _, lines = re.split(r"^Examples?:$", text, flags=re.MULTILINE)
    return [["vllm"] * bool(launcher) + shlex.split(words) for launcher, words in CALL.findall(lines)]


def is_refused(pping, words):
    return pping(*words, env=OBSTACLES, status=None).stderr.startswith("error:")


def test_each_command_has_examples_and_all_of_them_parse(pping):
    names, calls = commands(pping), examples(pping("--help").stdout)
    assert {"run", "vllm", "schema", "completions"} <= set(names) and calls
    for name in names:
        own = examples(pping("help", name).stdout)
        assert any(words[0] == name for words in own), name
        calls += own
    assert {words[1] for words in calls if words[0] == "ctl"} == {"start", "stop", "status", "graphs"}
    assert [words for words in sorted(set(map(tuple, calls))) if is_refused(pping, words)] == []
    assert is_refused(pping, ["report", "capture", "--by", "colour"]) and is_refused(pping, ["export", "capture"])


def test_the_self_tests_help_gives_the_question_of_each_experiment(pping):
    listed = dict(re.findall(r"^ +- (\w+): +(.+)$", pping("selftest", "--help").stdout, re.MULTILINE))
    refusal = pping("selftest", "--only", "nonsense", status=2).stderr
    assert list(listed) == re.findall(r"\w+", refusal.split("[possible values:")[1].split("]")[0])
    assert listed["durations"] == "Do kernel times agree with CUDA events?"


def test_the_launcher_gives_examples_and_leaves_the_help_to_vllm(pping):
    (pping.folder / "vllm").write_text('#!/bin/sh\necho "usage: vllm $*"\n')
    (pping.folder / "vllm").chmod(0o755)
    result = pping("vllm", "--help", env={"PATH": str(pping.folder)})
    assert result.stdout == "usage: vllm --help\n"
    assert examples(result.stderr) == examples(pping("help", "vllm").stdout)


@pytest.fixture
def complete(pping):
    (pping.folder / "rc").write_text(
        pping("completions", "bash").stdout
        + r"""bind '"\t": insert-completions'; bind -x '"\C-t": echo "<<$READLINE_LINE>>"; READLINE_LINE='"""
    )
    with typing_into(pping, "bash", "--rcfile", "rc", "-i") as complete:
        yield complete


def test_bash_completes_commands_flags_choices_and_paths(pping, complete):
    assert complete("pping ") == {*commands(pping), "help"}
    assert {line: complete(line) for line in IN_EVERY_SHELL} == IN_EVERY_SHELL
    assert complete("pping diff a b --phase decode,m") == {"decode,mixed"}
    assert complete("pping stats capture --report=nvtx_sum,os") == {"--report=nvtx_sum,osrt_sum"}
    assert complete("pping report ") == {"bin", "capture", "card.json", "rc"}
    assert complete("pping report capture --kernel ca") == {"ca"}
    assert complete("pping collect --b") == {"--b"}


def test_the_offered_modes_and_phases_are_those_that_the_parser_takes(pping, complete):
    modes, phases = complete("pping run --mode "), complete("pping report capture --phase ")
    assert (len(modes), len(phases)) == (4, 6)
    assert not any(is_refused(pping, ["run", "--mode", mode, "--", "absent"]) for mode in modes)
    assert not is_refused(pping, ["report", "capture", "--phase", ",".join(phases)])
