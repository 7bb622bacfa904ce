"""The timeline's lanes, gaps and marks."""

import json
import re

import pytest
from browsing import VLLM_TRACE
from harness import wait_until
from playwright.sync_api import expect
from timelines import Trace

#: Notes what is written on the canvas, each time from its latest painting alone.
WATCH_CANVAS = """
const pen = CanvasRenderingContext2D.prototype, [scale, fillText] = [pen.scale, pen.fillText];
pen.scale = function (...values) { window.written = []; scale.apply(this, values); };
pen.fillText = function (text, x, y, room) { written.push([y, text]); fillText.call(this, text, x, y, room); };
"""


@pytest.fixture
def written(reader):
    """Gives the canvas's texts from the top down."""
    reader.page.add_init_script(WATCH_CANVAS)
    return lambda: [text for _, text in sorted(reader.page.evaluate("window.written ?? []"))]


def test_a_gap_tells_its_length_and_cause_and_a_link_marks_it(pping, reader, publish, written):
    trace = Trace()
    trace.kernel(0, 5, 100, "first")
    trace.python(f"{'folder/' * 40}model.py(7): prepare_inputs", 100, 398)
    trace.kernel(398, 405, 500, "second")
    (pping.folder / "trace.json").write_text(json.dumps({"traceEvents": trace.events}))
    page = reader.open(publish(pping, "trace.json"))
    reader.follow(page.get_by_role("link", name="before second"))
    wait_until(lambda: {"linked: 305 µs", "model.py(7): prepare_inputs"} <= set(written()))

    canvas, chosen = page.locator("canvas"), page.locator(".chosen")
    box = canvas.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 75)
    expect(page.get_by_role("tooltip")).to_contain_text(
        re.compile("Gap of 305 µs.*ause: waiting for the host", re.DOTALL)
    )
    for key, text in (
        ("ArrowDown", "stream 7"),
        ("n", "first"),
        ("n", "waiting for the host"),
        ("n", "second"),
        ("b", "305 µs"),
    ):
        canvas.press(key)
        expect(chosen).to_contain_text(text)
    canvas.press("Enter")
    expect(page.get_by_role("status")).to_have_text("366 µs in view")


def test_ranks_are_in_order_and_lanes_can_be_hidden_and_pinned(real, reader, written):
    # The server reads the input that ends last first, and that is rank 1.
    page = reader.open(real("sglang-gb300-tp4/*TP-[01].*"), "timeline")

    def ranks():
        return [text[:6] for text in written() if text.startswith("rank")]

    menu = page.locator(".lane-menu")
    menu.get_by_text("Lanes").press("Enter")
    expect(menu.locator("b")).to_have_text([re.compile("rank 0"), re.compile("rank 1")])
    expect(page.locator(".aside")).to_contain_text(re.compile(r"Hidden: \d+ sleeping threads"))
    for kind in "python", "calls", "ranges", "operators":
        menu.get_by_role("button", name=kind, exact=True).press("Enter")
    wait_until(lambda: ranks() == ["rank 0", "rank 1"])
    pin = menu.get_by_role("button", name="Pin steps of rank 1")
    pin.press("Enter")
    expect(pin).to_be_focused()
    page.reload()
    wait_until(lambda: ranks() == ["rank 1", "rank 0", "rank 1"])
    assert not any(text.startswith(("python", "calls")) for text in written())


def test_sleeping_threads_are_hidden_and_a_phase_is_shown_alone(real, reader, written):
    page = reader.open(real(VLLM_TRACE.name), "timeline")
    # The trace has Python frames of four threads, of which only the engine's own works.
    expect(page.locator(".aside")).to_contain_text("Hidden: 3 sleeping threads")
    wait_until(lambda: sum(text.startswith("python") for text in written()) == 1)
    page.locator("select[name=phase]").select_option("other")
    expect(page.locator(".status")).to_contain_text("faded")
    # Those are the first two of its steps.
    wait_until(lambda: {"other 1", "other 2"} <= set(written()) and "decode 4" not in written())
