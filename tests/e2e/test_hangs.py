"""Stuck engines in the report, the metrics and the collector's log, with a threshold of one second.

A test of a hang waits for its finding. A test of no hang keeps the engine in a state that is none however long it
lasts, beside a witness that is really stuck: once that is reported, the engine has had its chance.
"""

import json
import os
import re
import signal

import pytest
from harness import KERNELS, ROOT, wait_until
from scraping import DIRECT, Scrape, listening_collector
from serving import Server, install_engine
from wall_clock import HOUR, WallClock

PRELUDE = "from marks import annotate, begin, end, step\n"
STUCK = """
def wait_for_lock():
    gpu.pause()

def forward():
    saxpy()
    wait_for_lock()

with step(prefill=9):
    reduce()
with step(decode=2, requests=2):
    annotate(step={"ids": ["first", "second"]})
    forward()
with step(decode=2, requests=2):
    saxpy()
gpu.pause()
"""
#: `reduce` takes an hour, and is a collective by the rule below.
HANGING_GPU = {"real_time": True, "kernels": KERNELS | {"reduce": {"duration_ns": HOUR}}}
COLLECTIVE_RULE = '[[kernel]]\nfunction = ["reduce"]\nclass = "communication"\n'


@pytest.fixture(autouse=True)
def short_threshold(pping):
    (pping.folder / "thresholds.toml").write_text("[stuck_step]\nmin_seconds = 1\n")
    pping.env["PPING_THRESHOLDS"] = str(pping.folder / "thresholds.toml")


def start(pping, body, env=None, **profile):
    return pping.engine(PRELUDE + body, env, **profile)


def report_with(pping, test, read=None):
    """The first report in which a hang passes the test, and that hang."""

    def found():
        report = (read or pping.report)()
        return next(((report, hang) for hang in report["hangs"] if test(hang)), None)

    return wait_until(found, 90)


def is_in(hang, number):
    """On a busy machine an earlier step may take a second too."""
    steps = [process["step"] for process in hang["processes"] if process["step"]]
    return hang["state"] == "ongoing" and any(step["number"] == number and step["is_open"] for step in steps)


def functions(thread):
    return [frame["function"] for frame in (thread or {"stack": []})["stack"]]


def is_in_forward(hang):
    return is_in(hang, 2) and "forward" in functions(hang["processes"][0]["thread"])


def suspects(hang):
    return [process["rank"] for process in hang["processes"] if process["is_suspect"]]


def test_a_stuck_step_is_shown_everywhere_until_it_ends(pping):
    collector, address = listening_collector(pping)
    engine = start(pping, STUCK)
    engine.paused()
    report, hang = report_with(pping, is_in_forward)
    (process,), finding = hang["processes"], report["findings"][0]
    assert (process["pid"], process["symptom"], process["state"]) == (engine.process.pid, "open_step", "running")
    step = {"number": 2, "is_open": True, "phase": "decode", "tokens": 2, "requests": 2, "collectives": 0}
    assert process["step"] == step | {"request_ids": ["first", "second"]}
    assert finding["id"] == "stuck_step" and finding["fact"].startswith("Step 2 (decode, 2 requests) of process")
    report_with(pping, lambda hang: is_in(hang, 2) and hang["processes"][0]["gpu_busy"] == 0.9)

    def from_file():
        return json.loads((pping.folder / "capture/report.json").read_text())

    def from_api():
        return json.load(DIRECT.open(f"http://{address}/api/v1/report"))

    wait_until((pping.folder / "capture/report.json").exists)
    for read in from_file, from_api:
        assert report_with(pping, is_in_forward, read)[0]["findings"][0]["id"] == "stuck_step"
    wait_until(lambda: Scrape(address).total("stuck_step_seconds") >= 1)
    screen = pping("report", "capture").stdout
    assert screen.index("still stuck") < screen.index("forward, engine.py") < screen.index("launches of")
    assert "A step has been stuck for" in pping("top", "capture", "--once").stdout

    engine.resume()
    engine.paused()
    wait_until(lambda: {hang["state"] for hang in from_file()["hangs"]} == {"recovered"})
    report = from_file()
    assert report["findings"][-1]["id"] == "stuck_step" and "The engine recovered" in report["findings"][-1]["fact"]
    wait_until(lambda: Scrape(address).total("stuck_step_seconds") == 0)
    engine.resume()
    engine.finish()
    pping.complete(collector)
    leads = [line.split(": ")[1] for line in collector.stderr if line.startswith("pping: ") and " step: Step 2" in line]
    assert leads == ["stuck step", "end of the stuck step"]


@pytest.mark.parametrize("recorded", ["host", "none"])
def test_a_long_compilation_is_named_from_a_host_sample(pping, recorded):
    pping.collect()
    body = """
exec(compile("def compile(): gpu.pause()", "/site-packages/triton/compiler/compiler.py", "exec"))
def attention():
    compile()
with step(decode=1):
    saxpy()
    attention()
"""
    start(pping, body, {"PPING_RECORD": recorded})

    def is_in_function(hang):
        return {"host": "attention", "none": "<module>"}[recorded] in functions(hang["processes"][0]["thread"])

    report, hang = report_with(pping, is_in_function)
    thread, finding = hang["processes"][0]["thread"], report["findings"][0]
    if recorded == "host":
        assert (thread["source"], hang["cause"]) == ("host_sample", "compilation")
        assert "Triton compilation" in finding["inference"]
    else:
        assert thread["source"] == "last_launch" and "attention" not in functions(thread)
        assert "its last launch was from" in finding["fact"]


def test_the_evidence_outlives_a_kill_and_retention_and_can_be_selected(pping):
    flags = ["--retain", "1s", "--retain-summary", "1s"]
    collector = pping.collect(*flags)
    engine = start(pping, STUCK, {"RANK": "0", "WORLD_SIZE": "2"})
    _, seen = report_with(pping, is_in_forward)
    for process in collector, engine.process:
        process.kill()
        process.wait()

    pping.collect(*flags)
    busy = "while True:\n    with step(decode=1):\n        saxpy()\n    time.sleep(0.01)"
    successor = start(pping, busy, {"RANK": "1", "WORLD_SIZE": "2"})

    def kept(*flags):
        return [hang for hang in pping.report(*flags)["hangs"] if hang["from_ns"] == seen["from_ns"]]

    (hang,) = kept()
    assert hang["state"] == "recording_ended"
    wait_until(lambda: [process["pid"] for process in pping.report()["processes"]] == [successor.process.pid], 120)
    assert kept() == [hang] and "forward" in functions(hang["processes"][0]["thread"])
    assert "not seen to recover" in pping("report", "capture").stdout
    assert any("was running for at least" in finding["fact"] for finding in pping.report()["findings"])
    assert kept("--from", str(hang["to_ns"])) and kept("--to", str(hang["from_ns"]))
    assert not kept("--from", str(hang["to_ns"] + 1)) and not kept("--to", str(hang["from_ns"] - 1))
    assert not kept("--rank", "1")


@pytest.mark.parametrize("mode", ["trace", "sample"])
def test_the_rank_that_did_not_reach_the_collective_is_named(pping, mode):
    (pping.folder / "rules.toml").write_text(COLLECTIVE_RULE)
    pping.env |= {"PPING_RULES": str(pping.folder / "rules.toml"), "PPING_MODE": mode}
    _, address = listening_collector(pping)
    body = """
def all_reduce():
    reduce()
begin(decode=1)
saxpy()
if os.environ["RANK"] == "1":
    gpu.pause()
all_reduce()
gpu.synchronize()
"""
    command, env = pping.script(PRELUDE + body), pping.injection(**HANGING_GPU)
    for rank in "012":
        pping.start(command, env | {"RANK": rank, "WORLD_SIZE": "3"})

    def is_complete(hang):
        waits = [process["waits_for_gpu"] for process in hang["processes"]]
        return waits == [True, False, True] and suspects(hang) == [1] and hang["processes"][1]["step"]

    def names_the_call_site(hang):
        return is_complete(hang) and "all_reduce" in functions(hang["processes"][0]["unfinished_collective"])

    report, hang = report_with(pping, names_the_call_site if mode == "trace" else is_complete)
    assert hang["cause"] == "late_rank" and report["findings"][0]["inference"].startswith("Rank 1 did not")
    assert (hang["processes"][0]["oldest_unfinished"] is None) == (mode == "sample")
    wait_until(lambda: Scrape(address).by("rank", "stuck_step_suspect") == {"1": 1})


@pytest.mark.parametrize("graphs", ["nodes", "whole"])
def test_a_step_that_has_ended_on_the_host_but_not_on_the_gpu_is_stuck(pping, graphs):
    pping.collect()
    body = """
with gpu.capture() as graph:
    reduce()
replay = graph.instantiate()
def run_model():
    replay()
with step(decode=1):
    run_model()
gpu.synchronize()
"""
    start(pping, body, {"PPING_GRAPHS": graphs}, **HANGING_GPU)

    def waits(hang):
        (process,) = hang["processes"]
        return process["symptom"] == "waits_for_gpu" and "run_model" in functions(process["oldest_unfinished"])

    report, hang = report_with(pping, waits)
    assert hang["cause"] == "gpu" and hang["processes"][0]["oldest_unfinished"]["via_graph"]
    assert "for the GPU to finish step 1" in report["findings"][0]["fact"]


def test_a_stopped_worker_is_named_while_the_engine_core_waits_for_it(pping):
    install_engine(pping)
    server = Server(pping)
    server.generate()
    stopped = server.pids["workers"][1]
    os.kill(stopped, signal.SIGSTOP)
    try:
        server.send([{"id": "late", "prompt_tokens": 4, "max_tokens": 2}])

        def core_waits(hang):
            symptoms = [process["symptom"] for process in hang["processes"]]
            return suspects(hang) == [1] and symptoms == ["open_step", None, "no_step"]

        report, hang = report_with(pping, lambda hang: hang["cause"] == "process_stopped" and core_waits(hang))
    finally:
        os.kill(stopped, signal.SIGCONT)
    assert f"Rank 1 (pid {stopped}) is stopped" in report["findings"][0]["fact"]
    assert [process["role"] for process in hang["processes"]] == ["worker", "worker", "engine core"]
    assert json.loads(server.process.stdout.readline())[0]["output_tokens"] == 2
    wait_until(lambda: {hang["state"] for hang in pping.report()["hangs"]} == {"recovered"})
    server.stop()


def test_engines_that_only_wait_are_not_stuck_whatever_happens_to_the_clock_and_the_collector(pping):
    clock = WallClock(pping)
    stories = {
        "idle": "annotate(requests=[dict(id='a', event=event) for event in ('arrived', 'finished')])",
        "paused": "annotate(idle=True); annotate(requests=[dict(id='b', event='arrived')])",
        "transfer": "annotate(requests=[dict(id='c', event=event) for event in ('arrived', 'kv_transfer_began')])",
    }
    engines = []
    for name, story in stories.items():
        # They begin before any collector, so that no step of theirs is watched however long it takes.
        body = f"{PRELUDE}with step(decode=1):\n    saxpy()\n{story}\ngpu.pause()"
        engines.append(pping.engine(pping.script(body, f"{name}.py"), faults=["never_idle"]))
        engines[-1].paused()

    def only_a_new_witness_is_stuck():
        witnesses.append(start(pping, "begin(decode=1)\ngpu.pause()").process.pid)
        report, _ = report_with(
            pping,
            lambda hang: hang["processes"][0]["pid"] == witnesses[-1] and hang["to_ns"] - hang["from_ns"] > 2e9,
        )
        assert {process["pid"] for hang in report["hangs"] for process in hang["processes"]} == set(witnesses)

    witnesses, collector = [], pping.collect()
    only_a_new_witness_is_stuck()
    engines[0].process.send_signal(signal.SIGSTOP)
    collector.send_signal(signal.SIGSTOP)
    clock.set_ahead(HOUR)
    collector.send_signal(signal.SIGCONT)
    only_a_new_witness_is_stuck()
    collector.kill()
    collector.wait()
    pping.collect()
    only_a_new_witness_is_stuck()
    # The new collector has not seen these steps begin, and finds them all the same.
    wait_until(lambda: [hang["state"] for hang in pping.report()["hangs"]].count("ongoing") == 3)


def test_each_metric_and_label_that_the_alert_rules_name_exists(pping):
    _, address = listening_collector(pping)
    start(pping, "while True:\n    saxpy()\n    time.sleep(0.01)")
    rules = (ROOT / "deploy/prometheus-rules.yaml").read_text()
    wanted = {(name, None, None) for name in re.findall(r"pping_(\w+)", rules)}
    for name, label, values in re.findall(r'pping_(\w+)\{(\w+)[=!]~"([^"]*)"', rules):
        wanted |= {(name, label, value) for value in values.split("|")}
    assert len(wanted) > 10

    def are_all_there():
        scrape = Scrape(address)
        return all(scrape.select(name, **({label: value} if label else {})) for name, label, value in wanted)

    wait_until(are_all_there, 90)
