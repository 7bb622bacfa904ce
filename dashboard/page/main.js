// Draws the view that the address names, and again whenever a live capture has grown.

import { parameter, to, viewName } from "./address.js";
import { forgetAnswers, get, messageOf } from "./api.js";
import { moveAmongRows, revealChosenRows } from "./code.js";
import { compareView } from "./compare.js";
import { byId, html, update } from "./dom.js";
import { flameView } from "./flame.js";
import { fileName } from "./format.js";
import { kernelView } from "./kernel.js";
import { kernelsView } from "./kernels.js";
import { modelView } from "./model.js";
import { overviewView } from "./overview.js";
import { ranksView } from "./ranks.js";
import { requestView, requestsView } from "./requests.js";
import { rooflineView } from "./roofline.js";
import { selectorBar } from "./selectors.js";
import { stepsView } from "./steps.js";
import { timelineView } from "./timeline.js";
import { watchForTooltips } from "./tooltip.js";
import { failure } from "./widgets.js";

const REFRESH_MS = 2000;

/**
 * A view with a `parent` has no tab of its own.
 * @type {{name: string, title: string, draw: () => Promise<Child>, parent?: string}[]}
 */
const VIEWS = [
  { name: "overview", title: "Overview", draw: overviewView },
  { name: "steps", title: "Steps", draw: stepsView },
  { name: "ranks", title: "Ranks", draw: ranksView },
  { name: "model", title: "Model", draw: modelView },
  { name: "kernels", title: "Kernels", draw: kernelsView },
  { name: "kernel", title: "Kernel", draw: kernelView, parent: "kernels" },
  { name: "roofline", title: "Roofline", draw: rooflineView },
  { name: "flame", title: "Flame graph", draw: flameView },
  { name: "timeline", title: "Timeline", draw: timelineView },
  { name: "requests", title: "Requests", draw: requestsView },
  { name: "request", title: "Request", draw: requestView, parent: "requests" },
  { name: "compare", title: "Compare", draw: compareView },
];

const main = byId("main");
const state = {
  /** @type {Maybe<Inputs>} */
  inputs: null,
  isPaused: false,
  /** Counts drawings, so that a slow one does not cover a later one. */
  turn: 0,
  /** What is on the page: a view, and its kernel or request. */
  subject: "",
  hasFailed: false,
  refreshTimer: 0,
};

/** A browser may refuse storage, and then the theme lasts until the page is closed. @param {string} [chosen] */
function applyTheme(chosen) {
  try {
    if (chosen) localStorage.setItem("pping-theme", chosen);
    chosen ??= localStorage.getItem("pping-theme") ?? undefined;
  } catch {}
  document.documentElement.dataset.theme =
    chosen ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
}

/** @param {(typeof VIEWS)[number] | undefined} view */
function drawHeader(view) {
  const { inputs, isPaused } = state;
  const names = inputs?.inputs.map(({ name }) => fileName(name) || name).join(", ") ?? "";
  const tab = (/** @type {(typeof VIEWS)[number]} */ { name, title }) =>
    html("a", { href: to(name), "aria-current": name === (view?.parent ?? view?.name) && "page" }, title);
  const otherTheme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  const switchTheme = () => {
    applyTheme(otherTheme);
    draw(true);
  };
  const pause = () => {
    state.isPaused = !isPaused;
    draw(true);
  };
  document.title = [view?.title, names, "pping"].filter(Boolean).join(" · ");
  update(
    byId("header"),
    html(
      "div.masthead",
      {},
      html("button.skip", { onclick: () => main.focus() }, "Skip to the view"),
      html("span.brand", {}, "pping"),
      html("nav", { "aria-label": "Views" }, VIEWS.filter(({ parent }) => !parent).map(tab)),
      html("span.inputs.clipped", { tip: inputs?.inputs.map(({ name }) => name).join(", ") }, names),
      html(
        "button",
        { onclick: switchTheme, "aria-label": `Use the ${otherTheme} theme`, tip: `Use the ${otherTheme} theme` },
        html("i.theme"),
      ),
      inputs?.live &&
        html(
          isPaused ? "button.live.paused" : "button.live",
          {
            onclick: pause,
            tip: isPaused ? "Follow the capture again." : "The capture is growing. Click to hold the figures still.",
          },
          isPaused ? "Paused" : "Live",
        ),
    ),
    inputs && selectorBar(inputs),
  );
}

/** @param {string} [refreshError] */
function drawNotices(refreshError) {
  const isSimulated = state.inputs?.inputs.some(({ kind }) => kind === "simulated");
  update(
    byId("notices"),
    isSimulated &&
      html(
        "p.simulated",
        {},
        html("b", {}, "Simulated."),
        " The stand-in driver made these figures up. They measure no GPU.",
      ),
    refreshError && html("p.failure", { role: "alert" }, `These figures are no longer fresh. ${refreshError}`),
  );
}

/** @param {Child} content @param {boolean} isRefresh */
function show(content, isRefresh) {
  const subject = [viewName(), parameter("name"), parameter("id")].join("/");
  const isNew = subject !== state.subject;
  state.subject = subject;
  if (content instanceof Element && content.isConnected) return;
  // The timeline's element has listeners of its own, so it is never patched or patched into.
  if (isNew || viewName() === "timeline") main.replaceChildren();
  const focused = document.activeElement?.getAttribute("href");
  update(main, content);
  // Rows change places as a capture grows, and the focus goes with its row.
  if (isRefresh && focused && focused !== document.activeElement?.getAttribute("href")) {
    [...main.querySelectorAll("a")]
      .find((link) => link.getAttribute("href") === focused)
      ?.focus({ preventScroll: true });
  }
  if (isNew) scrollTo(0, 0);
  if (isNew && document.activeElement === document.body && state.turn > 1) main.focus({ preventScroll: true });
  if (isRefresh && !isNew) return;
  document.getElementById(parameter("at"))?.scrollIntoView({ block: "nearest" });
  revealChosenRows();
}

/** @param {boolean} isRefresh The address is the same, so the reader's place is kept. */
async function draw(isRefresh) {
  const turn = ++state.turn;
  const view = VIEWS.find(({ name }) => name === viewName());
  clearTimeout(state.refreshTimer);
  drawHeader(view);
  if (!isRefresh) main.setAttribute("aria-busy", "true");
  try {
    state.inputs = await get("inputs");
    if (turn !== state.turn) return;
    drawHeader(view);
    if (!isRefresh) drawNotices();
    if (!view) throw new Error(`There is no view named ${viewName()}.`);
    const content = await view.draw();
    if (turn !== state.turn) return;
    show(content, isRefresh);
    drawNotices();
    state.hasFailed = false;
  } catch (error) {
    // Anything but a plain Error is a fault of the page's own.
    if (!(error instanceof Error) || error.name !== "Error") console.error(error);
    if (turn !== state.turn) return;
    if (isRefresh && !state.hasFailed) drawNotices(messageOf(error));
    else {
      state.hasFailed = true;
      show(failure(messageOf(error)), isRefresh);
    }
  }
  main.setAttribute("aria-busy", "false");
  if (state.inputs?.live !== false) state.refreshTimer = setTimeout(refresh, REFRESH_MS);
}

function refresh() {
  if (state.isPaused || document.hidden) {
    state.refreshTimer = setTimeout(refresh, REFRESH_MS);
  } else {
    forgetAnswers();
    draw(true);
  }
}

applyTheme();
watchForTooltips();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  applyTheme();
  draw(true);
});
addEventListener("hashchange", () => draw(false));
addEventListener("keydown", moveAmongRows);
draw(false);
