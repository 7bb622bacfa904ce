"""The dashboard as people use it: served, and as an exported file."""

import gzip
import json
import re
from urllib.parse import urlsplit

from browsing import exported, served
from harness import ROOT, wait_until
from playwright.sync_api import expect
from serving import Server, install_engine
from timelines import Trace
from web import serve

HOSTILE = "<img src=x onerror=alert(1)></script><!--<script>"


def trace_of(pping, kernels, name="trace.json"):
    """Kernels, as names and microseconds, one after the other with 10 us between them."""
    trace, now = Trace(), 10
    for kernel, length in kernels:
        trace.python(f"model.py(7): {kernel}", now - 6, now)
        trace.kernel(now - 5, now, now + length, kernel)
        now += length + 10
    (pping.folder / name).write_text(json.dumps({"schemaVersion": 1, "traceEvents": trace.events}))
    return name


def test_one_click_leads_from_a_finding_to_its_source_line(pping, demo, reader, publish):
    page = reader.open(publish(pping, demo))
    expect(page.locator("#notices")).to_contain_text("Simulated")
    reader.follow(page.locator(".findings li", has_text="Memory-bound").locator(".lead"))

    lines = (ROOT / "src/workloads/kernels/decode.cu").read_text().splitlines()
    load = next(number for number, text in enumerate(lines, 1) if "w = weights[i]" in text)
    source, sass = (page.get_by_role("group", name=name).locator("[aria-current]") for name in ("Source", "SASS"))
    expect(source.locator(".number")).to_have_text(str(load))
    expect(source).to_contain_text(lines[load - 1].strip())
    expect(sass).to_contain_text("LDG")
    expect(source).to_be_in_viewport()
    expect(sass).to_be_in_viewport()

    # The next line uses what was loaded, so it is the one that waits.
    source.focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(source).to_contain_text(lines[load].strip())
    expect(page.locator(".chosen")).to_contain_text(f"It waits for decode.cu:{load}")
    page.reload()
    expect(sass).to_contain_text(re.compile("FMUL|FFMA"))

    for _ in reader.tour():
        assert not page.locator(".failure").count()
    reader.tab("Roofline")
    expect(page.locator(".plot").get_by_role("link", name="gemv")).to_be_visible()


def test_findings_in_a_real_vllm_trace_lead_to_python_lines(pping, vllm_trace, reader):
    # torch.profiler names a frame `file(line): function`.
    recorded = gzip.decompress(vllm_trace.read_bytes()).decode()
    page = reader.open(served(pping, vllm_trace))
    assert not page.locator(".simulated").count()
    reader.follow(page.locator(".findings li", has_text="wait for the host").locator(".lead"))
    expect(page.locator(".chosen")).to_be_in_viewport()
    file, line = page.locator(".chosen code").inner_text().rsplit(":", 1)
    assert f"{file}({line}): _to_list" in recorded

    reader.follow(reader.panel("Findings").get_by_role("link", name="Show all"))
    reader.follow(page.locator(".findings li", has_text="tensor_kernel_scan").locator(".lead"))
    site = page.locator("#call-sites summary").first
    expect(site).to_be_in_viewport()
    file, line = site.locator("code").inner_text().rsplit(":", 1)
    assert f"{file}({line}): apply_top_k_top_p" in recorded
    expect(page.locator("#code .empty")).to_contain_text("no PC samples")

    page.emulate_media(color_scheme="dark")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    for _ in reader.tour():
        assert not page.locator(".failure").count()
        assert not re.search(r"\b(undefined|NaN|null)\b|\[object", page.locator("main").inner_text())


def test_names_stay_text(pping, reader, publish):
    page = reader.open(publish(pping, trace_of(pping, [(HOSTILE, 100)] * 12)))
    for title in reader.tour():
        assert not page.locator("img, main script").count()
        if title in ("Flame graph", "Kernel"):
            expect(page.locator("main")).to_contain_text(HOSTILE)
    page.locator("h1").get_by_role("link").click()
    page.locator("td a", has_text="model.py:7").focus()
    expect(page.get_by_role("tooltip")).to_contain_text(HOSTILE)


def test_the_kernels_sort_and_search_and_the_address_keeps_that(pping, reader):
    trace = trace_of(pping, [("alpha", 700), *[("beta", 50)] * 4, *[("gamma", 50)] * 2])
    page = reader.open(served(pping, trace), "kernels")
    assert reader.column("share") == ["70.0%", "20.0%", "10.0%"]
    reader.follow(page.get_by_role("link", name="launches"))
    assert reader.column("launches") == ["4", "2", "1"]

    page.get_by_role("link", name="p99").focus()
    expect(page.get_by_role("tooltip")).to_contain_text("99th percentile")
    page.get_by_role("searchbox").press_sequentially("gam")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.reload()
    expect(page.get_by_role("searchbox")).to_have_value("gam")
    assert reader.column("time") == ["100 µs"]
    page.get_by_role("searchbox").fill("delta")
    expect(page.locator(".empty")).to_contain_text("No kernel matches")


def test_two_inputs_are_compared(pping, reader, publish):
    old, new = (trace_of(pping, [("work", length)] * 10, f"{length}.json") for length in (100, 150))
    page = reader.open(publish(pping, old, new), "compare")
    expect(page.locator(".tiles dd").first).to_contain_text("+50.0%")
    assert (reader.column("old"), reader.column("new")) == (["1.00 ms"], ["1.50 ms"])


def test_two_folders_of_traces_are_compared_and_not_two_traces_of_the_first(pping, reader, publish):
    for folder, lengths in ("before", (100, 200)), ("after", (130, 260)):
        (pping.folder / folder).mkdir()
        for rank, length in enumerate(lengths):
            trace_of(pping, [("work", length)] * 10, f"{folder}/rank{rank}.json")
    page = reader.open(publish(pping, "before", "after"), "compare")
    expect(page.locator(".tiles dd").first).to_contain_text("+30.0%")
    expect(page.locator("main")).to_contain_text("before/rank0.json with 1 more is the old side")


def test_the_timeline_zooms_from_buckets_to_one_kernel(pping, reader, publish):
    many = [("work", 10)] * 4500
    page = reader.open(publish(pping, trace_of(pping, [*many, ("needle", 300), *many])), "timeline")
    canvas, tooltip = page.locator("canvas"), page.get_by_role("tooltip")
    expect(page.get_by_role("status")).to_have_text("180 ms in view")
    box = canvas.bounding_box()
    # Past the lanes' names, and in the first lane.
    x, y = box["x"] + (170 + box["width"]) / 2, box["y"] + 75

    def says(text, at=x):
        page.mouse.move(at - 1, y)
        page.mouse.move(at, y)
        return tooltip.is_visible() and text in tooltip.inner_text()

    wait_until(lambda: says("busy for", x + 200))
    for _ in range(6):
        canvas.press("w")
    expect(page.get_by_role("status")).to_have_text("2.82 ms in view")
    wait_until(lambda: says("needle\n300 µs"))
    page.mouse.down()
    page.mouse.move(x + 300, y, steps=3)
    page.mouse.up()
    page.mouse.wheel(0, -300)
    expect(page.get_by_role("status")).to_have_text("1.04 ms in view")

    def length_in_address():
        found = re.search(r"start=(\d+)&end=(\d+)", page.url)
        return found and int(found[2]) - int(found[1])

    wait_until(lambda: says("needle", x + 300) and 0 < (length_in_address() or 0) < 1_100_000)
    page.reload()
    wait_until(lambda: says("needle", x + 300))
    page.mouse.click(x + 300, y)
    reader.follow(page.locator(".chosen a"))
    expect(page.locator("h1")).to_contain_text("needle")


def test_a_request_leads_to_its_steps_and_kernels(pping, reader, publish):
    install_engine(pping)
    engine = Server(pping, env={"PPING_LISTEN": "off"})
    engine.generate(
        [{"id": "short", "prompt_tokens": 4, "max_tokens": 1}, {"id": HOSTILE, "prompt_tokens": 4, "max_tokens": 9}]
    )
    wait_until(lambda: (totals := pping.report()["totals"])["launches"] == totals["timed_launches"] > 0)
    engine.stop()

    page = reader.open(publish(pping, "capture"), "requests")
    assert reader.column("request") == [HOSTILE, "short"] and reader.column("tokens out") == ["9", "1"]
    reader.follow(page.get_by_role("link", name=HOSTILE))
    expect(reader.panel("kernels that served it").get_by_role("link", name="saxpy")).to_be_visible()
    # One step for each token, on two ranks.
    expect(reader.panel("Its steps").locator("tbody tr")).to_have_count(18)
    reader.follow(reader.panel("Its steps").locator("tbody a").first)
    expect(page.locator(".status .legend")).to_contain_text("Steps")
    assert not page.locator("img").count()


def test_a_selector_narrows_every_view(pping, vllm_trace, reader):
    page = reader.open(served(pping, vllm_trace))
    launches = pping.report("--phase", "decode", capture=vllm_trace)["totals"]["launches"]
    page.locator("select[name=phase]").select_option("decode")
    expect(page.locator(".tiles")).to_contain_text(f"{launches:,} launches")
    reader.tab("Kernels")
    assert sum(int(text.replace(",", "")) for text in reader.column("launches")) == launches


def test_a_live_capture_refreshes_in_place(pping, reader):
    collector = pping.collect()
    body = """
        for count in 3, 4:
            saxpy(count)
            reduce()
            gpu.synchronize()
            gpu.pause()
    """
    engine = pping.engine(body)
    engine.paused()
    page = reader.open(served(pping, "capture"), "kernels?sort=launches&order=asc")
    launches = page.locator("td:nth-child(5)")
    expect(launches).to_have_text(["1", "3"])
    # The banner may come a refresh after the first rows, and moves the page by its height.
    expect(page.locator(".simulated")).to_be_visible()
    page.set_viewport_size({"width": 1400, "height": 200})
    page.get_by_role("link", name="saxpy").focus()
    scrolled = page.evaluate("scrollY")
    engine.resume()
    expect(launches).to_have_text(["2", "7"])
    expect(page.get_by_role("link", name="saxpy")).to_be_focused()
    assert page.evaluate("scrollY") == scrolled > 0
    engine.paused()
    engine.finish()
    pping.complete(collector)
    expect(page.get_by_role("button", name="Live")).to_have_count(0)


def test_failures_are_told(pping, reader):
    server = serve(pping, trace_of(pping, [("work", 10)]))
    page = reader.open(f"http://127.0.0.1:{server.port}/", "overview?rank=9")
    expect(page.get_by_role("alert")).to_contain_text("no rank 9")
    reader.follow(page.get_by_role("link", name="Clear"))
    server.process.kill()
    server.process.wait()
    reader.tab("Flame graph")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    # The page keeps asking for as long as it is open.
    page.close()
    assert all("Failed to load resource" in problem for problem in reader.problems)
    reader.problems.clear()


def test_it_works_behind_a_proxys_prefix(pping, reader):
    server = serve(pping, trace_of(pping, [("work", 10)]))
    home = f"http://127.0.0.1:{server.port}/gpu/7/"

    def forward(route):
        url = urlsplit(route.request.url)
        answer = server.request(f"{url.path.removeprefix('/gpu/7')}?{url.query}")
        route.fulfill(status=answer.status, headers=dict(answer.headers), body=answer.body)

    reader.page.route(f"{home}**", forward)
    reader.open(home, "kernels")
    assert reader.column("time") == ["10.0 µs"]


def test_an_export_keeps_its_selection_and_says_what_needs_a_server(pping, reader):
    trace = trace_of(pping, [("early", 5000), ("late", 10)])
    page = reader.open(exported(pping, trace, "--last", "1ms"), "kernels")
    assert reader.column("kernel") == ["late"]
    page.get_by_text("Selectors are off").hover()
    expect(page.get_by_role("tooltip")).to_contain_text("pping serve")
    reader.open(reader.home, "kernel?name=early")
    expect(page.get_by_role("alert")).to_contain_text("needs a server")


def test_choosing_an_input_drops_a_device_that_was_numbered_over_all(pping, reader):
    first, second = (trace_of(pping, [("work", 100)] * count, f"{count}.json") for count in (3, 7))
    page = reader.open(served(pping, first, second))
    page.locator("select[name=device]").select_option("1")
    expect(page.locator(".tiles")).to_contain_text("7 launches")
    page.locator("select[name=input]").select_option("0")
    expect(page.locator(".tiles")).to_contain_text("3 launches")
    expect(page.locator("select[name=device]")).to_have_count(0)


def test_the_hosts_samples_have_a_flame_graph_and_a_lane(pping, reader, publish):
    pping.run("def wait_for_input(): time.sleep(1.5)\nsaxpy(1); wait_for_input(); saxpy(1)")
    page = reader.open(publish(pping, "capture"), "flame")
    reader.follow(page.get_by_role("link", name="Show the host"))
    expect(page.locator(".flame").get_by_role("link", name="wait_for_input")).to_be_visible()
    reader.tab("Timeline")
    expect(page.get_by_text("Host samples", exact=True)).to_be_visible()
