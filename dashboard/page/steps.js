// The engine's steps: those that were stuck or slow and why, all of them in figures, and what the host ran.

import { to, toTimeline } from "./address.js";
import { get, messageOf } from "./api.js";
import { tokensLabel } from "./budget.js";
import { columnChart } from "./charts.js";
import { phaseColor, stepCauseColor } from "./colors.js";
import { html } from "./dom.js";
import { energyPanel } from "./energy.js";
import { flamePanel } from "./flame.js";
import { UNKNOWN, clock, count, counted, duration, fullPosition, largest, precise, sum } from "./format.js";
import { hangPanels } from "./hangs.js";
import { table } from "./table.js";
import { term } from "./terms.js";
import { wallKeys, wallParts } from "./wall-time.js";
import { MARKS, bar, empty, estimate, failure, keyed, leading, legend, note, panel, placeText } from "./widgets.js";

const LEADING_SLOW_STEPS = 5;
const LEADING_CLASSES = 8;
const SHOWN_CAUSES = 3;
const NO_STEPS =
  "No step is marked in this selection. The vLLM and SGLang plugins mark steps, and so does pping_cupti.step";

/** @param {Step} step */
const stepName = ({ number, rank }) => `step ${number}${rank === null ? "" : ` of rank ${rank}`}`;

/** The host's part of a step can begin before the GPU's. @param {Step} step */
function stepOnTimeline({ rank, from_ns, wall_ns, host }) {
  const start = Math.min(from_ns, host.from_ns);
  return toTimeline(start, from_ns + wall_ns - start, rank);
}

/** @param {{prefill_tokens: Maybe<number>, decode_tokens: Maybe<number>}} load */
const allTokens = ({ prefill_tokens: prefill, decode_tokens: decode }) =>
  prefill === null || decode === null ? null : prefill + decode;

/** @param {Step} step @param {number} longest */
function causes({ causes: all, wall_ns }, longest) {
  if (!all?.length) return "The recording does not show the cause";
  const parts = all.map(({ kind, name, time_ns, estimated }) => ({
    name,
    value: time_ns,
    color: stepCauseColor(kind),
    estimated,
    tip: `${name}: ${estimated ? "~" : ""}${precise(time_ns)}`,
  }));
  const rest = { name: "", value: wall_ns - sum(parts.map(({ value }) => value)), color: "var(--rule)" };
  const line = (/** @type {StepCause} */ cause) =>
    keyed(stepCauseColor(cause.kind), [
      html("b", {}, estimate(precise(cause.time_ns), cause.estimated)),
      placeText("span", { tip: [cause.name, fullPosition(cause)].join("\n").trim() }, cause.name),
    ]);
  return html("div.causes", {}, bar([...parts, rest], longest), all.slice(0, SHOWN_CAUSES).map(line));
}

/** @param {string} origin @returns {import("./table.js").Column<Step>[]} */
const stepColumns = (origin) => [
  { title: "step", cell: (row) => html("a", { href: stepOnTimeline(row) }, stepName(row)) },
  { title: "began at", cell: (row) => clock(origin, row.from_ns) },
  { title: "phase", cell: (row) => keyed(phaseColor(row.phase), row.phase) },
  { title: "tokens", figure: true, cell: (row) => count(allTokens(row)) },
  { title: "took", figure: true, cell: (row) => html("b", {}, precise(row.wall_ns)) },
  { title: "usual", figure: true, cell: (row) => precise(row.usual_wall_ns) },
];

/** Those that most exceed the median of their phase come first. @param {Steps} steps @param {string} origin */
function latestPanel({ each, phases }, origin) {
  const medians = new Map(phases.map(({ phase, wall_ns }) => [phase, wall_ns.p50]));
  const excess = (/** @type {Step} */ { phase, wall_ns }) => wall_ns - (medians.get(phase) ?? 0);
  const [rows, aside] = leading(
    "latest",
    each.toSorted((one, other) => excess(other) - excess(one)),
    LEADING_SLOW_STEPS,
  );
  const longest = largest(rows.map((step) => step.wall_ns));
  return (
    rows.length > 0 &&
    panel(
      "Longest of the latest steps",
      { id: "longest-steps", aside },
      table(
        [
          ...stepColumns(origin),
          { title: "what the GPU did", grows: true, cell: ({ gpu }) => (gpu ? bar(wallParts(gpu), longest) : UNKNOWN) },
        ],
        rows,
      ),
      legend([
        wallKeys(rows.flatMap(({ gpu }) => (gpu ? wallParts(gpu) : []))),
        "The steps that most exceed the median of their phase come first.",
      ]),
    )
  );
}

/** @param {Steps} steps @param {string} origin */
function slowPanel({ slow }, origin) {
  const [rows, aside] = leading("slow", slow, LEADING_SLOW_STEPS);
  const longest = largest(slow.map((step) => step.wall_ns));
  return panel(
    term("slow step", "Slow steps"),
    { id: "slow-steps", aside },
    !slow.length
      ? note("No step took three times as long as similar steps before it, and 10 ms more.")
      : [
          table(
            [
              ...stepColumns(origin),
              { title: "where the time went", grows: true, cell: (row) => causes(row, longest) },
            ],
            rows,
          ),
          note(`Choose a step to see it on the timeline. ${MARKS}`),
        ],
  );
}

/**
 * The latest steps of one rank, because the ranks of an engine step together.
 * @param {Steps} steps
 */
function latestChart({ each }) {
  const latest = each.filter((step) => step.rank === each[0].rank && step.pid === each[0].pid);
  const stacks = latest.map((step, index) => ({
    from: index,
    to: index + 1,
    parts: [{ value: step.wall_ns, color: phaseColor(step.phase) }],
    tip: `${stepName(step)}\n${step.phase}, ${precise(step.wall_ns)}`,
    href: stepOnTimeline(step),
  }));
  if (!stacks.length) return null;
  return columnChart(
    "Wall time of the latest steps",
    stacks,
    duration,
    [latest[0], latest[latest.length - 1]].map(stepName),
  );
}

/**
 * Figures of groups of steps, and a bar of what the GPU did in their mean step.
 * @param {StepGroup[]} groups
 * @param {import("./table.js").Column<StepGroup>[]} naming The columns that tell the groups apart, beside the phase.
 * @param {boolean} isBrief
 */
export function stepTable(groups, naming, isBrief = false) {
  const parts = groups.map(({ per_step }) => (per_step ? wallParts(per_step) : []));
  const longest = largest(parts.map((own) => sum(own.map(({ value }) => value))));
  /** @type {import("./table.js").Column<StepGroup>[]} */
  const details = [
    { title: "mean", figure: true, cell: (row) => precise(row.wall_ns.mean) },
    { title: "longest", figure: true, cell: (row) => precise(row.wall_ns.max) },
    { title: "in kernels", figure: true, cell: (row) => precise(row.per_step?.kernel_ns) },
    { title: "idle", figure: true, cell: (row) => precise(row.per_step?.idle_ns) },
  ];
  return [
    table(
      [
        { title: "phase", cell: (row) => keyed(phaseColor(row.phase), estimate(row.phase, row.inferred)) },
        ...naming,
        { title: "steps", figure: true, cell: (row) => count(row.count) },
        { title: "p50", figure: true, cell: (row) => precise(row.wall_ns.p50) },
        { title: "p99", figure: true, cell: (row) => precise(row.wall_ns.p99) },
        ...(isBrief ? [] : details),
        {
          title: "mean step",
          grows: true,
          cell: (row) => (row.per_step ? bar(wallParts(row.per_step), longest) : UNKNOWN),
        },
      ],
      groups,
    ),
    wallKeys(parts.flat()),
  ];
}

/** The overview's part. @param {Overview} overview */
export function stepsSummary({ steps }) {
  const title = term("step", "Steps");
  if (!steps?.phases.length) return panel(title, { columns: 6 }, empty(NO_STEPS));
  const aside = html("a", { href: to("steps") }, counted(steps.count, "step"));
  return panel(title, { columns: 6, aside }, latestChart(steps), stepTable(steps.phases, [], true));
}

/** The overview's line about the slowest step. @param {Overview} overview */
export function slowNotice({ steps }) {
  const [step] = steps?.slow ?? [];
  if (!step) return null;
  const cause = step.causes?.find(({ kind }) => kind !== "unknown");
  return html(
    "p.caution",
    {},
    html("b", {}, "Slow step: "),
    `${stepName(step)} took ${precise(step.wall_ns)}`,
    step.usual_wall_ns !== null && ` instead of the usual ${precise(step.usual_wall_ns)}`,
    cause && [". Largest cause: ", cause.name, ", ", estimate(precise(cause.time_ns), cause.estimated)],
    ". ",
    html("a", { href: to("steps", { at: "slow-steps" }) }, "See the slow steps"),
  );
}

/** @param {Steps} steps */
function figurePanels(steps) {
  const { count: total, phases, by_tokens, unfinished } = steps;
  const [classes, more] = leading("classes", by_tokens, LEADING_CLASSES);
  const budgetLink = (/** @type {StepGroup} */ group) =>
    html("a", { href: to("overview", { budget: group.phase, size: tokensLabel(group) }) }, tokensLabel(group));
  return [
    panel(
      term("step", "Steps by phase"),
      { aside: counted(total, "step") },
      latestChart(steps),
      stepTable(phases, []),
      phases.some(({ inferred }) => inferred) && note("~ marks a phase that is inferred from the number of requests."),
      unfinished > 0 &&
        note(`Of these steps, ${count(unfinished)} did not finish. They are counted, but have no times.`),
    ),
    by_tokens.length > phases.length &&
      panel(
        "Steps by size",
        { aside: more },
        stepTable(classes, [{ title: "tokens", figure: true, cell: budgetLink }]),
        legend(["Choose a number of tokens to see the budget of those steps."]),
      ),
  ];
}

export async function stepsView() {
  const [overview, host] = await Promise.all([get("overview"), get("tree", { host: "true" }).catch(messageOf)]);
  const { steps, origin } = overview;
  return [
    hangPanels(overview),
    steps?.phases.length
      ? [slowPanel(steps, origin), figurePanels(steps), latestPanel(steps, origin)]
      : panel(term("step", "Steps"), {}, empty(NO_STEPS)),
    energyPanel(overview),
    typeof host === "string" ? failure(host) : flamePanel(host, overview, true, null),
  ];
}
