"""Follows the README and the guide command by command, and checks the manual's links."""

import lzma
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from harness import ROOT, nvidia_tool, wait_until
from manual import TERMINAL, Example, examples, reads_vllm_capture
from recordings import DATA
from scraping import DIRECT
from serving import STEPS, Server, install_engine

GUIDE = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/guide/*.md"))]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]

#: The files that the reader brings, and the real recordings from which the quoted output comes.
RECORDINGS = {
    "trace.json.gz": "traces/vllm-moe-rtx3090-graphs.json.gz",
    "before.json.gz": "traces/vllm-moe-rtx3090-graphs.json.gz",
    "after.json.gz": "traces/vllm-moe-rtx3090-graphs.json.gz",
    "prefill.json.gz": "traces/vllm-moe-b200-eager.json.gz",
    "ranks/0.json.gz": "traces/train-nccl-rank0.json.gz",
    "ranks/1.json.gz": "traces/train-nccl-rank1.json.gz",
    "run.sqlite": "nsys/h100-2gpu.sqlite.xz",
}
#: Commands that take minutes or need a network. Each has a file, and the text in it that does the same.
COVERED_ELSEWHERE = {
    "pip install .": ("tests/make/wheel.mk", "\ntest-wheel:"),
    "pip install triton": ("tests/requirements.txt", "\ntriton=="),
    "make demo": ("Makefile", "\ndemo:"),
    "make test": ("Makefile", "\ntest:"),
    "pping selftest -o results": ("tests/e2e/selftests.py", '"selftest"'),
}


class Reader:
    """A user's shell in a clone, with pping installed. The mock of vLLM stands in for the real one."""

    def __init__(self, pping, page):
        self.pping, self.job, self.server = pping, None, None
        install_engine(pping)
        pping.script("saxpy(10)", name="serve.py")
        (pping.folder / "examples").symlink_to(ROOT / "examples")
        (pping.folder / "bin/pping").symlink_to(pping.binary)
        launcher = (ROOT / "shim/wheel-data/scripts/pping-vllm").read_text().split("\n", 1)[1]
        self.install("pping-vllm", f"#!{sys.executable}\n{launcher}")
        self.install("python", f'#!/bin/sh\nexec {sys.executable} "$@"\n')
        pping.env |= TERMINAL | {
            "PPING_LISTEN": "127.0.0.1:0",
            "PPING_NVDISASM": str(nvidia_tool("nvdisasm")),
            "TRITON_CACHE_DIR": str(pping.folder / "triton-cache"),
            # A debug build soon spends the host sampler's share of a core, and could then miss a whole stall.
            "PPING_HOST_RATE": "100",
        }
        if "pping-vllm serve" not in (ROOT / page).read_text():
            del pping.env["PPING_SIMULATE"]

    def install(self, name, text):
        path = self.pping.folder / "bin" / name
        path.write_text(text)
        path.chmod(0o755)

    def lacks_recording(self, command):
        """Puts the recordings that the command reads in place, if this checkout has them."""
        for name, source in RECORDINGS.items():
            if Path(name).parts[0] in command.split():
                if not (DATA / source).exists():
                    return True
                target = self.pping.folder / name
                target.parent.mkdir(exist_ok=True)
                with (lzma.open if source.endswith(".xz") else open)(DATA / source, "rb") as file:
                    target.write_bytes(file.read())
        return False

    def follow(self, example):
        command = example.command
        in_foreground = ["sh", "-c", f"exec env {command.removesuffix('&')}"]
        if command in COVERED_ELSEWHERE:
            file, text = COVERED_ELSEWHERE[command]
            assert text in (ROOT / file).read_text()
        elif command.startswith("export "):
            name, value = command.removeprefix("export ").split("=")
            self.pping.env[name] = value.replace("$PWD", str(self.pping.folder))
        elif "pping-vllm serve" in command:
            self.server = Server(self.pping, launcher=in_foreground)
        elif command.startswith("vllm bench serve"):
            self.server.generate()
            wait_until(self.has_recorded_the_traffic, 90)
        elif command.startswith("pping serve"):
            self.open_dashboard(self.pping.start(in_foreground))
        elif command.endswith("&"):
            self.job = self.pping.start(in_foreground)
        elif command == "kill %1":
            self.job.terminate()
            self.job.communicate(timeout=120)
            self.job = None
        else:
            return self.run(Example(command) if reads_vllm_capture(example) else example)
        assert not example.quoted, f"the output of `{command}` would not be checked"

    def run(self, example):
        """While a job runs in the background, the reader asks again until the output is there."""
        deadline = time.monotonic() + 120
        while True:
            options = {"cwd": self.pping.folder, "env": self.pping.env, "capture_output": True, "text": True}
            done = subprocess.run(example.command, shell=True, stdin=subprocess.DEVNULL, timeout=120, **options)
            missing = example.lines_missing_from(done.stdout)
            if (done.returncode == 0 and not missing) or not self.job or time.monotonic() > deadline:
                break
            time.sleep(1)
        assert done.returncode == 0, f"{example.command}\n{done.stderr}"
        assert not missing, f"{example.command}\n{done.stdout}"

    def has_recorded_the_traffic(self):
        steps = self.pping.report()["steps"]
        return steps and steps["count"] == len(STEPS) and self.pping("requests", "capture", status=None).returncode == 0

    def open_dashboard(self, server):
        lines = iter(server.stderr.readline, "")
        address = next(found for line in lines if (found := re.search(r"http://127\.0\.0\.1:\d+/", line)))[0]
        with DIRECT.open(f"{address}api/v1/overview", timeout=120) as answer:
            assert answer.status == 200
        server.terminate()

    def stop(self):
        if self.server:
            self.server.stop()
        if self.job:
            self.follow(Example("kill %1"))


@pytest.mark.parametrize("page", GUIDE)
def test_the_commands_give_the_quoted_output(pping, page):
    reader, skipped = Reader(pping, page), []
    assert examples(page)
    try:
        for example in examples(page):
            if reader.lacks_recording(example.command):
                skipped.append(example.command)
            else:
                reader.follow(example)
    finally:
        reader.stop()
    if skipped:
        pytest.skip(f"the other commands passed, but {DATA} is not here for: {'; '.join(skipped)}")


def test_only_the_figures_of_a_simulated_run_may_differ():
    example = Example("pping report capture", ["decode  12.09 ms  28.2%"])
    assert not example.lines_missing_from("phase\ndecode 12.09 ms    28.2%  work")
    assert example.lines_missing_from("decode  12.10 ms  28.2%")
    assert not example.lines_missing_from("SIMULATED\ndecode  1.0 s  3.0%")
    assert example.lines_missing_from("SIMULATED\nprefill  12.09 ms  28.2%")


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them from the headings."""
    return {
        re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"(?m)^#+ (.+)", prose(page))
    }


def links(page):
    """The file and the anchor of each relative link."""
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_somewhere():
    broken = [
        f"{page.relative_to(ROOT)}: {target}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert set(ROOT.glob("docs/**/*.md")) - {index} <= {target for target, _ in links(index)}


def test_every_page_that_the_source_names_exists():
    sources = [entry for entry in ROOT.iterdir() if entry.name not in ("target", "dist") and entry.name[0] != "."]
    pattern = r"(^|[^[:alnum:]/]|\.\./)docs/[[:alnum:]/-]+\.(md|png)"
    found = subprocess.run(["grep", "-rIoE", pattern, *sources], capture_output=True, text=True).stdout.splitlines()
    assert found
    assert not [line for line in found if not (ROOT / line[line.rindex("docs/") :]).exists()]
