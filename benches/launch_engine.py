"""The program that launch.py runs under each profiler. Prints each case's nanoseconds a call, and its launches."""

import ctypes
import json
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

BURSTS = 8
LAUNCHES = 16_000
REPLAYS = 16
NODES = 1_000
THREADS = 8
# A loop of launches is many times faster than any engine, so the collector gets time to catch up.
REST_SECONDS = 0.02

# Functions of an engine's size and with its length of names, since taking a stack checks both.
FILE = "/usr/local/lib/python3.12/dist-packages/engine/model_executor/layers/layer_{}.py"
BODY = "        size = len(sizes) + abs(size) * 2\n" * 10
SOURCE = f"class DecoderLayer:\n    def forward(self, size=1, sizes=()):\n{BODY}        return inner()\n"


def nested(inner: Callable[[], float], depth: int) -> Callable[[], float]:
    for layer in range(depth):
        scope: dict[str, Any] = {"inner": inner}
        exec(compile(SOURCE, FILE.format(layer), "exec"), scope)
        inner = scope["DecoderLayer"]().forward
    return inner


def on_threads(work: Callable[[], float]) -> float:
    with ThreadPoolExecutor(THREADS) as pool:
        times = [pool.submit(work) for _ in range(THREADS)]
    return statistics.mean(each.result() for each in times)


def best_burst(work: Callable[[], float]) -> float:
    times = []
    for _ in range(BURSTS):
        times.append(work())
        time.sleep(REST_SECONDS)
    return min(times)


def main(library: str, cubin: str, python_frames: str, native_frames: str) -> None:
    loops = ctypes.CDLL(library)
    loops.time_launches.restype = loops.time_replays.restype = ctypes.c_double
    loops.start(cubin.encode())
    # Each kernel has its own cases, which tells them apart in the report.
    cases: dict[str, Callable[[], float]] = {
        "one thread": partial(loops.time_launches, b"saxpy", LAUNCHES, 0),
        "threads": partial(on_threads, partial(loops.time_launches, b"saxpy", LAUNCHES // 2, 0)),
        "deep": nested(partial(loops.time_launches, b"reduce", LAUNCHES, int(native_frames)), int(python_frames)),
        "replay": partial(loops.time_replays, b"scale", REPLAYS, NODES),
    }
    per_burst = {"saxpy": LAUNCHES + THREADS * (LAUNCHES // 2), "reduce": LAUNCHES, "scale": REPLAYS * NODES}
    launches = {kernel: BURSTS * count for kernel, count in per_burst.items()}
    print(json.dumps({"ns": {name: best_burst(work) for name, work in cases.items()}, "launches": launches}))


if __name__ == "__main__":
    main(*sys.argv[1:])
