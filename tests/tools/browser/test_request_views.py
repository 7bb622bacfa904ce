"""Requests that did not end, and one with more steps than a chart has columns."""

from browsing import exported, served
from playwright.sync_api import expect

ENGINE = """
import marks
def tell(id, *events):
    marks.annotate(requests=[{"id": id, "event": event} for event in events])
def step(id, seconds=0):
    with marks.step(decode=1):
        marks.annotate(step={"ids": [id], "decode": [1]})
        scale(); time.sleep(seconds)
tell("stuck", "arrived", "scheduled"); step("stuck")
tell("long", "arrived", "scheduled")
for number in range(2, 802):
    step("long", 0.2 * (number == 750))
tell("long", "finished")
for number in range(60):
    tell(f"short-{number}", "arrived", "scheduled"); step(f"short-{number}"); tell(f"short-{number}", "finished")
step("cut"); tell("cut", "finished")
"""


def test_a_stuck_request_comes_first_and_no_step_is_left_out(pping, reader):
    pping.run(ENGINE)
    for publish in served, exported:
        page = reader.open(publish(pping, "capture"), "requests")
        # It arrived before all others and never ended, so it has taken the longest.
        assert reader.column("request")[0] == "stuckunfinished" and reader.column("latency")[0].startswith("≥")
        reader.follow(page.get_by_role("link", name="Show only those"))
        assert reader.column("request") == ["stuckunfinished", "cutcut"]
        for name in "stuck", "cut":
            reader.follow(page.get_by_role("link", name=name, exact=True))
            expect(reader.panel("Its steps").locator("tbody tr")).to_have_count(1)
            page.go_back()

        reader.open(reader.home, "request?id=long")
        steps = reader.panel("Its steps")
        expect(steps.locator(".marks")).to_have_text("step 2step 801")
        longest = steps.locator("tbody a").first.inner_text()
        expect(steps.locator(f"svg a[data-tip^='{longest}\\a']")).to_have_count(1)
        expect(steps.locator("svg a[data-tip*='steps 750 to 751']")).to_have_count(1)
