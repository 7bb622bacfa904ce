// The engine's requests: how long they took, and one request's way down to its kernels.

import { here, parameter, to, toTimeline } from "./address.js";
import { NEEDS_SERVER, get, saved } from "./api.js";
import { columnChart } from "./charts.js";
import { causeColor, classColor, phaseColor } from "./colors.js";
import { html } from "./dom.js";
import { UNKNOWN, capitalized, count, counted, duration, largest, percent, sentence, words } from "./format.js";
import { PAGE_ROWS, firstRow, sortedTable, sorting } from "./table.js";
import { explained, meaning, term } from "./terms.js";
import {
  bar,
  breakdown,
  empty,
  estimate,
  facts,
  kernelLink,
  keyed,
  legend,
  note,
  panel,
  ranking,
  searchField,
  tiles,
} from "./widgets.js";

const [MOST_KERNELS, MOST_COLUMNS] = [12, 400];
/** These rest on dividing steps, so they are estimates. */
const DIVIDED_CAUSES = ["other_prefill", "host_stall", "own_work"];
const CAUSES = ["front_end", "queued", "kv_transfer", "preempted", ...DIVIDED_CAUSES, "unexplained"];

/** @param {string} cause */
const causeKey = (cause) => keyed(causeColor(cause), explained(words(cause), meaning(words(cause)) ?? meaning(cause)));

/** @param {RequestRow} request */
const causeParts = ({ causes_ns }) =>
  CAUSES.map((cause) => {
    const [value, estimated] = [causes_ns[cause], DIVIDED_CAUSES.includes(cause)];
    const tip = `${words(cause)}: ${estimated ? "~" : ""}${duration(value)}`;
    return { name: words(cause), value, color: causeColor(cause), estimated, tip };
  });

/** @type {Record<string, string>} */
const STATE_MEANINGS = {
  unfinished: "Its end is not in this selection: it is still running, is stuck, or ended later.",
  aborted: "It was cancelled before it had finished.",
  cut: "Its arrival is not in this selection, so its figures are those of its later part.",
};

/** @param {RequestRow} request */
const stateTags = ({ state, cut }) =>
  [state !== "finished" && state, cut && "cut"].map(
    (name) => name && html("span.flag", { tip: STATE_MEANINGS[name] }, name),
  );

/** @param {string} text */
const atLeast = (text) => html("span", { tip: "A lower bound: its start or its end is not recorded." }, `≥ ${text}`);

/** A latency, or the least that it can be. @param {RequestRow} request @param {Latency} name */
const latencyOf = ({ at_least, ...request }, name) =>
  typeof at_least[name] === "number" ? atLeast(duration(at_least[name])) : duration(request[name]);

/** @param {RequestRow} request */
const requestLink = ({ id }) =>
  saved && !saved.answers[`request/${id}`]
    ? html("span.clipped", { tip: `This file does not hold this request's details. ${NEEDS_SERVER}` }, id)
    : html("a.clipped", { href: to("request", { id }) }, id);

/** @param {Requests["histogram"]} bins */
function distribution(bins) {
  if (!bins.length) return empty("No request has ended yet");
  const stacks = bins.map(({ low_ns, high_ns, count: value }, index) => ({
    from: index,
    to: index + 1,
    parts: [{ value, color: phaseColor("decode") }],
    tip: `${duration(low_ns)} to ${duration(high_ns)}\n${counted(value, "request")}`,
  }));
  const middle = bins[bins.length >> 1];
  const marks = [
    bins[0].low_ns,
    bins.length % 2 ? Math.sqrt(middle.low_ns * middle.high_ns) : middle.low_ns,
    bins[bins.length - 1].high_ns,
  ];
  return columnChart("Requests by latency", stacks, count, marks.map(duration));
}

export async function requestsView() {
  const [{ key, isAscending }, search] = [sorting("total_ns"), parameter("search")];
  const answer = await get("requests", {
    sort: key,
    order: isAscending ? "asc" : "desc",
    bounds: "true",
    incomplete: parameter("only") && "true",
    id: search,
    offset: firstRow(),
    limit: PAGE_ROWS,
  });
  if (!answer.total && !search && !parameter("only")) {
    return panel(
      "Requests",
      {},
      empty("No request was recorded in this selection. The vLLM and SGLang plugins record them, as under pping vllm"),
      answer.notes.map((text) => note(sentence(text))),
    );
  }
  const rows = answer.requests.filter(
    ({ id, total_ns }) => !saved || (id.includes(search) && (!parameter("only") || total_ns === null)),
  );
  /** @param {import("./terms.js").Term} name @param {Latency} latency @returns {[Child, Child, Child]} */
  const spread = (name, latency) => {
    const { p50, p95, p99 } = answer.latencies[latency] ?? {};
    return [term(name, `Median ${name}`), duration(p50), `p95 ${duration(p95)}, p99 ${duration(p99)}`];
  };
  const longest = largest(rows.map((row) => row.seen_ns));
  /**
   * @param {string} title
   * @param {Latency | "prompt_tokens" | "output_tokens"} name
   * @returns {import("./table.js").Column<RequestRow>}
   */
  const figure = (title, name) => ({
    title,
    key: name,
    figure: true,
    order: (row) => row[name] ?? row.at_least[name],
    cell: (row) =>
      name === "prompt_tokens" || name === "output_tokens"
        ? count(row[name])
        : name === "gpu_ns"
          ? estimate(duration(row[name]))
          : latencyOf(row, name),
  });
  /** @type {import("./table.js").Column<RequestRow>[]} */
  const columns = [
    {
      title: "request",
      key: "id",
      order: (row) => row.id,
      cell: (row) => html("span.beside", {}, requestLink(row), stateTags(row)),
    },
    figure("latency", "total_ns"),
    { title: "where it went", cell: (row) => html("span.long", {}, bar(causeParts(row), longest)) },
    {
      title: "main cause",
      key: "main_cause",
      order: (row) => row.main_cause,
      cell: (row) => (row.main_cause ? causeKey(row.main_cause) : UNKNOWN),
    },
    figure("queue", "queue_ns"),
    figure("TTFT", "ttft_ns"),
    figure("TPOT", "tpot_ns"),
    figure("tokens in", "prompt_tokens"),
    figure("tokens out", "output_tokens"),
    figure("GPU time", "gpu_ns"),
  ];
  return [
    tiles([
      spread("latency", "total_ns"),
      spread("queue", "queue_ns"),
      spread("TTFT", "ttft_ns"),
      spread("TPOT", "tpot_ns"),
    ]),
    (answer.incomplete > 0 || parameter("only")) &&
      html(
        "p.caution",
        {},
        `${counted(answer.incomplete, "request is", "requests are")} unfinished, aborted or cut, `,
        "and left out of the median latency and the chart. The table sorts them by their time so far. ",
        parameter("only")
          ? html("a", { href: here({ only: null, page: null }) }, "Show all requests")
          : html("a", { href: here({ only: "incomplete", page: null }) }, "Show only those"),
      ),
    panel(
      ["Requests by ", term("latency")],
      { aside: "on a logarithmic scale" },
      distribution(answer.histogram),
      answer.notes.map((text) => note(sentence(text))),
    ),
    panel(
      counted(answer.total, "request"),
      { aside: [legend(CAUSES.map(causeKey)), searchField("Search ids")] },
      rows.length
        ? sortedTable(columns, rows, "total_ns", saved ? undefined : answer.total)
        : empty("No request matches"),
      saved &&
        answer.requests.length < answer.total &&
        note(`This file holds the slowest ${count(answer.requests.length)}. ${NEEDS_SERVER}`),
    ),
  ];
}

export async function requestView() {
  const { request, causes, steps, kernels, gpu_method, notes } = (await get("request", { id: parameter("id") }))
    .request;
  const byClass = request.gpu_by_class.map((row) => ({
    name: row.class,
    value: row.gpu_ns,
    color: classColor(row.class),
    estimated: true,
  }));
  return [
    html(
      "div.title",
      {},
      html("h1", {}, html("a.quiet.faint", { href: to("requests") }, "Requests / "), request.id),
      stateTags(request),
      html(
        "a.button",
        { href: toTimeline(request.seen_from, request.at_least.total_ns ?? request.seen_ns) },
        "On the timeline →",
      ),
    ),
    tiles([
      [
        term("latency", "Latency"),
        latencyOf(request, "total_ns"),
        `${count(request.prompt_tokens)} tokens in, ${count(request.output_tokens)} out`,
      ],
      [term("queue", "Queue"), latencyOf(request, "queue_ns")],
      [term("TTFT"), latencyOf(request, "ttft_ns")],
      [term("TPOT"), duration(request.tpot_ns)],
      [term("GPU time"), estimate(duration(request.gpu_ns)), `in ${counted(request.steps, "step")}`],
    ]),
    panel(
      "Why it took that long",
      { columns: 6 },
      breakdown(
        causes.map(({ cause, time_ns, estimated }) => ({
          name: words(cause),
          value: time_ns,
          color: causeColor(cause),
          estimated,
        })),
      ),
      facts(
        causes.map(({ label, time_ns, estimated, evidence }) => [
          estimate(duration(time_ns), estimated),
          [html("b", {}, `${capitalized(label)}. `), evidence],
        ]),
      ),
      notes.map((text) => note(text)),
    ),
    panel(
      "The kernels that served it",
      { columns: 6 },
      !kernels.length
        ? empty("No kernel of its steps was timed")
        : [
            breakdown(byClass),
            ranking(
              kernels
                .slice(0, MOST_KERNELS)
                .map((kernel) => ({
                  name: kernelLink(kernel),
                  value: kernel.gpu_ns,
                  color: classColor(kernel.class),
                  estimated: true,
                  figures: [
                    estimate(duration(kernel.gpu_ns)),
                    estimate(percent(request.gpu_ns && kernel.gpu_ns / request.gpu_ns)),
                  ],
                })),
            ),
            note(gpu_method),
          ],
    ),
    panel(
      ["Its ", term("step", "steps")],
      {},
      steps.length ? stepsOf(steps, request) : empty("It was in no recorded step"),
    ),
  ];
}

/**
 * One column for each step, or for each few steps if they are many. It shows the longest of them on any rank, so that no
 * stall is hidden.
 * @param {RequestStep[]} steps @param {(step: RequestStep) => number} lengthOf
 */
function stepChart(steps, lengthOf) {
  /** The ranks' rows of one step stand together. @type {RequestStep[][]} */
  const turns = [];
  for (const step of steps) {
    const latest = turns.at(-1);
    if (latest?.[0].number === step.number && latest.every(({ pid }) => pid !== step.pid)) latest.push(step);
    else turns.push([step]);
  }
  const width = Math.ceil(turns.length / MOST_COLUMNS);
  const stacks = Array.from({ length: Math.ceil(turns.length / width) }, (_, index) => {
    const own = turns.slice(index * width, (index + 1) * width).flat();
    const step = own.reduce((longest, other) => (lengthOf(other) > lengthOf(longest) ? other : longest));
    const [length, isOpen] = [lengthOf(step), step.wall_ns === null];
    const lines = [
      `step ${step.number}${step.rank === null ? "" : ` of rank ${step.rank}`}`,
      `${step.phase}, ${isOpen ? "unfinished after " : ""}${duration(length)}`,
      width > 1 && `The longest of steps ${own[0].number} to ${own[own.length - 1].number}.`,
    ];
    const parts = [{ value: length, color: isOpen ? causeColor("other_prefill") : phaseColor(step.phase) }];
    const href = toTimeline(step.from, length, step.rank);
    return { from: index, to: index + 1, parts, tip: lines.filter(Boolean).join("\n"), href };
  });
  const marks = [steps[0], steps[steps.length - 1]].map(({ number }) => `step ${number}`);
  return [
    columnChart("Wall time of its steps", stacks, duration, marks),
    width > 1 && note(`All ${count(turns.length)} steps are shown. Each column is the longest of ${width} steps.`),
  ];
}

/** @param {RequestStep[]} steps @param {RequestRow} request */
function stepsOf(steps, request) {
  const end = request.seen_from + (request.at_least.total_ns ?? request.seen_ns);
  // A step that did not end is known to have lasted only if it is the last one of a request that did not end either.
  const isStuck = (/** @type {RequestStep} */ step) =>
    request.state === "unfinished" && step.number === steps[steps.length - 1].number && step.from >= 0;
  const lengthOf = (/** @type {RequestStep} */ step) =>
    step.wall_ns ?? (isStuck(step) ? Math.max(0, end - step.from) : 0);
  const onTimeline = (/** @type {RequestStep} */ step) => toTimeline(step.from, lengthOf(step), step.rank);
  /**
   * @param {string} title
   * @param {(step: RequestStep) => Maybe<number>} order
   * @param {(value: Maybe<number>) => Child} spell
   */
  const figure = (title, order, spell) => ({
    title,
    figure: true,
    order,
    cell: (/** @type {RequestStep} */ step) => spell(order(step)),
  });
  return [
    stepChart(steps, lengthOf),
    sortedTable(
      [
        {
          title: "step",
          order: (step) => step.number,
          cell: (step) => html("a", { href: onTimeline(step) }, `step ${step.number}`),
        },
        { title: "phase", order: (step) => step.phase, cell: (step) => keyed(phaseColor(step.phase), step.phase) },
        figure("rank", (step) => step.rank, count),
        {
          ...figure("wall time", (step) => step.wall_ns ?? (lengthOf(step) || null), duration),
          cell: (step) =>
            step.wall_ns === null && lengthOf(step) ? atLeast(duration(lengthOf(step))) : duration(step.wall_ns),
        },
        figure("idle", (step) => step.idle_ns, duration),
        figure("requests", (step) => step.batch_requests, count),
        figure("tokens", (step) => step.batch_prefill_tokens + step.batch_decode_tokens, count),
        figure("its tokens", (step) => step.prefill_tokens + step.decode_tokens, count),
        figure(
          "GPU time",
          (step) => step.gpu_ns,
          (time) => estimate(duration(time)),
        ),
      ],
      steps,
      "wall time",
    ),
  ];
}
