// Two windows, ranges or inputs side by side.

import { here, parameter, parameters, queryString, SELECTORS, to } from "./address.js";
import { NEEDS_SERVER, get, messageOf, saved, server } from "./api.js";
import { html } from "./dom.js";
import { UNKNOWN, capitalized, count, duration, largest, percent, sentence, signed, words } from "./format.js";
import { selectorFields } from "./selectors.js";
import { reasonsOf } from "./stalls.js";
import { table } from "./table.js";
import { explained, meaning } from "./terms.js";
import { exactOffset, withZones } from "./times.js";
import { choice, empty, estimate, failure, field, kernelLink, note, panel, tiles } from "./widgets.js";

/** @typedef {import("./format.js").Spell} Spell */
/** @typedef {{name: Child, change: Change, links?: (string | false)[]}} Compared */

const SIDE_SELECTORS = ["input", "range", "rank", "device", "from", "to"];
const NAMES = ["old", "new"].flatMap((side) => SIDE_SELECTORS.map((name) => `${side}_${name}`));
const METRICS = [
  "step-p50",
  "step-p99",
  "step-mean",
  "compute",
  "communication",
  "copies",
  "idle",
  "kernel-time",
  "kernel-mean",
  "launches",
  "samples",
];
const MOST_ROWS = 15;
const TOTALS_ADVICE = ", or compare with --totals";
/** As many as the overview asks for, so that both share one answer. */
const SERIES_POINTS = 48;

/** The halves of a live capture move. They stand still once the reader has begun to edit them. */
let usual = { key: "", isEdited: false, sides: /** @type {[Query, string]} */ ([{}, ""]) };

/**
 * Until sides are chosen: the first two inputs or folders of traces, or the halves of one input.
 * @param {Inputs} inputs
 * @returns {Promise<[Query, string]>}
 */
async function usualSides({ inputs, usual_sides: sides }) {
  if (sides && !parameter("input")) {
    const [old, fresh] = sides.map(
      ([first, ...others]) => inputs[first].name + (others.length ? ` with ${others.length} more` : ""),
    );
    const [old_input, new_input] = sides.map(String);
    return [{ old_input, new_input }, `${old} is the old side, and ${fresh} the new.`];
  }
  // A kernel belongs to the window in which it was launched, which can be long before the last one ends.
  const span =
    (await get("series", { points: SERIES_POINTS, trim: "true" })).launched ?? (await get("overview")).window.events;
  if (!span) throw new Error("There is nothing to compare in this selection.");
  const middle = Math.floor((span.from_ns + span.to_ns) / 2);
  const [old_from, old_to, new_from, new_to] = [span.from_ns, middle, middle + 1, span.to_ns + 1].map(exactOffset);
  return [
    { old_from, old_to, new_from, new_to },
    "The first half of the time in which work was launched is the old side, and the second half the new.",
  ];
}

/** @param {Inputs} inputs @returns {Promise<[Query, string]>} */
async function sidesInUse(inputs) {
  const key = server.instance + queryString(parameters(SELECTORS));
  if (NAMES.some(parameter) && !saved) {
    usual.isEdited = false;
    return [parameters(NAMES), "A field that a side leaves empty comes from the selectors at the top of the page."];
  }
  if (usual.key !== key || !usual.isEdited) {
    const sides = await usualSides(inputs);
    if (usual.key !== key || !usual.isEdited) usual = { key, isEdited: false, sides };
  }
  return usual.sides;
}

/** The selectors that show one side in another view. @param {Query} sides @param {string} side @returns {Query} */
function selectionOf(sides, side) {
  const own = SIDE_SELECTORS.map((name) => [name, String(sides[`${side}_${name}`] ?? "")]).filter(([, value]) => value);
  const hasWindow = own.some(([name]) => name === "from" || name === "to");
  return { ...(hasWindow ? { last: null, from: null, to: null } : {}), ...Object.fromEntries(own) };
}

/** @param {Inputs} inputs @param {Query} sides @param {string} remark */
function sidesForm(inputs, sides, remark) {
  const onsubmit = (/** @type {SubmitEvent & {target: HTMLFormElement}} */ event) => {
    event.preventDefault();
    const values = /** @type {Query} */ (Object.fromEntries(new FormData(event.target)));
    location.hash = to("compare", withZones(values, inputs));
  };
  const oninput = () => (usual.isEdited = true);
  const metrics = [["", "Default"], ...METRICS.map((name) => [name, name])];
  const side = (/** @type {string} */ name) =>
    html("div.fields", {}, html("b", {}, capitalized(name)), selectorFields(inputs, SIDE_SELECTORS, sides, `${name}_`));
  return panel(
    "Compare",
    {},
    !saved &&
      html(
        "form.sides",
        { onsubmit, oninput },
        html("div", {}, side("old"), side("new")),
        field(
          explained("Metric", "The figure that is shown first. Use kernel-mean for sides of different lengths."),
          choice(parameter("metric"), metrics, { name: "metric" }),
        ),
        html("button", {}, "Compare"),
      ),
    note(remark, saved && [" ", explained("Other sides cannot be chosen here.", NEEDS_SERVER)]),
  );
}

export async function compareView() {
  const inputs = await get("inputs");
  const [sides, remark] = await sidesInUse(inputs);
  const choices = { metric: parameter("metric"), totals: parameter("totals"), top: MOST_ROWS, disjoint: "true" };
  const diff = await get("diff", { ...sides, ...choices }).catch((error) =>
    error.cause ? Promise.reject(error) : messageOf(error),
  );
  const form = sidesForm(inputs, sides, remark);
  if (typeof diff === "string") return [form, diff.endsWith(TOTALS_ADVICE) ? unmatchedSteps(diff) : failure(diff)];
  return [form, differences(diff, sides, diff.stalls.length ? await get("overview") : null)];
}

/** The sides had different traffic, which is an answer and not a failure. @param {string} message */
const unmatchedSteps = (message) =>
  panel(
    "The steps cannot be compared",
    {},
    empty(message.slice(0, -TOTALS_ADVICE.length)),
    !saved && html("p", {}, html("a", { href: here({ totals: "true" }) }, "Compare the totals instead")),
  );

/** @param {Change} change */
const verdict = ({ verdict: name }) => explained(words(name), meaning(words(name)));

/** @param {Change} change */
const tone = ({ verdict: name, delta }) => (name !== "change" ? "faint" : delta > 0 ? "worse" : "better");

/** @param {Change} change */
const relative = (change) =>
  html(`span.${tone(change)}`, {}, change.relative === null ? UNKNOWN : signed(change.relative, percent));

/** @param {string} subject @param {Compared[]} rows @param {Spell} spell @param {boolean} [isEstimate] */
function changes(subject, rows, spell, isEstimate = false) {
  const most = largest(rows.map(({ change }) => Math.abs(change.delta))) || 1;
  const swing = (/** @type {Change} */ change) => {
    const width = (50 * Math.abs(change.delta)) / most;
    return html(
      "span.swing",
      {},
      html(`i.${tone(change)}`, { style: `width: ${width}%; margin-left: ${change.delta < 0 ? 50 - width : 50}%` }),
    );
  };
  /** @param {number} value @param {string} side @param {string | false} [href] */
  const figure = (value, side, href) => {
    const text = estimate(spell(value), isEstimate);
    return href ? html("a", { href, tip: `Open this kernel on the ${side} side.` }, text) : text;
  };
  return table(
    [
      { title: subject, cell: ({ name }) => name },
      { title: "old", figure: true, cell: ({ change, links }) => figure(change.old, "old", links?.[0]) },
      { title: "new", figure: true, cell: ({ change, links }) => figure(change.new, "new", links?.[1]) },
      { title: "difference", figure: true, cell: ({ change }) => estimate(signed(change.delta, spell), isEstimate) },
      { title: "", cell: ({ change }) => swing(change) },
      { title: "relative", figure: true, cell: ({ change }) => relative(change) },
      { title: "verdict", cell: ({ change }) => html(`span.${tone(change)}`, {}, verdict(change)) },
    ],
    rows,
  );
}

/**
 * A kernel's name leads to the new side, unless it only ran on the old. An exported file holds no page of one side.
 * @param {ChangedRow} row @param {Query} sides
 */
function rowLinks({ name, old_name, label, detail, status }, sides) {
  if (!name || saved) return { label: html("span.clipped", { tip: name ? label : detail }, label), links: [] };
  const [old, fresh] = [selectionOf(sides, "old"), selectionOf(sides, "new")];
  return {
    label: kernelLink({ name, label }, status === "gone" ? old : fresh),
    links: [
      status !== "new" && to("kernel", { ...old, name: old_name ?? name }),
      status !== "gone" && to("kernel", { ...fresh, name }),
    ],
  };
}

/** @param {Diff} diff @param {Query} sides @param {Maybe<Overview>} overview It explains the stall reasons. */
function differences(diff, sides, overview) {
  const { headline, steps, settings } = diff;
  const elsewhere = headline.verdict === "noise" && diff.any_change && ", but other figures changed";
  const spell = ["launches", "samples"].includes(headline.metric) ? count : duration;
  const basis = diff.basis === "per_step" ? "for one step on one GPU" : "in total";
  const costs = (
    /** @type {string} */ title,
    /** @type {string} */ subject,
    /** @type {ChangedRow[]} */ all,
    /** @type {string} */ whyEmpty,
  ) => {
    const key = /** @type {const} */ (["time_ns", "samples", "launches"]).find((name) => all.some((row) => row[name]));
    const rows = all.slice(0, MOST_ROWS).flatMap((row) => {
      const change = key && row[key];
      const { label, links } = rowLinks(row, sides);
      const status =
        row.status !== "both" && html("span.tag", { tip: row.old_label && `It was ${row.old_label}.` }, row.status);
      return change ? [{ name: html("span.beside", {}, label, status), change, links }] : [];
    });
    return panel(
      title,
      { aside: key && `${key.replace("_ns", "")} ${basis}` },
      rows.length ? changes(subject, rows, key === "time_ns" ? duration : count, subject === "line") : empty(whyEmpty),
    );
  };
  const reasons = overview && reasonsOf(overview.totals.stall_families, overview.stall_words);
  return [
    tiles([
      [capitalized(headline.label), relative(headline), [verdict(headline), elsewhere]],
      ["Old", spell(headline.old)],
      ["New", spell(headline.new)],
      [explained("Noise", diff.test), headline.margin === null ? UNKNOWN : `±${spell(headline.margin)}`],
    ]),
    diff.warnings.map(({ text }) => html("p.caution", {}, sentence(text))),
    steps &&
      panel(
        "Steps",
        { aside: "matched by phase and tokens" },
        changes(
          "step",
          [
            { name: "median", change: steps.p50_ns },
            { name: "p99", change: steps.p99_ns },
            { name: "mean", change: steps.mean_ns },
            ...Object.entries(steps.split ?? {}).map(([key, change]) => {
              const part = key.replace("_ns", "");
              return { name: html("span.part", {}, explained(part, meaning(part))), change };
            }),
            ...(steps.phases.length > 1 ? steps.phases : []).map((row) => ({
              name: `median ${row.phase}`,
              change: row.p50_ns,
            })),
          ],
          duration,
        ),
      ),
    costs("Kernels", "kernel", diff.kernels, "No kernel was measured on both sides"),
    costs("Classes", "class", diff.classes, "No kernel was measured on both sides"),
    costs("Call sites", "call site", diff.call_sites, "This needs stacks on both sides"),
    costs("Source lines", "line", diff.lines, "This needs PC samples and line tables on both sides"),
    reasons &&
      panel(
        "Warp states",
        { aside: "shares of the samples" },
        changes(
          "state",
          diff.stalls.map((change) => ({
            name: explained(reasons(change.reason).name, reasons(change.reason).tip),
            change,
          })),
          percent,
        ),
      ),
    settings.length > 0 &&
      panel(
        "Settings and versions",
        {},
        table(
          [
            { title: "name", cell: (row) => row.name },
            { title: "kind", cell: (row) => row.kind },
            { title: "old", cell: (row) => (row.old === "" ? "given" : (row.old ?? UNKNOWN)) },
            { title: "new", cell: (row) => (row.new === "" ? "given" : (row.new ?? UNKNOWN)) },
          ],
          settings,
        ),
      ),
  ];
}
