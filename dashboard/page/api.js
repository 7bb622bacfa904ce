// Answers come from the server, or from the exported file itself.

import { SELECTORS, parameters, queryString } from "./address.js";
import { withZones } from "./times.js";

const embedded = document.getElementById("saved")?.textContent;

/** Null where there is a server. @type {Maybe<Saved>} */
export const saved = embedded ? JSON.parse(embedded) : null;

export const NEEDS_SERVER = "This needs a server: run pping serve on the capture.";

const MOST_CACHED = 32;

/**
 * Sorting a table or choosing a line draws the view again, and should not ask again.
 * @type {Map<string, Promise<any>>}
 */
const cache = new Map();

export const forgetAnswers = () => cache.clear();

export const server = {
  /** Differs from one start of the server to the next. */
  instance: "",
  /** What it last said that it serves. @type {Maybe<Inputs>} */
  inputs: null,
  /** While the page is paused, the instant at which every answer ends. @type {Maybe<number>} */
  asOf: null,
  /** Called when another server answers. */
  onRestart: () => {},
};

/** An error's cause is "offline" or "token" if the page has lost its server. @param {string} url */
async function request(url) {
  const response = await fetch(url).catch(() => {
    throw new Error("The server does not answer. Is pping still running?", { cause: "offline" });
  });
  const [before, instance] = [server.instance, response.headers.get("pping-instance")];
  server.instance = instance ?? before;
  if (before && before !== server.instance) {
    // The answer may be about another recording than the rest of the page, so nothing is kept of either.
    forgetAnswers();
    server.asOf = null;
    server.onRestart();
    throw new Error("The server was restarted.");
  }
  if (response.status === 401) throw new Error("The server needs its token.", { cause: "token" });
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  // A proxy answers in the place of a server that is gone.
  const cause = instance || answer ? undefined : "offline";
  throw new Error(answer?.error ?? `The server answered with status ${response.status}.`, { cause });
}

/** Whether the server's inputs differ from those that the page shows. */
export const haveInputsChanged = async () =>
  JSON.stringify(await request("api/v1/inputs")) !== JSON.stringify(server.inputs);

/**
 * A route's answer for the selection in the address.
 * @template {keyof Answers} Route @param {Route} route @param {Query} [values] @returns {Promise<Answers[Route]>}
 */
export async function get(route, values = {}) {
  if (saved) {
    const subject = { kernel: values.name, request: values.id, tree: values.host }[String(route)];
    /** @type {any} */
    const answer = saved.answers[subject === undefined ? route : `${route}/${subject}`];
    if (!answer) throw new Error(`This file does not hold that ${route}. ${NEEDS_SERVER}`);
    if (answer.error) throw new Error(answer.error);
    return answer;
  }
  const selection = ["inputs", "gap"].includes(route) ? {} : { ...parameters(SELECTORS), as_of: server.asOf };
  const url = `api/v1/${route}${queryString(withZones({ ...selection, ...values }, server.inputs))}`;
  if (route === "timeline" || route === "gap") return request(url);
  const answer = cache.get(url) ?? request(url);
  cache.delete(url);
  if (cache.size >= MOST_CACHED) cache.delete([...cache.keys()][0]);
  cache.set(url, answer);
  answer.catch(() => cache.get(url) === answer && cache.delete(url));
  return answer;
}

/**
 * Slices that cover an interval of the timeline side by side. Without an interval, the selected window.
 * @param {Maybe<Interval>} span @param {number} pixels @returns {Promise<Slice[]>}
 */
export async function slices(span, pixels) {
  if (saved) return saved.tiles.length ? savedSlices(saved.tiles, 0, span ?? saved.tiles[0].slice, pixels) : [];
  const offset = (/** @type {number} */ time) => `${Math.round(time)}ns`;
  const window = span && { last: null, from: offset(span.from_ns), to: offset(span.to_ns) };
  return [await get("timeline", { ...window, pixels })];
}

/** @param {Tile[]} tiles @param {number} index @param {Interval} span @param {number} pixels @returns {Slice[]} */
function savedSlices(tiles, index, span, pixels) {
  const { slice, children } = tiles[index];
  if (slice.to_ns < span.from_ns || slice.from_ns > span.to_ns) return [];
  const isFineEnough = slice.bucket_ns <= (2 * (span.to_ns - span.from_ns)) / pixels;
  return isFineEnough || !children.length
    ? [slice]
    : children.flatMap((next) => savedSlices(tiles, next, span, pixels));
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
