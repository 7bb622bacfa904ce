// What the page says about its source: whether it still grows, and whether a collector or the server was restarted.

import { here } from "./address.js";
import { server } from "./api.js";
import { html } from "./dom.js";
import { clock, count, fileName, sentence } from "./format.js";
import { exactOffset } from "./times.js";

/** @typedef {Inputs["inputs"][number]} Input */

/** What the reader has closed. @type {Set<string>} */
const dismissed = new Set();
/** The recordings that this page has seen growing. @type {Set<string>} */
const followed = new Set();
/** @type {Maybe<{key: string, text: string}>} */
let serverNews = null;

/** @param {Inputs} inputs */
export const namesOf = ({ inputs }) => inputs.map(({ name }) => fileName(name) || name).join(", ");

/** @param {Maybe<Inputs>} inputs */
export const identityOf = (inputs) => JSON.stringify(inputs?.inputs.map(({ name, recording }) => [name, recording]));

/** @param {Inputs} before @param {Inputs} now What the new server has. */
export function noteServerRestart(before, now) {
  const what =
    identityOf(before) === identityOf(now)
      ? "It shows the same recording."
      : `It now shows another recording, ${namesOf(now)}. Nothing of the earlier one, ${namesOf(before)}, is on this page.`;
  serverNews = { key: `server ${server.instance}`, text: what };
}

/** @param {Input} input */
const hasStoppedEarly = ({ live, collectors }) => !live && collectors.at(-1)?.to_ns === null;

/**
 * @param {Maybe<Inputs>} inputs @param {Maybe<Error>} problem Why the figures are not being renewed.
 * @param {() => void} togglePause
 */
export function badge(inputs, problem, togglePause) {
  const still = (/** @type {string} */ text, /** @type {string} */ tip) =>
    html("span.button.live.stopped", { tip, tabindex: 0 }, text);
  if (problem) return still(problem.cause === "offline" ? "No connection" : "Not updating", sentence(problem.message));
  if (inputs && server.asOf !== null) {
    const tip = `Every view shows the capture up to ${clock(inputs.origin, server.asOf)}. Click to follow it again.`;
    return html("button.live.paused", { onclick: togglePause, tip }, "Paused");
  }
  if (inputs?.live) {
    const tip = "The capture is growing. Click to hold the figures still in every view.";
    return html("button.live", { onclick: togglePause, tip }, "Live");
  }
  return inputs?.inputs.some(hasStoppedEarly) && still("Stopped", "No collector is writing to the capture.");
}

/** @param {Inputs} inputs @param {() => void} redraw */
export function restartNotices({ inputs, origin }, redraw) {
  const notice = (/** @type {string} */ key, /** @type {string} */ title, /** @type {Child[]} */ ...text) => {
    const onclick = () => (dismissed.add(key), redraw());
    const words = html("span", {}, html("b", {}, title), " ", text);
    return !dismissed.has(key) && html("p.caution.notice", {}, words, html("button", { onclick }, "Close"));
  };
  const ofCollector = (/** @type {Input} */ input) => {
    const { collectors, recording, span, live } = input;
    const latest = collectors.at(-1);
    if (!latest) return null;
    if (live) followed.add(recording);
    const key = `${recording} ${latest.from_ns}`;
    const subject = inputs.length > 1 ? `The collector of ${fileName(input.name)}` : "The collector";
    const onlyLatest = here({ from: exactOffset(latest.from_ns), to: null, last: null, start: null, end: null });
    const ended = clock(origin, latest.to_ns ?? span?.to_ns ?? latest.from_ns);
    return [
      collectors.length > 1 &&
        notice(
          `restarted ${key}`,
          `${subject} was restarted at ${clock(origin, latest.from_ns)}.`,
          `The capture holds ${count(collectors.length)} runs of it, and may lack what happened between them. `,
          html("a", { href: onlyLatest }, "Show only the latest run"),
        ),
      hasStoppedEarly(input)
        ? notice(
            `failed ${key}`,
            `${subject} stopped at about ${ended} without completing the capture.`,
            latest.failure && `${sentence(latest.failure)} `,
            server.instance && "This page follows the capture again when a collector is started on it.",
          )
        : !live &&
          followed.has(recording) &&
          notice(`ended ${key}`, `${subject} stopped at ${ended}.`, "The capture is complete."),
    ];
  };
  return [serverNews && notice(serverNews.key, "The server was restarted.", serverNews.text), inputs.map(ofCollector)];
}
