"""What the library adds to a launch, in CPU time of the launching thread, on the stand-in driver.

Usage: launch.py PATH_OF_PPING. Needs a C compiler, and the headers and cubins that `make test` puts in .tools.
The floor is a library that has CUPTI raise the same callbacks and write the same records, and ignores them. What
NVIDIA's own CUPTI adds to a launch is not measured here.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from launch_engine import NODES, THREADS

HERE = Path(__file__).resolve().parent
RUNS = 5
FRAMES_OF_EACH_KIND = 30
DEFAULT_DURATION_NS = 1_000

Times = dict[str, float]


def tool(pattern: str) -> Path:
    return next((HERE.parent / ".tools").glob(pattern), None) or sys.exit(
        f".tools/{pattern} is missing: run `make test`"
    )


class Bench:
    def __init__(self, pping: Path, folder: Path) -> None:
        self.pping, self.folder = pping, folder
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("PPING_", "CUDA_"))}
        self.env["PPING_RUNTIME_DIR"] = str(folder / "runtime")
        self.standin = Path(self.output(pping, "lib-path", "--standin").strip())
        self.loops = self.compile("launch_loops", "libcuda.so.1")
        self.floor = self.compile("launch_floor", "libcupti.so.13")
        self.profile = folder / "profile.json"
        self.profile.write_text("{}")
        self.added_frames = (0, 0)
        self.frames: Counter[str] = Counter()

    def output(self, *command: str | Path, **env: str) -> str:
        done = subprocess.run(command, env=self.env | env, capture_output=True, text=True)
        if done.returncode != 0 or "stand-in violation" in done.stderr:
            sys.exit(f"{command[0]} failed:\n{done.stderr}")
        return done.stdout

    def compile(self, name: str, needed: str) -> Path:
        headers = [f"-I{tool(f'{root}/nvidia/cu13/include')}" for root in ("venv/lib/*/site-packages", "cupti/13.0.*")]
        library = self.folder / f"{name}.so"
        self.output("cc", "-O2", "-shared", "-fPIC", *headers, HERE / f"{name}.c", self.standin / needed, "-o", library)
        return library

    def engine(self, *launcher: str | Path, **env: str) -> Any:
        arguments: list[str | Path] = [self.loops, tool("cubins/basic.sm_90.cubin"), *map(str, self.added_frames)]
        return json.loads(self.output(*launcher, sys.executable, HERE / "launch_engine.py", *arguments, **env))

    def without_pping(self, **env: str) -> Times:
        return dict(self.engine(LD_LIBRARY_PATH=str(self.standin), PPING_SIMULATE=str(self.profile), **env)["ns"])

    def with_pping(self, stacks: str) -> Times:
        """Also checks the report, and notes the frames that it shows for the deep stack."""
        capture = self.folder / "capture"
        result = self.engine(self.pping, "run", "-o", capture, "--simulate", self.profile, "--stacks", stacks, "--")
        report = json.loads((capture / "report.json").read_text())
        shutil.rmtree(capture)
        kernels = {kernel["name"]: kernel for kernel in report["kernels"]}
        assert not any(report["loss"].values()), report["loss"]
        for name, launches in result["launches"].items():
            totals = kernels[name]["launches"], kernels[name]["time_ns"]["total"]
            assert totals == (launches, launches * DEFAULT_DURATION_NS), (name, totals, launches)
        if stacks == "on":
            (site,) = kernels["reduce"]["call_sites"]
            self.frames = Counter(frame["kind"] for frame in site["frames"])
        return dict(result["ns"])

    def deepen_stack(self) -> None:
        """The interpreter brings frames of its own, so a first run counts them."""
        self.with_pping("on")
        python, native = (max(0, FRAMES_OF_EACH_KIND - self.frames[kind]) for kind in ("python", "native"))
        self.added_frames = python, native


def main(pping: str) -> None:
    with tempfile.TemporaryDirectory(prefix="pping-") as folder:
        bench = Bench(Path(pping).resolve(), Path(folder))
        bench.deepen_stack()
        setups: dict[str, Callable[[], Times]] = {
            "none": bench.without_pping,
            "floor": lambda: bench.without_pping(CUDA_INJECTION64_PATH=str(bench.floor)),
            "off": lambda: bench.with_pping("off"),
            "on": lambda: bench.with_pping("on"),
        }
        runs = [{name: measure() for name, measure in setups.items()} for _ in range(RUNS)]

    def show(label: str, case: str, stacks: str, target_ns: int | None) -> None:
        ours, floor, none = (min(run[setup][case] for run in runs) for setup in (stacks, "floor", "none"))
        added = ours - floor
        if target_ns is None:
            floors = sorted(run["floor"][case] for run in runs)
            verdict = f"no target; the floor's two best runs differ by {floors[1] - floors[0]:.0f}"
        elif added < 0:
            # Threads contend for the stand-in's lock, by an amount that varies from run to run.
            verdict = f"target {target_ns}: too noisy to tell"
        else:
            verdict = f"target {target_ns}: {'met' if added <= target_ns else 'MISSED'}"
        print(f"  {label}: {added:+.0f} ns ({verdict}); pping {ours:.0f}, floor {floor:.0f}, no profiler {none:.0f}")

    print(f"added to a launch over a do-nothing CUPTI client, on the stand-in, thread CPU time, best of {RUNS} runs")
    show("stacks off, 1 thread", "one thread", "off", 150)
    show(f"stacks off, {THREADS} threads on {len(os.sched_getaffinity(0))} cores", "threads", "off", 150)
    show(f"{bench.frames['python']} Python + {bench.frames['native']} native frames", "deep", "on", 2_000)
    show(f"replay of {NODES} nodes, stacks on", "replay", "on", None)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
