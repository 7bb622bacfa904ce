"""The routes of the HTTP API, against the command line and against what the engine was told to do."""

import json
import shutil
from pathlib import Path

import pytest
from harness import NS_PER_LAUNCH, ROOT, SAMPLES_PER_LAUNCH, wait_until
from page_types import declarations
from serving import Server, install_engine
from timelines import Trace
from web import Client, serve

ENGINE = """
from marks import step
with step(prefill=100):
    saxpy(5); reduce(4)
for _ in range(10):
    with step(decode=4, requests=4):
        saxpy(2); scale()
"""
LAUNCHES = {"saxpy": 25, "reduce": 4, "scale": 10}
KERNEL_NS = sum(count * NS_PER_LAUNCH[name] for name, count in LAUNCHES.items())
GEMM, MARKUP = "ampere_sgemm_128x64_nn", "<img src=x onerror=alert(1)>&a=+%"


def save(pping, *traces):
    for trace in traces:
        whole = {"distributedInfo": {"rank": trace.rank}, "traceEvents": trace.events}
        (pping.folder / f"{trace.rank}.json").write_text(json.dumps(whole))
    return [f"{trace.rank}.json" for trace in traces]


def total(points, field):
    return sum(sum((point[field] or {}).values()) for point in points)


def numbers_in(document):
    if isinstance(document, dict | list):
        for value in document.values() if isinstance(document, dict) else document:
            yield from numbers_in(value)
    elif isinstance(document, int):
        yield document


def test_the_pages_types_are_those_of_the_schema(pping):
    current = declarations(json.loads(pping("schema").stdout))
    assert (ROOT / "dashboard/page/report.d.ts").read_text() == current, "run `make page-types`"


def test_the_schema_describes_every_type_field_and_enum_value(pping):
    schema = json.loads(pping("schema").stdout)
    parts = {schema["title"]: schema} | schema["$defs"]
    for name, of in list(parts.items()):
        parts |= {f"{name}.{field}": own for field, own in of.get("properties", {}).items()}
        # An enum value with a description is a `const`. The others are listed together in an `enum`.
        for choice in of.get("oneOf", [of]):
            parts |= {f"{name}.{choice['const']}": choice} if "const" in choice else {}
            parts |= {f"{name}.{value}": {} for value in choice.get("enum", [])}
    assert {"Report.kernels", "Kernel.launches", "Bound.memory"} <= parts.keys()
    assert [name for name, part in parts.items() if not part.get("description")] == []


def test_a_capture_gives_the_command_lines_figures_on_every_route(pping):
    report = pping.run(ENGINE, sass=True)
    api = serve(pping, "capture")
    assert api("report") == report
    for parameters, flags in [
        ({"phase": "decode", "by": "call-site", "top": 1}, "--phase decode --by call-site --top 1"),
        ({"kernel": "RED", "tree": "true", "last": "1h", "rank": ""}, "--kernel RED --tree --last 1h"),
        ({"by": "operator"}, "--by operator"),
        ({"tokens": "1-8,100", "include_startup": 1}, "--tokens 1-8,100 --include-startup"),
    ]:
        assert api("report", **parameters) == pping.report(*flags.split())

    overview = api("overview")
    assert int(overview["origin"]) + overview["window"]["events"]["to_ns"] == report["window"]["events"]["to_ns"]
    assert overview["findings"] == report["findings"] and overview["totals"] == report["totals"]
    assert {row["label"]: row["launches"] for row in overview["phases"]} == {"decode": 30, "prefill": 9}
    assert sum(row["time_ns"] for row in overview["classes"]) == KERNEL_NS
    saxpy = overview["kernels"][0]
    assert saxpy["dominant_stall"] == {"reason": "long_scoreboard", "words": "global memory", "share": 40 / 50}
    assert saxpy["call_site"]["file"].endswith(".py") and "instructions" not in saxpy

    kernel = api("kernel", name="saxpy")
    assert kernel["kernel"] == report["kernels"][0]
    (code,) = kernel["code"]
    assert [row["pc"] for row in code["listing"]] == list(range(0, 16 * len(code["listing"]), 16))
    assert any(row["sass"].startswith("EXIT") for row in code["listing"])
    hottest = code["listing"][0xD0 // 16]
    assert (hottest["file"], hottest["line"]) == (saxpy["hot_line"]["file"], saxpy["hot_line"]["line"])
    (source,) = [source for source in code["sources"] if source["file"] == hottest["file"]]
    on_disk = Path(source["file"]).read_text().splitlines()
    assert len(source["lines"]) > 1 and all(
        row["text"].strip() == on_disk[row["line"] - 1].strip() for row in source["lines"]
    )

    def size(nodes):
        return sum(1 + size(node["children"]) for node in nodes)

    whole, small = api("tree"), api("tree", nodes=5)
    assert whole["roots"] == pping.report("--tree")["tree"] and whole["omitted"] == 0
    assert (size(small["roots"]), small["omitted"]) == (5, size(whole["roots"]) - 5)

    points = api("series", points=7)["points"]
    assert total(points, "time_by_class") == KERNEL_NS and len(points) <= 7
    assert total(points, "stalls") == sum(count * SAMPLES_PER_LAUNCH[name] for name, count in LAUNCHES.items())
    assert total(api("series", phase="prefill")["points"], "time_by_class") == 5 * 12_000 + 4 * 3_000

    timeline = api("timeline", wait="true")
    lanes = {lane["kind"]: lane["events"] for lane in timeline["lanes"]}
    assert sum(lanes["stream"]["duration_ns"]) == KERNEL_NS and lanes["steps"]["value"] == list(range(1, 12))
    for document in overview, kernel, whole, points, timeline, api("inputs"):
        assert max(numbers_in(document)) < 2**53


def test_the_timeline_shows_single_events_when_they_fit_and_else_busy_buckets(pping):
    trace = Trace()
    for number in range(1000):
        trace.kernel(10 * number, 10 * number + 5, 10 * number + 8, GEMM)
    trace.kernel(0, 100, 200, MARKUP, stream=9)
    for name, start, end in [("outer", 0, 9000), ("inner", 95, 120), ("next", 120, 130)]:
        trace.add("user_annotation", name, start, end)
    trace.memory(1, 16, 500), trace.memory(5000, 32, 70), trace.memory(5001, 32, -70)
    api = serve(pping, *save(pping, trace))

    wide = api("timeline", pixels=20, wait="true")
    zero = trace.origin * 1000 - int(wide["origin"])
    lanes = {lane["title"]: lane for lane in wide["lanes"]}
    buckets, width = lanes["stream 7"]["buckets"], wide["bucket_ns"]
    assert wide["building"] is None and 10 <= len(buckets["index"]) <= 21 and sum(buckets["count"]) == 1000
    for index, busy, label in zip(buckets["index"], buckets["busy"], buckets["label"], strict=True):
        begin = wide["first_bucket_ns"] + index * width - zero
        overlaps = (min(start + 3000, begin + width) - max(start, begin) for start in range(5000, 10**7, 10_000))
        assert busy * width == pytest.approx(sum(overlap for overlap in overlaps if overlap > 0), rel=1e-4)
        assert wide["labels"][label]["class"] == "gemm"
    assert wide["labels"][lanes["stream 9"]["events"]["label"][0]]["name"] == MARKUP
    assert api("kernel", name=MARKUP)["kernel"]["time_ns"]["total"] == 100_000
    assert max(lanes["memory"]["levels"]["bytes"]) == 570 and lanes["memory"]["levels"]["bytes"][-1] == 500

    close = api("timeline", pixels=20, **{"from": f"{zero + 106_000}ns", "to": f"{zero + 126_000}ns"})
    lanes = {lane["title"]: lane for lane in close["lanes"]}
    assert [start - zero for start in lanes["stream 7"]["events"]["start_ns"]] == [105_000, 115_000, 125_000]
    ranges = lanes["ranges, thread 1"]["events"]
    assert [close["labels"][label]["label"] for label in ranges["label"]] == ["outer", "inner", "next"]
    assert ranges["depth"] == [0, 1, 1] and lanes["memory"]["levels"]["bytes"] == [500]


def test_inputs_are_merged_picked_and_compared(pping):
    old, new = Trace(0), Trace(1)
    for trace, duration in (old, 4), (new, 6):
        for start in range(10, 1000, 10):
            trace.kernel(start - 5, start, start + duration, GEMM)
    paths = save(pping, old, new)
    api = serve(pping, *paths)
    inputs = api("inputs")
    assert [(row["name"], row["kind"]) for row in inputs["inputs"]] == [("0.json", "import"), ("1.json", "import")]
    assert inputs["ranks"] == [0, 1] and not inputs["live"]
    assert api("report", input=1) == pping.report(capture=paths[1])
    assert api("report") == pping.report(paths[1], capture=paths[0])
    for selector in {"input": 1}, {"rank": 1}:
        assert {(lane["input"], lane["rank"]) for lane in api("timeline", wait=1, **selector)["lanes"]} == {(1, 1)}

    diff, printed = api("diff", old_input=0, new_input=1), json.loads(pping("diff", *paths, "--json").stdout)
    assert diff["kernels"] == printed["kernels"] and diff["headline"]["relative"] == pytest.approx(0.5)
    middle = f"{old.origin * 1000 + 500_000 - int(diff['origin'])}ns"
    halves = api("diff", input=0, last="1ns", old_to=middle, new_from=middle)
    assert (halves["old"]["launches"], halves["new"]["launches"]) == (50, 49)

    for route, parameters, status, words in [
        ("report", {"rnak": 1}, 400, "rank"),
        ("report", {"rank": 9}, 400, "no rank 9"),
        ("report", {"last": "soon"}, 400, "such as 30s"),
        ("report", {"last": "1s", "from": "03:00"}, 400, "cannot be used with"),
        ("report", {"rules": "/etc/passwd"}, 400, "no parameter"),
        ("overview", {"input": 2}, 400, "no input 2"),
        ("overview", {"phase": "decode"}, 400, "no steps"),
        ("kernel", {}, 400, "name"),
        ("kernel", {"name": "absent"}, 404, "absent"),
        ("timeline", {"pixels": 0}, 400, "pixels"),
        ("timeline", {"from": "9ns", "to": "1ns"}, 400, "before"),
        ("diff", {}, 400, "the same"),
        ("diff", {"old_top": 1}, 400, "no parameter"),
        ("diff", {"old_to": "0ns", "new_input": 1, "old_input": 1, "kernel": "absent"}, 422, "old side"),
        ("absent", {}, 404, "overview"),
    ]:
        assert words in api(route, status, **parameters)["error"]
    for ends in (-(2**63), 2**63 - 1), (5, 5), (2**63 - 1, 2**63 - 1):
        window = {"from": f"{ends[0]}ns", "to": f"{ends[1]}ns"}
        assert api("timeline", pixels=1, **window)["building"] is None and "points" in api("series", **window)


def test_a_collector_serves_its_capture_live_and_after_its_events_expire(pping):
    collector = pping.collect("--listen", "0", "--retain", "3s")
    api = Client(collector.stderr.readline())
    assert api("overview")["kernels"] == api("timeline")["lanes"] == api("series")["points"] == []

    def drawn():
        lanes = api("timeline")["lanes"]
        return sum(len(lane["events"]["start_ns"]) for lane in lanes if lane["kind"] == "stream")

    engine = pping.engine("saxpy(3); gpu.pause(); saxpy(4); gpu.pause()")
    engine.paused()
    wait_until(lambda: drawn() == 3)
    engine.resume()
    wait_until(lambda: (api("report")["totals"]["time_ns"] or 0) == 7 * 12_000)
    assert api("inputs")["live"]
    wait_until(lambda: drawn() == 0)
    assert "expired" in [row["cause"] for row in api("timeline", last="1h")["missing"]]
    wait_until(lambda: total(api("series")["points"], "time_by_class") == 7 * 12_000)
    engine.finish()
    pping.complete(collector)


def test_requests_are_paged_sorted_and_told_one_by_one(pping):
    install_engine(pping)
    server = Server(pping, "--tensor-parallel-size=1", env={"PPING_LISTEN": "0"})
    server.generate()
    server.stop()
    api = serve(pping, "capture")
    listed = api("requests", sort="prompt_tokens")
    assert [(row["id"], row["prompt_tokens"]) for row in listed["requests"]] == [("a", 41), ("b", 20), ("c", 7)]
    page = api("requests", sort="prompt_tokens", order="asc", offset=1, limit=1)
    assert (page["total"], [row["id"] for row in page["requests"]]) == (3, ["b"])
    assert api("requests", id="c")["total"] == 1
    latencies, bins = [row["total_ns"] for row in listed["requests"]], listed["histogram"]
    assert (bins[0]["low_ns"], bins[-1]["high_ns"]) == (min(latencies), max(latencies))
    assert [row["count"] for row in bins] == [
        sum(row["low_ns"] <= own <= row["high_ns"] for own in latencies) for row in bins
    ]

    story = api("request", id="a")["request"]
    assert story["request"] == listed["requests"][0] and sum(step["prefill_tokens"] for step in story["steps"]) == 41
    assert max(numbers_in([listed, story])) < 2**53
    assert "total_ns" in api("requests", 400, sort="speed")["error"] and api("request", 404, id="z")["error"]


def test_a_capture_that_is_recorded_anew_does_not_pass_for_the_old_one(pping):
    pping.run("saxpy(3)")
    api = serve(pping, "capture")
    assert api("report")["totals"]["launches"] == 3
    shutil.rmtree(pping.folder / "capture")
    pping.run("saxpy(4)")
    assert "replaced" in api("report", status=409)["error"]
