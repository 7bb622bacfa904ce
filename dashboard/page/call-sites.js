// The host code that launched a kernel. The launches of all layers from one line share a row.

import { parameter } from "./address.js";
import { html } from "./dom.js";
import { count, counted, duration, fullPosition, sum } from "./format.js";
import { term } from "./terms.js";
import { empty, estimate, leading, note, panel } from "./widgets.js";

const LEADING_SITES = 8;
const SHOWN_STACKS = 3;

/** @param {Frame} frame */
const frameText = (frame) => [html("span.function", {}, frame.function), html("code.faint", {}, fullPosition(frame))];

/** @param {Maybe<Frame> | undefined} frame */
const frameKey = (frame) => (frame ? `${frame.function} ${fullPosition(frame)}` : "");

/** @param {Frame[]} frames Innermost first. @param {Maybe<Frame> | undefined} headline It is set in bold. */
export const stackList = (frames, headline) =>
  html(
    "ol.stack",
    {},
    frames.map((frame) => html(frameKey(frame) === frameKey(headline) ? "li.telling" : "li", {}, frameText(frame))),
  );

/** For a graph whose capture was not recorded, the frames of its replay. @param {CallSite} site */
const shownFrames = ({ frames, replayed_from }) => (frames.length ? frames : (replayed_from[0]?.frames ?? []));

/** @param {CallSite} site @returns {Frame | undefined} */
const headlineOf = (site) => site.headline ?? shownFrames(site)[0];

/** The module, with `*` for the number of its layer. @param {CallSite} site */
const moduleOf = ({ module_path, modules }) =>
  module_path?.replace(/(?<=^|\.)\d+(?=\.|$)/g, "*") || modules.join(" › ");

/** torch.profiler numbers each instance of a module, and torch.fx each graph. @param {CallSite} site */
const stackKey = (site) =>
  shownFrames(site)
    .map((frame) => frameKey(frame).replace(/^(nn\.Module: .*)_\d+ $|(<eval_with_key>).*/, "$1$2"))
    .join("\n");

/** Each group is in the order of `sites`. @param {CallSite[]} sites @param {(site: CallSite) => string} keyOf */
function grouped(sites, keyOf) {
  /** @type {Map<string, CallSite[]>} */
  const groups = new Map();
  for (const site of sites) {
    const key = keyOf(site);
    groups.get(key)?.push(site) ?? groups.set(key, [site]);
  }
  return [...groups.values()].sort((one, other) => (timeOf(other) ?? 0) - (timeOf(one) ?? 0));
}

/** @param {CallSite[]} sites */
const timeOf = (sites) =>
  sites.some((site) => site.own_time_ns !== null) ? sum(sites.map((site) => site.own_time_ns ?? 0)) : null;

/** @param {CallSite[]} sites */
const launchesOf = (sites) => counted(sum(sites.map((site) => site.launches)), "launch", "launches");

/** @param {CallSite} site */
function stackDetails(site) {
  const { frames, truncated, operators, replayed_from, via_graph } = site;
  const fused = site.fused_with.map((other) => other.module_path || other.module_class);
  return [
    operators.length > 0 && note(`Compiled from ${operators.join(", ")}`),
    fused.length > 0 && note(`It also does work of ${fused.join(", ")}`),
    via_graph && frames.length === 0 && note("The graph's capture was not recorded, so this is where it was replayed."),
    frames.length > 0 &&
      replayed_from.map(({ headline }) => headline && html("small", {}, "Replayed from ", frameText(headline))),
    stackList(shownFrames(site), headlineOf(site)),
    truncated && note("The stack was deeper than the limit, so its outer frames are missing."),
  ];
}

/** @param {CallSite[]} sites They have the same line and module. @param {boolean} isMarked */
function callSite(sites, isMarked) {
  const [first] = sites;
  const [headline, stacks] = [headlineOf(first), grouped(sites, stackKey)];
  const stack = (/** @type {CallSite[]} */ own, /** @type {number} */ index) => [
    stacks.length > 1 && note(html("b", {}, `Stack ${index + 1} of ${count(stacks.length)}: ${launchesOf(own)}`)),
    stackDetails(own[0]),
  ];
  return html(
    isMarked ? "details.site.linked" : "details.site",
    {},
    html(
      "summary",
      {},
      html(
        "span.where",
        {},
        headline
          ? frameText(headline)
          : first.via_graph
            ? "The graph's capture was not recorded"
            : "No stack was recorded",
        first.via_graph && html("span.tag", {}, term("graph")),
        sites.length > 1 && html("span.tag", {}, `${count(sites.length)} layers or callers`),
        moduleOf(first) !== "" && html("small", {}, moduleOf(first)),
      ),
      html("span.figure", {}, launchesOf(sites)),
      html(
        "b.figure",
        {},
        estimate(
          duration(timeOf(sites)),
          sites.some((site) => site.time_estimated),
        ),
      ),
    ),
    stacks.slice(0, SHOWN_STACKS).map(stack),
    stacks.length > SHOWN_STACKS && note("The flame graph shows the other stacks."),
  );
}

/** `site` in the address is the position of those that come first. @param {CallSite[]} all */
export function callSitesPanel(all) {
  const isLinked = (/** @type {CallSite[]} */ [site]) =>
    !!parameter("site") && fullPosition(headlineOf(site) ?? { file: null, line: null }) === parameter("site");
  const groups = grouped(all, (site) =>
    [frameKey(headlineOf(site)), moduleOf(site), site.model_class, site.via_graph].join("\n"),
  );
  const [shown, aside] = leading(
    "sites",
    [...groups.filter(isLinked), ...groups.filter((own) => !isLinked(own))],
    LEADING_SITES,
  );
  return panel(
    term("call site", "Call sites"),
    { id: "call-sites", aside },
    all.length
      ? shown.map((sites) => callSite(sites, isLinked(sites)))
      : empty("The stacks of its launches were not recorded"),
  );
}
