// The model, from its modules to their operators, their kernels and the lines of source behind those.

import { here, parameter, to } from "./address.js";
import { get } from "./api.js";
import { peakName } from "./budget.js";
import { classColor } from "./colors.js";
import { html } from "./dom.js";
import {
  UNKNOWN,
  count,
  counted,
  duration,
  frameLabel,
  fullPosition,
  largest,
  metric,
  percent,
  shortPosition,
  wholePercent,
} from "./format.js";
import { graphs } from "./positions.js";
import { table } from "./table.js";
import {
  MARKS,
  NO_KERNELS,
  bar,
  empty,
  estimate,
  isShareEstimated,
  isSought,
  kernelLink,
  note,
  panel,
  placeText,
  searchField,
  switcher,
} from "./widgets.js";

const [LEADING_ROOTS, LEADING_CHILDREN] = [60, 7];
const [flopRate, byteRate] = [metric("FLOP/s"), metric("B/s")];

/**
 * A row of the table, with the rows that open under it.
 * @typedef {object} Branch
 * @property {"module" | "operator" | "part"} level Of the first two, it is also the name in the address.
 * @property {string} key Tells it from its siblings.
 * @property {string} label
 * @property {string} detail
 * @property {Omit<Figures, "label">} figures
 * @property {KernelPart[]} parts All its kernels.
 * @property {OperatorBranch} [operator]
 * @property {Branch[]} children
 */
/** @typedef {{depth: number, branch?: Branch, isOpen?: boolean, more?: Child}} Row */

/** @param {KernelPart} part @returns {Branch} */
const ofPart = (part) => ({
  level: "part",
  key: part.name,
  label: part.label,
  detail: part.call_site ? frameLabel(part.call_site) : "",
  figures: part,
  parts: [part],
  children: [],
});

/** @param {OperatorBranch} operator @returns {Branch} */
function ofOperator(operator) {
  const { label, parts, shapes } = operator;
  const tensors = (shapes ?? []).filter((shape) => shape.length).map((shape) => `[${shape.join(", ")}]`);
  const detail = operator.detail ?? tensors.join(" ");
  const key = [label, operator.detail, JSON.stringify(shapes)].join(" ");
  return { level: "operator", key, label, detail, figures: operator, parts, operator, children: parts.map(ofPart) };
}

/** @param {ModuleBranch} module @param {number} index @param {ModuleBranch[]} all @returns {Branch} */
function ofModule(module, index, all) {
  const { label, detail, operators } = module;
  // The layers of a hybrid model have one path and several classes.
  const key = all.findIndex((other) => other.label === label) === index ? label : `${label} ${detail}`;
  const parts = operators.flatMap((operator) => operator.parts);
  return {
    level: "module",
    key,
    label,
    detail: detail ?? "",
    figures: module,
    parts,
    children: operators.map(ofOperator),
  };
}

/** Those that match the search, whole, and those with a match below them. @param {Branch[]} branches @returns {Branch[]} */
function matching(branches, above = "") {
  return branches.flatMap((branch) => {
    const text = `${above} ${branch.label} ${branch.detail}`;
    if (isSought(text)) return [branch];
    const children = matching(branch.children, text);
    return children.length ? [{ ...branch, children }] : [];
  });
}

/**
 * The address names the one open branch of each level. Without a name the first known one is open, and `-` closes it.
 * @param {Branch[]} branches @param {number} depth @returns {Row[]}
 */
function rowsOf(branches, depth) {
  if (!branches.length) return [];
  const { level } = branches[0];
  const named = branches.find(({ key }) => key === parameter(level));
  const open =
    named ?? (parameter(level) === "-" ? null : (branches.find(({ label }) => !label.startsWith("(")) ?? branches[0]));
  const isAll = parameter(`${level}s`) === "all";
  const shown = branches.filter(
    (branch, index) => isAll || index < (depth ? LEADING_CHILDREN : LEADING_ROOTS) || branch === open,
  );
  const rows = shown.flatMap((branch) => [
    { depth, branch, isOpen: branch === open },
    ...(branch === open ? rowsOf(branch.children, depth + 1) : []),
  ]);
  if (shown.length === branches.length) return rows;
  const text = `Show ${counted(branches.length - shown.length, `more ${level === "part" ? "kernel" : level}`)}`;
  return [...rows, { depth, more: html("a", { href: here({ [`${level}s`]: "all" }) }, text) }];
}

/** @param {Branch} branch @param {boolean} isOpen */
function opener({ level, key, label }, isOpen) {
  const below = level === "module" ? { operator: null, operators: null, parts: null } : { parts: null };
  const link = {
    href: here({ [level]: isOpen ? "-" : key, ...below }),
    "aria-expanded": String(isOpen),
    "data-key": `${level} ${key}`,
    id: isOpen && level === "module" && "opened",
    tip: label.length > 40 && label,
  };
  // The end of a module's path says the most, so its beginning is what gets cut.
  const [, outer, inner] = /^(.*(?: > |\.))?(.*)$/s.exec(label) ?? [];
  const pieces =
    level === "module" && outer
      ? [html("span.head.outer.faint", {}, html("bdi", { dir: "ltr" }, outer)), html("span.stem", {}, inner)]
      : html("span.head", {}, label);
  return html("a.parted.opener", link, pieces);
}

/** The host's line that launched a kernel, and its own line with the most samples. @param {KernelPart} part @param {KernelRow} [kernel] */
function sourceLinks({ name, call_site: site }, kernel) {
  const hot = kernel?.hot_line;
  const launch = {
    href: site && to("kernel", { name, site: fullPosition(site), at: "call-sites" }),
    tip: site && `Launched from ${site.function}\n${fullPosition(site)}`,
  };
  const code = {
    href: hot && to("kernel", { name, file: hot.file, line: hot.line, at: "code" }),
    tip: hot && `The kernel's line with the most samples\n${hot.text?.trim() ?? fullPosition(hot)}`,
  };
  return html(
    "span.beside",
    {},
    site && placeText("a", launch, frameLabel(site)),
    hot && [site && "→", placeText("a.hot", code, shortPosition(hot))],
  );
}

/** @param {OperatorBranch} [operator] */
function reached(operator) {
  if (!operator) return null;
  const {
    share_of_peak: share,
    above_peak,
    bound,
    flops_per_second: flops,
    bytes_per_second: bytes,
    padding_share: padding,
  } = operator;
  const isEstimate = !!operator.work_estimated || operator.time_estimated;
  const rates = [flops && flopRate(flops), bytes && byteRate(bytes)]
    .filter(Boolean)
    .map((text) => (isEstimate ? "~" : "") + text);
  const remarks = [
    rates.join(" and "),
    padding && `${percent(padding)} of that is padding.`,
    above_peak && "A cache held the data, or the formula does not fit this call.",
    operator.from_samples?.disagreement && `PC samples disagree: ${operator.from_samples.disagreement}.`,
  ];
  const text = above_peak
    ? `above ${peakName(bound)}`
    : typeof share === "number"
      ? `${isEstimate ? "~" : ""}${wholePercent(share)} of ${peakName(bound)}`
      : rates[0];
  return text ? html("span.term", { tip: remarks.filter(Boolean).join("\n"), tabindex: 0 }, text) : UNKNOWN;
}

/** @param {Branch[]} all @param {Map<string, KernelRow>} kernels @param {Totals} totals */
function treeTable(all, kernels, totals) {
  const branches = matching(all);
  if (!branches.length) return empty(all.length ? "Nothing matches the search" : NO_KERNELS);
  const most = largest(all.map(({ figures }) => figures.share));
  const shareBar = (/** @type {Branch} */ { parts }) => {
    /** @type {Map<string, number>} */
    const byClass = new Map();
    for (const part of parts) byClass.set(part.class, (byClass.get(part.class) ?? 0) + (part.share ?? 0));
    return bar(
      [...byClass].map(([name, value]) => ({ name, value, color: classColor(name), tip: name })),
      most,
    );
  };
  /** @param {(branch: Branch) => Child} cell @returns {(row: Row) => Child} */
  const ofBranch = (cell) => (row) => row.branch && cell(row.branch);
  const name = (/** @type {Row} */ { depth, branch, isOpen, more }) =>
    html(
      `div.depth-${depth}`,
      {},
      !branch
        ? more
        : branch.level === "part"
          ? kernelLink(kernels.get(branch.key) ?? branch.parts[0])
          : opener(branch, !!isOpen),
    );
  return table(
    [
      {
        title: all[0].level === "module" ? "module, operator and kernel" : "operator and kernel",
        grows: true,
        cell: name,
      },
      {
        title: all[0].level === "module" ? "class, size or source line" : "size or source line",
        grows: true,
        cell: ofBranch(({ level, key, parts, detail }) =>
          level === "part" ? sourceLinks(parts[0], kernels.get(key)) : placeText("span.faint", {}, detail),
        ),
      },
      {
        title: "share",
        figure: true,
        cell: ofBranch((branch) =>
          html(
            "span.beside",
            {},
            estimate(percent(branch.figures.share), isShareEstimated(branch.figures, totals)),
            shareBar(branch),
          ),
        ),
      },
      {
        title: "time",
        figure: true,
        cell: ofBranch(({ figures }) => estimate(duration(figures.own_time_ns), figures.time_estimated)),
      },
      { title: "launches", figure: true, cell: ofBranch(({ figures }) => count(figures.launches)) },
      { title: "calls", figure: true, cell: ofBranch(({ operator }) => operator && count(operator.calls)) },
      { title: "achieved", cell: ofBranch(({ operator }) => reached(operator)) },
    ],
    rowsOf(branches, 0),
  );
}

/** Says how to record what the input lacks. @param {Model} model @param {Overview} overview */
function whatIsMissing({ operators }, { source }) {
  if (source.kind !== "import") return null;
  const known = operators.filter(({ operator }) => operator);
  return [
    known.length > 0 &&
      !known.some(({ shapes }) => shapes) &&
      "The trace has no shapes, so the work is unknown. Record it with record_shapes=True. ",
    operators.some(({ operator, label }) => !operator && label.includes("graph")) &&
      "For the modules and operators in graphs, also serve a trace of the graphs' capture, or record without graphs. ",
  ];
}

/** A trace of graphs without their capture has no modules, but it has positions. @param {Model} model */
function usualCut({ modules, operators, positions }) {
  const shareOf = (/** @type {Group[]} */ groups) => groups.reduce((all, { share }) => all + (share ?? 0), 0);
  const named = (/** @type {Group[]} */ groups) => shareOf(groups.filter(({ label }) => !label.startsWith("(")));
  if (named(modules) >= 0.5) return "module";
  if (shareOf(positions.filter(({ graph }) => graph)) >= 0.5) return "position";
  return named(operators) > named(modules) ? "operator" : "module";
}

export async function modelView() {
  const [model, overview] = await Promise.all([get("model"), get("overview")]);
  const kernels = new Map(overview.kernels.map((kernel) => [kernel.name, kernel]));
  const by = parameter("by") || (parameter("module") ? "module" : usualCut(model));
  /** @type {[string, Child][]} */
  const cuts = [
    ["module", "By module"],
    ["operator", "By operator"],
    ["position", "By position in a graph"],
  ];
  const cleared = { module: null, operator: null, operators: null, parts: null };
  return panel(
    "Model",
    { id: "model", aside: [switcher("Grouping", "by", by, cuts, cleared), searchField("Search the model")] },
    by === "position"
      ? graphs(model.positions, kernels, overview)
      : treeTable(
          by === "operator" ? model.operators.map(ofOperator) : model.modules.map(ofModule),
          kernels,
          overview.totals,
        ),
    note(
      by === "module" &&
        "All layers share a row, and * stands for their numbers. A module's row leaves out the modules inside it. ",
      whatIsMissing(model, overview),
      model.omitted > 0 && `The ${count(model.omitted)} smallest rows are left out. `,
      MARKS,
    ),
  );
}
