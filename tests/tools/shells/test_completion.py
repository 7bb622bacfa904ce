"""zsh and fish complete with the real scripts."""

import shutil
import subprocess

from completing import IN_EVERY_SHELL, lay_out, typing_into
from harness import missing

ZSHRC = r"""
PS1='$ '; fpath+=~/.zfunc; autoload -U compinit; compinit -uD
zstyle ':completion:*' completer _all_matches _complete
zstyle ':completion:*' insert true
show() { print "<<$BUFFER>>"; BUFFER=; zle reset-prompt }
zle -N show; bindkey -e '^T' show
"""


def test_zsh(pping):
    if not shutil.which("zsh"):
        missing("zsh")
    (pping.folder / ".zfunc").mkdir()
    (pping.folder / ".zfunc/_pping").write_text(pping("completions", "zsh").stdout)
    (pping.folder / ".zshrc").write_text(ZSHRC)
    with typing_into(pping, "zsh", "--no-globalrcs", "-i") as complete:
        # zsh offers a flag that takes a value together with its equals sign.
        offers = {line: {offer.removesuffix("=") for offer in complete(line)} for line in IN_EVERY_SHELL}
    assert offers == IN_EVERY_SHELL


def test_fish(pping):
    if not shutil.which("fish"):
        missing("fish")
    (pping.folder / "pping.fish").write_text(pping("completions", "fish").stdout)
    env = lay_out(pping.folder)

    def complete(line):
        fish = ["fish", "--no-config", "-c", "source pping.fish; complete -C $argv[1]", line]
        offers = subprocess.check_output(fish, cwd=pping.folder, env=env, text=True).splitlines()
        return {offer.split("\t")[0].rstrip("/") for offer in offers}

    assert {line: complete(line) for line in IN_EVERY_SHELL} == IN_EVERY_SHELL
