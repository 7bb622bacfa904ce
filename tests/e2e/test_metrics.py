"""`/metrics`: the report's totals, in counters that never fall and in a bounded number of series."""

import time
from collections import Counter

import pytest
import timelines
from harness import ROOT, cubin, wait_until
from prometheus_client import parser
from scraping import Scrape, Watcher, address_of, isolate, listening_collector
from web import serve


def served(pping, *arguments):
    isolate(pping)
    address = address_of(pping.start([pping.binary, "serve", *arguments, "--listen", "127.0.0.1:0"]))
    # On a busy machine the first update can take longer than a scrape waits for it.
    return wait_until(lambda: (scrape := Scrape(address)).select("info") and scrape)


def test_a_live_collector_serves_the_profile_times_the_launches(pping):
    nvml = {"power_watts": 412.5, "busy_percent": 80}
    collector, address = listening_collector(pping, nvml=nvml)
    body = """
        from marks import step
        saxpy(7); scale(3)
        with gpu.capture() as graph:
            saxpy(2)
        replay = graph.instantiate()
        with step(prefill=1000):
            saxpy(5); reduce(4); time.sleep(0.11)
        for _ in range(10):
            with step(decode=4, requests=4):
                replay()
        gpu.pause()
    """
    engine = pping.engine(body, {"RANK": "3", "WORLD_SIZE": "4"}, nvml=nvml)
    engine.paused()
    watcher = Watcher(address)
    live = watcher.until(lambda scrape: scrape.select("gpu_power_watts") and scrape.total("class_launches_total") == 39)
    assert (live.total("gpu_power_watts", gpu="0"), live.total("gpu_busy_ratio", gpu="0")) == (412.5, 0.8)
    engine.finish()
    scrape = watcher.until(
        lambda scrape: (scrape.total("step_wall_seconds_count"), scrape.total("class_samples_total")) == (11, 1640)
    )
    pping.complete(collector)
    report = pping.report()

    place = {"gpu": "0", "rank": "3"}
    assert scrape.by("source", "info") == {"simulated": 1}
    assert scrape.by("model", "gpu_info") == {report["devices"][0]["name"]: 1}
    uuids = {(row.labels.get("gpu"), row.labels.get("UUID")) for row in live.samples + scrape.samples}
    assert uuids == {(None, None), ("0", report["devices"][0]["uuid"])}
    assert scrape.by("phase", "class_launches_total", **place) == {"none": 10, "prefill": 9, "decode": 20}
    seconds = {"none": 87e-6, "prefill": 72e-6, "decode": 240e-6}
    assert scrape.by("phase", "class_time_seconds_total", **place) == pytest.approx(seconds)
    assert scrape.by("kernel", "kernel_launches_total", **place) == {"saxpy": 32, "reduce": 4, "scale": 3}
    stalls = {"long_scoreboard": 32 * 40, "selected": 32 * 2, "wait": 32 * 5, "not_selected": 32 * 3}
    assert scrape.by("reason", "kernel_samples_total", kernel="saxpy") == stalls
    assert scrape.by("reason", "class_samples_total") == Counter(stalls) + Counter(barrier=36, selected=4)
    assert scrape.by("kind", "step_tokens_total", **place) == {"prefill": 1000, "decode": 40}
    for row in report["steps"]["phases"]:
        own = place | {"phase": row["phase"]}
        assert scrape.total("step_wall_seconds_count", **own) == row["count"]
        assert scrape.total("step_wall_seconds_sum", **own) == pytest.approx(row["wall_ns"]["total"] / 1e9)
        assert scrape.total("step_gpu_seconds_total", state="idle", **own) == pytest.approx(row["idle_ns"] / 1e9)
        walls = [step["wall_ns"] / 1e9 for step in report["steps"]["each"] if step["phase"] == row["phase"]]
        for bound, count in scrape.by("le", "step_wall_seconds_bucket", **own).items():
            fewest, most = (sum(wall <= float(bound) * slack for wall in walls) for slack in (0.99, 1.01))
            assert fewest <= count <= most
    assert scrape.total("step_wall_seconds_bucket", phase="prefill", le="0.1") == 0
    assert scrape.by("kind", "lost_total").items() >= {"records": 0, "samples": 0, "stacks": 0}.items()
    assert scrape.total("process_resident_memory_bytes") > 1 << 20 and scrape.select("process_cpu_seconds_total")
    assert scrape.total("capture_size_bytes") > 1000
    assert not any("resumed" in sample.labels for sample in scrape.samples)


def test_what_was_not_measured_has_no_series_and_loss_and_findings_are_the_reports(pping):
    report = pping.run("saxpy(100); reduce(10)", "--mode", "sample", faults=["dropped_samples=2000"])
    scrape = served(pping, "capture")
    assert scrape.total("class_launches_total") == 110
    assert scrape.total("class_samples_total") == report["totals"]["samples"]
    assert not scrape.select("class_time_seconds_total") + scrape.select("step_wall_seconds_count")
    assert scrape.total("lost_total", kind="samples") == report["loss"]["samples"] > 0
    assert scrape.by("rule", "findings") == Counter(finding["id"] for finding in report["findings"]) != {}


def test_kernels_enter_and_leave_the_top_and_nothing_falls(pping):
    _, address = listening_collector(pping)
    names = [f"k{number:04}" for number in range(30)]
    for name in names:
        (pping.folder / name).write_bytes(cubin().read_bytes().replace(b"scale", name.encode()))
    body = f"""
        kernels = [gpu.Module(name).function(name) for name in {names}]
        for number, kernel in enumerate(kernels):
            kernel(10 if number < 20 else 1)
        gpu.pause()
        for kernel in kernels[20:]:
            kernel(100)
        gpu.pause()
    """
    samples = {"0x10": {f"reason_{number}": 1 for number in range(30)}}
    engine = pping.engine(body, kernels=dict.fromkeys(names, {"duration_ns": 1000, "samples": samples}))
    watcher = Watcher(address)
    engine.paused()
    first = watcher.until(lambda scrape: scrape.total("class_time_seconds_total") == pytest.approx(210e-6))
    assert first.by("kernel", "kernel_launches_total").keys() == {*names[:20], "other"}
    engine.resume()
    engine.paused()
    second = watcher.until(lambda scrape: scrape.total("class_time_seconds_total") == pytest.approx(1210e-6))
    leaders = second.by("kernel", "kernel_launches_total")
    assert len(leaders) == 21 and leaders["other"] >= 10 and [leaders[name] for name in names[20:]] == [101] * 10
    assert second.total("class_launches_total") == 1210
    last = watcher.until(lambda scrape: scrape.total("class_samples_total") == 1210 * 30)
    assert last.by("reason", "class_samples_total")["other"] == 1210 * 8 and 500 < len(last.samples) < 650


def test_counters_outlast_retention(pping):
    _, address = listening_collector(pping, "--retain", "1s", "--retain-summary", "8s")
    engine = pping.engine("while True:\n    saxpy(10); gpu.pause()")
    watcher, launched = Watcher(address), 10
    engine.paused()
    # Each burst is counted in an update in which retention takes earlier ones away.
    while watcher.until_launches(launched) and (launched < 40 or pping.report()["totals"]["launches"] == launched):
        time.sleep(0.3)
        engine.resume()
        engine.paused()
        launched += 10
    scrape = watcher.until_launches(launched)
    assert pping.report()["totals"]["launches"] < scrape.total("kernel_launches_total", kernel="saxpy") == launched


def test_a_gpu_keeps_its_index_when_the_process_of_an_earlier_one_is_forgotten(pping):
    listening_collector(pping, "--retain", "1s", "--retain-summary", "2s")
    pping.engine("saxpy()", device={"name": "first"}).finish()
    pping.engine("while True:\n    saxpy(); time.sleep(0.1)", device={"name": "second"})

    def state():
        report = pping.report()
        return len(report["processes"]), {row["name"]: row["index"] for row in report["devices"]}.get(
            "second (simulated)"
        )

    wait_until(lambda: state() == (2, 1))
    wait_until(lambda: state()[0] == 1)
    assert state() == (1, 1)


def test_a_rank_that_is_stated_late_renames_its_series(pping):
    _, address = listening_collector(pping)
    engine = pping.engine("import marks\nsaxpy(5); gpu.pause()\nmarks.annotate(rank=3, world_size=4); saxpy(2)")
    watcher = Watcher(address)
    engine.paused()
    assert watcher.until_launches(5).by("rank", "class_launches_total") == {None: 5}
    engine.finish()
    scrape = watcher.until(lambda scrape: scrape.by("rank", "class_launches_total") == {"3": 7})
    assert scrape.by("rank", "kernel_launches_total") == {"3": 7}


def test_a_restarted_collector_goes_on_in_new_series_and_processes_add_few(pping):
    collector, _ = listening_collector(pping)
    pping.engine("saxpy(5)", {"RANK": "0", "WORLD_SIZE": "4"}).finish()
    pping.complete(collector)
    _, address = listening_collector(pping)
    for rank in "0123":
        pping.engine("saxpy(3)", {"RANK": rank, "WORLD_SIZE": "4"}).finish()
    scrape = Watcher(address).until_launches(17)
    assert scrape.by("rank", "kernel_launches_total") == {"0": 8, "1": 3, "other": 6}
    assert ["resumed" in row.labels for row in scrape.select("class_launches_total")] == [True] * 3
    assert pping.report()["totals"]["launches"] == 17


@pytest.mark.deadline
def test_series_are_bounded_however_many_kernels_there_are(pping):
    stems = ["gemm", "flash_fwd", "rms_norm", "silu", "ncclDevKernel_AllReduce", "fused_moe", "topk", "rotary"]
    traces = [timelines.Trace(rank) for rank in range(2)]
    for trace in traces:
        for number in range(2100):
            name = f"{stems[number % len(stems)]}_{number}"
            trace.kernel(number * 100, number * 100 + 10, number * 100 + 11 + number % 50, name)
    report = timelines.report(pping, *traces)
    inputs = ["rank-0.json", "rank-1.json"]
    scrape = served(pping, *inputs)
    assert (report["totals"]["kernels"], len(report["devices"])) == (2100, 2) and len(scrape.samples) < 200
    assert scrape.by("source", "info") == {"import": 1}
    assert scrape.by("gpu", "class_launches_total") == {"0": 2100, "1": 2100}
    by_class = Counter()
    for kernel in report["kernels"]:
        by_class[kernel["class"]] += kernel["time_ns"]["total"] / 1e9
    assert scrape.by("class", "class_time_seconds_total") == pytest.approx(by_class) and len(by_class) > 4
    assert scrape.total("kernel_time_seconds_total") == pytest.approx(report["totals"]["time_ns"] / 1e9)


def test_names_stay_text_and_kernels_with_one_label_stay_apart(pping):
    odd = ['a"b', "back\\slash\\", 'x"} 1\npping_forged 2\n# EOF', "nul\0cr\r", "核", "long" * 5000, "other"]
    twins = ["void one::twin<int>(int)", "void two::twin<float>(float)"]
    trace = timelines.Trace()
    for number, name in enumerate(odd + twins):
        trace.kernel(number * 100, number * 100 + 10, number * 100 + 20, name)
    labels = [kernel["label"] for kernel in timelines.report(pping, trace)["kernels"]]
    rows = served(pping, "rank-0.json").select("kernel_launches_total")
    assert len({row.labels["kernel_id"] for row in rows}) == len(rows) == 9
    served_labels = [row.labels["kernel"] for row in rows]
    assert served_labels.count("twin") == 2 and max(map(len, served_labels)) <= 120
    assert {label for label in labels if label.isprintable()} <= set(served_labels)
    assert any('"' in label for label in served_labels) and any("\\" in label for label in served_labels)


def test_the_format_is_the_one_that_the_scraper_accepts(pping):
    isolate(pping)
    api, open_metrics = serve(pping, ROOT / "tests/captures/v1-steps"), "application/openmetrics-text"
    for accepted, expected in {
        # As Prometheus 2.34 and Telegraf ask.
        f"{open_metrics}; version=0.0.1,text/plain;version=0.0.4;q=0.5,*/*;q=0.1": open_metrics,
        "application/vnd.google.protobuf;encoding=delimited;q=0.7,text/plain;version=0.0.4;q=0.3": "text/plain",
        f"{open_metrics};version=1.0.0;q=0.2, Text/Plain; q=0.9": "text/plain",
        f"{open_metrics};version=2.0.0,text/plain;q=0.1": "text/plain",
        f"{open_metrics};q=0,*/*": "text/plain",
        "text/*, */*": "text/plain",
        "application/json": "text/plain",
        "*/*": open_metrics,
    }.items():
        answer = api.request("/metrics", {"Accept": accepted})
        assert (answer.headers.get_content_type(), answer.headers["Vary"]) == (expected, "Accept"), accepted
        assert answer.body.endswith(b"# EOF\n") == (expected == open_metrics)
    text = api.request("/metrics", {"Accept": "text/plain"}).body.decode()
    families = list(parser.text_string_to_metric_families(text))
    assert {family.type for family in families} == {"counter", "gauge", "histogram"}
    # The two formats spell a whole bound of a histogram differently.
    rising = [row for family in families if family.type != "gauge" for row in family.samples if "le" not in row.labels]
    series = {(row.name, frozenset(row.labels.items())): row.value for row in rising if "process" not in row.name}
    assert series and series.items() <= Scrape(f"127.0.0.1:{api.port}").counters.items()


@pytest.mark.parametrize(
    "ranks, replicas",
    [
        ([(2 * dp + tp, {"dp": dp, "tp": tp}) for dp in (0, 1) for tp in (0, 1)], 2),
        ([(tp, {"dp": tp // 2, "tp": tp}) for tp in range(4)], 2),
        ([(None, None), (None, None)], 2),
        ([(3, {"dp": 1, "tp": 1}), (1, {"pp": 1, "tp": 0}), (1, None)], 0),
    ],
    ids=["data parallel", "data-parallel attention", "two engines", "first ranks on another host"],
)
def test_the_tokens_of_each_replica_count_once(pping, ranks, replicas):
    collector = pping.collect()
    for rank, parallel in ranks:
        identify = f"import marks; marks.annotate(rank={rank}, parallel={parallel})"
        pping.engine(f"{identify}\nwith marks.step(prefill=100): saxpy()").finish()
    pping.complete(collector)
    scrape = served(pping, "capture")
    assert (scrape.total("step_tokens_total"), scrape.total("replica_tokens_total")) == (
        100 * len(ranks),
        100 * replicas,
    )
