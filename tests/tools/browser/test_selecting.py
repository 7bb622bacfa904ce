"""Choosing times and sides, and finding one's place again."""

import json
import re

from browsing import Reader, served
from harness import wait_until
from playwright.sync_api import expect
from timelines import Trace


def write_trace(pping, name, length, kernels=1):
    """Step N begins at N ms. Each launches every kernel once."""
    trace = Trace()
    for number in range(1, 11):
        trace.add("user_annotation", f"ProfilerStep#{number}", 1000 * number, 1000 * number + 1000)
        for place in range(kernels):
            launch = 1000 * number + 10 + (length + 2) * place
            trace.kernel(launch, launch + 5, launch + 5 + length, f"work_{place}")
    (pping.folder / name).write_text(json.dumps({"traceEvents": trace.events}))
    return name


def test_the_form_holds_the_sides_in_use_and_refuses_an_overlap(pping, reader):
    page = reader.open(
        served(pping, write_trace(pping, "old.json", 100), write_trace(pping, "new.json", 130)), "compare"
    )
    old, new = (page.locator(f"select[name={side}_input]") for side in ("old", "new"))
    submit = page.get_by_role("button", name="Compare")
    assert (old.input_value(), new.input_value()) == ("0", "1")
    page.locator("select[name=metric]").select_option("kernel-mean")
    reader.follow(submit)
    expect(page.locator(".tiles dd").first).to_contain_text("+30.0%")

    new.select_option("")
    reader.follow(submit)
    expect(page.get_by_role("alert")).to_contain_text("sides overlap")
    expect(page.locator(".tiles")).to_have_count(0)
    wait_until(lambda: reader.problems)
    assert "status of 422" in reader.problems.pop()
    page.go_back()
    expect(new).to_have_value("1")
    expect(page.locator(".tiles")).to_be_visible()

    for link, selected, total in (1, "0", "1.00 ms"), (0, "1", "1.30 ms"):
        reader.follow(reader.panel("Kernels").get_by_role("link").nth(link))
        expect(page.locator("select[name=input]")).to_have_value(selected)
        expect(page.locator(".tiles").first).to_contain_text(total)
        page.go_back()
        expect(submit).to_be_visible()


def test_the_halves_of_a_real_trace_stay_the_sides_after_an_edit(pping, real, vllm_trace, reader):
    expected = json.loads((vllm_trace.parent / "expected.json").read_text())[vllm_trace.name]["kernels"]
    page = reader.open(real(vllm_trace.name), "compare")
    headline = page.locator(".tiles").inner_text()
    reader.follow(page.get_by_role("button", name="Compare"))
    assert page.locator(".tiles").inner_text() == headline
    halves = [
        [word for end in ("from", "to") for word in (f"--{end}", page.locator(f"[name={side}_{end}]").input_value())]
        for side in ("old", "new")
    ]
    assert sum(pping.report(*half, capture=vllm_trace)["totals"]["launches"] for half in halves) == expected


def test_times_are_typed_as_the_page_shows_them_in_the_browsers_zone(pping, browser):
    reader = Reader(browser.new_page(timezone_id="Asia/Kolkata"))
    page = reader.open(served(pping, write_trace(pping, "trace.json", 100)))
    tiles, start = page.locator(".tiles").first, page.locator("input[name=from]")
    # The trace begins at 22:13:20 UTC.
    expect(tiles).to_contain_text("03:43:20.001")
    for text, launches in ("03:43:20.004", 7), ("5ms", 6), ("step 9", 2), ("2023-11-15 03:43:20.002", 9):
        start.fill(text)
        start.press("Enter")
        expect(tiles).to_contain_text(f"{launches} launches")
        expect(start).to_be_focused()
    assert "05%3A30" in page.url
    page.go_back()
    expect(start).to_have_value("step 9")
    page.close()
    assert not reader.problems


def test_back_restores_the_place_and_enter_keeps_the_focus(pping, reader):
    page = reader.open(served(pping, write_trace(pping, "trace.json", 2, kernels=150)), "kernels")
    focused = page.locator(":focus")
    page.get_by_role("searchbox").fill("work")
    expect(page).to_have_url(re.compile("search=work"))
    link = page.locator("tbody tr").nth(70).get_by_role("link").first
    link.focus()
    name, scrolled = link.inner_text(), page.evaluate("scrollY")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text(name)
    expect(page.locator("main")).to_be_focused()
    page.go_back()
    expect(focused).to_have_text(name)
    expect(page.get_by_role("searchbox")).to_have_value("work")
    assert page.evaluate("scrollY") == scrolled > 0
    page.reload()
    expect(focused).to_have_text(name)
    assert page.evaluate("scrollY") == scrolled

    # Each of these controls is gone once it has been used.
    page.get_by_role("link", name="Next").press("Enter")
    expect(page.locator("tbody tr")).to_have_count(50)
    expect(focused).to_have_text("Previous")
    page.locator("select[name=last]").select_option("1h")
    page.get_by_role("link", name="Clear").press("Enter")
    expect(page.locator("select[name=last]")).to_have_value("")
    expect(focused).to_have_count(1)
