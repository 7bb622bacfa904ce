// The flame graph, from the outermost frame at the top down to the stall reasons.

import { here, numberParameter, parameter, to } from "./address.js";
import { get, saved } from "./api.js";
import { classColor, hostColor, inkOn, stallColor } from "./colors.js";
import { html } from "./dom.js";
import { boxOf, isModule, layOut, pathTo, restOf } from "./flame-layout.js";
import { count, counted, duration, largest, percent, sum } from "./format.js";
import { reasonsOf } from "./stalls.js";
import { explained } from "./terms.js";
import {
  NO_KERNELS,
  empty,
  estimate,
  isShareEstimated,
  kernelLink,
  keyed,
  leading,
  legend,
  note,
  panel,
  searchField,
} from "./widgets.js";

/** @typedef {import("./flame-layout.js").Box} Box */
/** @typedef {import("./flame-layout.js").Placed} Placed */

const ROW_PX = 21;
/** Of the graph's width. A narrower box of a kernel has its number in the list below instead of its name. */
const [LEAST_NAMED, LEAST_NUMBERED] = [0.06, 0.008];
const LEADING_KERNELS = 45;
const TIP_FRAMES = 12;
/** Frames that only pass a call on. They say too little to name a box of several. */
const DISPATCH =
  /^<built-in|(^|\.)(__call__|__torch_function__|_call_impl|_wrapped_call_impl|decorate_context|wrapper|wrapped|wrapped_func|_fn),/;
const KINDS = [
  ["thread", "thread"],
  ["python", "Python"],
  ["native", "native code"],
  ["graph", "CUDA graph"],
  ["state", "state of the thread"],
];
const NO_HOST_SAMPLES =
  "There are no host samples in this selection. pping records them by default. Traces of other profilers have none, and neither has a selection by tokens or by a range's name";

/** @param {CallNode} node */
const nameOf = ({ label, merged = 1 }) => label.replace(/^nn\.Module: /, "") + (merged > 1 ? ` ×${merged}` : "");

/** @param {CallNode} node */
const isMatch = (node) =>
  !!parameter("search") && nameOf(node).toLowerCase().includes(parameter("search").toLowerCase());

/** The frame that a box is named after. @param {CallNode[]} frames @returns {CallNode | undefined} */
function namingFrame(frames) {
  const telling = frames.filter(({ label }) => !DISPATCH.test(label));
  const python = telling.findLast(({ kind }) => kind === "python");
  return frames.find(isMatch) ?? frames.find(isModule) ?? python ?? telling.at(-1) ?? frames[0];
}

/** @param {Box} box */
function labelOf({ frames, children }) {
  const named = namingFrame(frames);
  if (!named) return counted(children.length, "smaller box", "smaller boxes");
  return nameOf(named) + (frames.length > 1 ? ` (+${counted(frames.length - 1, "frame")})` : "");
}

/** @param {Box} box @param {boolean} isEstimate */
function describe(box, isEstimate) {
  const { frames, share } = box;
  const [{ own_time_ns = null, launches = null, samples = null, estimated = false } = {}] = frames;
  const mark = isEstimate ? "~" : "";
  const figures = [
    mark + percent(share),
    own_time_ns !== null && mark + duration(own_time_ns),
    launches !== null && counted(launches, "launch", "launches"),
    samples !== null && (estimated ? "~" : "") + counted(samples, "sample"),
  ];
  const joined = frames.length > 1 ? frames.slice(-TIP_FRAMES).map((frame) => `› ${nameOf(frame).slice(0, 100)}`) : [];
  return [labelOf(box), figures.filter(Boolean).join(", "), ...joined].join("\n");
}

/**
 * How many frames match the search, and their share. A match inside another adds no share.
 * @param {Box} box @returns {Pair}
 */
function matches({ frames, children, share }) {
  const [own, below] = [frames.filter(isMatch).length, children.map(matches)];
  return [own + sum(below.map(([number]) => number)), own ? share : sum(below.map(([, part]) => part))];
}

/** @param {Box} root @param {Box} zoomed @param {string} measure @param {boolean} isEstimate */
function searchResult(root, zoomed, measure, isEstimate) {
  if (!parameter("search")) return "";
  const [[number, share], [inside]] = [matches(root), matches(zoomed)];
  if (!number) return "No frame matches the search.";
  const where = zoomed === root ? "" : ` The zoomed box has ${count(inside)} of them.`;
  return `${counted(number, "match", "matches")}, with ${isEstimate ? "~" : ""}${percent(share)} of ${measure}.${where}`;
}

/** The kernels under the zoomed box, each added up over its callers. @param {Box} zoomed */
function kernelsUnder(zoomed) {
  /** @type {Map<string, CallNode[]>} */
  const byLabel = new Map();
  const visit = (/** @type {Box} */ { frames: [node], children }) => {
    if (node?.kind !== "kernel") children.forEach(visit);
    else byLabel.get(node.label)?.push(node) ?? byLabel.set(node.label, [node]);
  };
  visit(zoomed);
  return [...byLabel]
    .map(([label, nodes]) => ({ label, nodes, share: sum(nodes.map((node) => node.share ?? 0)) }))
    .sort((one, other) => other.share - one.share);
}

/** The arrow keys lead to every box: up to its caller, down to its first callee, and along its row. @param {KeyboardEvent} event */
function moveAmongBoxes(event) {
  const { target, currentTarget: graph, key } = event;
  if (!(target instanceof HTMLElement) || !(graph instanceof HTMLElement) || event.altKey) return;
  const boxes = /** @type {HTMLElement[]} */ ([...graph.children]);
  const row = boxes.filter((box) => box.dataset.row === target.dataset.row);
  /** @type {Record<string, HTMLElement | undefined>} */
  const neighbours = {
    ArrowLeft: row[row.indexOf(target) - 1],
    ArrowRight: row[row.indexOf(target) + 1],
    ArrowUp: boxes[Number(target.dataset.parent)],
    ArrowDown:
      boxes.find((box) => box.dataset.parent === String(boxes.indexOf(target))) ??
      boxes.find((box) => Number(box.dataset.row) === Number(target.dataset.row) + 1),
    Home: row[0],
    End: row.at(-1),
  };
  if (!Object.hasOwn(neighbours, key)) return;
  neighbours[key]?.focus();
  event.preventDefault();
}

/** @param {Overview} overview @returns {(box: Box) => string} */
function colors({ totals, stall_words, kernels }) {
  const reasons = reasonsOf(totals.stall_families, stall_words);
  const families = new Map(
    Object.keys(totals.stalls ?? {}).flatMap((reason) =>
      [reason, stall_words[reason]].map((name) => [name, reasons(reason).family]),
    ),
  );
  const classes = new Map(kernels.map((kernel) => [kernel.label, kernel.class]));
  return ({ frames }) => {
    const node = namingFrame(frames);
    if (node?.kind === "kernel") return classColor(classes.get(node.label) ?? "");
    if (node?.kind === "stall") return stallColor(families.get(node.label.split(" (")[0]) ?? "");
    return hostColor(!node ? "unknown" : isModule(node) ? "module" : node.kind);
  };
}

/** @param {ReturnType<typeof kernelsUnder>} all @param {Overview} overview */
function kernelList(all, { kernels, totals }) {
  const [shown, more] = leading("kernels", all, LEADING_KERNELS);
  const item = (/** @type {(typeof all)[number]} */ { label, nodes, share }, /** @type {number} */ index) => {
    const namesakes = kernels.filter((kernel) => kernel.label === label);
    const color = classColor(namesakes[0]?.class ?? "");
    return html(
      parameter("search") && !nodes.some(isMatch) ? "li.dim" : "li",
      {},
      html(
        "a.numeral",
        {
          href: here({ search: label }),
          style: `background-color: ${color}; color: ${inkOn(color)}`,
          "aria-label": `Find ${label}`,
          tip: "Find it in the graph",
          tabindex: -1,
        },
        index + 1,
      ),
      namesakes.length === 1
        ? kernelLink(namesakes[0])
        : html("a.clipped", { href: to("kernels", { search: label }), tip: label }, label),
      html(
        "span.figure",
        {},
        estimate(
          percent(share),
          nodes.some((node) => isShareEstimated(node, totals)),
        ),
      ),
    );
  };
  return (
    all.length > 0 && [
      html("ol.flame-kernels", { "aria-label": "Kernels in the graph" }, shown.map(item)),
      more && note(more),
    ]
  );
}

/** @param {Tree} tree @param {Overview} overview @param {boolean} isHost @param {Child} controls */
export function flamePanel(tree, overview, isHost, controls) {
  const { totals } = overview;
  const measure = isHost ? "the threads' wall time" : tree.shares_are_of_samples ? "samples" : "kernel time";
  const title = explained(
    isHost ? "Flame graph of the host" : "Flame graph",
    `Each box is called by the one above it. Its width is its share of ${measure}.`,
  );
  const whole = sum(tree.roots.map((node) => node.share ?? 0));
  if (!whole) {
    const why = tree.roots.length ? "No kernel was timed or sampled in this selection" : NO_KERNELS;
    return panel(title, { id: "flame", aside: controls }, empty(isHost ? NO_HOST_SAMPLES : why));
  }
  /** @type {CallNode} */
  const all = {
    ...totals,
    ...(isHost && { launches: null, samples: null, own_time_ns: null }),
    kind: "unknown",
    label: "all",
    share: whole,
    estimated: false,
    time_estimated: false,
    children: tree.roots,
  };
  const root = boxOf(all, "", !parameter("frames"));
  const path = pathTo(root, parameter("zoom")) ?? [root];
  const skipped = numberParameter("skip") ?? 0;
  if (skipped > 0 && skipped < path[path.length - 1].children.length) path.push(restOf(path[path.length - 1], skipped));
  const zoomed = path[path.length - 1];
  const [placed, kernels, colorOf] = [layOut(path), kernelsUnder(zoomed), colors(overview)];
  const places = new Map(placed.map((each, index) => [each, index]));
  const numbers = new Map(
    kernels.slice(0, parameter("kernels") ? Infinity : LEADING_KERNELS).map(({ label }, index) => [label, index + 1]),
  );

  const draw = (/** @type {Placed} */ { box, row, left, width, parent, isAbove }) => {
    const [[node], color] = [box.frames, colorOf(box)];
    const isEstimate = !!node && (isShareEstimated(node, totals) || (node.kind === "stall" && node.estimated));
    // A box that stands for hidden ones is marked for their matches too.
    const isFound = node ? box.frames.some(isMatch) : matches(box)[0] > 0;
    const state = parameter("search") ? (isFound ? ".found" : ".dim") : isAbove ? ".dim" : "";
    const number = node?.kind === "kernel" && width < LEAST_NAMED && width >= LEAST_NUMBERED && numbers.get(node.label);
    const link = {
      href: here({ zoom: box.id, skip: box.skipped }),
      tip: describe(box, isEstimate),
      // The graph is one stop for Tab.
      tabindex: row === path.length - 1 ? 0 : -1,
      "aria-label": labelOf(box),
      "data-key": `box ${box.id} ${box.skipped}`,
      "data-kind": node?.kind,
      "data-row": row,
      "data-parent": parent && places.get(parent),
      style: `left: ${100 * left}%; width: ${100 * width}%; top: ${row * ROW_PX}px; background-color: ${color}; color: ${inkOn(color)}`,
    };
    return html(
      `a${state}${number ? ".numeral" : ""}${isEstimate && !isHost ? ".hatched" : ""}`,
      link,
      number || (width >= LEAST_NAMED / 2 && labelOf(box)),
    );
  };
  const rows = 1 + largest(placed.map(({ row }) => row));
  const keys = [
    !isHost && placed.some(({ box }) => box.frames.some(isModule)) && keyed(hostColor("module"), "module"),
    ...KINDS.map(
      ([kind, name]) => placed.some(({ box }) => box.frames[0]?.kind === kind) && keyed(hostColor(kind), name),
    ),
  ];
  const frames = html(
    "a.button",
    { href: here({ frames: parameter("frames") ? null : "all" }) },
    parameter("frames") ? "Join frames" : "Show every frame",
  );
  return panel(
    title,
    {
      id: "flame",
      aside: [
        html("span", { role: "status" }, searchResult(root, zoomed, measure, isHost)),
        searchField("Search frames"),
        frames,
        controls,
      ],
    },
    html(
      "div.flame",
      {
        style: `height: ${rows * ROW_PX}px`,
        role: "group",
        "aria-label": "Boxes of the flame graph",
        onkeydown: moveAmongBoxes,
      },
      placed.map(draw),
    ),
    kernelList(kernels, overview),
    legend([
      keys,
      !isHost && "Kernels have the colors of their classes, and narrow ones their numbers in the list. ",
      placed.some(({ box }) => box.frames.some(({ merged }) => merged)) && "×N marks N layers in one box. ",
      !isHost && "Hatched boxes are estimates.",
    ]),
    note(
      isHost ? `Width is ${measure}, estimated from samples. ` : `Width is ${measure}. `,
      "The smallest boxes are drawn wider than their share. Click a box or press Enter to zoom to it. The arrow keys move among the boxes.",
      tree.omitted > 0 && ` The ${count(tree.omitted)} smallest nodes are left out.`,
    ),
  );
}

export async function flameView() {
  const [isHost, isEachLayer] = [parameter("of") === "host", parameter("layers") === "each"];
  const values = isHost ? { host: "true" } : { fold_layers: isEachLayer ? null : "true" };
  const [tree, overview] = await Promise.all([get("tree", values), get("overview")]);
  /** @param {CallNode} node @returns {boolean} */
  const hasLayers = (node) => !!node.merged || node.children.some(hasLayers);
  const unzoomed = { zoom: null, skip: null };
  const controls = [
    !isHost &&
      !saved &&
      (isEachLayer || tree.roots.some(hasLayers)) &&
      html(
        "a.button",
        { href: here({ layers: isEachLayer ? null : "each", ...unzoomed }) },
        isEachLayer ? "Fold layers" : "Show each layer",
      ),
    html(
      "a.button",
      { href: here({ of: isHost ? null : "host", ...unzoomed }) },
      isHost ? "Show the GPU" : "Show the host",
    ),
  ];
  return flamePanel(tree, overview, isHost, controls);
}
