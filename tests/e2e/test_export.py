"""`pping export`. DuckDB reads here; the other real readers are in tests/tools/readers."""

import json
import os
import sqlite3
import stat
from collections import Counter
from decimal import Decimal

import duckdb
import pytest
from exported import (
    BASE_NS,
    LAUNCHES,
    ODD_NAME,
    SAMPLES,
    SERVING,
    STALLS,
    TIMES,
    TRACE_TIMES,
    WORK,
    export,
    launch,
    read_json,
    write_trace,
)
from harness import kernels
from recordings import recording


def kernel_table(report):
    return {name: (row["launches"], row["time_ns"]) for name, row in kernels(report).items()}


def folded(pping, *arguments):
    lines = pping("export", *arguments, "--format", "folded", "-o", "-").stdout.splitlines()
    stacks = {tuple(stack.split(";")): int(weight) for stack, weight in (line.rsplit(" ", 1) for line in lines)}
    assert len(stacks) == len(lines)
    return stacks


def under(stacks, *wanted):
    return sum(weight for stack, weight in stacks.items() if all(any(w in frame for frame in stack) for w in wanted))


def table(folder, name, select):
    return duckdb.sql(select.format(f"read_parquet('{folder}/{name}/**/*.parquet', hive_partitioning=1)")).fetchall()


def test_a_capture_comes_back_from_chrome_json_and_sqlite(pping):
    report = pping.run(WORK)
    for format, name in [("chrome", "out.json.gz"), ("sqlite", "out.sqlite")]:
        export(pping, format, name)
        assert pping.last.stdout == "" and "SIMULATED" in pping.last.stderr and f"wrote {name}" in pping.last.stderr
        again = pping.report(capture=name)
        assert kernel_table(again) == kernel_table(report)
        assert again["transfers"] == report["transfers"] != []
        assert again["source"]["kind"] == "simulated"
        assert again["devices"][0]["name"] == report["devices"][0]["name"]
        assert kernels(again)["saxpy"]["occupancy"] == kernels(report)["saxpy"]["occupancy"]

    events = read_json(pping.folder / "out.json.gz")["traceEvents"]
    launches = Counter((event["name"], event["dur"]) for event in events if event.get("cat") == "cuda_driver")
    assert launches == {("cuLaunchKernel (not timed)", 0): 35, ("cuGraphLaunch (not timed)", 0): 100}
    stalls = sum((Counter(event["args"]) for event in events if event["name"] == "PC samples"), Counter())
    assert stalls == STALLS
    saxpy = next(event["args"] for event in events if event["name"] == "saxpy")
    assert (saxpy["grid"], saxpy["block"]) == ([1, 1, 1], [128, 1, 1])
    # No call was timed, so nsys is given none to add up.
    names = {name for (name,) in sqlite3.connect(pping.folder / "out.sqlite").execute("SELECT name FROM sqlite_master")}
    assert "CUPTI_ACTIVITY_KIND_RUNTIME" not in names


def test_ranks_with_one_pid_stay_apart_and_keep_every_nanosecond(pping):
    inputs = [write_trace(pping.folder / f"{rank}.json", f"node{rank}", rank) for rank in (0, 1)]
    trace = json.loads(export(pping, "chrome", "out.json", *inputs).read_text(), parse_float=Decimal)
    first = [event for event in trace["traceEvents"] if event["name"] == "first"]
    times = {(trace["baseTimeNanoseconds"] + event["ts"] * 1000 - BASE_NS, event["dur"] * 1000) for event in first}
    assert times == {(110_001, 10_003), (215_000, 20_000)}
    assert len({event["args"]["process"] for event in first}) == len({event["pid"] for event in first}) == 2

    for rank in ("0", "1"):
        before, after = (
            pping.report("--rank", rank, capture=inputs[int(rank)]),
            pping.report("--rank", rank, capture="out.json"),
        )
        assert {name: row[1]["total"] for name, row in kernel_table(after).items()} == TRACE_TIMES
        assert kernels(after)["first"]["call_sites"] == kernels(before)["first"]["call_sites"]
        assert after["steps"]["phases"] == before["steps"]["phases"] and after["steps"]["count"] == 2
    export(pping, "chrome", "decode.json", *inputs, "--phase", "decode", "--rank", "1")
    assert {name: row[0] for name, row in kernel_table(pping.report(capture="decode.json")).items()} == {
        "first": 1,
        ODD_NAME: 1,
    }


@pytest.mark.parametrize("name", ["vllm-rocm-decode-graph", "vllm-moe-b200-eager", "train-nccl-rank0"])
def test_a_real_trace_comes_back_from_chrome_json(pping, name):
    trace = recording(f"traces/{name}.json.gz")
    before, after = pping.report(capture=trace), pping.report(capture=export(pping, "chrome", "out.json", trace))
    for key in ("kernels", "transfers", "steps"):
        assert after[key] == before[key]


def test_steps_are_exported_and_startup_only_when_asked_for(pping):
    report = pping.run(SERVING, "--record", "api")
    again = pping.report(capture=export(pping, "chrome", "out.json"))
    assert "--include-startup" in pping.last.stderr
    assert {name: row[0] for name, row in kernel_table(again).items()} == {"saxpy": 2, "reduce": 12}
    assert kernel_table(again) == kernel_table(report)
    loads = [(step["phase"], step["launches"]) for step in again["steps"]["each"]]
    assert loads == [("prefill", 2)] + [("decode", 3)] * 4
    assert under(folded(pping, "capture"), "scale") == 0
    assert under(folded(pping, "capture", "--include-startup"), "scale") == 5_000

    fleet = export(pping, "parquet", "fleet", "capture", "--include-startup")
    assert "--include-startup" not in pping.last.stderr
    rows = table(fleet, "kernels", "SELECT phase, name, range, count(DISTINCT step), count(*) FROM {} GROUP BY ALL")
    assert set(rows) == {
        ("startup", "scale", None, 0, 5),
        ("prefill", "saxpy", "attention", 1, 2),
        ("decode", "reduce", "layer", 4, 12),
    }
    assert table(fleet, "steps", "SELECT sum(decode_tokens), sum(kernel_ns) FROM {}") == [(32, 2 * 12_000 + 12 * 3_000)]


def test_folded_stacks_add_up_by_site_line_and_stall(pping):
    report = pping.run(WORK)
    times, samples = folded(pping, "capture"), folded(pping, "capture", "--weight", "samples")
    assert {name: under(times, name) for name in TIMES} == TIMES and sum(times.values()) == sum(TIMES.values())
    assert {name: under(samples, name) for name in SAMPLES} == SAMPLES
    assert {
        stall: under(samples, f"({stall})") for stall in ("long_scoreboard", "selected", "wait")
    }.items() < STALLS.items()
    assert under(times, "eager, engine.py") == 30 * 12_000
    assert under(times, "captured, engine.py", "CUDA graph") == 100 * 18_000
    for line in kernels(report)["saxpy"]["lines"]:
        assert under(samples, "saxpy", f"basic.cu:{line['line']}") == line["samples"]
    assert under(folded(pping, "capture", "--weight", "launches"), "reduce") == 200

    assert {stack[0] for stack in times} == {"SIMULATED"}
    # saxpy ran from two sites in one drain. reduce ran from one, so that only its time is split. scale has no samples.
    assert under(samples, "estimate") == under(samples, "saxpy", "samples shared among launches") == 6_500
    assert under(times, "time split by samples") == TIMES["reduce"]
    assert under(times, "scale", "estimate") == 0


def test_stacks_of_an_import_keep_odd_names_in_one_frame(pping):
    trace = write_trace(pping.folder / "trace.json")
    stacks = folded(pping, trace)
    # `second` overlaps `first` by 1,005 ns, which is not its own time.
    assert sorted(stacks.values()) == [1, 5_007 - 1_005, 10_003, 20_000]
    assert stacks[("forward, model.py:7", "first")] == 10_003
    (odd,) = (stack for stack, weight in stacks.items() if weight == 1)
    assert len(odd) == 2 and odd[1].isprintable() and not odd[1].split()[-1].isdigit()
    refused = pping("export", trace, "--format", "folded", "--weight", "samples", "-o", "-", status=2)
    assert "no PC samples" in refused.stderr and refused.stdout == ""


def test_without_tracing_samples_are_the_weight_and_launches_are_drawn(pping):
    pping.run(WORK, "--mode", "sample")
    assert sum(folded(pping, "capture").values()) == sum(SAMPLES.values())
    events = read_json(export(pping, "chrome", "out.json"))["traceEvents"]
    assert "no timed kernels" in pping.last.stderr
    assert Counter(event["args"].get("label") for event in events if event["ph"] == "X")["saxpy"] == 30


def test_duckdb_reads_a_capture(pping):
    report = pping.run(WORK)
    fleet = export(pping, "parquet", "fleet")
    rows = table(fleet, "kernels", "SELECT name, count(*), sum(duration_ns), bool_and(simulated) FROM {} GROUP BY 1")
    assert {name: rest for name, *rest in rows} == {name: [LAUNCHES[name], TIMES[name], True] for name in TIMES}
    assert dict(table(fleet, "samples", "SELECT stall, sum(samples) FROM {} GROUP BY 1")) == STALLS
    hot = "SELECT line, sum(samples), sum(not_issued) FROM {} WHERE name = 'saxpy' AND pc = 208 GROUP BY 1"
    assert table(fleet, "samples", hot) == [(kernels(report)["saxpy"]["instructions"][0]["line"], 130 * 42, 130 * 31)]
    assert table(fleet, "transfers", "SELECT kind, bytes, host FROM {}") == [
        ("memset", 4096, report["environment"]["host"])
    ]
    assert table(fleet, "graph_launches", "SELECT count(*) FROM {}") == [(100,)]


def test_a_fleet_is_one_table_however_often_it_is_exported(pping):
    hosts = ["node1", "node2", "../../up/x=1"]
    inputs = [write_trace(pping.folder / f"{index}.json", host) for index, host in enumerate(hosts)]
    inputs.append(write_trace(pping.folder / "neighbour.json", "node1", rank=1))
    totals = "SELECT host, rank, count(*), sum(duration_ns) FROM {} GROUP BY ALL ORDER BY ALL"
    expected = sorted(
        (host, rank, 4, sum(TRACE_TIMES.values())) for host, rank in [*((host, 0) for host in hosts), ("node1", 1)]
    )
    # Windows that overlap, lie within each other, cover earlier ones, and repeat.
    for start, end in [(0, 105), (104, 206), (105, 107), (100, 999), (200, 999)]:
        for trace in inputs:
            fleet = export(
                pping, "parquet", "fleet", trace, "--from", BASE_NS + start * 1000, "--to", BASE_NS + end * 1000
            )
        assert table(fleet, "kernels", "SELECT count(*) - count(DISTINCT (host, rank, time_ns)) FROM {}") == [(0,)]
    assert table(fleet, "kernels", totals) == expected and "an earlier export" in pping.last.stderr
    for _ in range(2):
        export(pping, "parquet", "fleet", *inputs)
        assert table(fleet, "kernels", totals) == expected
    steps = "SELECT DISTINCT step, phase, prefill_tokens, decode_tokens, date::TEXT FROM {} ORDER BY 1"
    assert table(fleet, "steps", steps) == [(1, "prefill", 12, 0, "2026-05-28"), (2, "decode", 0, 4, "2026-05-28")]
    assert table(fleet, "kernels", "SELECT DISTINCT name FROM {} WHERE duration_ns = 1") == [(ODD_NAME,)]
    assert {path.relative_to(fleet).parts[2] for path in fleet.rglob("*") if path.is_file()} == {
        "host=node1",
        "host=node2",
        "host=..%2F..%2Fup%2Fx%3D1",
    }


def test_parquet_is_split_by_day_and_into_bounded_row_groups(pping):
    tomorrow = launch("late", 9, 86_400e6, 86_400e6 + 5, 1)
    many = [{"ph": "X", "cat": "kernel", "name": "many", "ts": 300 + at, "dur": 1} for at in range(140_000)]
    fleet = export(pping, "parquet", "fleet", write_trace(pping.folder / "trace.json", more=tomorrow + many))
    days = table(fleet, "kernels", "SELECT date::TEXT, count(*) FROM {} GROUP BY 1 ORDER BY 1")
    assert days == [("2026-05-28", 140_004), ("2026-05-29", 1)]
    groups = duckdb.sql(f"SELECT max(row_group_num_rows) FROM parquet_metadata('{fleet}/kernels/**/*.parquet')")
    assert groups.fetchall() == [(131_072,)]


def test_pping_lang_gets_shares_in_its_own_terms(pping):
    pping.run(WORK)
    result = read_json(export(pping, "pping-lang", "result.json"))
    assert (result["available"], result["simulated"], result["period_log2"]) == (True, True, 16)
    assert (result["sample_total"], result["issued_pct"]) == (8_500, pytest.approx(100 * 460 / 8_500))
    shares = {"memory_dependency": 5_200, "sync": 1_800, "exec_dependency": 650, "scheduler_slack": 390}
    assert [(row["cls"], round(row["pct"] * 80.4)) for row in result["stall_shares"][:4]] == list(shares.items())
    assert len(result["stall_shares"]) == 10
    saxpy, hotspot = result["kernel_table"][0], result["pc_hotspots"][0]
    assert (saxpy["kernel"], saxpy["samples"], saxpy["stall_samples"]) == ("saxpy", 6_500, 6_240)
    assert (saxpy["dominant_stall"], saxpy["dominant_pct"]) == ("memory_dependency", pytest.approx(100 * 40 / 48))
    assert saxpy["time_pct"] == pytest.approx(100 * TIMES["saxpy"] / sum(TIMES.values()))
    assert "x[index]" in hotspot["lines"][0]["code"] and hotspot["decode"].startswith("SIMULATED")
    assert "captured engine.py" in hotspot["launch"]["stack"]

    result = read_json(export(pping, "pping-lang", "result.json", write_trace(pping.folder / "trace.json")))
    assert (result["available"], result["sample_total"], result["issued_pct"]) == (False, None, None)
    assert "torch.profiler" in result["error"] and result["error"] in pping.last.stderr
    assert {row["kernel"]: row["time_ns"] for row in result["kernel_table"]} == TRACE_TIMES


def test_stacks_outlive_single_events(pping):
    report = pping.run("for grid in range(1, 61):\n    saxpy(1000, grid)", "--max-size", "64K")
    assert report["window"]["retained_events"] != report["window"]["retained_summaries"]
    assert sum(folded(pping, "capture").values()) == 60_000 * 12_000
    export(pping, "sqlite", "out.sqlite", status=None)
    assert "capture no longer contains individual events" in pping.last.stderr


def test_an_input_is_never_overwritten_and_a_failure_leaves_nothing(pping):
    pping.run("saxpy()")
    trace = write_trace(pping.folder / "trace.json")
    (pping.folder / "link").symlink_to(trace)
    (pping.folder / "old.json").write_text("old")
    before = {path: path.read_bytes() for path in pping.folder.rglob("*") if path.is_file()}
    for source, format, output, complaint, *flags in [
        (trace, "chrome", "./trace.json", "would change the input"),
        (trace, "sqlite", "link", "would change the input"),
        ("capture", "chrome", "capture/capture.json", "would change the input"),
        ("capture", "folded", "capture/definitions.pping", "would change the input"),
        ("capture", "parquet", "capture", "would change the input"),
        (trace, "chrome", "absent/out.json", "absent/out.json cannot be written"),
        (trace, "chrome", "capture", "is a folder"),
        (trace, "parquet", "old.json", "is not a folder"),
        (trace, "parquet", "-", "is not a folder"),
        (trace, "sqlite", "-", "needs a regular file"),
        (trace, "sqlite", "out.sqlite.gz", "needs a regular file"),
        (trace, "chrome", "old.json", "no individual events", "--from", "2099-01-01T00:00:00Z"),
        (trace, "pprof", "old.json", "no kernels", "--from", "2099-01-01T00:00:00Z"),
        (trace, "chrome", "old.json", "for --format folded", "--weight", "time"),
    ]:
        export(pping, format, output, source, *flags, status=2)
        assert complaint in pping.last.stderr
    assert {path: path.read_bytes() for path in pping.folder.rglob("*") if path.is_file()} == before


def test_a_pipe_or_a_link_is_written_through(pping):
    trace, pipe, link = write_trace(pping.folder / "trace.json"), pping.folder / "pipe", pping.folder / "link"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    export(pping, "folded", pipe, trace)
    assert b";first 10003\n" in os.read(reader, 4096) and stat.S_ISFIFO(pipe.stat().st_mode)
    os.close(reader)
    (pping.folder / "private").touch(0o600)
    link.symlink_to("private")
    export(pping, "folded", link, trace)
    assert link.is_symlink() and ";first 10003\n" in link.read_text() and stat.S_IMODE(link.stat().st_mode) == 0o600
