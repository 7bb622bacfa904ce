"""The time and the peak memory of the commands that read every single event, on captures of two sizes.

Usage: events.py PATH_OF_PPING PATH_OF_SERVING_CAPTURE [MILLIONS_OF_KERNELS...]. The default sizes are 5 and 50 million
kernels. The Chrome export, of 500 bytes per kernel, is thrown away; SQLite needs 90 bytes of disk per kernel.
"""

import csv
import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import duckdb
from imports import Run, measure
from rig import verdict

MOST_MB = 200
KERNELS_PER_STEP = 4000
# SQLite and DuckDB both run these, and must give the same answers.
QUESTIONS = {
    "filter": "SELECT count(*), sum(own_time_ns) FROM kernels WHERE class = 'gemm'",
    "GROUP BY": "SELECT name, count(*), sum(own_time_ns) FROM kernels GROUP BY name ORDER BY 3 DESC, 1",
    "top 10": "SELECT label, duration_ns FROM kernels ORDER BY duration_ns DESC, label LIMIT 10",
    "ORDER BY": "SELECT max(next - start_ns) FROM "
    "(SELECT start_ns, lead(start_ns) OVER (PARTITION BY pid ORDER BY start_ns) AS next FROM kernels)",
    "join": "SELECT s.phase, count(*), sum(k.own_time_ns) FROM kernels k JOIN steps s USING (pid, step) "
    "GROUP BY 1 ORDER BY 1",
}
DUCKDB = """
import duckdb, json, sys
for table in "kernels", "steps":
    duckdb.sql(f"CREATE VIEW {table} AS FROM '{sys.argv[1]}/{table}/**/*.parquet'")
duckdb.sql("SET enable_progress_bar = false")
print(json.dumps(duckdb.sql(sys.argv[2]).fetchall()))
"""


def check(what: str, found: object, expected: object) -> None:
    if found != expected:
        sys.exit(f"{what}: found {found}, expected {expected}")


def show(name: str, kernels: int, done: Run, is_ours: bool = True) -> str:
    judged = verdict(done.peak_mb < MOST_MB, f"{MOST_MB} MB") if is_ours else ""
    print(f"{name:<28}{kernels:>12,}{done.wall:9.1f}{done.cpu:9.1f}{done.peak_mb:9.0f}  {judged}", flush=True)
    return done.output


def measure_queries(pping: Path, capture: Path, kernels: int) -> None:
    """DuckDB reads the Parquet export, whose time is not included."""

    def ask(name: str, sql: str) -> list[list[object]]:
        done = measure(pping, "query", capture, "--format", "json", "--sql", sql, runs=1)
        return [list(row.values()) for row in json.loads(show(f"query: {name}", kernels, done))]

    answers = {}
    for name, sql in QUESTIONS.items():
        answers[name] = ask(name, sql)
        theirs = measure(sys.executable, "-c", DUCKDB, capture.with_name("fleet"), sql, runs=1)
        check(name, answers[name], json.loads(show("  DuckDB", kernels, theirs, is_ours=False)))
    totals = "SELECT name, sum(launches), sum(own_time_ns) FROM kernel_totals GROUP BY name ORDER BY 3 DESC, 1"
    check("kernel_totals", ask("kernel_totals", totals), answers["GROUP BY"])
    every_row = "SELECT label, start_ns, duration_ns FROM kernels ORDER BY duration_ns"
    script = 'exec "$0" query "$1" --format csv --sql "$2" > /dev/null'
    show("query: all rows, sorted", kernels, measure("sh", "-c", script, pping, capture, every_row, runs=1))


def measure_commands(pping: Path, capture: Path, kernels: int) -> None:
    def run(name: str, *flags: str | Path) -> str:
        return show(name, kernels, measure(pping, *name.split(), capture, *flags, runs=1))

    table = run("stats", "--format", "csv").partition("# cuda_gpu_kern_sum\n")[2].partition("\n\n")[0]
    check("stats", sum(int(row["Instances"]) for row in csv.DictReader(table.splitlines())), kernels)
    # There are 60 requests at first, and one more in every eighth step after the first.
    check("requests", json.loads(run("requests", "--json"))["requests"], 60 + (kernels // KERNELS_PER_STEP - 1) // 8)
    story = json.loads(run("requests --id request-100", "--json"))["capture"]
    check("a request's kernels", sum(kernel["launches"] for kernel in story["kernels"]), 480 * KERNELS_PER_STEP)
    run("export --format chrome", "-o", "/dev/null")
    run("export --format sqlite", "-o", capture.with_name("out.sqlite"))
    run("export --format parquet", "-o", capture.with_name("fleet"))


def check_exports(folder: Path, kernels: int) -> None:
    with closing(sqlite3.connect(folder / "out.sqlite")) as database:
        check("SQLite", database.execute("SELECT count(*) FROM CUPTI_ACTIVITY_KIND_KERNEL").fetchone(), (kernels,))
    query = f"SELECT count(*) FROM '{folder}/fleet/kernels/**/*.parquet'"
    check("Parquet", duckdb.connect().execute(query).fetchall(), [(kernels,)])


def measure_processes(pping: Path, folder: Path) -> None:
    for processes in (4000, 8000, 16000):
        call = {"ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "tid": 1, "ts": 1, "dur": 1}
        kernel = {"ph": "X", "cat": "kernel", "name": "gemm", "pid": 0, "tid": 7, "ts": 3, "dur": 1}
        events = [
            event | {"args": {"correlation": pid, "device": 0, "stream": 7}}
            for pid in range(1, processes + 1)
            for event in (call | {"pid": pid}, kernel)
        ]
        (trace := folder / "trace.json").write_text(json.dumps({"traceEvents": events}))
        done = measure(pping, "export", "--format", "chrome", trace, "-o", "/dev/null")
        print(f"the Chrome export of {processes:>6,} processes{done.cpu:7.2f} s of CPU")


def main(pping: Path, generator: Path, sizes: list[int]) -> None:
    print(f"{'':28}{'kernels':>12}{'wall s':>9}{'CPU s':>9}{'peak MB':>9}")
    with tempfile.TemporaryDirectory() as scratch:
        for kernels in sizes:
            measure(generator, capture := Path(scratch, str(kernels), "capture"), str(kernels), runs=1)
            measure_commands(pping, capture, kernels)
            measure_queries(pping, capture, kernels)
        # Only now, since a child's peak memory starts from its parent's.
        for kernels in sizes:
            check_exports(Path(scratch, str(kernels)), kernels)
        measure_processes(pping, Path(scratch))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), [int(millions) * 10**6 for millions in sys.argv[3:] or ["5", "50"]])
