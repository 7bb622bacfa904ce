// The ranks side by side: which one arrives last at the collectives, and how much of their time is waiting.

import { to } from "./address.js";
import { get, saved } from "./api.js";
import { classColor, wallColor } from "./colors.js";
import { html } from "./dom.js";
import { RANK_FINDINGS, findingList } from "./findings.js";
import {
  UNKNOWN,
  bytes,
  count,
  counted,
  largest,
  metric,
  ownerName,
  percent,
  precise,
  sum,
  wholePercent,
} from "./format.js";
import { stepTable } from "./steps.js";
import { table } from "./table.js";
import { term } from "./terms.js";
import { wallKeys, wallParts } from "./wall-time.js";
import { MARKS, bar, breakdown, empty, estimate, kernelLink, leading, note, panel } from "./widgets.js";

const LEADING_RANKS = 16;
const LEADING_SIZES = 12;
/** No rank stands out unless the others waited for it this many times as long as for the mean rank. */
const UNEVEN_FACTOR = 1.2;
const [WAITING, TRANSFER] = [wallColor("waiting_for_ranks"), wallColor("communication")];
const rate = metric("B/s");

/** Leads to what the host of that rank ran while its GPU was idle. @param {Owner} owner */
const rankLink = (owner) =>
  saved || owner.rank === null
    ? ownerName(owner)
    : html("a", { href: to("overview", { rank: owner.rank, at: "wall-time" }) }, ownerName(owner));

/** A time, and beside it a bar. @param {number} time @param {number} most @param {string} color */
const gauge = (time, most, color) =>
  html("span.gauge", {}, html("span.figure", {}, precise(time)), bar([{ name: "", value: time, color }], most));

/** @param {Collectives} group @param {CollectiveRank[]} ranks The latest first. */
function verdict({ waiting_ns: waiting }, ranks) {
  const [first, second] = ranks;
  if (!first?.kept_waiting_ns) return html("p.summary", {}, "No rank kept the others waiting.");
  const part = (/** @type {CollectiveRank} */ { kept_waiting_ns: time }) =>
    `${precise(time)}, ${percent(time / waiting)} of all waiting`;
  // A selection of ranks leaves the others out of the list, but not out of the matching.
  const isEven =
    ranks.length > 1 &&
    first.kept_waiting_ns * ranks.length < UNEVEN_FACTOR * sum(ranks.map((row) => row.kept_waiting_ns));
  if (ranks.length === 1) {
    return html(
      "p.summary",
      {},
      `The others waited ${precise(first.kept_waiting_ns)} for ${ownerName(first)}. Select all ranks to compare them.`,
    );
  }
  return html(
    "p.summary",
    {},
    isEven && "The ranks take turns at being late. ",
    "The others waited most for ",
    html(isEven ? "b" : "b.worse", {}, ownerName(first)),
    `: ${part(first)}.`,
    second?.kept_waiting_ns > 0 && ` Next is ${ownerName(second)}: ${part(second)}.`,
  );
}

/** @param {Collectives} group */
function arrivals(group) {
  const all = group.ranks.toSorted((one, other) => other.kept_waiting_ns - one.kept_waiting_ns);
  const [ranks, more] = leading("ranks", all, LEADING_RANKS);
  const most = largest(all.flatMap((row) => [row.kept_waiting_ns, row.waited_ns]));
  return [
    verdict(group, all),
    table(
      [
        { title: "rank", cell: rankLink },
        { title: "others waited for it", grows: true, cell: (row) => gauge(row.kept_waiting_ns, most, WAITING) },
        {
          title: "last to arrive",
          figure: true,
          cell: (row) => `${count(row.arrived_last)} of ${count(row.instances)}`,
        },
        { title: "it waited for others", grows: true, cell: (row) => gauge(row.waited_ns, most, wallColor("idle")) },
      ],
      ranks,
    ),
    note(
      more,
      more && ". ",
      `From ${counted(group.instances, "collective")}, matched across ranks by ${group.matched_by}.`,
    ),
  ];
}

/** @param {Timeline} timeline */
function latePanel({ collectives, collective_time: time, devices }) {
  const whyNone = !time
    ? "No collective ran in this selection"
    : devices.length > 1
      ? "No collective of one rank matches one of another, so it is not known which rank is late"
      : "The inputs have only one rank. Serve the recordings of all ranks together to see which one is late";
  return panel(
    "Which rank is late",
    { columns: time ? 7 : 12, id: "late" },
    collectives.length ? collectives.map(arrivals) : empty(whyNone),
    collectives.length > 0 &&
      time?.lacks_ranks &&
      html("p.caution", {}, "The inputs lack some ranks. One of those may be later than all of these."),
  );
}

/** @param {Timeline} timeline */
function splitPanel({ collective_time: time, python_tracing }) {
  if (!time) return null;
  const parts = [
    { name: "waiting for a late rank", value: time.waiting_ns, color: WAITING },
    { name: time.lacks_ranks ? "transfer, at most" : "transfer", value: time.transfer_ns, color: TRANSFER },
    { name: "not matched", value: time.unmatched_ns, color: wallColor("unknown") },
  ].filter(({ value }) => value > 0);
  const byIdling = time.waiting_for_idle_ranks_ns / time.waiting_ns;
  return panel(
    "Waiting and transfer",
    { columns: 5, id: "split" },
    html("p.summary", {}, html("b", {}, precise(time.total_ns)), " in collectives, added up over the ranks."),
    breakdown(parts, precise),
    time.waiting_ns > 0 &&
      html(
        "p",
        {},
        "Faster links would not shorten the waiting. ",
        `For ${wholePercent(byIdling)} of it, the late rank's GPU had been idle, which points to its host. `,
        "The rest points to uneven work or a slower GPU.",
      ),
    python_tracing && note("Python calls were traced, which slows the host. The waiting is an upper bound."),
    time.start_wait_ns > 0 &&
      note(`One wait of ${precise(time.start_wait_ns)} at the start of the recording is left out.`),
  );
}

/** @param {Timeline} timeline */
function wallPanel({ devices }) {
  const [rows, aside] = leading("gpus", devices, LEADING_RANKS);
  const longest = largest(devices.map((row) => row.wall_ns));
  const share = (/** @type {string} */ title, /** @type {(row: DeviceTime) => number} */ time) => ({
    title,
    figure: true,
    cell: (/** @type {DeviceTime} */ row) => percent(time(row) / row.wall_ns),
  });
  return panel(
    [term("wall time", "Wall time"), " of each rank"],
    { id: "rank-times", aside: [wallKeys(devices.flatMap((row) => wallParts(row))), aside] },
    table(
      [
        { title: "rank", cell: rankLink },
        { title: "wall time", figure: true, cell: (row) => precise(row.wall_ns) },
        share("compute", (row) => row.compute_ns),
        share("communication", (row) => row.communication_ns),
        share("waiting in it", (row) => row.waiting_for_ranks_ns),
        share("idle", (row) => row.idle_ns),
        { title: "parts", grows: true, cell: (row) => bar(wallParts(row), longest) },
      ],
      rows,
    ),
  );
}

/** @param {CollectiveSize[]} all @param {KernelRow[]} kernels */
function sizesPanel(all, kernels) {
  if (!all.length) return null;
  const [rows, aside] = leading("sizes", all, LEADING_SIZES);
  const longest = largest(all.map((row) => row.time_ns));
  const bandwidth = (/** @type {CollectiveSize} */ row, /** @type {Maybe<number>} */ value) => [
    value !== null && row.may_include_waiting && "> ",
    estimate(rate(value), row.bytes_estimated || row.time_estimated),
  ];
  const split = (/** @type {CollectiveSize} */ { time_ns, waiting_ns, time_estimated: estimated }) => {
    const parts =
      waiting_ns === null
        ? [{ name: "not matched", value: time_ns, color: wallColor("unknown") }]
        : [
            { name: "waiting", value: waiting_ns, color: WAITING },
            { name: "the rest", value: time_ns - waiting_ns, color: TRANSFER },
          ];
    return bar(
      parts.map((part) => ({ ...part, estimated, tip: `${part.name}: ${precise(part.value)}` })),
      longest,
    );
  };
  const what = (/** @type {CollectiveSize} */ row) => {
    const kernel = kernels.find(({ name }) => name === row.kernel);
    const method = [row.algorithm, row.protocol].filter(Boolean).join(" ");
    return [
      row.kind === "send_receive" ? "send and receive" : row.kind.replaceAll("_", "-"),
      method && html("span.faint", {}, " ", estimate(method, row.algorithm_estimated)),
      kernel && html("small", {}, kernelLink(kernel)),
    ];
  };
  return panel(
    "Collectives by size",
    { id: "sizes", aside },
    table(
      [
        { title: "collective", grows: true, cell: what },
        { title: "size", figure: true, cell: (row) => estimate(bytes(row.bytes), row.bytes_estimated) },
        { title: "ranks", figure: true, cell: (row) => count(row.ranks) },
        { title: "launches", figure: true, cell: (row) => count(row.launches) },
        { title: "time", figure: true, cell: (row) => estimate(precise(row.time_ns), row.time_estimated) },
        { title: "waiting", figure: true, cell: (row) => precise(row.waiting_ns) },
        { title: "waiting and transfer", cell: split },
        {
          title: "mean transfer",
          figure: true,
          cell: (row) => estimate(precise(row.mean_transfer_ns), row.time_estimated),
        },
        { title: "algorithm bandwidth", figure: true, cell: (row) => bandwidth(row, row.algorithm_bytes_per_second) },
        { title: "bus bandwidth", figure: true, cell: (row) => bandwidth(row, row.bus_bytes_per_second) },
      ],
      rows,
    ),
    note(
      MARKS,
      rows.some((row) => row.may_include_waiting) &&
        " > marks a lower bound: the transfer may include waiting for a rank that the inputs lack.",
    ),
  );
}

/** @param {ExpertBalance} balance */
function expertPanel({ phase, steps, layers, mean_ns, imbalance_ns, ranks: all }) {
  const perStep = (/** @type {number} */ time) => Math.floor(time / (steps ?? 1));
  const [ranks, aside] = leading("experts", all, LEADING_RANKS);
  const most = perStep(largest(all.map((row) => row.time_ns)));
  return panel(
    phase ? `Experts in a ${phase} step` : "Experts",
    { columns: 6, aside },
    html(
      "p",
      {},
      "Each layer waits for its slowest rank. That adds ",
      html("b", {}, precise(perStep(imbalance_ns))),
      ` to the mean rank's ${precise(perStep(mean_ns))}.`,
    ),
    table(
      [
        { title: "rank", cell: ownerName },
        { title: "time in experts", grows: true, cell: (row) => gauge(perStep(row.time_ns), most, classColor("moe")) },
        { title: "slowest in", figure: true, cell: (row) => `${count(row.slowest_in)} of ${counted(layers, "layer")}` },
      ],
      ranks,
    ),
  );
}

/** @param {Maybe<Steps>} steps */
function stepsPanel(steps) {
  if (!steps || steps.by_rank.length <= steps.phases.length) return null;
  const order = steps.phases.map(({ phase }) => phase);
  const all = steps.by_rank.toSorted((one, other) => order.indexOf(one.phase) - order.indexOf(other.phase));
  const [rows, aside] = leading("steps", all, 2 * LEADING_RANKS);
  const cell = (/** @type {StepGroup} */ { rank, pid }) => rank ?? (pid === null ? UNKNOWN : `pid ${pid}`);
  return panel(term("step", "Steps of each rank"), { aside }, stepTable(rows, [{ title: "rank", figure: true, cell }]));
}

export async function ranksView() {
  const { timeline, findings: all, kernels, steps } = await get("overview");
  if (!timeline) {
    return panel(
      "Ranks",
      {},
      empty("This view needs timed events, and the selection has none. Tracing was off, or the events have expired"),
    );
  }
  const findings = all.filter(({ id }) => RANK_FINDINGS.includes(id));
  return [
    latePanel(timeline),
    splitPanel(timeline),
    wallPanel(timeline),
    findings.length > 0 && panel(term("finding", "Findings"), {}, findingList(findings, { kernels, timeline }, true)),
    sizesPanel(timeline.collective_sizes, kernels),
    stepsPanel(steps),
    timeline.expert_balance.map(expertPanel),
    timeline.coverage < 0.995 &&
      note(
        `The collectives are from the latest events, which hold ${percent(timeline.coverage)} of the window's kernel time.`,
      ),
  ];
}
