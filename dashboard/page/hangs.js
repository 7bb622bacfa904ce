// Engines that are stuck, or were: where each of their processes stood.

import { to, toTimeline } from "./address.js";
import { stackList } from "./call-sites.js";
import { html } from "./dom.js";
import { UNKNOWN, clock, count, duration, frameLabel, wholePercent } from "./format.js";
import { table } from "./table.js";
import { leading, note, panel, placeText } from "./widgets.js";

const LEADING_PROCESSES = 16;

/** @type {Record<HangState, string>} */
const STATES = {
  ongoing: "still stuck",
  recovered: "the engine recovered",
  process_ended: "not seen to recover",
  recording_ended: "not seen to recover",
};

/** @param {HangProcess} process */
const processName = ({ rank, role, pid }) => (rank === null ? (role ?? `process ${pid}`) : `rank ${rank}`);

/** @param {Hang} hang @param {string} origin */
const hangTitle = ({ from_ns, to_ns, state }, origin) =>
  `Stuck step at ${clock(origin, from_ns)}, for ${duration(to_ns - from_ns)}: ${STATES[state]}`;

/** @param {HangProcess} process */
function oldestLaunch({ unfinished_launches, oldest_unfinished: launch }) {
  if (unfinished_launches === 0) return "none";
  if (!launch) return UNKNOWN;
  const kernel = launch.kernel ?? (launch.via_graph ? "a graph" : "a kernel");
  return placeText("span", {}, launch.call_site ? `${kernel} from ${frameLabel(launch.call_site)}` : kernel);
}

/** @type {import("./table.js").Column<HangProcess>[]} */
const COLUMNS = [
  {
    title: "process",
    cell: (row) => html("span.beside", {}, processName(row), row.is_suspect && html("span.flag", {}, "suspect")),
  },
  { title: "pid", figure: true, cell: (row) => row.pid },
  { title: "state", cell: (row) => (row.waits_for_gpu && row.state === "running" ? "waits for the GPU" : row.state) },
  { title: "step", cell: ({ step }) => (step ? `${step.number}, ${step.is_open ? "open" : "ended"}` : UNKNOWN) },
  { title: "requests", figure: true, cell: (row) => count(row.step?.requests ?? row.runnable_requests) },
  {
    title: "collectives",
    figure: true,
    cell: (row) => count(row.rank === null || row.world_size === 1 ? null : row.step?.collectives),
  },
  { title: "GPU busy", figure: true, cell: (row) => wholePercent(row.gpu_busy) },
  { title: "oldest unfinished launch", grows: true, cell: oldestLaunch },
];

/** @param {HangProcess} process @param {number} index */
function threadStack(process, index) {
  const { thread } = process;
  if (!thread?.stack.length) return null;
  const source = thread.source === "last_launch" ? "its last launch" : "a host sample";
  const where = html(
    "span.where",
    {},
    html("span.function", {}, `Stack of ${processName(process)}`),
    thread.headline && html("code", {}, frameLabel(thread.headline)),
    html("small", {}, `Thread ${thread.id}, from ${source}`),
  );
  return html(
    "details.site",
    { open: index === 0 },
    html("summary", {}, where),
    stackList(thread.stack, thread.headline),
  );
}

/** @param {Overview} overview */
export function hangPanels({ hangs, hang_findings, origin }) {
  return hangs.map((hang, index) => {
    const { fact, inference, advice } = hang_findings[index];
    const all = hang.processes.toSorted((one, other) => Number(other.is_suspect) - Number(one.is_suspect));
    const [processes, more] = leading("processes", all, LEADING_PROCESSES);
    const ids = all.find(({ step }) => step?.request_ids.length)?.step?.request_ids ?? [];
    const timeline = html("a.button", { href: toTimeline(hang.from_ns, hang.to_ns - hang.from_ns) }, "Timeline →");
    return panel(
      html(hang.state === "recovered" ? "span" : "span.worse", {}, hangTitle(hang, origin)),
      { aside: [more, timeline] },
      html("div", {}, html("p", {}, html("b", {}, inference), " ", fact), html("p.advice", {}, advice)),
      table(COLUMNS, processes),
      ids.length > 0 &&
        note(
          "Requests in the step: ",
          ids.map((id, place) => [place > 0 && ", ", html("a", { href: to("request", { id }) }, id)]),
        ),
      processes.map(threadStack),
    );
  });
}

/** The overview's line about the hang that matters most. @param {Overview} overview */
export function hangNotice({ hangs, hang_findings, origin }) {
  if (!hangs.length) return null;
  const index = Math.max(
    0,
    hangs.findIndex(({ state }) => state !== "recovered"),
  );
  return html(
    hangs[index].state === "recovered" ? "p.caution" : "p.caution.stuck",
    {},
    html("b", {}, `${hangTitle(hangs[index], origin)}. `),
    `${hang_findings[index].inference} `,
    html("a", { href: to("steps") }, hangs.length > 1 ? `See all ${hangs.length} stuck steps` : "See the evidence"),
  );
}
