"""Runs `pping` and small engines in a test's own directory."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".tools"
PROGRAMS = Path(__file__).parent / "programs"
# It must be for the same processor as the binary under test.
ENGINE_PYTHON = os.environ.get("PPING_TEST_ENGINE_PYTHON", sys.executable)

SAXPY_SAMPLES = {
    "0xd0": {"long_scoreboard": 40, "long_scoreboard_not_issued": 31, "selected": 2},
    "0x10": {"wait": 5, "not_selected": 3},
}
KERNELS = {
    "saxpy": {"duration_ns": 12_000, "samples": SAXPY_SAMPLES},
    "reduce": {"duration_ns": 3_000, "samples": {"0x100": {"barrier": 9, "selected": 1}}},
}
SAMPLES_PER_LAUNCH = {"saxpy": 50, "reduce": 10, "scale": 0}
NS_PER_LAUNCH = {"saxpy": 12_000, "reduce": 3_000, "scale": 1_000}


def missing(what):
    if os.environ.get("PPING_REQUIRE_TOOLS") == "1":
        pytest.fail(f"{what} is missing")
    pytest.skip(f"{what} is missing; `make test` provides it")


def tool(pattern):
    return next(TOOLS.glob(pattern), None) or missing(f".tools/{pattern}")


def nvidia_tool(name):
    return tool(f"venv/lib/*/site-packages/nvidia/cu13/bin/{name}")


def cubin(name="basic.sm_90"):
    return tool(f"cubins/{name}.cubin")


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def kernels(report):
    return {kernel["name"]: kernel for kernel in report["kernels"]}


def notes(report):
    return "\n".join(report["source"]["notes"])


def assert_exact(report, launches, modes=("sample", "trace")):
    """The report is the profile times the launches, and nothing was lost."""
    assert report["source"]["modes"] == list(modes)
    assert {name: row["launches"] for name, row in kernels(report).items()} == launches
    for name, row in kernels(report).items():
        total_ns = row["time_ns"] and row["time_ns"]["total"]
        assert total_ns == (launches[name] * NS_PER_LAUNCH[name] if "trace" in modes else None)
        assert row["samples"] == (launches[name] * SAMPLES_PER_LAUNCH[name] if "sample" in modes else None)
    assert [report["loss"][what] for what in ("records", "samples", "stacks")] == [0, 0, 0]


class Pping:
    def __init__(self, binary, runtime_dir, folder):
        self.binary, self.folder = binary, folder
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PPING_", "CUDA_"))}
        self.env = inherited | {"PPING_RUNTIME_DIR": str(runtime_dir), "PYTHONPATH": str(PROGRAMS), "COLUMNS": "140"}
        self.started = []

    def __call__(self, *args, env=None, status=0, timeout=120, **options):
        """Runs the binary to its end. `status=None` accepts any."""
        result = subprocess.run(
            [self.binary, *map(str, args)],
            **{"cwd": self.folder, "text": True, "capture_output": True, "stdin": subprocess.DEVNULL} | options,
            env=self.env | (env or {}),
            timeout=timeout,
        )
        assert "stand-in violation" not in result.stderr and "panicked" not in result.stderr, result.stderr
        assert status is None or result.returncode == status, result.stderr
        return result

    def profile(self, **keys):
        path = self.folder / "profile.json"
        path.write_text(json.dumps({"kernels": KERNELS} | keys))
        return path

    def script(self, body, name="engine.py"):
        """An engine with `gpu`, the basic cubin's `module`, and its three kernels at hand."""
        prelude = f"import os, sys, time\nimport gpu\nmodule = gpu.start({str(cubin())!r})\n"
        prelude += "saxpy, reduce, scale = map(module.function, ['saxpy', 'reduce', 'scale'])\n"
        (self.folder / name).write_text(prelude + textwrap.dedent(body))
        return [ENGINE_PYTHON, self.folder / name]

    def run(self, body, *flags, env=None, status=0, sass=False, **profile):
        """Profiles a script, or a command, into `capture`. Returns the report."""
        command = self.script(body) if isinstance(body, str) else body
        # nvdisasm takes most of a second, so only the tests that look at SASS get it.
        env = {"PPING_NVDISASM": str(nvidia_tool("nvdisasm")) if sass else "/no/nvdisasm"} | (env or {})
        flags = ["-o", "capture", "--simulate", self.profile(**profile), *flags]
        self.last = self("run", *flags, "--", *command, env=env, status=status)
        return self.report()

    def report(self, *flags, capture="capture"):
        def refuse(constant):
            raise AssertionError(f"{constant} in the report")

        return json.loads(self("report", capture, "--json", *flags).stdout, parse_constant=refuse)

    def start(self, command, env=None):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.started.append(subprocess.Popen(command, cwd=self.folder, env=self.env | (env or {}), **pipes))
        return self.started[-1]

    def collect(self, *flags, capture="capture"):
        command = [self.binary, "collect", "-o", capture, "--socket", self.folder / "socket", *flags]
        collector = self.start(command, {"PPING_NVDISASM": "/no/nvdisasm"})
        assert "collecting into" in collector.stderr.readline()
        return collector

    def complete(self, collector):
        collector.send_signal(signal.SIGTERM)
        assert collector.wait(60) == 0, collector.stderr.read()

    def injection(self, **profile):
        """The variables that profile a program without `pping run`."""
        return {
            "CUDA_INJECTION64_PATH": self("lib-path").stdout.strip(),
            "LD_LIBRARY_PATH": self("lib-path", "--standin").stdout.strip(),
            "PPING_SIMULATE": str(self.profile(**profile)),
            "PPING_SOCKET": str(self.folder / "socket"),
        }

    def engine(self, body, env=None, **profile):
        command = self.script(body) if isinstance(body, str) else body
        return Engine(self.start(command, self.injection(**profile) | (env or {})))

    def stop_all(self):
        for process in self.started:
            process.kill()
            process.wait()


class Engine:
    """A running script, which stops at each `gpu.pause()`."""

    def __init__(self, process):
        self.process = process

    def paused(self):
        assert self.process.stdout.readline() == "paused\n", self.process.stderr.read()

    def resume(self):
        self.process.stdin.write("\n")
        self.process.stdin.flush()

    def finish(self, status=0):
        """Returns its standard error."""
        self.stdout, stderr = self.process.communicate(timeout=120)
        assert self.process.returncode == status and "stand-in violation" not in stderr, stderr
        return stderr
