"""From a model's modules down to its kernels and lines: the model view, the flame graph and the table of kernels."""

import gzip
import json
import re

from browsing import TRACES, exported
from playwright.sync_api import expect
from timelines import Trace

EAGER, GRAPHS = "vllm-moe-b200-eager.json.gz", "vllm-moe-rtx3090-graphs.json.gz"
#: Presses the arrow keys along each row of the flame graph, and gives the boxes that had the focus.
WALK = """() => {
    const visited = new Set();
    const moves = (key) => {
        const before = document.activeElement;
        visited.add(before);
        before.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
        return document.activeElement !== before;
    };
    do {
        moves("Home");
        while (moves("ArrowRight"));
    } while (moves("ArrowDown"));
    return visited.size;
}"""


def expected(name):
    return json.loads((TRACES / "expected.json").read_text())[name]


def events(name):
    return json.loads(gzip.decompress((TRACES / name).read_bytes()))["traceEvents"]


def test_the_model_leads_from_a_module_to_an_operator_a_kernel_and_a_line(real, laptop):
    page = laptop.open(real(EAGER), "model")
    launches = page.locator("tr:has(.depth-0) td:nth-child(5)").all_inner_texts()
    assert sum(map(int, launches)) == expected(EAGER)["kernels"]

    page.get_by_role("link", name="QKVParallelLinear").focus()
    laptop.press("Enter")
    expect(page.get_by_role("link", name="QKVParallelLinear")).to_have_attribute("aria-expanded", "true")
    expect(page.get_by_role("link", name="QKVParallelLinear")).to_be_focused()
    operator = page.locator("tr:has(.depth-1)")
    expect(operator).to_contain_text(re.compile(r"aten::addmm\s*888 x 640 x 2880"))
    # Each of 36 calls has 2 x 888 x 640 x 2880 FLOPs. They take 287.4 us, and a B200 does 2,250 TFLOP/s.
    expect(operator).to_contain_text(f"{36 * 2 * 888 * 640 * 2880 / 287.4e-6 / 2250e12:.0%} of peak FLOP/s")
    laptop.assert_sound()

    laptop.follow(page.locator("tr:has(.depth-2)").get_by_role("link", name="gpt_oss.py"))
    site = page.locator("#call-sites summary")
    expect(site).to_have_count(1)
    expect(site).to_be_in_viewport()
    expect(site).to_contain_text("36 launches")
    file, line = site.locator("code").inner_text().rsplit(":", 1)
    recorded = events(EAGER)
    assert any(event.get("name") == f"{file}({line}): forward" for event in recorded)
    name = page.evaluate("new URLSearchParams(location.hash.split('?')[1]).get('name')")
    (shared,) = {event["args"]["shared memory"] for event in recorded if event.get("name") == name}
    assert laptop.column("shared memory") == [f"{shared / 1024:.0f} KiB"]


def test_modules_add_up_from_their_operators_and_those_from_their_kernels(real, laptop):
    model = laptop.page.request.get(f"{real(EAGER)}api/v1/model").json()
    for figure in "launches", "time_ns", "own_time_ns":
        for module in model["modules"]:
            assert module[figure] == sum(operator[figure] for operator in module["operators"])
            for operator in module["operators"]:
                assert operator[figure] == sum(part[figure] for part in operator["parts"])
    assert sum(module["time_ns"] for module in model["modules"]) == expected(EAGER)["kernel_time_ns"]
    few = laptop.page.request.get(f"{real(EAGER)}api/v1/model?top=2").json()
    assert (len(few["modules"]), len(few["operators"])) == (2, 2) and few["omitted"] > 0


def test_a_graph_without_modules_shows_its_layer_by_position(real, laptop):
    page = laptop.open(real(GRAPHS), "model")
    expect(page.locator(".graph .summary").first).to_contain_text("409 kernels, in 24 layers of 17 kernels")
    # One kernel does both products of the experts, and the first has twice the weights of the second.
    rows = zip(laptop.column("kernel"), laptop.column("per launch"), strict=True)
    first, second = (float(time.removesuffix(" µs")) for label, time in rows if "Marlin MoE" in label)
    assert 1.7 < first / second < 2
    laptop.assert_sound()


def test_the_flame_graph_folds_layers_and_names_every_kernel(real, laptop):
    page = laptop.open(real(EAGER), "flame")
    expect(page.locator(".flame").get_by_role("link", name="TransformerBlock ×36")).to_have_count(1)
    boxes = page.locator(".flame [data-kind=kernel]").evaluate_all(
        "(all) => all.map((box) => [box.ariaLabel, box.getBoundingClientRect().width])"
    )
    listed = page.locator(".flame-kernels .clipped")
    assert {label for label, width in boxes if width >= 4} == set(listed.all_inner_texts())
    expect(listed).to_have_count(expected(EAGER)["distinct_names"])
    expect(listed.last).to_be_in_viewport(ratio=1)

    page.locator(".flame [tabindex='0']").focus()
    assert page.evaluate(WALK) == page.locator(".flame a").count()
    laptop.follow(page.get_by_role("link", name="Show each layer"))
    expect(page.locator(".flame").get_by_role("link", name="TransformerBlock_")).to_have_count(36)


def test_a_search_of_the_flame_graph_counts_matches_and_keeps_the_zoom(real, laptop):
    page = laptop.open(real(EAGER), "flame")
    block = page.locator(".flame").get_by_role("link", name="TransformerBlock ×36")
    block.focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowRight")
    laptop.press("Enter")
    zoomed = page.locator(".flame [tabindex='0']")
    expect(zoomed).to_contain_text("OAIAttention ×36")
    expect(zoomed).to_be_focused()
    page.get_by_role("searchbox").fill("multimem_all_reduce_kernel")
    # The experts, the attention and the embedding each end with it. It has 2,119,548 of about 10.8 million ns.
    expect(page.locator("#flame").get_by_role("status")).to_have_text(
        "3 matches, with 19.6% of kernel time. The zoomed box has 1 of them."
    )
    expect(zoomed).to_contain_text("OAIAttention ×36")
    expect(page.locator(".flame .found")).to_have_count(1)


def test_every_kernel_of_a_wide_flame_graph_is_reached_by_zooming(pping, laptop):
    trace = Trace()
    for number in range(400):
        trace.kernel(number * 1000, number * 1000 + 5, number * 1000 + 505 - number, f"work_{number}_kernel")
    (pping.folder / "trace.json").write_text(json.dumps({"traceEvents": trace.events}))
    page, seen = laptop.open(exported(pping, "trace.json"), "flame"), set()
    rest = page.locator(".flame a:not(.dim):not([tabindex='0'])[aria-label$='smaller boxes']")
    while True:
        seen.update(page.locator(".flame [data-kind=kernel]").evaluate_all("(all) => all.map((box) => box.ariaLabel)"))
        if not rest.count():
            break
        laptop.follow(rest)
    assert len(seen) == 400


def test_no_line_number_is_cut_and_the_search_takes_what_is_shown(real, laptop):
    page = laptop.open(real(GRAPHS), "kernels")
    laptop.assert_sound()
    is_cut = (
        "(all) => all.map((end) => end.getBoundingClientRect().right > end.closest('td').getBoundingClientRect().right)"
    )
    ends = page.locator("tbody .tail").evaluate_all(is_cut)
    assert len(ends) == expected(GRAPHS)["distinct_names"] and not any(ends)

    page.get_by_role("searchbox").fill("sampler.py:307")
    expect(page.locator("#kernels h2")).to_contain_text(" of 53 kernels")
    assert all("sampler.py:307" in text for text in laptop.column("call site"))
    page.get_by_role("searchbox").fill(expected(GRAPHS)["top_kernels"][1]["name"])
    expect(page.locator("#kernels")).to_contain_text("No row shows these words")
    assert laptop.column("launches") == [str(expected(GRAPHS)["top_kernels"][1]["count"])]


def test_kernels_with_one_label_can_be_told_apart(real, laptop):
    page = laptop.open(real("train-nccl-rank*.json.gz"), "kernels")
    names = page.locator("tbody td:first-child a").all_text_contents()
    assert len(set(names)) == len(names) == 100
    assert [name.rsplit(" ", 1)[1] for name in names if "cta_per_row" in name] == ["‹unweighted›", "‹weighted›"]


def test_an_exported_model_leads_to_a_line_of_a_kernel(pping, demo, laptop):
    page = laptop.open(exported(pping, demo), "model?by=operator&search=gemv")
    laptop.follow(page.locator("tr", has_text="gemv").locator(".hot"))
    expect(page.get_by_role("group", name="Source").locator("[aria-current]")).to_be_in_viewport()
