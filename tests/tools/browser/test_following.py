"""An open page follows a live capture through pauses, restarts, another server on its port, and a sign-in."""

import json
from urllib.parse import urlsplit

import pytest
from harness import wait_until
from playwright.sync_api import expect
from timelines import Trace
from web import Client, serve

ENGINE = """
for count in 3, 4, 5:
    saxpy(count); gpu.synchronize(); gpu.pause()
"""


@pytest.fixture
def reader(pping, reader):
    """These tests take the server away, of which the browser complains."""
    yield reader
    reader.page.close()
    reader.problems[:] = [problem for problem in reader.problems if "Failed to load resource" not in problem]


def write_trace(pping):
    trace = Trace()
    trace.kernel(0, 5, 15, "from_a_real_gpu")
    (pping.folder / "real.json").write_text(json.dumps({"traceEvents": trace.events}))
    return "real.json"


def stop(process):
    process.kill()
    process.wait()


def test_a_pause_holds_and_a_restarted_collector_is_followed_and_announced(pping, reader):
    collector, engine = pping.collect(), pping.engine(ENGINE)
    engine.paused()
    api = serve(pping, "capture")
    page = reader.open(f"http://127.0.0.1:{api.port}/")
    tiles, badge, notices = page.locator(".tiles").first, page.locator("header .live"), page.locator("#notices")
    expect(tiles).to_contain_text("3 launches")

    badge.press("Enter")
    expect(badge).to_have_text("Paused")
    expect(badge).to_be_focused()
    engine.resume()
    engine.paused()
    wait_until(lambda: api("report")["totals"]["timed_launches"] == 7)
    with page.expect_response(lambda response: "overview?last=1h" in response.url):
        page.locator("select[name=last]").select_option("1h")
    reader.settled()
    expect(tiles).to_contain_text("3 launches")
    badge.press("Enter")
    expect(tiles).to_contain_text("7 launches")

    stop(collector)
    expect(badge).to_have_text("Stopped")
    expect(notices).to_contain_text("without completing the capture")
    collector = pping.collect()
    expect(badge).to_have_text("Live")
    expect(notices).to_contain_text("The collector was restarted")
    engine.resume()
    expect(tiles).to_contain_text("12 launches")
    reader.tab("Timeline")
    page.get_by_role("button", name="All").click()
    expect(page.locator(".status .legend")).to_contain_text("no collector ran")
    reader.tab("Overview")
    reader.follow(notices.get_by_role("link", name="Show only the latest run"))
    expect(tiles).to_contain_text("5 launches")


def test_another_server_on_the_port_replaces_all_of_the_page(pping, reader):
    first = serve(pping, write_trace(pping))
    page = reader.open(f"http://127.0.0.1:{first.port}/", "kernels?to=1s")
    stop(first.process)
    collector = pping.collect("--listen", str(first.port))
    api = Client(collector.stderr.readline())
    assert api.port == first.port
    pping.engine("saxpy(3)").finish()
    # Only this click asks the new server anything.
    reader.tab("Flame graph")
    expect(page.locator("#notices")).to_contain_text("It now shows another recording, capture")
    expect(page.locator(".simulated")).to_be_visible()
    expect(page.locator(".inputs")).to_have_text("capture")
    expect(page.locator("input[name=to]")).to_have_value("")
    reader.tab("Kernels")
    expect(page.locator("main")).to_contain_text("saxpy")
    expect(page.locator("main")).not_to_contain_text("from_a_real_gpu")

    stop(collector)
    expect(page.locator("header .live")).to_have_text("No connection")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    serve(pping, "capture", listen=str(first.port))
    expect(page.locator("#notices")).to_contain_text("It shows the same recording")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_the_form_signs_in_and_two_tunnels_to_one_port_keep_their_cookies(pping, reader):
    """Two servers use one port in turn, as if on two machines. A browser keeps one set of cookies for all ports."""
    trace, page = write_trace(pping), reader.page
    first = serve(pping, trace, env={"PPING_TOKEN": "one"})
    reader.home = f"http://127.0.0.1:{first.port}/"

    def sign_in(token):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")

    page.goto(f"{reader.home}#/kernels")
    sign_in("wrong")
    expect(page.get_by_role("alert")).to_have_text("That is not the token.")
    sign_in("one")
    expect(page.locator("main")).to_contain_text("from_a_real_gpu")
    assert (urlsplit(page.url).query, urlsplit(page.url).fragment) == ("", "/kernels")

    stop(first.process)
    second = serve(pping, trace, listen=str(first.port), env={"PPING_TOKEN": "two"})
    reader.tab("Flame graph")
    page.get_by_role("button", name="Sign in").click()
    sign_in("two")
    reader.settled()
    stop(second.process)
    serve(pping, trace, listen=str(first.port), env={"PPING_TOKEN": "one"})
    expect(reader.open(reader.home, "kernels").locator("main")).to_contain_text("from_a_real_gpu")
