"""`pping stats` and the Nsight Systems importer, against what `nsys stats` printed for real exports."""

import csv
import json
import lzma
import sqlite3
from contextlib import closing

import pytest
from harness import NS_PER_LAUNCH, notes
from recordings import recording
from test_import import SMALL, document, event, launch
from web import serve

WORK = ["KERNEL", "MEMCPY", "GRAPH_TRACE"]


def unpack(pping, name, *statements):
    path = pping.folder / f"{name}.sqlite"
    path.write_bytes(lzma.decompress(recording(f"nsys/{name}.sqlite.xz").read_bytes()))
    with closing(sqlite3.connect(path)) as database:
        database.executescript(";".join(statements))
    return path


def tables(pping, path, *flags):
    return json.loads(pping("stats", path, "--format", "json", *flags).stdout)


@pytest.mark.parametrize("name", ["h100-2gpu", "rtx3060-graph-osrt"])
def test_every_cell_is_as_recorded(pping, name):
    parts = pping("stats", unpack(pping, name), "--format", "csv").stdout.split("\n\n")
    found = {title.removeprefix("# "): lines for title, *lines in map(str.splitlines, parts)}
    recorded = {path.stem: path.read_text().splitlines() for path in recording(f"nsys/{name}.stats").glob("*.csv")}
    assert found.keys() == recorded.keys()
    for report, lines in recorded.items():
        if report == "nvtx_sum":  # It has ties, whose order is not defined.
            assert [line.split(",")[1] for line in found[report]] == [line.split(",")[1] for line in lines]
            found[report], lines = sorted(found[report]), sorted(lines)
        assert found[report] == lines


def test_an_export_describes_its_gpu_and_its_whole_graphs(pping):
    report = pping.report(capture=unpack(pping, "rtx3060-graph-osrt"))
    assert (report["devices"][0]["name"], report["devices"][0]["sm_count"]) == ("NVIDIA GeForce RTX 3060", 28)
    assert report["totals"]["time_ns"] == 3840 and "2 graph replays were timed as a whole" in notes(report)


def test_a_damaged_export_gives_its_kernels_or_the_cause(pping):
    name, kernels = "rtx3060-graph-osrt", "CUPTI_ACTIVITY_KIND_KERNEL"
    path = unpack(pping, name, "DROP TABLE CUPTI_ACTIVITY_KIND_RUNTIME", f"ALTER TABLE {kernels} RENAME gridX TO x")
    assert tables(pping, path)["cuda_gpu_kern_sum"][0]["Total Time (ns)"] == 3840
    assert "has no GPU events" in notes(
        pping.report(capture=unpack(pping, name, *(f"DELETE FROM CUPTI_ACTIVITY_KIND_{kind}" for kind in WORK)))
    )
    for statement, cause in [
        ("DROP TABLE StringIds", "StringIds"),
        (f"ALTER TABLE {kernels} RENAME start TO x", "start"),
    ]:
        assert cause in pping("stats", unpack(pping, name, statement), status=2).stderr
    path.write_bytes(path.read_bytes()[:50_000])
    assert "cut off" in pping("stats", path, status=2).stderr


def test_a_trace_gives_the_same_tables_and_obeys_selectors(pping):
    (pping.folder / "trace").write_bytes(document([*SMALL, event("user_annotation", "layer", 90, 150)]))
    found = tables(pping, "trace")
    assert [(row["Name"], row["Time (%)"]) for row in found["cuda_gpu_kern_sum"]] == [("gemm", 66.7), ("norm", 33.3)]
    assert [found["cuda_kern_exec_sum"][0][f"{part}Avg (ns)"] for part in "TAQK"] == [8000, 2000, 3000, 3000]
    assert [(row["Total Proj Time (ns)"], row["Total GPU Ops"]) for row in found["nvtx_gpu_proj_sum"]] == [(103_000, 2)]
    assert found["osrt_sum"] is None and found["cuda_gpu_mem_time_sum"] == []
    assert "needs an Nsight Systems export" in pping("stats", "trace", "--report", "osrt_sum").stderr
    assert [row["Name"] for row in tables(pping, "trace", "--range", "layer")["cuda_gpu_kern_sum"]] == ["gemm"]


def test_names_stay_text(pping):
    name = '=SUM(1,"2")\n\x1b[2J'
    (pping.folder / "trace").write_bytes(document(launch(name, 1, 1)))
    assert "\x1b" not in pping("stats", "trace").stdout
    printed = pping("stats", "trace", "--format", "csv", "--report", "cuda_gpu_kern_sum").stdout
    assert list(csv.reader(printed.splitlines(keepends=True)))[1][-1] == "'" + name.replace("\x1b", r"\u{1b}")
    assert tables(pping, "trace")["cuda_gpu_kern_sum"][0]["Name"] == name


def test_a_capture_says_what_it_lacks(pping):
    pping.run("for _ in range(5): saxpy()")
    result = pping("stats", "capture", "--format", "json")
    (row,) = json.loads(result.stdout)["cuda_gpu_kern_sum"]
    assert (row["Instances"], row["Total Time (ns)"]) == (5, 5 * NS_PER_LAUNCH["saxpy"])
    assert "SIMULATED" in result.stderr and "cuda_api_sum is omitted" in result.stderr
    assert "--record api" in result.stderr


def test_synchronizations_alone_do_not_pass_for_all_calls(pping):
    pping.run("saxpy(3); gpu.synchronize()")
    result = pping("stats", "capture", "--report", "cuda_api_sum")
    assert "--record api" in result.stderr and "Synchronize" not in result.stdout


def test_a_diff_sees_graphs_that_were_timed_as_wholes(pping):
    old = unpack(pping, "rtx3060-graph-osrt").rename(pping.folder / "old.sqlite")
    new = unpack(pping, "rtx3060-graph-osrt", "UPDATE CUPTI_ACTIVITY_KIND_GRAPH_TRACE SET end = end + 50000000")
    assert pping.report(capture=new)["totals"]["whole_graphs"]["launches"] == 2
    assert "graph_replays" in pping("diff", old, new, "--fail-above", "5", status=1).stdout
    served = serve(pping, old, new)("diff", old_input=0, new_input=1)
    assert served["headline"] == json.loads(pping("diff", old, new, "--json").stdout)["headline"]
