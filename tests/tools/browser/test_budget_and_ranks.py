"""The first screen, the view of the ranks, and the view of the steps."""

import json
import re

from browsing import exported, served
from harness import wait_until
from playwright.sync_api import expect
from timelines import ranks

FOUR_RANKS, TRAINING = "sglang-gb300-tp4/*.gz", "train-nccl-rank*.json.gz"
STALLING = """
    from marks import step
    def wait_for_lock():
        gpu.pause()
    for _ in range(10):
        with step(decode=1):
            saxpy()
    with step(decode=1):
        wait_for_lock()
        saxpy()
    gpu.synchronize()
"""


def milliseconds(text):
    number, unit = re.match(r"~?([\d.]+) (\w+)", text).groups()
    return float(number) * {"s": 1e3, "ms": 1, "µs": 1e-3, "ns": 1e-6}[unit]


def report_of(page, home):
    """The document of `pping report --json`, from the server that has already read the input."""
    return page.request.get(f"{home}api/v1/report?top=50").json()


def test_the_first_screen_has_the_budget_and_leads_to_the_late_rank(real, laptop):
    page = laptop.open(real(FOUR_RANKS))
    expect(page.locator("#budget tbody tr").last).to_be_in_viewport(ratio=1)
    expect(page.locator("#findings .advice").first).to_be_in_viewport(ratio=1)
    phases = {group["phase"]: group for group in report_of(page, laptop.home)["steps"]["phases"]}
    for phase in "prefill", "decode":
        laptop.follow(page.locator("#budget .switcher").get_by_role("link", name=phase))
        mean, times = phases[phase]["wall_ns"]["mean"] / 1e6, laptop.column("time per step")
        expect(page.locator("#budget .summary")).to_contain_text(f"{mean:.2f} ms per step")
        assert times[:-1] == [f"{part['time_ns'] / 1e6:.2f} ms" for part in phases[phase]["budget"][:8]]
        assert abs(sum(map(milliseconds, times)) - mean) < 0.005 * len(times)
    # The size of the messages was not recorded, so the time at the links' peak is an estimate.
    expect(page.locator("#budget tr", has_text="all-reduce").locator(".estimate").first).to_contain_text("~")
    laptop.follow(page.locator("#budget").get_by_role("link", name="waiting for the host"))
    expect(page.get_by_role("heading", name="What the host ran meanwhile in decode steps")).to_be_in_viewport()
    laptop.assert_sound()

    laptop.follow(page.get_by_role("link", name="waiting for other ranks"))
    expect(page.locator("#late .summary b")).to_have_text("rank 1")
    expect(page.locator("#late tbody tr").last).to_be_in_viewport(ratio=1)
    # The notes on the recording give 266.2 ms of waiting. Each part of it has one late rank and one that waits.
    expect(page.locator("#split")).to_contain_text(re.compile(r"waiting for a late rank\s*266\.2\d ms"))
    for title in "others waited for it", "it waited for others":
        assert round(sum(map(milliseconds, laptop.column(title, "#late"))), 1) in (266.2, 266.3)
    laptop.assert_sound()
    expect(page.locator("#late").get_by_role("link", name="rank 1")).to_have_attribute("href", re.compile("rank=1"))


def test_two_of_many_ranks_are_compared_with_a_warning(real, laptop):
    page = laptop.open(real(TRAINING), "ranks")
    expect(page.locator("#late .summary b")).to_have_text("rank 1")
    expect(page.locator("#late .caution")).to_contain_text("lack some ranks")
    # The kernels of NCCL take 396,199 and 379,053 us in the two files.
    expect(page.locator("#split .summary b")).to_have_text("775.25 ms")
    expect(page.locator("#split")).to_contain_text("transfer, at most")
    assert all(text.startswith("> ") for text in laptop.column("algorithm bandwidth", "#sizes"))
    laptop.assert_sound()


def test_an_input_without_steps_leads_with_its_kernels_and_the_rank_that_is_late(pping, laptop, publish):
    # Rank 2 joins each collective 300 us after the two others, and the transfer takes 100 us.
    traces = ranks([[400] * 10, [400] * 10, [100] * 10])
    for trace in traces:
        whole = {"distributedInfo": {"rank": trace.rank}, "traceEvents": trace.events}
        (pping.folder / f"{trace.rank}.json").write_text(json.dumps(whole))
    page = laptop.open(publish(pping, "0.json", "1.json", "2.json"))
    expect(page.locator("#budget")).to_contain_text("no steps were marked")
    expect(page.locator("#budget").get_by_role("link", name="work")).to_be_in_viewport()
    laptop.tab("Ranks")
    expect(page.locator("#late .summary")).to_contain_text("rank 2: 6.00 ms, 100.0% of all waiting.")
    assert laptop.column("last to arrive", "#late") == ["10 of 10", "0 of 10", "0 of 10"]
    assert laptop.column("it waited for others", "#late") == ["0 ns", "3.00 ms", "3.00 ms"]
    expect(page.locator("#split")).to_contain_text(re.compile(r"transfer\s*3\.00 ms"))


def test_a_stuck_step_and_then_a_slow_one_lead_to_the_function_that_waited(pping, laptop):
    (pping.folder / "thresholds.toml").write_text("[stuck_step]\nmin_seconds = 1\n")
    pping.env["PPING_THRESHOLDS"] = str(pping.folder / "thresholds.toml")
    collector = pping.collect()
    # At its usual rate, the sampler of a debug build could sleep through the whole stall.
    engine = pping.engine(STALLING, {"PPING_HOST_RATE": "100"})
    engine.paused()
    wait_until(lambda: "wait_for_lock" in json.dumps(pping.report()["hangs"]), 90)
    page = laptop.open(served(pping, "capture"))
    expect(page.locator(".stuck")).to_contain_text("still stuck")
    laptop.follow(page.locator(".stuck a"))
    hang = laptop.panel("still stuck")
    expect(hang.locator("tbody")).to_contain_text("11, open")
    expect(hang.locator(".stack")).to_contain_text("wait_for_lock")
    laptop.assert_sound()

    page.goto("about:blank")
    engine.resume()
    engine.finish()
    pping.complete(collector)
    page = laptop.open(exported(pping, "capture"), "steps")
    expect(laptop.panel("the engine recovered").first).to_be_visible()
    step = next(step for step in pping.report()["steps"]["slow"] if step["number"] == 11)
    row = page.locator("#slow-steps tr", has_text="step 11")
    expect(row.locator(".causes .keyed").first).to_contain_text(step["causes"][0]["name"])
    expect(row.locator(".causes .estimate").first).to_be_visible()
    page.get_by_role("searchbox").fill("wait_for_lock")
    expect(page.locator(".flame .found").first).to_contain_text("wait_for_lock")
    laptop.follow(row.get_by_role("link", name="step 11"))
    start, end = (int(re.search(rf"\b{name}=(-?\d+)", page.url)[1]) for name in ("start", "end"))
    assert end - start > step["wall_ns"]
    expect(page.locator("canvas")).to_be_visible()
