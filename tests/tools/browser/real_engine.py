"""The dashboard on the captures of real vLLM that `make test-engine` leaves.

The file's name keeps it out of `make test-browser`, which has no such captures.
"""

import os
import re
from pathlib import Path

import pytest
from browsing import served
from harness import ROOT
from playwright.sync_api import expect

#: Another folder of captures may be given in ENGINE_CAPTURES.
FOLDER = os.environ.get("ENGINE_CAPTURES")
CAPTURES = sorted(Path(FOLDER).iterdir() if FOLDER else ROOT.glob("target/engine/runs/*/capture"))


@pytest.fixture(params=CAPTURES or [None], ids=lambda path: path and (path.name if FOLDER else path.parent.name))
def capture(request):
    if request.param is None:
        pytest.skip("make test-engine has left no capture")
    return request.param


def test_the_budget_leads_to_a_module_its_product_and_the_line_that_launched_it(pping, capture, laptop):
    report = pping.report(capture=capture)
    decode = next((group for group in (report["steps"] or {}).get("phases", []) if group["phase"] == "decode"), None)
    environment = report["environment"]
    if not (decode and "vllm" in environment["packages"] and "serve" in environment["command"]):
        pytest.skip("the capture has no decode steps of vLLM")
    page = laptop.open(served(pping, capture), "overview?budget=decode&parts=all")
    expect(page.locator(".simulated")).to_be_visible()
    names = page.locator("#budget tbody .keyed").all_text_contents()
    assert names == [part["name"] for part in decode["budget"]]
    # The shares of the phases come from timed kernels, although their samples are divided by an estimate.
    is_estimated = report["totals"]["estimated_time_ns"] > 0
    assert ("~" in laptop.panel("over time").locator(".breakdown").inner_text()) == is_estimated

    laptop.follow(page.locator("#budget").get_by_role("link", name="model.layers.*.self_attn.o_proj"))
    expect(page.locator("#opened")).to_have_text("model.layers.*.self_attn.o_proj")
    expect(page.locator("tr:has(.depth-1)").first).to_contain_text("aten::mm")
    laptop.follow(page.locator("tr:has(.depth-2)").first.get_by_role("link", name=re.compile(r"\.py:\d+")).first)
    sites = page.locator("#call-sites .linked small", has_text="model.layers.*.self_attn.o_proj")
    expect(sites.first).to_be_visible()

    for title in laptop.tour():
        laptop.assert_sound()
        if title == "Compare" and laptop.panel("The steps cannot be compared").count():
            # The two halves of a short run need not have the same traffic. The API refuses those with 422.
            laptop.problems[:] = [problem for problem in laptop.problems if "422" not in problem]
            laptop.follow(page.get_by_role("link", name="Compare the totals instead"))
            expect(page.locator(".tiles dd").first).to_contain_text("%")
        if title == "Steps" and report["energy"]:
            phases = [row["phase"] for row in report["energy"]["phases"]]
            assert laptop.column("phase", "#energy")[: len(phases)] == phases
        if title == "Flame graph":
            expect(page.locator(".flame [aria-label*='submods__1']")).to_have_count(0)
