"""Completion in a real shell."""

import contextlib
import os
import pty
import re
import select
import subprocess

IN_EVERY_SHELL = {
    "pping re": {"report", "requests"},
    "pping report --t": {"--tree", "--timeline", "--top", "--thresholds", "--to", "--tokens"},
    "pping report capture --ti": {"--timeline"},
    "pping report capture --by c": {"class", "call-site"},
    "pping report capture --by=ca": {"--by=call-site"},
    "pping report --steps capture car": {"card.json"},
    "pping export capture --format p": {"pprof", "parquet", "pping-lang"},
    "pping query capture --s": {"--sql", "--salvage"},
    "pping query capture --format j": {"json"},
    "pping diff a b --phase d": {"decode"},
    "pping run --stacks o": {"on", "off"},
    "pping ctl ": {"start", "stop", "status", "graphs"},
    "pping ctl graphs ": {"nodes", "whole"},
    "pping run --simulate car": {"card.json"},
    "pping run -o ca": {"capture"},
    "pping run -o capture -- pping-test": {"pping-test-engine"},
    "pping run -- python car": {"card.json"},
}


def lay_out(folder):
    """Makes what there is to complete, and returns a shell's environment."""
    for name in "bin", "capture":
        (folder / name).mkdir()
    (folder / "card.json").touch()
    (folder / "bin/pping-test-engine").touch(0o755)
    env = {"PATH": f"{folder}/bin:{os.environ['PATH']}", "HOME": str(folder), "TERM": "dumb"}
    return env | {"HISTFILE": "", "INPUTRC": os.devnull}


@contextlib.contextmanager
def typing_into(pping, *shell):
    """The shell inserts all completions on a tab, and prints and clears its line on control-T."""
    ours, theirs = pty.openpty()
    options = dict.fromkeys(["stdin", "stdout", "stderr"], theirs) | {"env": lay_out(pping.folder)}
    pping.started.append(subprocess.Popen(shell, cwd=pping.folder, start_new_session=True, **options))
    os.close(theirs)

    def read_until(pattern):
        seen = ""
        while not (found := re.search(pattern, seen)):
            assert select.select([ours], [], [], 30)[0], seen
            seen += os.read(ours, 4096).decode()
        return found

    def complete(line):
        os.write(ours, f"{line}\t\x14".encode())
        # The prompt shows that the shell reads keys again.
        words = read_until(r"(?s)<<(.*)>>.*[$#] ")[1].split()
        return {word.rstrip("/") for word in words[line.count(" ") :]}

    read_until(r"[$#] ")
    yield complete
    os.close(ours)
