// Draws the view that the address names, and again whenever a live capture has grown.

import { here, parameter, to, viewName } from "./address.js";
import { forgetAnswers, get, haveInputsChanged, messageOf, saved, server } from "./api.js";
import { moveAmongRows, revealChosenRows } from "./code.js";
import { compareView } from "./compare.js";
import { byId, html, update } from "./dom.js";
import { flameView } from "./flame.js";
import { largest, sentence } from "./format.js";
import { kernelView } from "./kernel.js";
import { kernelsView } from "./kernels.js";
import { badge, identityOf, namesOf, noteServerRestart, restartNotices } from "./live.js";
import { modelView } from "./model.js";
import { overviewView } from "./overview.js";
import {
  earlierPlace,
  focusSection,
  keepingFocus,
  rememberPlace,
  resetFields,
  restorePlace,
  watchPlaces,
} from "./place.js";
import { ranksView } from "./ranks.js";
import { requestView, requestsView } from "./requests.js";
import { rooflineView } from "./roofline.js";
import { selectorBar } from "./selectors.js";
import { stepsView } from "./steps.js";
import { timelineView } from "./timeline.js";
import { forgetLaneChoices } from "./timeline-lanes.js";
import { watchForTooltips } from "./tooltip.js";
import { failure } from "./widgets.js";

const REFRESH_MS = 2000;
/** These name times and lanes of one recording, and would mean something else in another. */
const OF_ONE_RECORDING = "from to old_from old_to new_from new_to start end mark pin hide show".split(" ");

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
  /** The server that gave `server.inputs`. */
  instance: "",
  /** Counts drawings, so that a slow one does not cover a later one. */
  turn: 0,
  /** What is on the page: a view, and its kernel or request. */
  subject: "",
  /** The address has changed, and its view is not on the page yet. */
  isArriving: true,
  hasFailed: false,
  /** Why the figures are not being renewed. @type {Maybe<Error>} */
  problem: null,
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

const currentView = () => VIEWS.find(({ name }) => name === viewName());

async function togglePause() {
  forgetAnswers();
  // The figures on the page may be newer than the inputs that were read before them.
  const latest = server.asOf === null && (await get("inputs").catch(() => null));
  server.asOf = latest ? largest(latest.inputs.map(({ span }) => span?.to_ns)) : null;
  draw();
}

function drawHeader() {
  const [{ inputs }, view] = [server, currentView()];
  const names = inputs ? namesOf(inputs) : "";
  const tab = (/** @type {(typeof VIEWS)[number]} */ { name, title }) =>
    html("a", { href: to(name), "aria-current": name === (view?.parent ?? view?.name) && "page" }, title);
  const otherTheme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  const switchTheme = () => {
    applyTheme(otherTheme);
    draw();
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
      badge(inputs, state.problem, togglePause),
    ),
    inputs && selectorBar(inputs),
  );
}

function drawNotices() {
  const [{ inputs }, { problem }] = [server, state];
  update(
    byId("notices"),
    inputs?.inputs.some(({ kind }) => kind === "simulated") &&
      html(
        "p.simulated",
        {},
        html("b", {}, "Simulated."),
        " The stand-in driver made these figures up. They measure no GPU.",
      ),
    inputs && restartNotices(inputs, drawFrame),
    problem && !state.hasFailed && complaint(problem, "These figures are no longer being updated. "),
  );
}

/** @param {unknown} error @param {string} [lead] */
function complaint(error, lead = "") {
  const line = failure(lead + sentence(messageOf(error)));
  if (error instanceof Error && error.cause === "token")
    line.append(" ", html("button", { onclick: () => location.reload() }, "Sign in"));
  return line;
}

const drawFrame = () => keepingFocus(() => (drawHeader(), drawNotices()));

/** @param {Child} content */
function show(content) {
  const subject = [viewName(), parameter("name"), parameter("id")].join("/");
  const [isNew, isFirst] = [subject !== state.subject, !state.subject];
  state.subject = subject;
  if (!(content instanceof Element && content.isConnected)) {
    keepingFocus(() => {
      // The timeline's element has listeners of its own, so it is never patched or patched into.
      if (isNew || viewName() === "timeline") main.replaceChildren();
      update(main, content);
    }, isNew);
    main.querySelector("canvas")?.dispatchEvent(new Event("shown"));
  }
  if (!state.isArriving) return;
  state.isArriving = false;
  resetFields(!!earlierPlace());
  if (restorePlace()) return;
  if (isNew) scrollTo(0, 0);
  if (document.activeElement === document.body && !isFirst) main.focus({ preventScroll: true });
  const section = document.getElementById(parameter("at"));
  section?.scrollIntoView({ block: "nearest" });
  if (section && !isFirst) focusSection(section);
  revealChosenRows();
}

/** Nothing of one recording may stay on the page under the name of another. @param {Inputs} inputs */
function acceptInputs(inputs) {
  const [before, instanceBefore] = [server.inputs, state.instance];
  [server.inputs, state.instance] = [inputs, server.instance];
  if (!before || instanceBefore === server.instance) return;
  noteServerRestart(before, inputs);
  if (identityOf(before) === identityOf(inputs)) return;
  keepingFocus(() => main.replaceChildren());
  forgetLaneChoices();
  history.replaceState(null, "", here(Object.fromEntries(OF_ONE_RECORDING.map((name) => [name, null]))));
  [state.isArriving, state.subject] = [true, ""];
  main.setAttribute("aria-busy", "true");
}

async function draw() {
  const [turn, view] = [++state.turn, currentView()];
  clearTimeout(state.refreshTimer);
  drawFrame();
  if (state.isArriving) main.setAttribute("aria-busy", "true");
  try {
    const inputs = await get("inputs");
    if (turn !== state.turn) return;
    acceptInputs(inputs);
    drawFrame();
    if (!view) throw new Error(`There is no view named ${viewName()}.`);
    const content = await view.draw();
    if (turn !== state.turn) return;
    [state.hasFailed, state.problem] = [false, null];
    drawFrame();
    show(content);
  } catch (error) {
    // Anything but a plain Error is a fault of the page's own.
    if (!(error instanceof Error) || error.name !== "Error") console.error(error);
    if (turn !== state.turn) return;
    // A view that was drawn stays when it cannot be renewed. A wrong selector is no fault of the connection.
    state.hasFailed ||= state.isArriving;
    state.problem = error instanceof Error && (error.cause || !state.hasFailed) ? error : null;
    drawFrame();
    if (state.hasFailed) show(complaint(error));
  }
  main.setAttribute("aria-busy", "false");
  scheduleRefresh();
}

/** A finished capture is watched too, since a collector may be started on it again. An imported trace never changes. */
function scheduleRefresh() {
  clearTimeout(state.refreshTimer);
  const mayChange = state.problem || !server.inputs || server.inputs.inputs.some(({ collectors }) => collectors.length);
  if (!saved && mayChange) state.refreshTimer = setTimeout(refresh, REFRESH_MS);
}

async function refresh() {
  const turn = state.turn;
  if (saved || main.ariaBusy === "true") return;
  const isHeld = document.hidden || (server.asOf !== null && !state.problem);
  const isDue = !isHeld && (state.problem || server.inputs?.live || (await haveInputsChanged().catch(() => true)));
  if (turn !== state.turn) return;
  if (!isDue) return scheduleRefresh();
  forgetAnswers();
  draw();
}

applyTheme();
watchForTooltips();
watchPlaces();
server.onRestart = draw;
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  applyTheme();
  draw();
});
addEventListener("hashchange", () => {
  rememberPlace();
  state.isArriving = true;
  draw();
});
addEventListener("visibilitychange", refresh);
addEventListener("keydown", moveAmongRows);
draw();
