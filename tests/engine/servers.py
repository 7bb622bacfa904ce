"""Starts a real engine under the profiler, sends it requests, stops it, and keeps what it leaves.

The engines run on their default settings, with these differences from a GPU. A test plugin gives every request the same
token. `nvidia-smi` is a script. vLLM finds no nvcc, so it uses neither FlashInfer nor DeepGEMM, and PyTorch's symmetric
memory is not available. SGLang gets `FLASHINFER_USE_CUDA_NORM=1`, because its default norm is written in the CuTe DSL.
SGLang 1.0.1 is not run, because the kernel packages that it pins could not be installed from PyPI.
"""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from harness import ROOT, wait_until
from models import write_model

HOME = ROOT / "target/engine"
HERE = Path(__file__).parent
SIMULATE = HERE / "simulate"
PROFILE = HERE / "serving-profile.json"
START_SECONDS = 3600
LAUNCHERS = {"vllm": ["pping-vllm", "serve"], "sglang": ["pping", "run", "--", "sglang", "serve", "--model-path"]}
# Prompt and output tokens. The first is sent alone, and the others together.
REQUESTS = [(40, 12), (200, 20), (9, 20), (1, 6), (75, 1)]


@dataclass
class Case:
    model: str
    flags: list[str] = field(default_factory=list)
    ranks: int = 1
    engine: str = "vllm"
    # The name of its compile cache, which is kept between runs unless the case is cold.
    cache: str = "shared"
    is_cold: bool = False
    # The case that must have run at some time before, to fill the cache.
    warmed_by: str | None = None
    graphs: str = os.environ.get("PPING_GRAPHS", "auto")
    env: dict[str, str] = field(default_factory=dict)
    # The tokens of a request that comes before the others, and needs kernels that the engine has not compiled.
    unprepared_prompt: int | None = None

    @property
    def venv(self):
        return HOME / self.engine

    @property
    def cache_folder(self):
        return HOME / "caches" / f"{self.engine}-{self.cache}"

    def compiled(self):
        """The kernels and graphs in its cache."""
        files = [*self.cache_folder.rglob("*.cubin"), *self.cache_folder.rglob("fxgraph/*/*")]
        return {file.relative_to(self.cache_folder).as_posix() for file in files}


CASES = {
    "dense-cold": Case("llama", cache="dense", is_cold=True),
    "dense-warm": Case("llama", cache="dense", warmed_by="dense-cold"),
    "eager": Case("llama", ["--enforce-eager"]),
    # vLLM warms up with the sizes of its graphs, up to 512 tokens, and above that only with multiples of 16.
    "moe": Case("qwen3-moe", unprepared_prompt=601),
    # vLLM traces a Llama again at each start, but loads this model's whole compiled function.
    "moe-warm": Case("qwen3-moe", warmed_by="moe"),
    "moe-whole-graphs": Case("qwen3-moe", graphs="whole"),
    "quantized": Case("qwen3-fp8"),
    "two-ranks": Case("llama", ["--tensor-parallel-size", "2"], ranks=2),
    # Tuning its Triton kernels would compile sixty variants of them.
    "hybrid": Case("granite-hybrid", ["--enforce-eager"], env={"VLLM_TRITON_FORCE_FIRST_CONFIG": "1"}),
    "sglang": Case("llama", engine="sglang"),
}


class Run:
    """What a case left in its folder: `capture`, `log`, `report.json`, and the responses in `outcome.json`."""

    def __init__(self, name, folder=None):
        self.name, self.case, self.folder = name, CASES[name], HOME / "runs" / (folder or name)
        self.capture = self.folder / "capture"

    @property
    def is_complete(self):
        return (self.folder / "outcome.json").exists()

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    @cached_property
    def outcome(self):
        return json.loads((self.folder / "outcome.json").read_text())

    def pping(self, command, *flags):
        """The output of a command of the installed wheel on the capture."""
        done = subprocess.run(
            [self.case.venv / "bin/pping", command, self.capture, *flags], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def report_with(self, *flags):
        return json.loads(self.pping("report", "--json", *flags))

    @cached_property
    def report(self):
        text = self.pping("report", "--json")
        (self.folder / "report.json").write_text(text)
        return json.loads(text)

    @contextlib.contextmanager
    def running(self, **variables):
        """Gives the server and its port, once it is healthy."""
        case = self.case
        for folder in [self.folder, *[case.cache_folder] * case.is_cold]:
            shutil.rmtree(folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        self.compiled_before = case.compiled()
        model, port = write_model(case.model, HOME / "models" / case.model), free_port()
        command = [*LAUNCHERS[case.engine], model, "--load-format", "dummy", "--host", "127.0.0.1", "--port", str(port)]
        env = {name: value for name, value in os.environ.items() if not name.startswith(("CUDA_", "PYTHONPATH"))}
        env |= case.env | {
            "PPING_OUTPUT": str(self.capture),
            "PPING_GRAPHS": case.graphs,
            "ENGINE_CACHE": str(case.cache_folder),
            "PPING_SIMULATE": str(PROFILE),
        }
        env["PATH"] = f"{HERE / 'bin'}:{env['PATH']}"
        with (self.folder / "log").open("w") as log:
            server = subprocess.Popen(
                [SIMULATE, case.venv, *command, *case.flags],
                cwd=self.folder,
                env=env | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        try:
            self.wait_for_health(server, port)
            yield server, port
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)

    def serve(self):
        with self.running() as (server, port):
            if self.case.unprepared_prompt:
                self.send_unprepared_request(port)
            sent_at, responses = time.time(), send_requests(port)
            server.terminate()
            status = server.wait(120)
            wait_until(lambda: not self.report_with()["source"]["live"], 60)
        outcome = {"pid": server.pid, "status": status, "sent_at": sent_at, "responses": responses}
        outcome["compiled"] = sorted(self.case.compiled() - self.compiled_before)
        (self.folder / "outcome.json").write_text(json.dumps(outcome))

    def send_unprepared_request(self, port):
        """What Triton compiles for it is taken out of the cache again, so that the next run compiles it too."""
        compiled_before = self.case.compiled()
        prompt = " ".join(f"w{id}" for id in range(3000, 3000 + self.case.unprepared_prompt))
        try:
            fetch(port, "/v1/completions", {"prompt": prompt, "max_tokens": 1})
        finally:
            for file in self.case.compiled() - compiled_before:
                shutil.rmtree((self.case.cache_folder / file).parent)

    def wait_for_health(self, server, port):
        def is_healthy():
            assert server.poll() is None, f"the engine ended; {self.folder}/log ends with:\n{self.log[-6000:]}"
            try:
                return fetch(port, "/health") == ""
            except OSError:
                time.sleep(1)

        wait_until(is_healthy, START_SECONDS)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def fetch(port, path, body=None):
    data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", data, headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=600) as response:
        return response.read().decode()


def send_requests(port):
    def complete(index):
        # No two prompts start alike, so the prefix cache serves none.
        (prompt_tokens, output_tokens), first = REQUESTS[index], 100 + 300 * index
        prompt = " ".join(f"w{id}" for id in range(first, first + prompt_tokens))
        return json.loads(fetch(port, "/v1/completions", {"prompt": prompt, "max_tokens": output_tokens}))

    with ThreadPoolExecutor(len(REQUESTS)) as pool:
        return [complete(0), *pool.map(complete, range(1, len(REQUESTS)))]
