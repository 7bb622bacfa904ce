// The step budget: the parts that add up to the mean step, each with the way to its details.

import { here, parameter, replace, to } from "./address.js";
import { classColor, phaseColor, wallColor } from "./colors.js";
import { html } from "./dom.js";
import { UNKNOWN, capitalized, count, counted, percent, precise, sum, wholePercent } from "./format.js";
import { table } from "./table.js";
import { term } from "./terms.js";
import { MARKS, bar, choice, estimate, keyed, leading, note, panel, placeText, switcher } from "./widgets.js";

const LEADING_PARTS = 8;
/** A phase with less of the steps' wall time is not the first to be shown. */
const MIN_PHASE_SHARE = 0.05;

/** The peak rate that sets a limit. That of a collective has no bound. @param {Maybe<Bound> | undefined} bound */
export const peakName = (bound) => (bound === "compute" ? "peak FLOP/s" : bound ? "DRAM bandwidth" : "link bandwidth");

/** Such as `4` or `73-80`, as the selector takes it. @param {StepGroup} group */
export const tokensLabel = ({ tokens }) => [...new Set(tokens)].join("-");

/** The phases that have a budget. Decode comes first, because each token waits for it. @param {Maybe<Steps>} steps */
export function budgetedPhases(steps) {
  const all = steps?.phases ?? [];
  const least = MIN_PHASE_SHARE * sum(all.map(({ wall_ns }) => wall_ns.total));
  const priority = (/** @type {StepGroup} */ { phase, wall_ns }) =>
    wall_ns.total < least ? 0 : phase === "decode" ? 2 : 1;
  return all.filter((group) => group.timed_steps > 0).sort((one, other) => priority(other) - priority(one));
}

/** @param {number} number @param {string} noun */
const amount = (number, noun) => counted(number < 100 ? Math.round(10 * number) / 10 : number, noun);

/** @param {BudgetPart} part */
const colorOf = ({ kind, class: kernelClass }) =>
  kind === "compute" ? classColor(kernelClass ?? "") : wallColor(kind);

/** @param {BudgetPart} part */
function work({ kind, detail, launches }) {
  if (launches === null) return detail ?? "";
  if (detail === null) return amount(launches, "kernel");
  return kind === "communication" ? `${amount(launches, "call")} of ${detail}` : detail;
}

/** Where a part is explained. @param {BudgetPart} part @param {string} phase @param {Overview} overview */
function destination({ kind, name, kernel }, phase, { modules }) {
  if (kind === "idle") return here({ at: "wall-time", idle: phase });
  if (kind === "waiting_for_ranks" || kind === "communication") return to("ranks");
  if (modules.includes(name)) return to("model", { module: name, at: "opened" });
  return kernel && to("kernel", { name: kernel });
}

/** @param {StepGroup} group */
function summary({ phase, count: steps, wall_ns, prefill_tokens, decode_tokens, requests }) {
  const name = phase === "other" ? "Steps of unknown phase" : capitalized(phase);
  const tokens = prefill_tokens === null || decode_tokens === null ? null : (prefill_tokens + decode_tokens) / steps;
  const load =
    tokens !== null ? `, ${amount(tokens, "token")}` : requests === null ? "" : `, ${amount(requests, "request")}`;
  const withoutLongest = wall_ns.mean - (wall_ns.max - wall_ns.mean) / (steps - 1);
  return html(
    "p.summary",
    {},
    `${name}${load}: `,
    html("b", {}, precise(wall_ns.mean)),
    steps === 1
      ? " in its one step."
      : ` per step (mean of ${count(steps)} steps). The median is ${precise(wall_ns.p50)}.`,
    steps > 2 &&
      withoutLongest > 0 &&
      withoutLongest < 0.9 * wall_ns.mean && [
        " ",
        html("a", { href: to("steps", { at: "longest-steps" }) }, "The longest step"),
        ` takes ${precise(wall_ns.max)}. Without that step, the mean is about ${precise(withoutLongest)}.`,
      ],
  );
}

/** @param {StepGroup} group @param {Overview} overview */
function aboutLimits({ budget, per_step }, { source }) {
  const known = budget.filter((part) => part.floor_ns !== null);
  const computed = sum(known.filter(({ kind }) => kind === "compute").map((part) => part.time_ns));
  // A sum over a small part of the kernels would pass for that of the whole step.
  if (per_step && computed > per_step.compute_ns / 5) {
    const [time, floor] = [sum(known.map((part) => part.time_ns)), sum(known.map((part) => part.floor_ns ?? 0))];
    return `The parts with known FLOPs or bytes take ${precise(time)}. At the GPU's peak rates they would take ${precise(floor)}. `;
  }
  const products = budget.filter((part) => part.class === "gemm");
  return (
    source.kind === "import" &&
    products.length > 0 &&
    products.every((part) => part.detail === null) &&
    "To compare with the GPU's peak rates, profile with record_shapes=True. For CUDA graphs, also serve a trace of the graph capture. "
  );
}

/** @param {StepGroup} group @param {BudgetPart[]} shown @param {Overview} overview */
function partsTable({ phase, budget, wall_ns: { mean } }, shown, overview) {
  const rest = budget.slice(shown.length);
  /** @type {BudgetPart[]} */
  const others = rest
    .slice(0, 1)
    .map((first) => ({
      ...first,
      name: counted(rest.length, "smaller part"),
      kind: "unknown",
      time_ns: sum(rest.map((part) => part.time_ns)),
      estimated: rest.some((part) => part.estimated),
      floor_ns: null,
      detail: null,
      launches: null,
      kernel: null,
    }));
  /** @type {import("./table.js").Column<BudgetPart>[]} */
  const columns = [
    {
      title: "part",
      grows: true,
      cell: (part) => {
        const href = destination(part, phase, overview);
        const name = placeText(href ? "a" : "span", { href }, part.name);
        return [keyed(colorOf(part), name), work(part) && placeText("small", {}, work(part))];
      },
    },
    { title: "time per step", figure: true, cell: (part) => estimate(precise(part.time_ns), part.estimated) },
    { title: "of step", figure: true, cell: (part) => estimate(percent(part.time_ns / mean), part.estimated) },
  ];
  /** @type {import("./table.js").Column<BudgetPart>} */
  const limit = {
    title: "at peak",
    figure: true,
    cell: ({ floor_ns: floor, time_ns, bound, work_estimated }) =>
      floor === null || !time_ns
        ? UNKNOWN
        : [
            estimate(precise(floor), work_estimated),
            html("small", {}, estimate(wholePercent(floor / time_ns), work_estimated), ` of ${peakName(bound)}`),
          ],
  };
  const parts = [...shown, ...others];
  return [
    html("div.breakdown", {}, bar(parts.map((part) => ({ ...part, value: part.time_ns, color: colorOf(part) })))),
    table(shown.some((part) => part.floor_ns !== null) ? [...columns, limit] : columns, parts),
  ];
}

/** The phase is `budget` in the address, and the class of tokens is `size`. @param {Overview} overview */
export function budgetPanel(overview) {
  const phases = budgetedPhases(overview.steps);
  const whole = phases.find(({ phase }) => phase === parameter("budget")) ?? phases[0];
  const classes = (overview.steps?.by_tokens ?? [])
    .filter(({ phase, timed_steps, tokens }) => phase === whole.phase && timed_steps > 0 && tokens)
    .sort((one, other) => Number(one.tokens?.[0]) - Number(other.tokens?.[0]));
  const group = classes.find((each) => tokensLabel(each) === parameter("size")) ?? whole;
  const [shown, more] = leading("parts", group.budget, LEADING_PARTS);
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) => replace({ size: target.value });
  const sizes = classes.map((each) => [
    tokensLabel(each),
    `${tokensLabel(each)} tokens (${counted(each.count, "step")})`,
  ]);
  const aside = [
    phases.length > 1 &&
      switcher(
        "Phase of the budget",
        "budget",
        whole.phase,
        phases.map(({ phase }) => [phase, keyed(phaseColor(phase), phase)]),
        { size: null },
      ),
    classes.length > 1 &&
      choice(group === whole ? "" : tokensLabel(group), [["", "All sizes"], ...sizes], {
        "aria-label": "Tokens per step",
        onchange,
      }),
  ];
  return panel(
    term("step budget", "Step budget"),
    { columns: 7, id: "budget", aside },
    summary(group),

    partsTable(group, shown, overview),
    note(more, more && ". ", aboutLimits(group, overview), MARKS),
  );
}
