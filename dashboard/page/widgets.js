// The parts that views are made of.

import { here, parameter, replace, to } from "./address.js";
import { classColor } from "./colors.js";
import { html } from "./dom.js";
import { UNKNOWN, percent, sentence, sum } from "./format.js";
import { explained, meaning } from "./terms.js";

/**
 * @param {Child} title
 * @param {{columns?: number, id?: string, aside?: Child}} options `columns` of twelve. `at=ID` in an address scrolls
 * here.
 * @param {Child[]} children
 */
export function panel(title, { columns = 12, id, aside }, ...children) {
  const heading = html("div.heading", {}, html("h2", {}, title), html("div.aside", {}, aside));
  return html(`section.panel.columns-${columns}`, { id }, heading, children);
}

export const NO_KERNELS = "No kernel was launched in this selection";

/** Says why there is nothing to show. @param {string} why */
export const empty = (why) => html("p.empty", {}, sentence(why));

/** @param {Child[]} children */
export const note = (...children) => html("p.note", {}, children);

/** @param {string} message */
export const failure = (message) => html("p.failure", { role: "alert" }, sentence(message));

/** @param {string} text @param {boolean} [isEstimate] @returns {Child} */
export const estimate = (text, isEstimate = true) =>
  isEstimate && text !== UNKNOWN
    ? html("span.estimate", { tip: "An estimate, not a measurement." }, text.replace(/^(?!<)/, "~"))
    : text;

/** Such as `~74 to 83%`. @param {Maybe<Estimate> | undefined} share */
export function shareRange(share) {
  if (!share) return UNKNOWN;
  const [low, high] = share.range.map((end) => Math.round(100 * end));
  return estimate(high < 1 ? "<1%" : low === high ? `${low}%` : `${low} to ${high}%`);
}

/** Headline figures. @param {[Child, Child, Child?][]} figures Each has a name, a value and a remark. */
export function tiles(figures) {
  const tile = (/** @type {Child[]} */ [name, value, remark]) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, value, html("small", {}, remark)));
  return html("dl.tiles", {}, figures.map(tile));
}

/** @param {Child[][]} rows Each has a name and a value. */
export const facts = (rows) =>
  html(
    "dl.facts",
    {},
    rows.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]),
  );

/** @param {string} color @param {Child} name */
export const keyed = (color, name) =>
  html("span.keyed", {}, html("i.swatch", { style: `background-color: ${color}` }), name);

/** @param {string} name */
export const classKey = (name) => keyed(classColor(name), name);

/** @param {Child[]} keys */
export const legend = (keys) => html("div.legend", {}, keys);

/** @param {{name: string, label: string, distinction?: Maybe<string>}} kernel @param {Query} [values] */
export function kernelLink({ name, label, distinction }, values) {
  const href = to("kernel", { name, ...values });
  if (!distinction) return html("a.clipped", { href, tip: label.length > 22 && label }, label);
  const tip = `${label}\nOther kernels have the same label. The full name of this one is ${name.slice(0, 600)}`;
  return html(
    "a.parted",
    { href, tip },
    html("span.head", {}, label),
    html("span.distinction", {}, ` ‹${distinction}›`),
  );
}

/**
 * Text that may be cut to fit, but never in a line number: `llama.py:2905` must not read as line 290.
 * @param {string} tag @param {import("./dom.js").Attributes} attributes @param {string} text
 */
export function placeText(tag, attributes, text) {
  const pieces = text.split(/(:\d+\)?)/);
  if (pieces.length === 3 && !pieces[2]) {
    const cut = Math.max(pieces[0].lastIndexOf(" "), pieces[0].lastIndexOf("(")) + 1;
    const [head, stem] = [pieces[0].slice(0, cut), pieces[0].slice(cut)];
    const spans = [head && html("span.head", {}, head), html("span.stem", {}, stem), html("span.tail", {}, pieces[1])];
    // A screen reader would put a space between the pieces.
    return html(`${tag}.parted`, { tip: text, "aria-label": attributes.href && text, ...attributes }, spans);
  }
  // An ellipsis hides an inline block whole, or not at all.
  const whole = pieces.map((piece, index) => (index % 2 ? html("span.uncut", {}, piece) : piece));
  return html(`${tag}.clipped`, { tip: text, ...attributes }, whole);
}

/**
 * Links of which one is chosen. They set `name` in the address.
 * @param {string} label @param {string} name @param {string} chosen
 * @param {[string, Child][]} options Values and their words.
 * @param {Query} [cleared] What else a choice resets.
 */
export const switcher = (label, name, chosen, options, cleared) =>
  html(
    "div.switcher",
    { role: "group", "aria-label": label },
    options.map(([value, text]) =>
      html("a", { href: here({ ...cleared, [name]: value }), "aria-current": value === chosen && "true" }, text),
    ),
  );

/**
 * The first rows of a list, and a link that shows all or only those again. It is `name` in the address.
 * @template Row @param {string} name @param {Row[]} all @param {number} usual @returns {[Row[], Child]}
 */
export function leading(name, all, usual) {
  if (all.length <= usual) return [all, null];
  const isAll = parameter(name) === "all";
  const link = html(
    "a",
    { href: here({ [name]: isAll ? null : "all" }), "data-key": `all ${name}` },
    isAll ? "Show fewer" : `Show all ${all.length}`,
  );
  return [isAll ? all : all.slice(0, usual), link];
}

/** Whether `text` has every word of the search, in any case. @param {string} text */
export const isSought = (text) =>
  parameter("search")
    .toLowerCase()
    .split(" ")
    .every((word) => text.toLowerCase().includes(word));

/** The legend of the marks that figures can have. */
export const MARKS = "~ and hatched bars mark estimates. – means not known.";

/**
 * Where kernels were timed, a share is exact even if the samples beside it were divided by an estimate.
 * @param {Pick<Figures, "estimated" | "time_estimated">} figures @param {Totals} totals
 */
export const isShareEstimated = (figures, totals) =>
  totals.shares_are_of_samples ? figures.estimated : figures.time_estimated;

/** @typedef {{name: string, value: number, color: string, estimated?: boolean, tip?: string}} Part */

/** One bar of parts. @param {Part[]} parts @param {number} [whole] What the full width stands for. */
export function bar(parts, whole = sum(parts.map((part) => part.value))) {
  const piece = (/** @type {Part} */ { name, value, color, estimated, tip }) =>
    html(estimated ? "i.hatched" : "i", {
      style: `width: ${((100 * value) / whole).toFixed(2)}%; background-color: ${color}`,
      tip: tip ?? (name && `${name}: ${estimated ? "~" : ""}${percent(value / whole)}`),
    });
  return html("span.bar", {}, parts.filter((part) => part.value > 0).map(piece));
}

/**
 * A bar, and under it each part's name and share.
 * @param {Part[]} parts @param {import("./format.js").Spell} [spell] Adds each part's value.
 */
export function breakdown(parts, spell) {
  const whole = sum(parts.map((part) => part.value));
  const key = (/** @type {Part} */ { name, value, color, estimated, tip }) =>
    keyed(color, [
      explained(name, tip ?? meaning(name)),
      spell && spell(value),
      html("b", {}, estimate(percent(value / whole), !!estimated)),
    ]);
  return html("div.breakdown", {}, bar(parts), legend(parts.filter((part) => part.value > 0).map(key)));
}

/**
 * Rows of a name, a bar and figures. The largest fills the width.
 * @param {{name: Child, value: number, color: string, estimated?: boolean, figures: Child[]}[]} rows
 */
export function ranking(rows) {
  const most = Math.max(...rows.map((row) => row.value));
  return html(
    "table.ranking",
    {},
    html(
      "tbody",
      {},
      rows.map((row) =>
        html(
          "tr",
          {},
          html("th", { scope: "row" }, row.name),
          html("td.grows", {}, bar([{ ...row, name: "" }], most)),
          row.figures.map((figure) => html("td.figure", {}, figure)),
        ),
      ),
    ),
  );
}

/** A field that filters as one types. It is `search` in the address. @param {string} label */
export function searchField(label) {
  const value = parameter("search");
  const oninput = (/** @type {{target: HTMLInputElement}} */ { target }) =>
    replace({ search: target.value, page: null });
  return html("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    value,
    "data-value": value,
    oninput,
  });
}

/**
 * A list to choose from. A value that only the address has is added to it.
 * @param {string} value
 * @param {string[][]} options Values and their words.
 * @param {import("./dom.js").Attributes} attributes
 */
export function choice(value, options, attributes) {
  const all = options.some(([known]) => known === value) ? options : [...options, [value, value]];
  const entries = all.map(([known, text]) => html("option", { value: known, selected: known === value }, text));
  return html("select", { "data-value": value, ...attributes }, entries);
}

/** @param {string} name @param {string} value @param {string} placeholder */
export const textField = (name, value, placeholder) =>
  html("input", { name, value, "data-value": value, placeholder, size: 9, autocomplete: "off" });

/** @param {Child} name @param {Child} control */
export const field = (name, control) => html("label.field", {}, html("span", {}, name), control);
