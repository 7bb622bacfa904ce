// The timeline. It moves at once with the slices that it has, and asks for those that fit the new view.

import { SELECTORS, here, numberParameter, parameter, parameters, queryString } from "./address.js";
import { NEEDS_SERVER, messageOf, saved, server, slices } from "./api.js";
import { hostColor, phaseColor } from "./colors.js";
import { html, update } from "./dom.js";
import { count, duration, largest, sentence } from "./format.js";
import { keepingFocus } from "./place.js";
import { explained } from "./terms.js";
import { missingWords, neighbour, withCause } from "./timeline-hits.js";
import { isPinned, isShown, laneChoices, readLaneChoices, setShown, togglePin } from "./timeline-lanes.js";
import { GUTTER_PX, Painter } from "./timeline-painter.js";
import { exactOffset } from "./times.js";
import { hideTooltip, showTooltip } from "./tooltip.js";
import { classKey, empty, failure, kernelLink, keyed, legend, note, panel } from "./widgets.js";

/** @typedef {import("./timeline-hits.js").Hit} Hit */

const SHORTEST_VIEW_NS = 200;
const [ADDRESS_DELAY_MS, BUILDING_DELAY_MS, CAUSE_DELAY_MS] = [200, 400, 120];
/** The first view leaves out what the selectors do not keep, such as the start-up, if that is more than this share. */
const MOST_UNSELECTED = 0.4;
const HELP =
  "Zoom: scroll, W, S. Move: drag, ←, →. Lane: ↑, ↓. Next and previous event or gap: N, B. " +
  "Zoom to it: Enter, double-click. Pin: P. Hide: H. All: 0.";

class Timeline {
  /** Null until the reader or a link has chosen a view. @type {Maybe<Interval>} */
  wanted = null;
  /** What is shown until then. Null for the whole window. @type {Maybe<Interval>} */
  usual = null;
  /** @type {Interval} */
  whole = { from_ns: 0, to_ns: 1 };
  /** The address's mark, and the rank that it names for as long as its lanes have not been scrolled to. */
  link = { text: "", rank: /** @type {Maybe<number>} */ (null) };
  hoverTimer = 0;
  error = "";
  isLoading = false;
  isStale = false;
  addressTimer = 0;
  frame = 0;

  /** @param {string} selection */
  constructor(selection) {
    this.selection = selection;
    this.canvas = /** @type {HTMLCanvasElement} */ (
      html("canvas", { tabindex: 0, role: "application", "aria-label": `Timeline. ${HELP}` })
    );
    this.painter = new Painter(this.canvas);
    this.status = html("div.status");
    const button = (
      /** @type {string} */ text,
      /** @type {string} */ tip,
      /** @type {(event: any) => void} */ onclick,
    ) => html("button", { type: "button", tip, onclick }, text);
    const unfold = (/** @type {{target: HTMLElement}} */ { target }) => {
      this.painter.isUnfolded = !this.painter.isUnfolded;
      target.textContent = this.painter.isUnfolded ? "Fold" : "Unfold";
      this.repaint();
    };
    this.length = html("span.figure", { role: "status" });
    this.menu = html("div");
    this.hiddenLanes = html("span");
    this.menuBox = html("details.lane-menu", {}, html("summary.button", {}, "Lanes"), this.menu);
    const aside = [
      this.hiddenLanes,
      this.menuBox,
      button("Unfold", "Show or hide deeply nested rows", unfold),
      this.length,
      button("−", "Zoom out", () => this.zoom(2)),
      button("+", "Zoom in", () => this.zoom(0.5)),
      button("All", "Show the whole window", () => this.showAll()),
    ];
    this.element = panel("Timeline", { aside }, this.canvas, this.status);
    this.listen();
  }

  listen() {
    const { canvas, painter } = this;
    new ResizeObserver(() => this.repaint()).observe(canvas);
    // The page's height must be known before its scroll position is restored.
    canvas.addEventListener("shown", () => this.paint());
    const { menuBox } = this;
    menuBox.ontoggle = () => this.describe();
    menuBox.onkeydown = ({ key }) => {
      if (key !== "Escape") return;
      menuBox.removeAttribute("open");
      menuBox.querySelector("summary")?.focus();
    };
    canvas.addEventListener(
      "wheel",
      (event) => {
        event.preventDefault();
        const scale = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
        const [across, down] = [scale * event.deltaX, scale * event.deltaY];
        if (event.offsetX < GUTTER_PX) this.pan(0, down);
        else if (Math.abs(across) > Math.abs(down)) this.pan(across, 0);
        else this.zoom(Math.exp(down / 300), event.offsetX);
      },
      { passive: false },
    );
    let [last, dragged] = [[0, 0], 0];
    canvas.onpointerdown = (event) => {
      [last, dragged] = [[event.clientX, event.clientY], 0];
      menuBox.removeAttribute("open");
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      this.hover(event.buttons ? null : painter.hit(event.offsetX, event.offsetY), event);
      if (!canvas.hasPointerCapture(event.pointerId)) return;
      const [across, down] = [last[0] - event.clientX, last[1] - event.clientY];
      [last, dragged] = [[event.clientX, event.clientY], dragged + Math.abs(across) + Math.abs(down)];
      this.pan(across, down);
    };
    canvas.onpointerleave = (event) => this.hover(null, event);
    canvas.onclick = (event) => dragged < 4 && this.choose(painter.hit(event.offsetX, event.offsetY));
    canvas.ondblclick = () => this.zoomToChosen();
    canvas.onkeydown = (event) => {
      const stride = painter.width / 8;
      /** @type {[string[], () => void][]} */
      const keys = [
        [["w", "+", "="], () => this.zoom(0.5)],
        [["s", "-"], () => this.zoom(2)],
        [["0", "home"], () => this.showAll()],
        [["a", "arrowleft"], () => this.pan(-stride, 0)],
        [["d", "arrowright"], () => this.pan(stride, 0)],
        [["arrowup"], () => this.chooseLane(-1)],
        [["arrowdown"], () => this.chooseLane(1)],
        [["pageup"], () => this.pan(0, -painter.shown / 2)],
        [["pagedown"], () => this.pan(0, painter.shown / 2)],
        [["n"], () => this.chooseNeighbour(1)],
        [["b"], () => this.chooseNeighbour(-1)],
        [["enter"], () => this.zoomToChosen()],
        [["p"], () => this.changeChosenLane(togglePin)],
        [["h"], () => this.changeChosenLane((lane) => setShown(lane, false))],
        [["escape"], () => this.choose(null)],
      ];
      const action = keys.find(([names]) => names.includes(event.key.toLowerCase()))?.[1];
      if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      action();
    };
  }

  /** A gap's cause is asked for once the pointer rests on it. @param {Maybe<Hit>} hit @param {PointerEvent} [pointer] */
  hover(hit, pointer) {
    clearTimeout(this.hoverTimer);
    this.hoverTimer = 0;
    if (!hit || !pointer) return hideTooltip();
    const say = (/** @type {Hit} */ { text }) =>
      showTooltip(text, pointer.clientX, pointer.clientY, pointer.clientY + 12);
    say(hit);
    if (hit.gapAt === undefined) return;
    const timer = (this.hoverTimer = setTimeout(async () => {
      const explained = await withCause(hit);
      if (timer === this.hoverTimer && this.element.isConnected) say(explained);
    }, CAUSE_DELAY_MS));
  }

  /** @param {Maybe<Hit>} hit */
  choose(hit) {
    this.painter.chosen = hit;
    this.describe();
    this.repaint();
    if (hit?.gapAt === undefined) return;
    setTimeout(async () => {
      const explained = this.painter.chosen === hit && (await withCause(hit));
      if (!explained || this.painter.chosen !== hit) return;
      this.painter.chosen = explained;
      this.describe();
    }, CAUSE_DELAY_MS);
  }

  /** @param {1 | -1} direction */
  chooseLane(direction) {
    const { painter } = this;
    const at = painter.rows.findIndex(({ lane }) => lane.id === painter.chosen?.lane.id);
    const row =
      at < 0
        ? (painter.rows.find((row) => painter.topOf(row) >= painter.fixedUntil) ?? painter.rows[0])
        : painter.rows[at + direction];
    if (!row) return;
    painter.reveal(row);
    this.choose(painter.laneHit(row.lane));
  }

  /** At the edge of the view it moves on, so that the next key press finds more. @param {1 | -1} direction */
  chooseNeighbour(direction) {
    if (!this.painter.chosen) this.chooseLane(1);
    const { chosen, slices, view, width } = this.painter;
    if (!chosen) return;
    const isInView = chosen.length > 0 && chosen.start <= view.to_ns && view.from_ns <= chosen.start + chosen.length;
    const next = neighbour(slices, chosen.lane, isInView ? chosen : null, direction, view);
    if (next) this.choose(next);
    if (!next || next.start > view.to_ns || next.start + next.length < view.from_ns)
      this.pan((direction * width) / 2, 0);
  }

  zoomToChosen() {
    const hit = this.painter.chosen;
    if (hit?.length) this.go({ from_ns: hit.start - hit.length / 10, to_ns: hit.start + hit.length * 1.1 });
  }

  /** @param {(lane: Lane) => void} change */
  changeChosenLane(change) {
    const lane = this.painter.chosen?.lane;
    if (!lane) return;
    const at = this.painter.rows.findIndex((row) => row.lane.id === lane.id);
    change(lane);
    this.painter.layOut();
    const { rows } = this.painter;
    const heir = rows[at] ?? rows.at(-1);
    if (!isShown(lane)) this.painter.chosen = heir ? this.painter.laneHit(heir.lane) : null;
    this.lanesChanged();
  }

  lanesChanged() {
    history.replaceState(history.state, "", here(laneChoices()));
    this.describe();
    this.repaint();
  }

  showAll() {
    this.go(this.usual || this.painter.slices[0]?.building ? this.whole : null);
  }

  /** @param {number} factor @param {number} [x] What stays in its place. */
  zoom(factor, x = GUTTER_PX + this.painter.width / 2) {
    const [{ from_ns, to_ns }, pivot] = [this.painter.view, this.painter.timeAt(x)];
    const allowed = Math.max(factor, SHORTEST_VIEW_NS / (to_ns - from_ns));
    this.go({ from_ns: pivot - (pivot - from_ns) * allowed, to_ns: pivot + (to_ns - pivot) * allowed });
  }

  /** @param {number} across @param {number} down In pixels. */
  pan(across, down) {
    const { painter } = this;
    painter.scroll += down;
    if (across)
      this.go({
        from_ns: painter.timeAt(GUTTER_PX + across),
        to_ns: painter.timeAt(GUTTER_PX + across + painter.width),
      });
    else this.repaint();
  }

  /** @param {Maybe<Interval>} span */
  go(span) {
    if (span) {
      const length = Math.round(
        Math.min(Math.max(span.to_ns - span.from_ns, SHORTEST_VIEW_NS), this.whole.to_ns - this.whole.from_ns),
      );
      const from = Math.round(Math.max(this.whole.from_ns, Math.min(span.from_ns, this.whole.to_ns - length)));
      span = this.painter.view = { from_ns: from, to_ns: from + length };
    }
    this.wanted = span;
    this.hover(null);
    this.repaint();
    this.load();
    // Browsers limit how often the address may change.
    clearTimeout(this.addressTimer);
    const before = location.hash;
    this.addressTimer = setTimeout(() => {
      this.addressTimer = 0;
      if (location.hash === before)
        history.replaceState(history.state, "", here({ ...laneChoices(), start: span?.from_ns, end: span?.to_ns }));
    }, ADDRESS_DELAY_MS);
  }

  /** One request at a time. What changed meanwhile is asked for next. */
  async load() {
    this.isStale = true;
    if (this.isLoading) return;
    this.isLoading = true;
    while (this.isStale) {
      this.isStale = false;
      try {
        const pixels = Math.min(8000, Math.max(200, Math.round(innerWidth - GUTTER_PX)));
        this.accept(await slices(this.wanted ?? this.usual, pixels));
      } catch (error) {
        this.error = messageOf(error);
      }
      this.describe();
      this.repaint();
    }
    this.isLoading = false;
    if (this.painter.slices[0]?.building && !this.error)
      setTimeout(() => this.element.isConnected && this.load(), BUILDING_DELAY_MS);
  }

  /** @param {Slice[]} fresh */
  accept(fresh) {
    this.error = "";
    this.painter.show(fresh);
    if (!fresh.length) return;
    const shown = { from_ns: fresh[0].from_ns, to_ns: Math.max(fresh[0].from_ns + 1, fresh[fresh.length - 1].to_ns) };
    const kept = saved ? [saved.tiles[0].slice] : fresh[0].events.length ? fresh[0].events : [shown];
    this.whole = {
      from_ns: Math.min(...kept.map((span) => span.from_ns)),
      to_ns: largest(kept.map((span) => span.to_ns)),
    };
    if (server.asOf !== null)
      this.whole.to_ns = Math.max(this.whole.from_ns + 1, Math.min(this.whole.to_ns, server.asOf));
    if (this.wanted || this.isStale) return;
    const [before, usual] = [this.usual, this.usualView(fresh[0])];
    this.painter.view = before ?? shown;
    this.usual = usual;
    this.isStale = before?.from_ns !== usual?.from_ns || before?.to_ns !== usual?.to_ns;
  }

  /** The time of the selected work, if that is only a small part of the recording. @param {Slice} slice */
  usualView({ selected_span: span, building }) {
    if (!span || building || ["last", "from", "to"].some(parameter)) return null;
    const { whole } = this;
    // What follows the last step may be a hang, so it is left out only where steps were asked for.
    const end = this.painter.isFaded ? span.to_ns : whole.to_ns;
    const margin = Math.round((end - span.from_ns) / 50);
    const view = {
      from_ns: Math.max(whole.from_ns, span.from_ns - margin),
      to_ns: Math.min(whole.to_ns, end + margin),
    };
    const length = view.to_ns - view.from_ns;
    return length >= SHORTEST_VIEW_NS && length < (1 - MOST_UNSELECTED) * (whole.to_ns - whole.from_ns) ? view : null;
  }

  /** Takes the view, the mark and the lanes from the address. */
  readAddress() {
    const [{ painter }, start, end] = [this, numberParameter("start") ?? 0, numberParameter("end")];
    if (!this.addressTimer) {
      this.wanted = end !== null && start < end ? { from_ns: Math.max(0, start), to_ns: end } : null;
      painter.view = this.wanted ?? painter.view;
    }
    const [from, length, rank] = parameter("mark").split(",").map(Number);
    painter.mark = Number.isFinite(from + length) ? { start: from, length } : null;
    if (this.link.text !== parameter("mark")) this.link = { text: parameter("mark"), rank: rank ?? null };
    const isNumber = /^\d+$/.test(parameter("range"));
    painter.isFaded = saved
      ? /\b(phase|tokens) /.test(saved.selection)
      : isNumber || ["phase", "tokens"].some(parameter);
    readLaneChoices();
  }

  repaint() {
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => this.paint());
  }

  paint() {
    const { canvas, painter, link } = this;
    canvas.hidden = !painter.lanes.all.length;
    this.length.textContent = canvas.hidden ? "" : `${duration(painter.view.to_ns - painter.view.from_ns)} in view`;
    if (!this.element.isConnected || canvas.hidden) return;
    if (link.rank !== null) {
      painter.layOut();
      const row = painter.rows.find(({ lane }) => lane.rank === link.rank && !isPinned(lane));
      if (row) painter.reveal(row, true);
      if (row && !painter.slices[0]?.building) link.rank = null;
    }
    painter.paint(this.whole);
  }

  /** @param {Hit} chosen */
  chosenLine({ text, label, lane, start, length }) {
    const [title, ...lines] = text.split("\n");
    const act = (/** @type {string} */ words, /** @type {(lane: Lane) => void} */ change) =>
      html("button", { onclick: () => this.changeChosenLane(change) }, words);
    return html(
      "p.chosen",
      {},
      label?.name ? kernelLink({ name: label.name, label: title }) : html("b", {}, title),
      html("span", {}, lines.join(" ")),
      length > 0 && html("span.faint", {}, `from ${exactOffset(Math.round(start))}`),
      !length && [act(isPinned(lane) ? "Unpin" : "Pin", togglePin), act("Hide", (lane) => setShown(lane, false))],
    );
  }

  /** For each cause of missing data in view, a key that explains it. */
  missingKeys() {
    const { slices, view } = this.painter;
    const all = slices.flatMap((slice) =>
      slice.missing.flatMap(({ cause, spans }) => spans.map((span) => ({ cause, ...span }))),
    );
    const inView = all.filter(({ from_ns, to_ns }) => from_ns < view.to_ns && view.from_ns < to_ns);
    const causes = [...new Set(inView.map(({ cause }) => cause))];
    return causes.map((cause) => {
      const [words, why] = missingWords(cause);
      return html("span.keyed", {}, html("i.swatch.missing-key"), explained(words, why));
    });
  }

  describe() {
    const { painter } = this;
    const [first] = painter.slices;
    const lanes = painter.slices.flatMap((slice) => slice.lanes.map((lane) => ({ lane, slice })));
    const classes = (/** @type {string} */ kind) =>
      [
        ...new Set(
          lanes
            .filter(({ lane }) => lane.kind === kind && isShown(lane))
            .flatMap(({ lane, slice }) =>
              [...new Set((lane.events ?? lane.buckets)?.label)].map((index) => slice.labels[index].class),
            ),
        ),
      ].sort();
    const keys = (/** @type {string} */ title, /** @type {Child[]} */ all) =>
      all.length > 0 && [html("b", {}, title), all];
    const pixelNs = (painter.view.to_ns - painter.view.from_ns) / painter.width;
    const isCoarse = lanes.some(({ lane, slice }) => lane.buckets && slice.bucket_ns > 6 * pixelNs);
    const whyEmpty = first?.missing.length
      ? [...new Set(first.missing.map(({ cause }) => missingWords(cause)[1]))].join(" ")
      : first?.events.length
        ? "Nothing ran in this time"
        : "There are no individual events to draw. They need tracing, and expire from a long capture";
    const remarks = [
      painter.isFaded &&
        (first?.selected_span ? "What the selectors leave out is faded." : "The selectors match no work here."),
      !this.wanted &&
        this.usual &&
        "This view leaves out the time without selected work, such as the start-up. All shows it.",
      /\D/.test(parameter("range")) && "A named range does not change the timeline.",
      first?.building && `Still reading: ${first.building.done} of ${first.building.total} parts are shown.`,
      first?.lanes_omitted &&
        `${count(first.lanes_omitted)} lanes are left out. Choose a rank or a device to see them.`,
      saved && isCoarse && `This file holds no finer detail here. ${NEEDS_SERVER}`,
    ].filter(Boolean);
    // The timeline shows the intact parts anyway.
    const damage =
      first?.unreadable.slice(0, 3).map((text) => sentence(text.replace(/, or read [^,]*--salvage$/, ""))) ?? [];
    const columns = explained(
      "Columns",
      "Where events are too many to draw, a column's height is how busy the lane was.",
    );
    this.hiddenLanes.textContent = painter.lanes.hiddenInWords();
    keepingFocus(() => {
      update(this.menu, this.menuBox.hasAttribute("open") && painter.lanes.menu(() => this.lanesChanged()));
      update(
        this.status,
        html("div", { "aria-live": "polite" }, painter.chosen && this.chosenLine(painter.chosen)),
        this.error && failure(this.error),
        !this.error && !lanes.length && !first?.building && empty(whyEmpty),
        legend([
          keys("Missing data", this.missingKeys()),
          keys(
            "Steps",
            classes("steps").map((phase) => keyed(phaseColor(phase), phase)),
          ),
          keys(
            "Host samples",
            classes("host").map((state) => keyed(hostColor(state), state.replaceAll("_", " "))),
          ),
          keys("Streams", classes("stream").map(classKey)),
          lanes.some(({ lane }) => lane.buckets) && columns,
        ]),
        damage.length > 0 && html("p.caution", {}, "Some of the capture cannot be read. ", damage.join(" ")),
        remarks.length > 0 && note(remarks.join(" ")),
        painter.lanes.all.length > 0 && note(HELP),
      );
    });
  }
}

/** @type {Timeline | undefined} */
let timeline;

/** The same element for as long as the selection stays, since a canvas cannot be rebuilt without a flicker. */
export async function timelineView() {
  const selection = server.instance + queryString(parameters(SELECTORS));
  if (timeline?.selection !== selection) timeline = new Timeline(selection);
  const current = timeline;
  current.readAddress();
  await current.load();
  return current.element;
}
