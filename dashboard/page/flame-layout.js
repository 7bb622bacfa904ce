// Turns a call tree into the boxes of a flame graph.

import { sum } from "./format.js";

/** Of the graph's width. Each end of a branch gets this much, so that it can be seen and pointed at. */
const LEAST_WIDTH = 0.004;
/** With more ends than this, the narrow children of a box share one box. */
const MOST_ENDS = 150;
/** So many children of the zoomed box are always drawn, so that zooming in makes progress. */
const ALWAYS_DRAWN = 20;

/**
 * @typedef {object} Box
 * @property {string} id Names its first frame by the path to it, so an address survives folding and the tree's growth.
 * @property {CallNode[]} frames Several, if they only lead to one another.
 * @property {Box[]} children
 * @property {number} share
 * @property {number} [skipped] Set if it stands for the children of the box `id` after the first so many.
 */
/** @typedef {{box: Box, row: number, left: number, width: number, parent: Maybe<Placed>, isAbove: boolean}} Placed */

/** @param {string} parentId @param {CallNode} node */
function idOf(parentId, { label }) {
  const mix = (/** @type {number} */ hash, /** @type {string} */ letter) =>
    Math.imul(hash ^ letter.charCodeAt(0), 16777619);
  return ([...parentId, ...label].reduce(mix, 2166136261) >>> 0).toString(36);
}

/** @param {CallNode} node */
export const isModule = ({ label }) => label.startsWith("nn.Module: ");

/** @param {CallNode} node */
const isFrame = ({ kind }) => kind === "python" || kind === "native";

/**
 * The frames from this one on that share its box: those that only lead to one another. A module begins a new box. Where
 * a kernel is launched or a sample ends, the last frame in Python, or else the very last, has a box of its own.
 * @param {CallNode} node
 */
function joined(node) {
  const run = [node];
  for (let last = node; isFrame(last) && last.children.length === 1; run.push(last)) {
    [last] = last.children;
    if (!isFrame(last) || isModule(last)) break;
  }
  if (run[run.length - 1].children.every(isFrame)) return run;
  const lastPython = run.findLastIndex(({ kind }) => kind === "python");
  return run.slice(0, Math.max(1, lastPython < 0 ? run.length - 1 : lastPython));
}

/** @param {CallNode} node @param {string} id @param {boolean} joinsFrames @returns {Box} */
export function boxOf(node, id, joinsFrames) {
  const frames = joinsFrames ? joined(node) : [node];
  const lastId = frames.slice(1).reduce(idOf, id);
  const children = frames[frames.length - 1].children.map((child) => boxOf(child, idOf(lastId, child), joinsFrames));
  return { id, frames, children, share: node.share ?? 0 };
}

/** The boxes from this one down to the one wanted. @param {Box} box @param {string} wanted @returns {Maybe<Box[]>} */
export function pathTo(box, wanted) {
  if (box.id === wanted) return [box];
  for (const child of box.children) {
    const rest = pathTo(child, wanted);
    if (rest) return [box, ...rest];
  }
  return null;
}

/** The one box for all children but the first `skipped`. @param {Box} box @param {number} skipped @returns {Box} */
export function restOf({ id, children, skipped: earlier = 0 }, skipped) {
  const rest = children.slice(skipped);
  return { id, frames: [], children: rest, share: sum(rest.map(({ share }) => share)), skipped: earlier + skipped };
}

/**
 * Every box to draw, each row from left to right.
 * @param {Box[]} path From the root to the zoomed box. All of these have the full width.
 */
export function layOut(path) {
  const top = path[path.length - 1];
  // The stalls under a kernel only divide its width.
  const isEnd = (/** @type {Box} */ box) =>
    !box.children.length || (box !== top && (box.frames[0]?.kind === "kernel" || !box.frames.length));
  /** @param {Box} box @returns {number} */
  const ends = (box) => (isEnd(box) ? 1 : sum(box.children.map(ends)));
  /** @param {Box} box @returns {Box} */
  function thinned(box) {
    if (isEnd(box)) return box;
    const narrow = box.children.findIndex(
      (child, index) => child.share < LEAST_WIDTH * top.share && (box !== top || index >= ALWAYS_DRAWN),
    );
    const kept = narrow < 0 ? box.children : box.children.slice(0, narrow);
    const children = kept.map((child) =>
      child.share < LEAST_WIDTH * top.share ? { ...child, children: [] } : thinned(child),
    );
    return { ...box, children: narrow < 0 ? children : [...children, restOf(box, narrow)] };
  }
  const drawn = ends(top) > MOST_ENDS ? thinned(top) : top;

  /** @type {Map<Box, number>} */
  const weights = new Map();
  /** @param {Box} box @returns {number} */
  function weigh(box) {
    const own = Math.max(LEAST_WIDTH, box.share / (top.share || 1));
    weights.set(box, box !== drawn && isEnd(box) ? own : Math.max(own, sum(box.children.map(weigh))));
    return weights.get(box) ?? 0;
  }
  const whole = weigh(drawn);

  /** @type {Placed[]} */
  const placed = [];
  path
    .slice(0, -1)
    .forEach((box, row) =>
      placed.push({ box, row, left: 0, width: 1, parent: placed[row - 1] ?? null, isAbove: true }),
    );
  /** @param {Box} box @param {Maybe<Placed>} parent @param {number} left @param {number} width */
  function place(box, parent, left, width) {
    const own = { box, row: parent ? parent.row + 1 : 0, left, width, parent, isAbove: false };
    placed.push(own);
    if (box !== drawn && !box.frames.length) return;
    for (const child of box.children) {
      const weight = weights.get(child);
      const part = weight ? weight / whole : (width * child.share) / (box.share || 1);
      if (weight || part >= LEAST_WIDTH / 2) place(child, own, left, part);
      left += part;
    }
  }
  place(drawn, placed.at(-1) ?? null, 0, 1);
  return placed;
}
