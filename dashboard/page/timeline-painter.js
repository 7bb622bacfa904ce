// Paints slices of the timeline on a canvas.

import { classColor, hostColor, inkOn, phaseColor } from "./colors.js";
import { bytes, clock, counted, duration, largest, roundStep } from "./format.js";
import { belongsTo, hitAt, missingIn, missingWords } from "./timeline-hits.js";
import { LANE_MEANINGS, Lanes, isPinned, isShown, processOf } from "./timeline-lanes.js";

export const GUTTER_PX = 170;
const [RULER_PX, GROUP_PX, ROW_PX, LEVELS_PX, GAP_PX] = [34, 26, 20, 40, 6];
const FOLDED_ROWS = 3;
/** For the chosen event, the legend and the help. */
const ROOM_BELOW_PX = 104;

/**
 * `top` counts from the top of the canvas, as if nothing were scrolled.
 * @typedef {{lane: Lane, depths: number, skipped: number, top: number, height: number, startsGroup: boolean}} Row
 */
/** @typedef {import("./timeline-hits.js").Hit} Hit */
/** @typedef {Record<"ink" | "faint" | "rule" | "paper" | "accent" | "warning", string>} Colors */

/**
 * Ever shorter forms of a label, which all keep the function's own name.
 * @param {string} text Such as `vllm/v1/core.py(216): schedule`, `Scheduler.schedule, core.py:216` or `aten::mm`.
 */
function shorterForms(text) {
  const afterFile = /^(?:.*\/)?([^/]*\(\d+\): (.*))$/.exec(text);
  if (afterFile) return [text, afterFile[1], afterFile[2]];
  const name = /^<built-in \w+ (\S+?)(?: of .*)?>$/.exec(text)?.[1] ?? text.replace(/^nn\.Module: |, \S+:\d+$/, "");
  return [text, name, name.replace(/^(?:[A-Za-z_]\w*(?:::|\.))+(?=[A-Za-z_])/, "")];
}

/** The GPU's own lanes are the tallest. @param {Lane} lane */
const rowHeight = ({ kind }) => (kind === "stream" ? 1.6 * ROW_PX : ROW_PX);

/** @param {Lane} lane @param {Label} label */
const colorOf = ({ kind }, label) =>
  (kind === "stream" ? classColor : kind === "steps" ? phaseColor : hostColor)(label.class);

export class Painter {
  /** @type {Slice[]} */
  slices = [];
  lanes = new Lanes();
  /** The lanes that are shown, the pinned ones first. @type {Row[]} */
  rows = [];
  /** What the link that led here points to. @type {Maybe<{start: number, length: number}>} */
  mark = null;
  /** @type {Maybe<Hit>} */
  chosen = null;
  /** Whether to fade what the selectors leave out. */
  isFaded = false;
  /** Rows above this do not scroll. */
  fixedUntil = RULER_PX;
  /** The height of the canvas. */
  shown = 0;
  /** @type {Interval} */
  view = { from_ns: 0, to_ns: 1 };
  scroll = 0;
  height = RULER_PX;
  isUnfolded = false;

  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    this.canvas = canvas;
    this.pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  }

  get width() {
    return Math.max(1, this.canvas.clientWidth - GUTTER_PX);
  }

  /** @param {number} time */
  xOf(time) {
    return GUTTER_PX + ((time - this.view.from_ns) * this.width) / (this.view.to_ns - this.view.from_ns);
  }

  /** @param {number} x */
  timeAt(x) {
    return this.view.from_ns + ((x - GUTTER_PX) * (this.view.to_ns - this.view.from_ns)) / this.width;
  }

  /** @param {Slice[]} slices */
  show(slices) {
    this.slices = slices;
    this.lanes.add(slices);
  }

  layOut() {
    const { canvas, lanes } = this;
    const all = lanes.all.filter(({ lane }) => isShown(lane));
    let pinnedUntil = RULER_PX;
    [this.rows, this.height] = [[], RULER_PX];
    for (const part of [true, false]) {
      all
        .filter(({ lane }) => isPinned(lane) === part)
        .forEach(({ lane, depths }, index, own) => {
          const startsGroup = index === 0 || processOf(own[index - 1].lane) !== processOf(lane);
          const rows = this.isUnfolded ? depths : Math.min(depths, FOLDED_ROWS);
          const [top, height] = [
            this.height + (startsGroup ? GROUP_PX : 0),
            lane.levels ? LEVELS_PX : rowHeight(lane) * rows,
          ];
          this.rows.push({ lane, depths, top, height, startsGroup, skipped: this.#outerRows(lane, depths) });
          this.height = top + height + GAP_PX;
        });
      if (part) pinnedUntil = this.height;
    }
    const room = innerHeight - canvas.getBoundingClientRect().top - scrollY - ROOM_BELOW_PX;
    this.shown = Math.min(this.height, Math.max(240, room));
    // Pinned lanes that would leave no room for the others scroll with them.
    this.fixedUntil = pinnedUntil <= this.shown - 3 * ROW_PX || this.height <= this.shown ? pinnedUntil : RULER_PX;
    this.scroll = Math.max(0, Math.min(this.scroll, this.height - this.shown));
  }

  /** @param {Row} row */
  topOf(row) {
    return row.top < this.fixedUntil ? row.top : row.top - this.scroll;
  }

  /** Scrolls as little as shows the row. @param {Row} row @param {boolean} [isToTop] */
  reveal(row, isToTop = false) {
    if (row.top < this.fixedUntil) return;
    const atTop = row.top - GROUP_PX - this.fixedUntil;
    this.scroll = isToTop ? atTop : Math.min(atTop, Math.max(this.scroll, row.top + row.height + GAP_PX - this.shown));
  }

  /**
   * A folded lane begins at the innermost event that spans the whole view: those around it tell nothing.
   * @param {Lane} lane @param {number} depths
   */
  #outerRows({ id }, depths) {
    if (this.isUnfolded || depths <= FOLDED_ROWS) return 0;
    const { from_ns, to_ns } = this.view;
    const events = this.slices.at(0)?.lanes.find((lane) => lane.id === id)?.events;
    const spanning = events?.depth.filter(
      (_, index) => events.start_ns[index] <= from_ns && to_ns <= events.start_ns[index] + events.duration_ns[index],
    );
    return Math.max(0, Math.min(largest(spanning ?? []), largest(events?.depth ?? []) + 1 - FOLDED_ROWS));
  }

  /** @param {Interval} whole What can be scrolled to. */
  paint(whole) {
    this.layOut();
    const { canvas, pen, shown } = this;
    canvas.style.height = `${shown}px`;
    [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, shown * devicePixelRatio];
    pen.scale(devicePixelRatio, devicePixelRatio);
    const style = getComputedStyle(canvas);
    // The style sheet lends its colours through properties that a canvas does not use.
    const colors = {
      ink: style.color,
      faint: style.caretColor,
      rule: style.columnRuleColor,
      paper: style.backgroundColor,
      accent: style.accentColor,
      warning: style.textDecorationColor,
    };
    const { ink, faint, rule, paper, accent } = colors;
    pen.font = `11.5px ${style.fontFamily}`;
    pen.textBaseline = "middle";

    const ticks = this.#ticks();
    const peak = largest(
      this.slices.flatMap((slice) => slice.lanes.flatMap((lane) => largest(lane.levels?.bytes ?? []))),
    );
    // The pinned rows are painted last, over those that have scrolled under them.
    for (const isFixed of [false, true]) {
      const bottom = isFixed ? this.fixedUntil : shown;
      this.#fill(paper, 0, 0, canvas.clientWidth, bottom);
      ticks.forEach(([x]) => this.#fill(rule, x, RULER_PX, 1, bottom - RULER_PX));
      for (const row of this.rows.filter(({ top }) => top < this.fixedUntil === isFixed)) {
        const top = this.topOf(row);
        if (top + row.height >= RULER_PX && top - GROUP_PX <= shown) this.#paintRow(row, peak, colors);
      }
    }
    if (this.fixedUntil > RULER_PX) this.#fill(faint, 0, this.fixedUntil - 2, canvas.clientWidth, 1.5);

    this.#fill(paper, 0, 0, canvas.clientWidth, RULER_PX);
    if (this.slices.length)
      this.#write(ink, [`from ${clock(this.slices[0].origin, this.view.from_ns)}`], 0, 22, GUTTER_PX - 16);
    const along = (/** @type {number} */ time) =>
      (this.width * (time - whole.from_ns)) / (whole.to_ns - whole.from_ns || 1);
    this.#fill(rule, GUTTER_PX, 2, this.width, 4);
    this.#fill(
      accent,
      GUTTER_PX + Math.max(0, along(this.view.from_ns)),
      2,
      Math.max(3, along(this.view.to_ns) - along(this.view.from_ns)),
      4,
    );
    for (const [x, text] of ticks) {
      this.#fill(rule, x, 14, 1, RULER_PX - 14);
      if (x + pen.measureText(text).width + 4 < canvas.clientWidth) this.#write(faint, [text], x + 4, 22, 200);
    }
    this.#paintMark(colors);
    if (this.height > shown)
      this.#fill(faint, canvas.clientWidth - 3, (shown * this.scroll) / this.height, 3, shown ** 2 / this.height);
  }

  /** The part of an interval that is in view, as its left edge and its width. @param {number} from @param {number} to */
  #extent(from, to) {
    const left = Math.max(GUTTER_PX, this.xOf(from));
    return [left, Math.min(this.canvas.clientWidth, this.xOf(to)) - left];
  }

  /** @param {Row} row @param {number} peak @param {Colors} colors */
  #paintRow(row, peak, colors) {
    const [{ lane, height }, top, { ink, faint, rule, accent }] = [row, this.topOf(row), colors];
    const isChosen = this.chosen?.lane.id === lane.id;
    this.#shadeMissing(row, colors);
    this.slices.forEach((slice) => this.#paintLane(slice, row, peak, accent));
    if (this.isFaded) this.#fadeUnselected(row, colors);
    // Threads often share a name, so a title that is cut keeps the thread's number.
    const titles = [lane.title, lane.title.replace(/, .* \((\d+)\)$/, ", thread $1")];
    this.#write(isChosen ? accent : faint, titles, 10, top + ROW_PX / 2, GUTTER_PX - 16);
    const folded = row.depths - height / rowHeight(lane);
    if (lane.levels) this.#write(faint, [`up to ${bytes(peak)}`], 10, top + ROW_PX * 1.4, GUTTER_PX - 16);
    else if (folded > 0)
      this.#write(faint, [counted(folded, "more row")], 10, top + height - ROW_PX / 2, GUTTER_PX - 16);
    this.#fill(rule, 0, top + height + GAP_PX / 2, this.canvas.clientWidth, 0.5);
    if (row.startsGroup)
      this.#write(ink, [lane.group, lane.group.replace(/ \(.*/, "")], 0, top - GROUP_PX / 2, GUTTER_PX - 4);
    if (!isChosen || !this.chosen) return;
    this.#fill(accent, 2, top, 3, height - 1);
    const { start, length, depth } = this.chosen;
    const [left, width] = this.#extent(start, start + length);
    const y = depth === undefined ? 0 : (depth - row.skipped) * rowHeight(lane);
    if (!length || width < 0 || y < 0 || y >= height) return;
    Object.assign(this.pen, { strokeStyle: ink, lineWidth: 1.5 });
    this.pen.strokeRect(left, top + y, Math.max(1, width), (depth === undefined ? height : rowHeight(lane)) - 1);
  }

  /** Hatches the times whose events are missing, or they would pass for idle. @param {Row} row @param {Colors} colors */
  #shadeMissing(row, { faint, warning, paper }) {
    const { pen } = this;
    const top = this.topOf(row) - GAP_PX / 2 - (row.startsGroup ? GROUP_PX - GAP_PX / 2 : 0);
    const bottom = this.topOf(row) + row.height + GAP_PX / 2;
    for (const { cause, from_ns, to_ns } of missingIn(this.slices, row.lane).reverse()) {
      const [left, width] = this.#extent(from_ns, to_ns);
      if (width <= 0) continue;
      const color = ["not_recorded", "not_read_yet"].includes(cause) ? faint : warning;
      this.#fill(paper, left, top, width, bottom - top);
      pen.save();
      pen.globalAlpha = 0.1;
      this.#fill(color, left, top, Math.max(1, width), bottom - top);
      pen.beginPath();
      pen.rect(left, top, width, bottom - top);
      pen.clip();
      pen.beginPath();
      // The lines of neighbouring rows meet.
      for (let sum = 9 * Math.floor((left + top) / 9); sum < left + width + bottom; sum += 9) {
        pen.moveTo(sum - top, top);
        pen.lineTo(sum - bottom, bottom);
      }
      Object.assign(pen, { globalAlpha: 0.35, strokeStyle: color, lineWidth: 1 });
      pen.stroke();
      pen.restore();
      const [words] = missingWords(cause);
      if (width < 50 || !(row.startsGroup || cause === "untimed_launches")) continue;
      this.#fill(paper, left + 3, top + 5, Math.min(width - 6, pen.measureText(words).width + 7), 16);
      this.#write(color, [words], left + 6, top + 13.5, width - 12);
    }
  }

  /** @param {Row} row @param {Colors} colors */
  #fadeUnselected(row, { paper }) {
    const own = this.slices.flatMap((slice) => slice.selected).filter((each) => belongsTo(row.lane, each));
    const spans = own.flatMap((each) => each.spans).sort((one, other) => one.from_ns - other.from_ns);
    let reach = -Infinity;
    this.pen.globalAlpha = 0.8;
    for (const { from_ns, to_ns } of [...spans, { from_ns: Infinity, to_ns: Infinity }]) {
      const [left, width] = this.#extent(reach, from_ns);
      if (width > 0) this.#fill(paper, left, this.topOf(row), width, row.height);
      reach = Math.max(reach, to_ns);
    }
    this.pen.globalAlpha = 1;
  }

  /** @param {Colors} colors */
  #paintMark({ accent, paper }) {
    if (!this.mark) return;
    const [{ start, length }, { pen, shown }] = [this.mark, this];
    const [left, width] = this.#extent(start, start + length);
    if (width < 0) return;
    pen.globalAlpha = 0.09;
    this.#fill(accent, left, RULER_PX, width, shown);
    pen.globalAlpha = 1;
    for (const x of [start, start + length].map((time) => this.xOf(time)))
      if (x >= GUTTER_PX) this.#fill(accent, x - 0.75, RULER_PX - 4, 1.5, shown);
    this.#fill(accent, left, RULER_PX - 4, width, 2);
    const text = `linked: ${duration(length)}`;
    const room = pen.measureText(text).width + 10;
    const x = Math.max(GUTTER_PX, Math.min(left + (width - room) / 2, this.canvas.clientWidth - room));
    this.#fill(accent, x, RULER_PX - 3, room, 16);
    this.#write(paper, [text], x + 5, RULER_PX + 5.5, room);
  }

  /** @returns {[number, string][]} */
  #ticks() {
    const { from_ns: from, to_ns: end } = this.view;
    const step = Math.max(1, roundStep(((end - from) * 120) / this.width));
    const [unit, name] = end >= 1e9 ? [1e9, "s"] : [1e6, "ms"];
    const decimals = Math.max(0, Math.ceil(Math.log10(unit / step) - 1e-9));
    const first = Math.ceil(from / step);
    return Array.from({ length: Math.floor(end / step) - first + 1 }, (_, index) => (first + index) * step).map(
      (time) => [Math.round(this.xOf(time)), `${(time / unit).toFixed(decimals)} ${name}`],
    );
  }

  /** @param {Slice} slice @param {Row} row @param {number} peak @param {string} accent */
  #paintLane(slice, row, peak, accent) {
    const lane = slice.lanes.find(({ id }) => id === row.lane.id);
    if (!lane) return;
    const [{ events, buckets, levels }, top] = [lane, this.topOf(row)];
    const [leftmost, rightmost] = [
      Math.max(GUTTER_PX, this.xOf(slice.from_ns)),
      Math.min(this.canvas.clientWidth, this.xOf(slice.to_ns)),
    ];
    /**
     * @param {string} color
     * @param {number} start
     * @param {number} end
     * @param {number} y
     * @param {number} height
     * @param {() => string[]} [text]
     */
    const block = (color, start, end, y, height, text) => {
      const [left, right] = [Math.max(leftmost, this.xOf(start)), Math.min(rightmost, this.xOf(end))];
      if (right < left) return;
      // Events that touch are parted by a hairline.
      if (text) this.#fill(color, left, y, Math.max(0.75, right - left - (right - left > 4 ? 0.75 : 0)), height);
      else this.#fill(color, Math.floor(left), y, Math.max(1, Math.floor(right) - Math.floor(left)), height);
      if (text && right - left > (lane.kind === "steps" ? 14 : 28))
        this.#write(inkOn(color), text(), left + 3, y + height / 2 + 0.5, right - left - 5);
    };
    events?.start_ns.forEach((start, index) => {
      const [label, y] = [slice.labels[events.label[index]], (events.depth[index] - row.skipped) * rowHeight(lane)];
      const number = lane.kind === "steps" ? events.value[index] : null;
      // A step's number that is cut would read as another.
      const text = () => (number === null ? shorterForms(label.label) : [`${label.label} ${number}`, `${number}`, ""]);
      if (y >= 0 && y < row.height)
        block(colorOf(lane, label), start, start + events.duration_ns[index], top + y, rowHeight(lane) - 1, text);
    });
    buckets?.index.forEach((bucket, index) => {
      const start = slice.first_bucket_ns + bucket * slice.bucket_ns;
      const height = Math.max(1.5, (row.height - 1) * Math.min(1, buckets.busy[index]));
      block(
        colorOf(lane, slice.labels[buckets.label[index]]),
        start,
        start + slice.bucket_ns,
        top + row.height - 1 - height,
        height,
      );
    });
    this.pen.globalAlpha = 0.45;
    levels?.start_ns.forEach((start, index) => {
      const height = (row.height * levels.bytes[index]) / (peak || 1);
      block(accent, start, levels.start_ns[index + 1] ?? slice.to_ns, top + row.height - height, height);
    });
    this.pen.globalAlpha = 1;
  }

  /** @param {string} color @param {number} x @param {number} y @param {number} width @param {number} height */
  #fill(color, x, y, width, height) {
    this.pen.fillStyle = color;
    this.pen.fillRect(x, y, width, height);
  }

  /**
   * Writes the first form that fits, or else as much of the last as does.
   * @param {string} color @param {string[]} forms @param {number} x @param {number} y @param {number} room
   */
  #write(color, forms, x, y, room) {
    const fits = (/** @type {string} */ text) => text.length <= room / 3 && this.pen.measureText(text).width <= room;
    const start = forms[forms.length - 1].slice(0, room / 3);
    const cut = () => `${start.slice(0, Math.max(1, (start.length * room) / this.pen.measureText(start).width - 2))}…`;
    this.pen.fillStyle = color;
    this.pen.fillText(forms.find(fits) ?? cut(), x, y, room);
  }

  /** A lane as a whole has no length. @param {Lane} lane @returns {Hit} */
  laneHit(lane) {
    return { lane, text: `${lane.title}, ${lane.group}\n${LANE_MEANINGS[lane.kind] ?? ""}`, start: 0, length: 0 };
  }

  /** @param {number} x @param {number} y @returns {Maybe<Hit>} */
  hit(x, y) {
    const down = y < this.fixedUntil ? y : y + this.scroll;
    const row = this.rows.find(({ top, height }) => top <= down && down < top + height);
    if (!row) return null;
    if (x < GUTTER_PX) return this.laneHit(row.lane);
    const [time, depth] = [this.timeAt(x), row.skipped + Math.floor((down - row.top) / rowHeight(row.lane))];
    return hitAt(this.slices, row.lane, time, depth, this.timeAt(x + 2) - time);
  }
}
