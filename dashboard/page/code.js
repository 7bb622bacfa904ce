// Source and SASS side by side. Choosing a row on one side marks its counterparts on the other.

import { here, numberParameter, parameter, replace } from "./address.js";
import { stallColor } from "./colors.js";
import { html } from "./dom.js";
import { UNKNOWN, address, count, fileName, fullPosition, largest, percent, shortPosition } from "./format.js";
import { stallBar, whyNoSamples } from "./stalls.js";
import { term } from "./terms.js";
import { bar, choice, empty, keyed, legend, note, panel } from "./widgets.js";

/** Instructions drawn at once. A library's kernel can have tens of thousands. */
const MOST_LISTED = 1200;
const BLAME_COLOR = "#7a68c9";

/** @typedef {Position & {pc: Maybe<number>}} Choice */
/** @typedef {(row: Blamed | undefined, most: number) => Child} Gauges */

/** @param {Position} one @param {Position} other */
const isSameLine = (one, other) => one.file !== null && one.file === other.file && one.line === other.line;

/** @param {Blamed[]} rows */
const mostOf = (rows) => largest(rows.flatMap((row) => [row.samples, row.blamed]));

/** @param {Partial<Choice>} choice */
const choose = ({ file, line, pc }) => here({ file, line, pc, listed: null });

/** What the address names; else the hottest line. @param {Kernel} kernel @param {Listed[]} listing @returns {Choice} */
function chosen(kernel, listing) {
  const pc = numberParameter("pc");
  if (parameter("file")) return { file: parameter("file"), line: numberParameter("line"), pc };
  const { file = null, line = null } = (pc === null ? kernel.lines[0] : listing.find((row) => row.pc === pc)) ?? {};
  return { file, line, pc };
}

/** @param {KernelAnswer} answer @param {import("./stalls.js").Reasons} reasons @param {Overview} overview */
export function codePanel({ kernel, code: modules }, reasons, overview) {
  const title = ["Source and ", term("SASS")];
  const code = modules.find(({ module }) => module === parameter("module")) ?? modules.at(0);
  const sampled = kernel.instructions.filter(({ module }) => !code || !module || module === code.module);
  // Without a disassembly, the sampled addresses are still worth seeing.
  const listing = code?.listing.length ? code.listing : sampled.toSorted((one, other) => one.pc - other.pc);
  if (!listing.length && !code?.sources.length) {
    return panel(
      title,
      { id: "code" },
      empty(code?.listing_missing ?? `Its code was not recorded. ${whyNoSamples(overview)}`),
    );
  }
  const selection = chosen(kernel, listing);
  const share = (/** @type {Maybe<number>} */ samples) =>
    samples && kernel.samples ? percent(samples / kernel.samples) : "";
  /** @type {Gauges} */
  const gauges = (row, most) =>
    row && [
      html("span.figure", {}, share(row.samples)),
      stallBar(row.stalls, reasons, most),
      html("span.figure", {}, row.blamed === null ? UNKNOWN : share(row.blamed)),
      bar([{ name: "", value: row.blamed ?? 0, color: BLAME_COLOR }], most),
    ];
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) =>
    replace({ module: target.value, pc: null });
  const cubins = modules.map(({ module }) => [module ?? "", `cubin ${module?.slice(0, 8)}`]);
  const families = ["issued", "ready", ...kernel.stall_families.map(({ family }) => family)];
  const aside = [
    !!kernel.samples && legend(families.map((family) => keyed(stallColor(family), family))),
    modules.length > 1 && choice(code?.module ?? "", cubins, { "aria-label": "Cubin", onchange }),
  ];
  return panel(
    title,
    { id: "code", aside },
    explanation(kernel, sampled, selection, reasons),
    html(
      "div.code",
      {},
      pane(
        "Source",
        sourceRows(kernel, code?.sources ?? [], selection, gauges),
        kernel.lines_missing ?? "The cubin has no line table. Compile with -lineinfo",
      ),
      pane(
        "SASS",
        listingRows(listing, sampled, selection, gauges),
        code?.listing_missing ?? "It was not disassembled",
      ),
    ),
    [
      code?.listing_missing,
      kernel.lines.length > 0 && kernel.lines_missing,
      !kernel.samples && whyNoSamples(overview),
    ].map((text) => text && note(text)),
  );
}

/** @param {string} name @param {HTMLElement[]} rows @param {string} whyEmpty */
function pane(name, rows, whyEmpty) {
  // The pane is one stop for Tab, and the arrow keys move within it.
  const links = rows.filter((row) => row.matches("a.row"));
  const current =
    links.find((row) => row.matches("[aria-current]")) ?? links.find((row) => row.matches(".marked")) ?? links[0];
  current?.setAttribute("tabindex", "0");
  return html(
    "div.pane",
    { role: "group", "aria-label": name },
    html(
      "div.row.head",
      {},
      html("span"),
      html("span", {}, name),
      html("span.over", {}, term("sampled here")),
      html("span.over", {}, term("caused stalls")),
    ),
    rows.length ? rows : empty(whyEmpty),
  );
}

/** @param {Kernel} kernel @param {Code["sources"]} sources @param {Choice} selection @param {Gauges} gauges */
function sourceRows(kernel, sources, selection, gauges) {
  const sampled = new Map(kernel.lines.map((line) => [fullPosition(line), line]));
  const all = new Map(
    sources.flatMap(({ file, lines }) => lines.map((line) => [fullPosition({ file, ...line }), { file, ...line }])),
  );
  sampled.forEach((line, key) => all.has(key) || all.set(key, line));
  const files = [...new Set([...sampled.values(), ...all.values()].map(({ file }) => file))];
  const most = mostOf(kernel.lines);
  return files.flatMap((file) => {
    const lines = [...all.values()].filter((line) => line.file === file).sort((one, other) => one.line - other.line);
    const indent = Math.min(...lines.map(({ text }) => (text?.trim() ? text.search(/\S/) : Infinity)));
    return [
      html("div.file", { tip: file }, fileName(file)),
      ...lines.map((line, index) => {
        const followsGap = index > 0 && lines[index - 1].line + 1 < line.line;
        const state = { href: choose(line), tabindex: -1, "aria-current": isSameLine(line, selection) && "true" };
        return html(
          followsGap ? "a.row.gap" : "a.row",
          state,
          html("span.number", {}, line.line),
          line.text === null
            ? html("i.faint", {}, "the file could not be read")
            : html("code", {}, line.text.slice(indent)),
          gauges(sampled.get(fullPosition(line)), most),
        );
      }),
    ];
  });
}

/** @param {Listed[]} listing @param {Instruction[]} sampled @param {Choice} selection @param {Gauges} gauges */
function listingRows(listing, sampled, selection, gauges) {
  const [byPc, most] = [new Map(sampled.map((row) => [row.pc, row])), mostOf(sampled)];
  const inLine = (/** @type {Position} */ row) => isSameLine(row, selection);
  const [weightiest] = sampled.filter(inLine).sort((one, other) => mostOf([other]) - mostOf([one]));
  const focus = selection.pc ?? (weightiest ?? listing.find(inLine) ?? sampled.at(0))?.pc;
  const around = listing.findIndex(({ pc }) => pc === focus) - MOST_LISTED / 2;
  const first = Math.max(0, Math.min(numberParameter("listed") ?? around, listing.length - MOST_LISTED));
  const rows = listing.slice(first, first + MOST_LISTED).flatMap((row) => {
    const state = { href: choose(row), tabindex: -1, "aria-current": row.pc === focus && "true" };
    const link = html(
      inLine(row) ? "a.row.marked" : "a.row",
      state,
      html("span.number", {}, address(row.pc)),
      html("code", {}, row.sass ?? UNKNOWN),
      gauges(byPc.get(row.pc), most),
    );
    return row.label ? [html("div.label", {}, `${row.label}:`), link] : [link];
  });
  const more = (/** @type {number} */ number, /** @type {string} */ side, /** @type {number} */ listed) =>
    number > 0 ? [html("a.file", { href: here({ listed }) }, `${count(number)} ${side} instructions`)] : [];
  return [
    ...more(first, "earlier", first - MOST_LISTED),
    ...rows,
    ...more(listing.length - first - MOST_LISTED, "later", first + MOST_LISTED),
  ];
}

/**
 * The chosen line or instruction in words, with links along the blame in both directions.
 * @param {Kernel} kernel
 * @param {Instruction[]} sampled
 * @param {Choice} selection
 * @param {import("./stalls.js").Reasons} reasons
 */
function explanation(kernel, sampled, selection, reasons) {
  const instruction = sampled.find(({ pc }) => pc === selection.pc);
  const line = kernel.lines.find((row) => isSameLine(row, selection));
  const row = selection.pc === null ? line : instruction;
  const name = [fullPosition(selection), selection.pc !== null && address(selection.pc)].filter(Boolean).join(" at ");
  if (!row || !kernel.samples)
    return html(
      "p.chosen",
      {},
      html("code", {}, name),
      name ? "No sample fell here." : "Choose a line or an instruction.",
    );

  const pcLink = (/** @type {{pc: number}} */ { pc }) => html("a", { href: choose({ pc }) }, address(pc));
  const lineLink = (/** @type {Position} */ position) => html("a", { href: choose(position) }, shortPosition(position));
  const links = (/** @type {string} */ lead, /** @type {HTMLElement[]} */ all) =>
    all.length > 0 && [` ${lead} `, all.slice(0, 4).map((link, index) => [index > 0 && ", ", link]), "."];
  const others = kernel.lines.filter((other) => other !== line);
  const [causes, waiters] = instruction
    ? [
        instruction.waits_on.map(pcLink),
        sampled.filter(({ waits_on }) => waits_on.some(({ pc }) => pc === instruction.pc)).map(pcLink),
      ]
    : [
        (line?.waits_on ?? []).filter((cause) => !isSameLine(cause, selection)).map(lineLink),
        others.filter(({ waits_on }) => waits_on.some((cause) => isSameLine(cause, selection))).map(lineLink),
      ];
  const [commonest] = Object.entries(row.stalls).sort(([, one], [, other]) => other - one);
  const { transactions, ideal_transactions: ideal } = instruction?.access ?? {};
  return html(
    "p.chosen",
    {},
    html("code", {}, name),
    html(
      "span",
      {},
      commonest
        ? `${percent(row.samples / kernel.samples)} of the samples, most often ${reasons(commonest[0]).name}.`
        : "No sample fell here.",
      !!row.blamed && ` The waits that it causes are ${percent(row.blamed / kernel.samples)} of the samples.`,
      !!transactions &&
        !!ideal &&
        transactions > ideal &&
        ` By its code, a warp takes ${transactions} transactions where ${ideal} would do.`,
      links("It waits for", causes),
      links("Waiting for it:", waiters),
      links("Inlined at", (line?.inlined_at ?? []).map(lineLink)),
    ),
  );
}

/** Scrolls each pane to its chosen row, unless that is in sight. */
export function revealChosenRows() {
  for (const row of document.querySelectorAll(".pane [aria-current]")) {
    const pane = /** @type {HTMLElement} */ (row.parentElement);
    const offset = row.getBoundingClientRect().top - pane.getBoundingClientRect().top;
    if (offset < 2 * row.clientHeight || offset > pane.clientHeight - row.clientHeight)
      pane.scrollTop += offset - pane.clientHeight / 2;
  }
}

/** @param {KeyboardEvent} event */
export function moveAmongRows(event) {
  const step = { ArrowUp: -1, ArrowDown: 1, PageUp: -20, PageDown: 20 }[event.key];
  const row = event.target;
  if (!step || !(row instanceof HTMLAnchorElement) || !row.matches(".pane .row")) return;
  const rows = [.../** @type {HTMLElement} */ (row.parentElement).querySelectorAll("a.row")];
  /** @type {HTMLElement} */ (rows[Math.max(0, Math.min(rows.indexOf(row) + step, rows.length - 1))]).focus();
  event.preventDefault();
}
