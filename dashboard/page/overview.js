// The first view: where a step's time goes and what to do about it, and then the figures behind that.

import { here, to, toTimeline } from "./address.js";
import { get, messageOf } from "./api.js";
import { budgetPanel, budgetedPhases } from "./budget.js";
import { columnChart } from "./charts.js";
import { classColor, phaseColor } from "./colors.js";
import { devicePanel } from "./devices.js";
import { html } from "./dom.js";
import { joules } from "./energy.js";
import { findingList } from "./findings.js";
import { clock, counted, duration, percent, precise, words } from "./format.js";
import { hangNotice } from "./hangs.js";
import { reasonsOf, warpStates } from "./stalls.js";
import { slowNotice, stepsSummary } from "./steps.js";
import { term } from "./terms.js";
import { wallParts, wallTimePanel } from "./wall-time.js";
import {
  NO_KERNELS,
  breakdown,
  classKey,
  empty,
  estimate,
  facts,
  failure,
  isShareEstimated,
  kernelLink,
  leading,
  note,
  panel,
  ranking,
  tiles,
} from "./widgets.js";

const LEADING_FINDINGS = 3;
const LEADING_KERNELS = 10;
const SERIES_POINTS = 48;

export async function overviewView() {
  const [overview, series] = await Promise.all([
    get("overview"),
    get("series", { points: SERIES_POINTS, trim: "true" }).catch(messageOf),
  ]);
  const { totals } = overview;
  const hasBudget = budgetedPhases(overview.steps).length > 0;
  return [
    hangNotice(overview) ?? slowNotice(overview),
    lossText(overview) &&
      html(
        "p.caution",
        {},
        term("loss", "Dropped by the profiler:"),
        ` ${lossText(overview)}. `,
        html("a", { href: here({ at: "recording" }) }, "See the notes"),
      ),
    hasBudget ? budgetPanel(overview) : withoutSteps(overview),
    findings(overview),
    headline(overview),
    wallTimePanel(overview),
    classes(overview, hasBudget ? 4 : 6),
    hasBudget && panel("Hottest kernels", { columns: 4, aside: allKernelsLink() }, hottest(overview)),
    panel(
      term("warp states", "Warp states"),
      { columns: hasBudget ? 4 : 6 },
      warpStates(totals, reasonsOf(totals.stall_families, overview.stall_words), overview),
    ),
    panel(
      [term("kernel time", "Kernel time"), " over time"],
      { columns: 6 },
      typeof series === "string" ? failure(series) : overTime(overview, series.points),
    ),
    stepsSummary(overview),
    devicePanel(overview.devices, typeof series === "string" ? [] : series.points),
    recording(overview),
  ];
}

/** @param {Overview} overview */
function headline({ totals, timeline, steps, energy, window: { events: launched }, origin }) {
  // The last kernels can run long after their launch.
  const events = launched && {
    from_ns: Math.min(launched.from_ns, timeline?.span.from_ns ?? Infinity),
    to_ns: Math.max(launched.to_ns, timeline?.span.to_ns ?? -Infinity),
  };
  const commonest = steps?.phases.toSorted((one, other) => other.count - one.count)[0];
  const idle = timeline?.wall_ns ? timeline.idle_ns / timeline.wall_ns : null;
  const unknown = timeline && timeline.unknown_ns / timeline.wall_ns;
  return tiles([
    [
      term("window", "Window"),
      duration(events && events.to_ns - events.from_ns),
      events && [...new Set([events.from_ns, events.to_ns].map((time) => clock(origin, time)))].join(" to "),
    ],
    [
      term("kernel time", "Kernel time"),
      duration(totals.own_time_ns),
      `${counted(totals.launches, "launch", "launches")} of ${counted(totals.kernels, "kernel")}`,
    ],
    [
      term("idle", "GPU idle"),
      percent(idle),
      !timeline ? "nothing was timed" : unknown ? `of wall time, and ${percent(unknown)} is unknown` : "of wall time",
    ],
    [
      term("step", "Median step"),
      precise(commonest?.wall_ns.p50),
      commonest ? `${commonest.phase}, p99 ${precise(commonest.wall_ns.p99)}` : "no steps were marked",
    ],
    [
      term("stalled", "Warps stalled"),
      percent(totals.warp_states?.stalled),
      totals.samples ? `of ${counted(totals.samples, "sample")}` : "no PC samples",
    ],
    ...(energy ? [energyTile(energy)] : []),
  ]);
}

/** @param {EnergyUse} energy @returns {[Child, Child, Child]} */
const energyTile = ({ joules: all, joules_per_token: each, gpus }) => [
  term("energy", "Energy"),
  joules(all),
  html(
    "a",
    { href: to("steps", { at: "energy" }) },
    each === null ? `on ${counted(gpus, "GPU")}` : `${joules(each)} per token`,
  ),
];

const allKernelsLink = () => html("a", { href: to("kernels") }, "All kernels");

/** Takes the place of the step budget. @param {Overview} overview */
function withoutSteps(overview) {
  const { timeline, steps } = overview;
  const gpus = timeline?.devices.length || 1;
  return panel(
    "Hottest kernels",
    { columns: 7, id: "budget", aside: allKernelsLink() },
    hottest(overview),
    timeline && [
      html(
        "h3",
        {},
        html("a", { href: here({ at: "wall-time" }) }, "What the GPU did"),
        ` in ${duration(timeline.wall_ns / gpus)} of wall time${gpus > 1 ? `, mean of ${gpus} GPUs` : ""}`,
      ),
      breakdown(wallParts(timeline)),
    ],
    note(
      steps
        ? "There is no step budget, because this selection has no timed step."
        : "There is no step budget, because no steps were marked. The vLLM and SGLang plugins mark them, and so does pping_cupti.step.",
    ),
  );
}

/** @param {Overview} overview */
function findings({ findings: all, findings_explain: explained, kernels, timeline }) {
  const [shown, aside] = leading("findings", all, LEADING_FINDINGS);
  return panel(
    term("finding", "Findings"),
    { columns: 5, id: "findings", aside },
    all.length
      ? findingList(shown, { kernels, timeline }, true)
      : empty(
          kernels.length ? "There are no findings. The command pping thresholds lists what is checked" : NO_KERNELS,
        ),
    explained &&
      note(
        `The findings explain up to ~${percent(explained.share)} of ${words(explained.of)}. Unexplained idle time is not counted.`,
      ),
  );
}

/** @param {Overview} overview @param {number} columns */
function classes({ classes: groups, totals }, columns) {
  const row = (/** @type {Group} */ group) => ({
    name: html("a.quiet", { href: to("kernels", { class: group.label }) }, classKey(group.label)),
    value: group.share ?? 0,
    color: classColor(group.label),
    estimated: isShareEstimated(group, totals),
    figures: [
      estimate(percent(group.share), isShareEstimated(group, totals)),
      estimate(duration(group.own_time_ns), group.time_estimated),
    ],
  });
  return panel(
    [totals.shares_are_of_samples ? "Samples by " : "Kernel time by ", term("class")],
    { columns },
    groups.length ? ranking(groups.map(row)) : empty(NO_KERNELS),
  );
}

/** @param {Overview} overview */
function hottest({ kernels }) {
  const row = (/** @type {KernelRow} */ kernel) => ({
    name: kernelLink(kernel),
    value: kernel.share ?? 0,
    color: classColor(kernel.class),
    figures: [estimate(percent(kernel.share), kernel.time_estimated)],
  });
  return kernels.length ? ranking(kernels.slice(0, LEADING_KERNELS).map(row)) : empty(NO_KERNELS);
}

/** @param {Overview} overview @param {SeriesPoint[]} points */
function overTime({ classes: groups, phases, totals, origin }, points) {
  const timed = points.filter((point) => point.time_by_class && point.to_ns > point.from_ns);
  if (!timed.length) return empty("No kernel was timed in this selection");
  // The intervals of a long capture differ in length, so each is scaled to the usual one.
  const usual = timed.map((point) => point.to_ns - point.from_ns).sort((one, other) => one - other)[timed.length >> 1];
  const stacks = timed.map(({ from_ns: from, to_ns: end, time_by_class }) => {
    const times = groups.map(({ label }) => ({ label, time: time_by_class?.[label] ?? 0 })).filter(({ time }) => time);
    const parts = times.map(({ label, time }) => ({ value: (time * usual) / (end - from), color: classColor(label) }));
    const lines = times.map(({ label, time }) => `${label} ${duration(time)}`);
    const tip = [`${clock(origin, from)}, for ${duration(end - from)}`, ...lines].join("\n");
    return { from, to: end, parts, tip, href: toTimeline(from, end - from) };
  });
  const byPhase = phases.map((group) => ({
    name: group.label,
    value: group.share ?? 0,
    color: phaseColor(group.label),
    estimated: isShareEstimated(group, totals),
  }));
  const marks = [clock(origin, stacks[0].from), clock(origin, stacks[stacks.length - 1].to)];
  return [
    columnChart("Kernel time by class", stacks, duration, marks),
    note(`Kernel time that ran in each ${duration(usual)}, by class.`),
    phases.length > 0 && [html("h3", {}, "By ", term("phase")), breakdown(byPhase)],
  ];
}

/** @param {Overview} overview */
function lossText({ loss, steps }) {
  /** @type {[number, string][]} */
  const kinds = [
    [loss.records, "record"],
    [loss.launches, "GPU time"],
    [steps?.lost ?? 0, "step"],
    [loss.samples, "sample"],
    [loss.stacks, "stack"],
    [loss.cubins, "cubin"],
    [loss.unmatched_kernels, "call site"],
  ];
  const lost = kinds.filter(([number]) => number).map(([number, what]) => counted(number, what));
  return [...lost, ...(loss.is_lower_bound ? ["more than could be counted"] : [])].join(", ");
}

/** @param {Overview} overview */
function recording(overview) {
  const { source, environment } = overview;
  const packages = Object.entries(environment.packages)
    .map((pair) => pair.join(" "))
    .join(", ");
  return panel(
    "Recording",
    { columns: 6, id: "recording" },
    facts(
      [
        [term("loss", "Dropped"), lossText(overview) || "No records were dropped."],
        [
          "Profiler's cost",
          overview.overhead.share === null
            ? "not measured"
            : `up to ${(100 * overview.overhead.share).toFixed(2)}% of wall time`,
        ],
        [
          "Modes",
          [
            source.modes.join(" and ") || "launches only",
            environment.imported_from && `, by ${environment.imported_from}`,
          ],
        ],
        ["Host", environment.host],
        ["Driver", environment.driver_version],
        ["Packages", packages],
        ["Command", environment.command.length > 0 && html("code", {}, environment.command.join(" "))],
      ].filter(([, value]) => value),
    ),
    html(
      "ul.notes",
      {},
      source.notes.map((text) => html("li", {}, text)),
    ),
  );
}
