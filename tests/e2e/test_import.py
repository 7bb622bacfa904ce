"""torch.profiler traces: real ones against figures worked out elsewhere, and small ones with known answers."""

import gzip
import json
import lzma
import tarfile

import pytest
from harness import kernels, notes
from recordings import recording


def event(cat, name, ts, dur, pid=50, tid=50, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}


def launch(name, ts, correlation, call="cudaLaunchKernel"):
    """A kernel of 3 us, 5 us after its call."""
    return [
        event("kernel", name, ts + 5, 3, pid=0, tid=7, device=0, stream=7, correlation=correlation),
        event("cuda_runtime", call, ts, 2, correlation=correlation),
    ]


def document(events, **keys):
    return json.dumps({"traceEvents": events} | keys, indent=1).encode()


def report_of(pping, content, *flags):
    (pping.folder / "trace").write_bytes(content)
    return pping.report(*flags, capture="trace")


def totals(report):
    return {name: (row["launches"], row["time_ns"]["total"]) for name, row in kernels(report).items()}


SMALL = launch("gemm", 100, 1) + launch("gemm", 200, 2) + launch("norm", 300, 3)
CLEAN = document(SMALL)


def test_recordings_give_their_expected_figures(pping):
    for name, expected in json.loads(recording("traces/expected.json").read_text()).items():
        report = pping.report(capture=recording(f"traces/{name}"))
        found = [report["totals"][figure] for figure in ("launches", "time_ns", "kernels")]
        assert found == [expected["kernels"], expected["kernel_time_ns"], expected["distinct_names"]]
        top = [(kernel["name"], (kernel["count"], kernel["total_ns"])) for kernel in expected["top_kernels"]]
        assert list(totals(report).items())[:3] == top
        assert sum(row["count"] for row in report["transfers"] if row["kind"] != "memset") == expected["memcpys"]
        if "3090" in name:
            assert {row["phase"]: row["count"] for row in report["steps"]["phases"]} == {"decode": 15, "other": 2}
            headline = report["kernels"][1]["call_sites"][0]["headline"]
            assert headline["file"].endswith("/logits_processor.py") and headline["line"] == 85


FORMS = {
    "byte-order mark and CRLF": b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b"\r\n"),
    "gzip in two members": gzip.compress(CLEAN[:200]) + gzip.compress(CLEAN[200:]),
    "gzip with padding": gzip.compress(CLEAN) + bytes(512),
    "bare array": json.dumps(SMALL).encode(),
    "reordered keys": json.dumps({"traceEvents": SMALL[::-1], "a": [{"]": "}"}]}, sort_keys=True).encode(),
    "old spellings": CLEAN.replace(b'"kernel"', b'"Kernel"').replace(b'"cuda_runtime"', b'"Runtime"'),
    "exponents and escapes": CLEAN.replace(b'"dur": 3', b'"dur": 0.3e1').replace(b"norm", rb"n\u006frm"),
    "what Kineto gets wrong": CLEAN.replace(b'"stream": 7', b'"stream": 7, "rate": inf, "group": , "at": "C:\\x"'),
    "a value longer than the buffer": document([event("cpu_op", "x", 1, 1, shapes="y" * 3_000_000), *SMALL]),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_give_the_same_result(pping, form):
    assert totals(report_of(pping, FORMS[form])) == {"gemm": (2, 6000), "norm": (1, 3000)}


def test_invalid_utf8_stays_in_its_name(pping):
    assert totals(report_of(pping, CLEAN.replace(b"norm", b"no\xffrm")))["no\ufffdrm"] == (1, 3000)


@pytest.mark.parametrize("pack", [bytes, lambda content: gzip.compress(content)[:-8]])
def test_a_cut_off_trace_gives_what_it_holds(pping, pack):
    report = report_of(pping, pack(CLEAN[: CLEAN.index(b"norm")]))
    assert totals(report) == {"gemm": (2, 6000)} and "cut off after 4 events" in notes(report)


def test_a_trace_without_gpu_events_names_the_likely_cause(pping):
    assert "ProfilerActivity.CUDA" in notes(report_of(pping, document([event("cpu_op", "aten::mm", 1, 1)])))


REFUSED = {
    "it is empty": b"",
    "xz -dk": lzma.compress(CLEAN),
    "tar -xf": gzip.compress(tarfile.TarInfo("trace.json").tobuf() + CLEAN, mtime=0),
    "the raw file": b"\n\n<!DOCTYPE html>\n<html>",
    "UTF-16": CLEAN.decode().encode("utf-16"),
    "has no trace events": b'{"name": "config"}',
    "a pping report": b'{"schema": "pping.report/1", "kernels": []}',
    "line 2 (byte 26)": b'{"traceEvents":\n[{"ph":"X""ts":1}]}',
    "the end of the file": CLEAN + CLEAN,
    "nesting over 128": b'[{"args": ' + b"[" * 100_000,
    "name of over 1 MiB": document(launch("k" * 2**21, 1, 1)),
    "nsys export --type sqlite --output 'trace.sqlite' 'trace'": b"NVIDIA Tegra Profiler Report 1.\n",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(pping, cause):
    (pping.folder / "trace").write_bytes(REFUSED[cause])
    error = pping("report", "trace", status=2, env={"PATH": "/nowhere"}).stderr
    assert "trace: " in error and cause in error


def test_traces_that_lie_in_a_capture_are_named_as_not_read(pping):
    pping.run("saxpy()")
    assert "not read" not in pping("report", "capture").stderr
    (pping.folder / "capture/rank0.pt.trace.json").write_bytes(CLEAN)
    assert "the traces in it are not read: rank0.pt.trace.json." in pping("report", "capture").stderr
    assert totals(pping.report(capture="capture/rank0.pt.trace.json")) == {"gemm": (2, 6000), "norm": (1, 3000)}


def test_a_folder_of_traces_reads_as_its_files(pping):
    folder = recording("traces/sglang-gb300-tp4")
    first, *others = sorted(folder.iterdir())
    whole = pping.report(capture=folder)
    assert whole["totals"] == pping.report(*others, capture=first)["totals"]
    assert (len(whole["devices"]), whole["steps"]["count"], whole["loss"]["launches"]) == (4, 12, 0)


def test_a_file_without_a_date_shows_none(pping):
    (pping.folder / "trace").write_bytes(CLEAN)
    assert "the file has no date" in pping("report", "trace").stdout
    assert pping.report("--from", "150000ns", capture="trace")["totals"]["launches"] == 2


def test_every_view_and_export_says_which_launches_have_no_record(pping):
    (pping.folder / "trace").write_bytes(document(SMALL + launch("lost", 250, 9)[1:]))
    note = "no GPU record for 1 of its launches"
    for flags in [], ["--timeline"], ["--steps"], ["--by", "class"], ["--kernel", "gemm"]:
        assert note in " ".join(pping("report", "trace", *flags).stdout.split())
    assert note in pping("stats", "trace").stderr
    for format in "chrome", "sqlite", "parquet", "pprof", "folded", "pping-lang":
        assert note in pping("export", "trace", "--format", format, "-o", format).stderr
    for format in "chrome", "sqlite":
        again = pping.report(capture=format)
        assert again["loss"]["launches"] == 1 and note in notes(again)


def test_absurd_times_are_left_out_and_counted(pping):
    absurd = [event("kernel", "late", 1e300, 1), event("cpu_op", "long", 1, 2**70), event("cpu_op", "none", None, 1)]
    report = report_of(pping, document(launch("gemm", -5, 1) + absurd))
    assert totals(report) == {"gemm": (1, 3000)}
    assert "events of trace that have no valid `ts` or `dur` are skipped: 3" in notes(report)


def test_times_are_exact_with_a_base_that_comes_last(pping):
    content = document(launch("gemm", 111, 1)[:1], baseTimeNanoseconds=1759300074000000001)
    report = report_of(pping, content.replace(b"116", b"6216780526815.727").replace(b'"dur": 3', b'"dur": 1.001'))
    assert report["window"]["events"]["from_ns"] == 1759300074000000001 + 6216780526815727
    assert report["totals"]["time_ns"] == 1001


@pytest.mark.parametrize(
    "annotation, phase, tokens",
    [
        ("execute_new_0_cached_4", "decode", None),
        ("execute_new_1_cached_3", "other", None),
        ("execute_context_1(30)_generation_2(2)", "mixed", 32),
        ("execute_8_context_0(sq0sk0sqsq0sqsk0)_generation_8(sq8sk900sqsq8sqsk900)", "decode", 8),
        ("step[EXTEND bs=2 toks=40]", "prefill", 40),
        ("step[DECODE bs=5]", "decode", 5),
        ("ProfilerStep#551", "other", None),
    ],
)
def test_a_step_owns_the_launches_up_to_the_next(pping, annotation, phase, tokens):
    steps = [event("user_annotation", annotation, ts, 50) for ts in (100, 200, 300)]
    work = launch("before", 50, 1) + launch("inside", 110, 2) + launch("after", 180, 3) + launch("last", 390, 4)
    report = report_of(pping, document(steps + work), "--phase", phase, *(["--tokens", tokens] if tokens else []))
    assert set(kernels(report)) == {"inside", "after", "last"} and report["steps"]["count"] == 2
    assert "before" in kernels(pping.report(capture="trace"))


def test_call_sites_and_ranges_are_those_open_at_the_launch(pping):
    host = [
        event("python_function", "app/model.py(12): forward", 95, 20),
        event("python_function", "app/main.py(3): main", 90, 150),
        event("python_function", "app/other.py(1): elsewhere", 0, 900, tid=51),
        event("user_annotation", "attention", 195, 10),
        event("cpu_op", "aten::sum", 295, 10),
    ]
    work = launch("eager", 100, 1) + launch("node", 200, 2, "cudaGraphLaunch") + launch("sum", 300, 3)
    sites = {name: row["call_sites"][0] for name, row in kernels(report_of(pping, document(host + work))).items()}
    assert [(frame["function"], frame["line"]) for frame in sites["eager"]["frames"]] == [("forward", 12), ("main", 3)]
    assert sites["node"]["via_graph"] and sites["node"]["replayed_from"][0]["headline"]["function"] == "main"
    assert sites["sum"]["headline"]["function"] == "aten::sum"
    assert set(kernels(pping.report("--range", "attention", capture="trace"))) == {"node"}


def test_ranks_that_each_see_device_0_stay_apart(pping):
    for rank in (0, 1):
        (pping.folder / f"{rank}.json").write_bytes(document(SMALL, distributedInfo={"rank": rank, "world_size": 2}))
    assert len(pping.report("1.json", capture="0.json")["devices"]) == 2
    assert pping.report("1.json", "--rank", 1, capture="0.json")["totals"]["launches"] == 3


def test_memory_held_before_the_trace_counts(pping):
    def change(ts, address, size, total):
        args = {"Device Type": 1, "Device Id": 0, "Addr": address, "Bytes": size, "Total Allocated": total}
        return event("cpu_instant_event", "[memory]", ts, 0, **args) | {"ph": "i"}

    changes = [change(110, 4096, -1000, 70_000), change(120, 8192, 7777, 77_777), change(130, 8192, -7777, 70_000)]
    assert "77777" in json.dumps(report_of(pping, document(SMALL + changes))["memory"])


def two_steps(second, at):
    annotations = [event("user_annotation", name, ts, 20) for name, ts in [("step[DECODE bs=1]", 95), (second, at)]]
    return annotations + launch("gemm", 100, 1) + launch("gemm", at + 5, 2)


@pytest.mark.parametrize("second, wall_us", [("step[EXTEND bs=1 toks=9]", 20), ("execute_new_0_cached_1", 2_000_000)])
def test_a_pause_before_new_requests_is_no_steps(pping, second, wall_us):
    first = report_of(pping, document(two_steps(second, 2_000_095)))["steps"]["each"][0]
    assert first["wall_ns"] == wall_us * 1000


def test_a_cut_off_file_has_unknown_loss_and_no_idle_time_in_its_steps(pping):
    whole = document(two_steps("step[DECODE bs=1]", 200) + launch("norm", 210, 3))
    report = report_of(pping, whole[: whole.index(b"norm")])
    assert report["loss"]["is_lower_bound"] and [step["gpu"] for step in report["steps"]["each"]] == [None, None]


def test_a_range_covers_the_time_that_its_kernels_ran(pping):
    late = event("kernel", "gemm", 5000, 300, pid=0, tid=7, device=0, stream=7, correlation=1)
    events = [event("user_annotation", "layer", 99, 4), late, launch("gemm", 100, 1)[1], *launch("norm", 110, 2)]
    timeline = report_of(pping, document(events), "--range", "layer")["timeline"]
    assert (timeline["wall_ns"], timeline["compute_ns"]) == (300_000, 300_000)


@pytest.mark.parametrize("spelled", [float, str])
def test_the_headers_numbers_may_be_spelled_as_those_of_events(pping, spelled):
    gpu = {key: spelled(value) for key, value in {"id": 0, "computeMajor": 9, "computeMinor": 0}.items()}
    report = report_of(pping, document(SMALL, deviceProperties=[gpu], distributedInfo={"rank": spelled(3)}))
    assert (report["devices"][0]["compute_capability"], report["processes"][0]["rank"]) == ("9.0", 3)
