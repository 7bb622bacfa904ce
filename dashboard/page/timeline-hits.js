// What is at a point of the timeline, in words: an event, a gap, or a time whose events are missing.

import { NEEDS_SERVER, get, messageOf, saved } from "./api.js";
import { bytes, count, counted, duration, percent } from "./format.js";
import { meaning } from "./terms.js";
import { causeName } from "./wall-time.js";

/**
 * `text` has a title and more lines. `gapAt` is an instant in a gap whose cause the server can tell.
 * @typedef {{lane: Lane, text: string, start: number, length: number, label?: Label, depth?: number, gapAt?: number}} Hit
 */

/** A few words and a sentence for each cause. @type {Record<string, [string, string]>} */
export const MISSING = {
  no_collector: ["no collector ran", "The collector was not running, so work in this time may be missing."],
  unreadable: ["damaged data", "This part of the capture is damaged and cannot be read."],
  expired: [
    "events expired",
    "Only summaries are kept of this time. --retain and --max-size keep individual events longer.",
  ],
  not_read_yet: ["still loading", "The server has not read this part yet."],
  outside_capture_ranges: ["outside the capture ranges", "Only the capture ranges were recorded."],
  lost_records: ["records were lost", "The profiler lost records here, so work in this time may be missing."],
  untimed_launches: ["launches without GPU times", "Work was launched here, but its time on the GPU was not recorded."],
  not_recorded: ["not recorded", "This input does not cover this time."],
  before_trace: [
    "work from before the trace",
    "The GPU seems to have run work that was launched before the trace began.",
  ],
};

/** @param {string} cause */
export const missingWords = (cause) => MISSING[cause] ?? [cause, ""];

/** @param {Lane} lane @param {{input: number, pid: Maybe<number>}} intervals */
export const belongsTo = (lane, { input, pid }) => input === lane.input && (pid ?? lane.pid) === lane.pid;

/** The surest cause comes first. @param {Slice[]} slices @param {Lane} lane */
export function missingIn(slices, lane) {
  const causes = Object.keys(MISSING);
  return slices
    .flatMap((slice) => slice.missing)
    .filter((each) => belongsTo(lane, each) && (each.cause !== "untimed_launches" || lane.kind === "stream"))
    .sort((one, other) => causes.indexOf(one.cause) - causes.indexOf(other.cause))
    .flatMap(({ cause, spans }) => spans.map((span) => ({ cause, ...span })));
}

/** @param {Slice} slice @param {Lane} lane @param {number} index @returns {Hit} */
function eventHit(slice, lane, index) {
  const events = /** @type {NonNullable<Lane["events"]>} */ (lane.events);
  const [label, length, value] = [slice.labels[events.label[index]], events.duration_ns[index], events.value[index]];
  const detail = value === null ? label.class : lane.kind === "steps" ? `step ${count(value)}` : bytes(value);
  const text = `${label.label}\n${duration(length)}, ${detail}`;
  return { lane, text, start: events.start_ns[index], length, label, depth: events.depth[index] };
}

/** @param {Slice} slice @param {Lane} lane @param {number} index @returns {Hit} */
function bucketHit(slice, lane, index) {
  const buckets = /** @type {NonNullable<Lane["buckets"]>} */ (lane.buckets);
  const figures = `${counted(buckets.count[index], "event")} in ${duration(slice.bucket_ns)}, busy for ${percent(buckets.busy[index])}`;
  const start = slice.first_bucket_ns + buckets.index[index] * slice.bucket_ns;
  return {
    lane,
    text: `mostly ${slice.labels[buckets.label[index]].label}\n${figures}`,
    start,
    length: slice.bucket_ns,
  };
}

/** The lane's events or buckets in all slices, in order of their starts. @param {Slice[]} slices @param {Lane} lane */
function hitsOf(slices, { id }) {
  return slices.flatMap((slice) => {
    const lane = slice.lanes.find((own) => own.id === id);
    if (lane?.events) return lane.events.start_ns.map((_, index) => eventHit(slice, lane, index));
    return lane?.buckets?.index.map((_, index) => bucketHit(slice, lane, index)) ?? [];
  });
}

/** The empty time around an instant. @param {Slice[]} slices @param {Lane} lane @param {Hit[]} hits @param {number} time */
function gapHit(slices, lane, hits, time) {
  const missing = missingIn(slices, lane);
  const hole = missing.find(({ from_ns, to_ns }) => from_ns <= time && time <= to_ns);
  if (hole) {
    const [[title, why], length] = [missingWords(hole.cause), hole.to_ns - hole.from_ns];
    const text = `Missing data: ${title}\n${hole.cause === "not_recorded" ? "" : `For ${duration(length)}. `}${why}`;
    return { lane, text, start: hole.from_ns, length };
  }
  if (
    !["stream", "steps"].includes(lane.kind) ||
    hits.some(({ start, length }) => start <= time && time < start + length)
  )
    return null;
  const previous = hits
    .filter(({ start }) => start <= time)
    .reduce(
      (/** @type {Maybe<Hit>} */ last, hit) => (last && last.start + last.length > hit.start + hit.length ? last : hit),
      null,
    );
  const next = hits.find(({ start }) => start > time);
  const start = previous ? previous.start + previous.length : slices[0].from_ns;
  const length = (next?.start ?? slices[slices.length - 1].to_ns) - start;
  // A bucket has no label of its own, and its edges are not those of its events.
  const exactness = previous?.label && next?.label ? "" : "at least ";
  const isBlind = missing.some(({ from_ns, to_ns }) => from_ns < start + length && start < to_ns);
  const lines = [
    `Gap of ${exactness}${duration(length)}`,
    lane.kind === "steps" ? "No step is recorded here." : isBlind && "Data is missing for a part of it.",
  ];
  const gapAt = lane.kind === "stream" ? Math.floor(time) : undefined;
  return { lane, text: lines.filter(Boolean).join("\n"), start, length, gapAt };
}

/**
 * @param {Slice[]} slices @param {Lane} lane @param {number} time @param {number} depth
 * @param {number} slack An event that is narrower than this is also hit from so far away.
 * @returns {Maybe<Hit>}
 */
export function hitAt(slices, lane, time, depth, slack) {
  const slice = slices.find(({ from_ns, to_ns }) => from_ns <= time && time <= to_ns);
  if (!slice) return null;
  const levels = slice.lanes.find(({ id }) => id === lane.id)?.levels;
  const level = levels?.bytes[levels.start_ns.findLastIndex((start) => start <= time)];
  if (level !== undefined) return { lane, text: `${lane.title}\n${bytes(level)} held`, start: time, length: slack };
  const hits = hitsOf(slices, lane);
  const within = (/** @type {number} */ margin) =>
    hits.findLast(
      ({ start, length, depth: own }) =>
        (own ?? depth) === depth &&
        (!margin || length < 2 * margin) &&
        start - margin <= time &&
        time <= start + length + margin,
    );
  return within(0) ?? within(slack) ?? gapHit(slices, lane, hits, time);
}

/**
 * The event or gap after or before `from`, for the keyboard. Without `from`, the first or last one in `view`.
 * @param {Slice[]} slices @param {Lane} lane @param {Maybe<Hit>} from @param {1 | -1} direction @param {Interval} view
 * @returns {Maybe<Hit>}
 */
export function neighbour(slices, lane, from, direction, view) {
  const hits = hitsOf(slices, lane);
  let reach = Infinity;
  const stops = hits.flatMap((hit, index) => {
    const middle = index && hit.start > reach ? (reach + hit.start) / 2 : null;
    reach = Math.max(index ? reach : 0, hit.start + hit.length);
    return middle === null
      ? [{ hit, at: hit.start }]
      : [
          { hit: null, at: middle },
          { hit, at: hit.start },
        ];
  });
  const now = from && (from.gapAt ?? (from.label ? from.start : from.start + from.length / 2));
  const lead = (/** @type {(typeof stops)[0]} */ { hit, at }) => {
    if (!from || now === null) return direction > 0 ? at + (hit?.length ?? 0) - view.from_ns : at - view.to_ns;
    const isSame = hit
      ? hit.start === from.start && !from.gapAt
      : !from.label && from.start <= at && at <= from.start + from.length;
    return isSame ? (hit?.depth ?? 0) - (from.depth ?? 0) : at - now;
  };
  for (const stop of direction > 0 ? stops : stops.reverse()) {
    const found = direction * lead(stop) > 0 && (stop.hit ?? gapHit(slices, lane, hits, stop.at));
    if (found) return found;
  }
  return null;
}

/** An exported file knows only the longest gaps. @param {Hit} hit @param {number} time */
async function savedCause({ lane }, time) {
  const gap = (await get("overview")).timeline?.longest_gaps.find(
    ({ pid, from_ns, duration_ns }) => pid === lane.pid && from_ns <= time && time < from_ns + duration_ns,
  );
  return gap
    ? [`Main cause: ${causeName(gap.cause)}`]
    : [`This file holds only the causes of the longest gaps. ${NEEDS_SERVER}`];
}

/** @param {Hit} hit @param {number} time */
async function servedCause({ lane, length }, time) {
  const gap = await get("gap", { lane: lane.id, at: time });
  if (gap.state === "busy") return ["The GPU was not idle: another stream was running."];
  if (gap.state !== "gap")
    return [
      `This is ${gap.state === "before_all_work" ? "before the first" : "after the last"} recorded work on this GPU.`,
    ];
  const whole = gap.to_ns - gap.from_ns;
  const causes = gap.causes.map(({ cause, time_ns }) => `${causeName(cause)} ${duration(time_ns)}`);
  if (gap.profiler_ns) causes.push(`the profiler's pause ${duration(gap.profiler_ns)}`);
  const code = gap.host_code.map(
    ({ name, kind, time_ns }) => `${name} ${kind === "sampled" ? "~" : ""}${duration(time_ns)}`,
  );
  return [
    whole !== length && `Nothing ran on any of this GPU's streams for ${duration(whole)}.`,
    gap.unknown ? `This may not be idle time. ${missingWords(gap.unknown)[1]}` : `Cause: ${causes.join(", ")}.`,
    gap.causes.length > 0 && meaning(causeName(gap.causes[0].cause)),
    code.length > 0 && `The host ran: ${code.join(", ")}.`,
    `After ${gap.previous}, before ${gap.next}.`,
  ];
}

/** A gap's text with its cause. @param {Hit} hit @returns {Promise<Hit>} */
export async function withCause(hit) {
  if (hit.gapAt === undefined) return hit;
  const lines = await (saved ? savedCause : servedCause)(hit, hit.gapAt).catch((error) => [messageOf(error)]);
  return { ...hit, text: [hit.text, ...lines].filter(Boolean).join("\n") };
}
