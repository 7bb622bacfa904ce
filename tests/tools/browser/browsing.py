"""A reader in real Chromium. A test fails on any console error, and on any request that leaves the page's origin."""

import functools
import os
import re
import shutil

import pytest
from harness import ROOT, Pping, missing, nvidia_tool
from playwright.sync_api import expect, sync_playwright
from web import serve

VIEWS = ["Overview", "Steps", "Ranks", "Model", "Kernels", "Roofline", "Flame graph", "Timeline", "Requests", "Compare"]
TRACES = ROOT.parent / "shared/data/traces"
VLLM_TRACE = TRACES / "vllm-moe-rtx3090-graphs.json.gz"

expect.set_options(timeout=20_000)


class Reader:
    def __init__(self, page):
        self.page, self.problems, self.home = page, [], None
        page.on("console", lambda message: message.type == "error" and self.problems.append(message.text))
        page.on("pageerror", lambda error: self.problems.append(str(error)))
        page.on("dialog", lambda dialog: (self.problems.append("a script opened a dialog"), dialog.dismiss()))
        page.on("request", self._watch)

    def _watch(self, request):
        if not request.url.startswith((self.home, "data:")):
            self.problems.append(f"a request to {request.url}")

    def open(self, home, view="overview"):
        # A live page goes on asking its own server until it is left.
        self.page.goto("about:blank")
        self.home = home
        self.page.goto(f"{home}#/{view}")
        return self.settled()

    def settled(self):
        expect(self.page.locator("main")).to_have_attribute("aria-busy", "false")
        return self.page

    def follow(self, link):
        """Clicks, and waits until the page has drawn the new address."""
        return self._moved_by(link.click)

    def _moved_by(self, action):
        self.page.evaluate("void (window.moved = new Promise((done) => addEventListener('hashchange', done)))")
        action()
        self.page.evaluate("moved.then(() => {})")
        return self.settled()

    def tab(self, title):
        return self.follow(self.page.locator("nav").get_by_role("link", name=title))

    def panel(self, title):
        return self.page.locator(".panel").filter(has=self.page.locator("h2", has_text=title))

    def column(self, title, within="main"):
        table = self.page.locator(within).locator("table.rows").first
        index = table.locator("th").all_inner_texts().index(title)
        return table.locator(f"td:nth-child({index + 1})").all_text_contents()

    def press(self, key):
        """Presses a key that follows a link, and waits until the page has drawn the new address."""
        return self._moved_by(lambda: self.page.keyboard.press(key))

    def assert_sound(self):
        """The view shows no failure and no value of JavaScript's, and nothing of it needs scrolling sideways."""
        assert not self.page.locator(".failure").count()
        assert not re.search(r"\b(undefined|NaN|Infinity)\b|\[object", self.page.locator("main").inner_text())
        overflows = "(all) => all.filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.innerText)"
        assert not self.page.locator("html, .scrolls").evaluate_all(overflows)

    def tour(self):
        """Opens every view and the hottest kernel, and yields each one's title."""
        for title in [*VIEWS[1:], VIEWS[0]]:
            self.tab(title)
            expect(self.page.locator("main .panel").first).to_be_visible()
            yield title
        self.follow(self.panel("Hottest kernels").locator("table a").first)
        expect(self.page.locator("h1")).to_be_visible()
        yield "Kernel"


def served(pping, *inputs):
    return f"http://127.0.0.1:{serve(pping, *inputs).port}/"


def exported(pping, *arguments):
    pping("export", *arguments, "--format", "html", "-o", "page.html")
    return (pping.folder / "page.html").as_uri()


@pytest.fixture(params=[served, exported])
def publish(request):
    return request.param


@pytest.fixture(scope="session")
def browser():
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or missing("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def reader(browser):
    reader = Reader(browser.new_page(viewport={"width": 1400, "height": 800}))
    yield reader
    reader.page.close()
    assert not reader.problems


@pytest.fixture
def laptop(reader):
    """A reader with a small screen."""
    reader.page.set_viewport_size({"width": 1280, "height": 720})
    return reader


@pytest.fixture(scope="session")
def shared_pping(runtime_dir, tmp_path_factory):
    binary = ROOT / os.environ.get("PPING_BINARY", "target/debug/pping")
    pping = Pping(binary, runtime_dir, tmp_path_factory.mktemp("shared"))
    yield pping
    pping.stop_all()


@pytest.fixture(scope="session")
def real(shared_pping):
    """Gives the address of the real traces that match a pattern. All tests share one server for each pattern."""

    @functools.cache
    def home(pattern):
        traces = sorted(TRACES.glob(pattern))
        if not traces:
            pytest.skip(f"the recording {TRACES / pattern} is not here")
        return served(shared_pping, *traces)

    return home


@pytest.fixture(scope="session")
def demo(shared_pping):
    pping = shared_pping
    pping("demo", "-o", "capture", env={"PPING_NVDISASM": str(nvidia_tool("nvdisasm"))})
    return pping.folder / "capture"


@pytest.fixture
def vllm_trace():
    if not VLLM_TRACE.exists():
        pytest.skip(f"the recording {VLLM_TRACE} is not here")
    return VLLM_TRACE
