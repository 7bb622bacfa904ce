"""Every command that reads files and every HTTP route, on each kind of input, at one size and at ten times that.

Usage: commands.py PATH_OF_PPING PATH_OF_SERVING_CAPTURE [KIND...]. Each row has the wall and CPU seconds of a whole
process, or of one request to a server that has not been asked it before. A row is marked if its CPU time grows much
faster than its input.
"""

import gzip
import json
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import quote

from import_files import write_export, write_trace
from imports import measure
from request_tables import write_inputs
from rig import Rig, Usage, rig

GROWTH = 10
# Sorting, and tables that outgrow the processor's cache, add a little.
TOO_STEEP = 1.5 * GROWTH
# Shorter times are mostly noise.
LEAST_SECONDS = 0.02
GROUPINGS = ["class", "module", "operator", "call-site", "line", "shape", "phase", "tokens", "position", "range"]
FORMATS = ["chrome", "pprof", "folded", "sqlite", "parquet", "html", "pping-lang"]
QUERY = "SELECT name, count(*), sum(duration_ns) FROM kernels GROUP BY name"
COMMANDS = [
    *(f"report IN {flags}" for flags in ["", "--json", "--brief", "--kernel _1", "--tree", "--timeline", "--steps"]),
    *(f"report IN --by {grouping}" for grouping in GROUPINGS),
    *(f"export IN --format {name} -o OUT" for name in FORMATS),
    f"query IN --sql '{QUERY}'",
    "stats IN",
    "diff --old IN --new IN",
]
CAPTURE_COMMANDS = ["report IN --host", "top IN --once", "requests IN", "requests IN -o OUT", "disassemble IN"]
LOG_COMMANDS = ["requests IN", "requests IN --json", "requests IN -o OUT", "requests IN --id ID"]
WITHOUT_INPUT = ["--help", "schema", "thresholds", "completions bash", "lib-path"]

Times = Iterator[tuple[str, float, float]]


def write_packed_trace(path: Path, size: int) -> None:
    write_trace(plain := path.with_name("plain.json"), size, python_calls=6)
    with plain.open("rb") as source, gzip.open(path, "wb", compresslevel=1) as packed:
        shutil.copyfileobj(source, packed)


def write_ranks(folder: Path, ranks: int) -> None:
    """Each rank has the same events, on a GPU of its own. One kernel in 60 is a collective."""
    folder.mkdir()
    write_trace(first := folder / "rank0.json", 2_000_000, graph_kernels=100)
    text = first.read_text().replace("void engine::kernel_7<0, float>", "ncclDevKernel_AllReduce_Sum_bf16_RING_LL")
    for rank in range(ranks):
        own = text.replace('"rank": 0, "world_size": 1', f'"rank": {rank}, "world_size": {ranks}')
        own = own.replace('"pid":70,', f'"pid":{70 + rank},').replace('"device":0,', f'"device":{rank},')
        (folder / f"rank{rank}.json").write_text(own)


def write_logs(folder: Path, requests: int) -> None:
    folder.mkdir()
    write_inputs(folder, requests)


def write_capture(path: Path, kernels: int) -> None:
    subprocess.run([sys.argv[2], path, str(kernels)], check=True, stdout=subprocess.DEVNULL)


# How to write each kind, and its smaller size.
KINDS: dict[str, tuple[Callable[[Path, int], object], int, str]] = {
    "capture": (write_capture, 200_000, "kernels"),
    "trace": (write_packed_trace, 15_000_000, "bytes unpacked"),
    "ranks": (write_ranks, 6, "ranks"),
    "nsys": (write_export, 20_000, "launches"),
    "logs": (write_logs, 20_000, "requests"),
}


def time_commands(bench: Rig, commands: list[str], **words: str) -> Times:
    words["OUT"] = str(out := bench.folder / "out")
    for command in commands:
        arguments = [words.get(word, word) for word in shlex.split(command)]
        run = measure(bench.pping, *arguments, runs=1)
        shutil.rmtree(out) if out.is_dir() else out.unlink(missing_ok=True)
        yield command.replace(" IN", "").replace(" -o OUT", " -o"), run.wall, run.cpu


def time_routes(bench: Rig, path: Path) -> Times:
    command: list[str | Path] = [bench.pping, "serve", path, "--listen", "127.0.0.1:0"]
    began = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            port = next(found[1] for line in server.stderr if (found := re.search(r"http://\S+:(\d+)/", line)))
            yield "serve, until it listens", time.perf_counter() - began, Usage.of(server.pid).cpu_seconds
            answers: dict[str, bytes] = {}
            for route in routes(answers):
                connection, before = HTTPConnection("127.0.0.1", int(port)), Usage.of(server.pid)
                connection.request("GET", route if route.startswith("/") else f"/api/v1/{route}")
                answer = connection.getresponse()
                answers[route], after = answer.read(), Usage.of(server.pid)
                if answer.status != 200:
                    sys.exit(f"{route} failed: {answers[route]!r}")
                name = re.sub(r"\?(name|id|old_to)=.*", "", route)
                yield f"GET {name}", after.at - before.at, after.cpu_seconds - before.cpu_seconds
        finally:
            server.terminate()


def routes(answers: dict[str, bytes]) -> Iterator[str]:
    """Later routes take their parameters from the answers to earlier ones."""
    # The metrics come first, or their first update would count for whichever route is asked at that time.
    yield from ["/metrics", "/", "/healthz", "inputs", "overview", "report", "series", "tree", "tree?host=true"]
    yield from ["requests", "report?by=operator", "report?by=position"]
    yield "kernel?name=" + quote(json.loads(answers["overview"])["kernels"][0]["name"])
    yield from (f"request?id={quote(row['id'])}" for row in json.loads(answers["requests"])["requests"][:1])
    middle = json.loads(answers["inputs"])["inputs"][0]["span"]["to_ns"] // 2
    yield from [f"diff?old_to={middle}ns&new_from={middle}ns", "timeline"]


def time_all(bench: Rig, kind: str, size: int) -> Times:
    (folder := bench.folder / "input").mkdir()
    # In a process of its own, or each command's process would begin with a copy of this one's memory.
    with ProcessPoolExecutor(1) as writer:
        writer.submit(KINDS[kind][0], path := folder / kind, size).result()
    if kind == "logs":
        with next(path.glob("logs_*")).open() as log:
            yield from time_commands(
                bench, LOG_COMMANDS, IN=str(path), ID=log.readline().split("request_id:")[1].strip()
            )
    else:
        yield from time_commands(bench, COMMANDS + CAPTURE_COMMANDS * (kind == "capture"), IN=str(path))
        yield from time_routes(bench, path)
    shutil.rmtree(folder)


def main(bench: Rig, kinds: list[str]) -> None:
    print(*(f"{name}: {wall:.3f} s" for name, wall, _ in time_commands(bench, WITHOUT_INPUT)), sep="; ")
    for kind in kinds:
        _, size, unit = KINDS[kind]
        print(f"\n{f'{kind}: {size:,} and {GROWTH * size:,} {unit}':<52}  wall s   CPU s  wall s   CPU s  growth")
        small = list(time_all(bench, kind, size))
        for (name, wall, cpu), (_, large_wall, large_cpu) in zip(
            small, time_all(bench, kind, GROWTH * size), strict=True
        ):
            growth = max(large_cpu, LEAST_SECONDS) / max(cpu, LEAST_SECONDS)
            mark = "  FASTER THAN ITS INPUT" if growth > TOO_STEEP else ""
            print(f"{name:<52.52}{wall:8.2f}{cpu:8.2f}{large_wall:8.2f}{large_cpu:8.2f}{growth:8.1f}{mark}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    with rig(sys.argv[1]) as made:
        main(made, sys.argv[3:] or list(KINDS))
