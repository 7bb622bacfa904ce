"""Runs a function in a fresh process that has the stand-in's profile, and finds NVIDIA's tools."""

import functools
import json
import os
import pickle
import signal
import subprocess
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import pytest

HERE = Path(__file__).parent
TOOLS = HERE.parents[2] / ".tools"
KERNELS = {
    "alpha": {
        "duration_ns": 12_000,
        "samples": {
            "0x10": {"long_scoreboard": 40, "long_scoreboard_not_issued": 31, "selected": 2},
            "48": {"wait": 3},
        },
    },
    "beta": {"duration_ns": 500, "samples": {"0x20": {"brand_new": 7}}},
}


def missing(what: str) -> NoReturn:
    if os.environ.get("PPING_REQUIRE_TOOLS") == "1":
        pytest.fail(f"{what} is missing")
    pytest.skip(f"{what} is missing; `make test` provides it")


def standin_dir() -> Path:
    return Path(os.environ.get("PPING_STANDIN_DIR") or missing("PPING_STANDIN_DIR"))


def tool(pattern: str) -> Path:
    return next(TOOLS.glob(pattern), None) or missing(f".tools/{pattern}")


def toolkit() -> Path:
    return tool("venv/lib/*/site-packages/nvidia/cu13")


@functools.cache
def assemble(architecture: str = "sm_90") -> tuple[bytes, str]:
    """The cubin of kernels.ptx, and what ptxas says about it."""
    with tempfile.NamedTemporaryFile() as output:
        command = [str(toolkit() / "bin/ptxas"), "-v", f"-arch={architecture}", str(HERE / "kernels.ptx")]
        done = subprocess.run([*command, "-o", output.name], check=True, capture_output=True, text=True)
        return Path(output.name).read_bytes(), done.stderr


@dataclass
class Outcome:
    value: Any
    stderr: str

    @property
    def rules(self) -> set[str]:
        """The rules that were broken. Nothing else may have been printed."""
        lines = self.stderr.splitlines()
        assert all(line.startswith("stand-in violation: ") for line in lines), self.stderr
        return {line.split()[2] for line in lines}


def attempt(scenario: Callable[[], Any], **profile: Any) -> Outcome:
    """The test process never loads the stand-in itself, so a fork of it starts from nothing."""
    standin_dir()
    assemble()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "profile.json").write_text(json.dumps({"kernels": KERNELS, **profile}))
        child = os.fork()
        if child == 0:
            os.dup2(os.open(folder / "stderr", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(60)
                os.environ["PPING_SIMULATE"] = str(folder / "profile.json")
                os.environ.pop("CUDA_INJECTION64_PATH", None)
                (folder / "value").write_bytes(pickle.dumps(scenario()))
                os._exit(0)
            except BaseException:
                os.write(2, traceback.format_exc().encode())
                os._exit(1)
        status = os.waitpid(child, 0)[1]
        stderr = (folder / "stderr").read_text()
        assert status == 0, stderr
        return Outcome(pickle.loads((folder / "value").read_bytes()), stderr)


def run(scenario: Callable[[], Any], **profile: Any) -> Any:
    """The value of a scenario that must break no rule."""
    outcome = attempt(scenario, **profile)
    assert outcome.stderr == ""
    return outcome.value
