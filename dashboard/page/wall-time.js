// Where the wall time went, and what the host did while the GPU was idle.

import { numberParameter, parameter, to, toTimeline } from "./address.js";
import { wallColor } from "./colors.js";
import { html } from "./dom.js";
import { duration, fullPosition, ownerName, percent, words } from "./format.js";
import { explained, meaning, term } from "./terms.js";
import { breakdown, empty, keyed, legend, note, panel, ranking, switcher } from "./widgets.js";

const MOST_ROWS = 6;

/** @type {Record<string, import("./terms.js").Term>} */
const CAUSES = {
  synchronization: "after a synchronization",
  host_late: "waiting for the host",
  stream_wait: "waiting for another stream",
  graph_nodes: "between graph nodes",
  between_steps: "waiting for requests",
  other_process: "another process",
};

/** @param {string} cause */
export const causeName = (cause) => CAUSES[cause] ?? words(cause);

/** @param {Omit<StepTimes, "kernel_ns"> & {unknown_ns?: number, waiting_for_ranks_ns?: number}} time */
export function wallParts(time) {
  const waiting = time.waiting_for_ranks_ns ?? 0;
  const part = (/** @type {string} */ name, /** @type {number} */ value, kind = name) => ({
    name,
    value,
    color: wallColor(kind),
  });
  return [
    part("compute", time.compute_ns),
    part(waiting ? "communication without waiting" : "communication", time.communication_ns - waiting, "communication"),
    part("waiting for a late rank", waiting, "waiting_for_ranks"),
    part("copies", time.copies_ns),
    part("unknown", time.unknown_ns ?? 0),
    part("profiler", time.profiler_ns),
    part("idle", time.idle_ns),
  ];
}

/** The legend of bars that have these parts. @param {import("./widgets.js").Part[]} parts */
export function wallKeys(parts) {
  const byColor = new Map(parts.filter(({ value }) => value > 0).map(({ color, name }) => [color, name]));
  return legend([...byColor].map(([color, name]) => keyed(color, name)));
}

/** @param {Place} place */
const placeName = (place) => html("span.wrapped", { tip: fullPosition(place) || null }, place.name);

/** The line that a finding led to, whole, with what is known of it. @param {Timeline["idle"]} idle */
function chosenPlace({ host_code, synchronizations }) {
  const chosen = { file: parameter("file"), line: numberParameter("line") };
  if (!chosen.file) return null;
  const isChosen = (/** @type {Maybe<Place>} */ place) => place?.file === chosen.file && place.line === chosen.line;
  const waits = synchronizations
    .filter(({ site }) => isChosen(site))
    .map(
      ({ call, count, idle_ns }) =>
        `It waits in ${call} ${count} times, and the GPU is idle for ${duration(idle_ns)} after that.`,
    );
  const runs = host_code.filter(isChosen).map(({ name, time_ns }) => `The GPU waits ${duration(time_ns)} for ${name}.`);
  return html("p.chosen", {}, html("code", {}, fullPosition(chosen)), [...waits, ...runs].join(" "));
}

/** @param {Timeline["collective_time"]} time */
function collectives(time) {
  if (!time) return null;
  const parts = /** @type {[number, string][]} */ ([
    [time.waiting_ns, "waiting for late ranks"],
    [time.transfer_ns, time.lacks_ranks ? "transfer or waiting for ranks that the inputs lack" : "transfer"],
    [time.unmatched_ns, "that cannot be split without the other ranks' kernels"],
  ]).filter(([part]) => part > 0);
  return note(
    `Time in collectives: ${parts.map(([part, text]) => `${duration(part)} ${text}`).join(", ") || "none"}.`,
    time.start_wait_ns > 0 && ` One wait of ${duration(time.start_wait_ns)} at the start is left out.`,
    " ",
    html("a", { href: to("ranks") }, "See the ranks and collectives"),
  );
}

/** @param {Overview} overview */
export function wallTimePanel({ timeline }) {
  const title = ["Where the ", term("wall time"), " went"];
  if (!timeline) {
    return panel(
      title,
      { id: "wall-time" },
      empty(
        "This needs individual events with times, and the selection has none: tracing was off, or they have expired",
      ),
    );
  }
  const { wall_ns, phases, longest_gaps, coverage } = timeline;
  const phase = phases.find((each) => each.phase === parameter("idle"));
  const idle = phase ?? timeline.idle;
  const scope = phase ? ` in ${phase.phase} steps` : "";
  const row = (/** @type {Child} */ name, /** @type {number} */ value, whole = (phase ?? timeline).wall_ns) => ({
    name,
    value,
    color: wallColor("idle"),
    figures: [duration(value), percent(value / whole)],
  });
  const list = (
    /** @type {string} */ heading,
    /** @type {ReturnType<typeof row>[]} */ rows,
    /** @type {string} */ whyEmpty,
  ) => html("div", {}, html("h3", {}, heading), rows.length ? ranking(rows.slice(0, MOST_ROWS)) : empty(whyEmpty));
  const gapLink = (/** @type {Timeline["longest_gaps"][0]} */ gap) =>
    html(
      "a.clipped",
      {
        href: toTimeline(gap.from_ns, gap.duration_ns, gap.rank),
        tip: `${causeName(gap.cause)}, on ${ownerName(gap)}\nafter ${gap.previous}\nbefore ${gap.next}`,
      },
      `before ${gap.next}`,
    );
  const causes = idle.causes.map(({ cause, time_ns }) =>
    row(explained(causeName(cause), meaning(causeName(cause))), time_ns),
  );
  return panel(
    title,
    { id: "wall-time", aside: duration(wall_ns) },
    chosenPlace(timeline.idle),
    breakdown(wallParts(timeline)),
    collectives(timeline.collective_time),
    phases.length > 0 &&
      switcher("Phase of the idle time", "idle", phase?.phase ?? "", [
        ["", "all time"],
        ...phases.map((each) => /** @type {[string, Child]} */ ([each.phase, `${each.phase} steps`])),
      ]),
    html(
      "div.thirds",
      {},
      list(`Why the GPU was idle${scope}`, causes, "No time is known to have been idle"),
      list(
        `What the host ran meanwhile${scope}`,
        idle.host_code.map((place) => row(placeName(place), place.time_ns)),
        "No host code was recorded while the GPU waited",
      ),
      list(
        "Longest gaps",
        longest_gaps.map((gap) => row(gapLink(gap), gap.duration_ns, wall_ns)),
        "No gap is known",
      ),
    ),
    note(`Times are added up over the GPUs, and shares are of their wall time${scope}.`),
    coverage < 0.995 && note(`From the latest events, which hold ${percent(coverage)} of the window's kernel time.`),
    timeline.python_tracing && note("Python calls were traced, which slows the host: idle time is an upper bound."),
  );
}
