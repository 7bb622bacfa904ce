"""A serving load in real time, through the real library and `pping collect`, on the stand-in driver.

Usage: serving.py PATH_OF_PPING [SECONDS]. The 250 seconds that it takes by default make 100 million kernels.
The dashboard, the metrics and pping-lang's file are on, as under `pping-vllm`, and every node of a graph is timed.
Needs what `make test` puts in .tools. serving_engine.c describes the load.

Where the collector's CPU time goes: a quarter joins records, and over half digests and stores batches. No function
takes more than 8%. Much of the work is done for each key, which is a kernel at one call site, in one shape and one kind
of step. This load has a new key for every three events of a batch. Ids that outlive a batch would save under 5%, and
would need more memory.

Where its memory goes, after 42 seconds: 65 MB are summaries, 40 MB the digest, and up to 45 MB batches and waiting
launches. Making `report.json` adds about 75 MB for a moment.
"""

import json
import os
import statistics
import struct
import subprocess
import sys
import time
import zlib
from collections import Counter
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from rig import HERE, MEGABYTE, Rig, Usage, rig, tool, verdict

PROCESSES = 8
STEPS_PER_SECOND = 100
KERNELS_PER_STEP = 500
# A drain sees 48 to 64 of the kernels, each with this many rows.
SAMPLED_INSTRUCTIONS = 100
STALLS = {"selected": 1, "wait": 2, "long_scoreboard": 5, "long_scoreboard_not_issued": 4}
SAMPLES_PER_LAUNCH = SAMPLED_INSTRUCTIONS * 8
START_UPS = 15
REPORTS = 3


class Load:
    def __init__(self, rig: Rig) -> None:
        self.rig, self.capture, self.cubin = rig, rig.folder / "capture", rig.folder / "kernels.cubin"
        nvidia = tool("venv/lib/*/site-packages/nvidia/cu13/bin")
        rig.output(nvidia / "nvcc", "-cubin", "-arch=sm_90", "-lineinfo", HERE / "serving_kernels.cu", "-o", self.cubin)
        self.program = rig.compile("serving_engine", rig.standin / "libcuda.so.1", "-ldl")
        samples = {hex(16 * index): STALLS for index in range(SAMPLED_INSTRUCTIONS)}
        kernels = {
            f"op_{slot}_size_{size}": {"duration_ns": 4_000 + 900 * slot + 2_000 * size, "samples": samples}
            for slot in range(16)
            for size in range(4)
        }
        self.profile = rig.folder / "serving.json"
        self.profile.write_text(json.dumps({"device_count": PROCESSES, "kernels": kernels, "faults": ["jitter=10"]}))
        self.env = rig.engine_env | {"PPING_GRAPHS": "nodes"}

    def collector(self) -> "AbstractContextManager[int]":
        nvdisasm = tool("venv/lib/*/site-packages/nvidia/cu13/bin/nvdisasm")
        return self.rig.collector(self.capture, PPING_NVDISASM=str(nvdisasm))

    def engine(self, library: Path, steps: int, device: int = 0) -> "subprocess.Popen[str]":
        # The stand-in takes longer over a large profile than the library takes to start.
        profile = self.profile if steps else self.rig.profile
        env = self.env | {"CUDA_INJECTION64_PATH": str(library), "PPING_SIMULATE": str(profile)}
        return subprocess.Popen(
            [self.program, self.cubin, str(steps), str(device)], env=env, stdout=subprocess.PIPE, text=True
        )

    def start_up_ms(self, library: Path) -> float:
        return float(min(outcome(self.engine(library, 0))["start_ns"] for _ in range(START_UPS)) / 1e6)


def outcome(engine: "subprocess.Popen[str]") -> Any:
    printed, _ = engine.communicate()
    assert engine.returncode == 0
    return json.loads(printed)


def watch(pid: int, engines: "list[subprocess.Popen[str]]", seconds: int) -> list[Usage]:
    usage = [Usage.of(pid)]
    while any(engine.poll() is None for engine in engines):
        time.sleep(0.05)
        usage.append(Usage.of(pid))
        if sys.stderr.isatty():
            print(f"serving: {usage[-1].at - usage[0].at:.0f} of {seconds} s", end="\r", file=sys.stderr)
    return usage


def fastest(*command: str | Path) -> float:
    times = []
    for _ in range(REPORTS):
        began = time.perf_counter()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - began)
    return min(times)


def show_collector(usage: list[Usage], engine_cores: float, report: Any, sent: Counter[str]) -> None:
    elapsed = usage[-1].at - usage[0].at
    received = Counter({kernel["name"]: kernel["timed_launches"] for kernel in report["kernels"]})
    is_whole = received == sent and report["totals"]["samples"] == sent.total() * SAMPLES_PER_LAUNCH
    is_whole = is_whole and not any(report["loss"].values())
    print(f"  {sent.total() / 1e6:.0f} million kernels in {elapsed:.0f} s, {(sent - received).total()} of them lost")
    print(f"  every kernel and sample is in the report: {is_whole} ({verdict(is_whole, 'nothing lost')})")
    cores = (usage[-1].cpu_seconds - usage[0].cpu_seconds) / elapsed
    print(f"  the collector: {cores:.2f} cores ({verdict(cores <= 0.15, '0.15')}); the engines: {engine_cores:.2f}")
    peak = max(each.private_bytes for each in usage) / MEGABYTE
    fifths = [usage[len(usage) * part // 5 : len(usage) * (part + 1) // 5] for part in range(5)]
    medians = ", ".join(f"{statistics.median(u.private_bytes for u in fifth) / MEGABYTE:.0f}" for fifth in fifths)
    print(f"  its peak memory without the rings: {peak:.0f} MB ({verdict(peak <= 150, '150')})")
    print(f"  its median in each fifth of the run: {medians} MB")


def show_capture(load: Load, kernels: int) -> None:
    files = [path for path in load.capture.rglob("*.pping") if path.parent.name not in ("code", "spikes")]
    size = sum(path.stat().st_size for path in files) / kernels
    print(f"  on disk, samples and summaries included: {size:.1f} bytes a kernel ({verdict(size <= 8, '8')})")
    seconds, floor = fastest(load.rig.pping, "report", load.capture), fastest("cksum", *files)
    print(f"  pping report: {seconds:.2f} s ({verdict(seconds <= 0.5, '0.5')}); cksum of the files: {floor:.2f} s")


def stretch_to_a_week(capture: Path) -> int:
    """Leaves only copies of one summary, dated as retention leaves them. Returns their number."""
    summary = max((capture / "summaries").iterdir(), key=lambda path: path.stat().st_size).read_bytes()
    for path in [*capture.glob("events/*"), *capture.glob("summaries/*"), *capture.glob("rollups/*")]:
        path.unlink()
    (capture / "capture.json").write_text(json.dumps({"format": "pping.capture", "version": 1}))
    widths = [3600] * 143 + [600] * 132 + [60] * 110 + [10] * 60
    start, batch = (int(time.time()) - sum(widths)) // 3600 * 3600, 1
    for width in widths:
        last = batch + width - 1
        header = summary[:16] + struct.pack("<4Q", batch, last, start * 10**9, (start + width) * 10**9 - 1)
        header += summary[48:52]
        copy = header + struct.pack("<I", zlib.crc32(header)) + summary[56:]
        (capture / "summaries" / f"{batch:012}-{last:012}.pping").write_bytes(copy)
        start, batch = start + width, last + 1
    return len(widths)


def show_week(load: Load) -> None:
    count = stretch_to_a_week(load.capture)
    # A collector makes the roll-ups that it would have made during that week, one at a time.
    with load.collector():
        outcome(load.engine(load.rig.library, 1))
        known, changed_at = set[Path](), time.monotonic()
        while time.monotonic() - changed_at < 20 or not known:
            time.sleep(1)
            if (found := set(load.capture.glob("rollups/*.pping"))) != known:
                known, changed_at = found, time.monotonic()
    week, days = (fastest(load.rig.pping, "report", load.capture, *flags) for flags in ([], ["--last", "3d"]))
    print(
        f"  a week, as {count} summaries: {week:.2f} s ({verdict(week <= 2, '2')}); its last three days: {days:.2f} s"
    )


def show_library(load: Load, peak_bytes: int, floor_bytes: int, start_up_ms: float, floor_ms: float) -> None:
    print("the library, beside a do-nothing CUPTI client")
    added, floor = (peak_bytes - floor_bytes) / MEGABYTE, floor_bytes / MEGABYTE
    print(f"  peak memory under that load: {added:+.1f} MB ({verdict(added <= 32, '32')}); floor {floor:.1f}")
    added = start_up_ms - floor_ms
    print(f"  cuInit and the first context: {added:+.1f} ms ({verdict(added <= 10, '10')}); floor {floor_ms:.1f}")
    size, floor = (path.stat().st_size / MEGABYTE for path in (load.rig.library, load.rig.floor))
    print(f"  size: {size:.2f} MB ({verdict(size <= 1.5, '1.5')}); floor {floor:.2f}")


def main(pping: str, seconds: str = "250") -> None:
    with rig(pping) as bench:
        load, steps = Load(bench), int(seconds) * STEPS_PER_SECOND
        floor_bytes = outcome(load.engine(bench.floor, min(steps, 5 * STEPS_PER_SECOND)))["peak_bytes"]
        floor_ms = load.start_up_ms(bench.floor)
        with load.collector() as pid:
            start_up_ms = load.start_up_ms(bench.library)
            before = os.times()
            engines = [load.engine(bench.library, steps, device) for device in range(PROCESSES)]
            usage = watch(pid, engines, int(seconds))
            after, outcomes = os.times(), [outcome(engine) for engine in engines]
        sent = sum((Counter(each["launches"]) for each in outcomes), Counter[str]())
        assert sent.total() == PROCESSES * steps * KERNELS_PER_STEP
        engine_cores = (sum(after[2:4]) - sum(before[2:4])) / (after.elapsed - before.elapsed)

        print(f"{PROCESSES} processes on the stand-in, each {STEPS_PER_SECOND * KERNELS_PER_STEP:,} kernels a second")
        show_collector(usage, engine_cores, json.loads((load.capture / "report.json").read_text()), sent)
        show_capture(load, sent.total())
        show_week(load)
        show_library(load, max(each["peak_bytes"] for each in outcomes), floor_bytes, start_up_ms, floor_ms)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
