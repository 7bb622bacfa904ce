// The controls that narrow what every view shows.

import { SELECTORS, here, parameter, parameters } from "./address.js";
import { NEEDS_SERVER, saved } from "./api.js";
import { html } from "./dom.js";
import { capitalized, fileName } from "./format.js";
import { explained, meaning } from "./terms.js";
import { isTimeName, withZone, withoutOwnZone } from "./times.js";
import { choice, field, textField } from "./widgets.js";

const PHASES = ["prefill", "decode", "mixed", "other", "between", "startup"];
const WINDOWS = [
  ["10s", "10 seconds"],
  ["60s", "minute"],
  ["5m", "5 minutes"],
  ["15m", "15 minutes"],
  ["1h", "hour"],
];
const TIME_HELP =
  "Any time that this page or pping prints: a time of day in your time zone (03:12:30), a date and a time, " +
  "an offset on the timeline (1500ms), or a step (step 750).";

/** Each input, and each folder that holds several of them. @param {Inputs["inputs"]} inputs */
function inputOptions(inputs) {
  const folderOf = (/** @type {string} */ name) => name.slice(0, name.lastIndexOf("/") + 1);
  const folders = [...new Set(inputs.map(({ name }) => folderOf(name)))];
  const groups = folders.flatMap((folder) => {
    const indices = inputs.filter(({ name }) => folderOf(name) === folder).map(({ index }) => index);
    const isPart = folder && indices.length > 1 && folders.length > 1;
    return isPart ? [[indices.join(), `${folder.slice(-32)} (${indices.length} inputs)`]] : [];
  });
  const shown = (/** @type {string} */ name) => ((folders.length === 1 && fileName(name)) || name).slice(-40);
  return [...groups, ...inputs.map(({ index, name }) => [String(index), shown(name)])];
}

/**
 * The fields that make sense for these inputs.
 * @param {Inputs} all
 * @param {string[]} names
 * @param {Query} values By the fields' names.
 * @param {string} [prefix] For the fields of one side of a comparison, which fall back on the shared ones.
 */
export function selectorFields(all, names, values, prefix = "") {
  const { inputs, devices, ranks, ranges, has_steps } = all;
  const same = (/** @type {(string | number)[]} */ values) => values.map((value) => [String(value), String(value)]);
  const valueOf = (/** @type {string} */ name) => String(values[prefix + name] ?? "");
  // The list numbers the GPUs over all inputs, but one input by itself numbers its own.
  const hasDevices = devices.length > 1 && !valueOf("input") && !parameter("input");
  /** @type {Record<string, string[][] | false>} */
  const lists = {
    input: inputs.length > 1 && inputOptions(inputs),
    last: WINDOWS.map(([value, text]) => [value, `Last ${text}`]),
    phase: has_steps && same(PHASES),
    rank: ranks.length > 1 && same(ranks),
    device: hasDevices && devices.map(({ index, name }) => [String(index), `${index}: ${name}`]),
    range: ranges.length > 0 && same(ranges),
  };
  return names.map((name) => {
    const [value, list, title] = [valueOf(name), lists[name], name === "last" ? "window" : name];
    if (!value && (list === false || (name === "tokens" && !has_steps))) return null;
    const unset = prefix && parameter(name) ? "As above" : prefix && name === "input" ? "All, merged" : "All";
    const control =
      list === undefined
        ? textField(prefix + name, withoutOwnZone(value, all), name === "tokens" ? "1-8" : "hh:mm:ss")
        : choice(value, [["", unset], ...(list || [])], { name: prefix + name });
    const label = explained(capitalized(title), isTimeName(name) ? TIME_HELP : meaning(title));
    // The control is the stop for Tab, and explains itself in the label's place.
    label.removeAttribute("tabindex");
    control.setAttribute("aria-description", label.dataset.tip ?? "");
    return field(label, control);
  });
}

/** @param {Inputs} inputs */
export function selectorBar(inputs) {
  if (saved) {
    const fixed = saved.selection ? `Selected at export: ${saved.selection}.` : "All of the recording.";
    return html("div.selectors.faint", {}, `A saved copy. ${fixed} `, explained("Selectors are off.", NEEDS_SERVER));
  }
  const onchange = (/** @type {{target: HTMLInputElement}} */ { target: { name, value } }) => {
    // A window is either the last so many minutes, or lies between two times.
    const displaced = name === "last" ? { from: null, to: null } : ["from", "to"].includes(name) ? { last: null } : {};
    const view = ["last", "from", "to", "input"].includes(name) ? { start: null, end: null, mark: null } : {};
    const renumbered = name === "input" ? { device: null } : {};
    const typed = isTimeName(name) ? withZone(value.trim(), inputs) : value.trim();
    location.hash = here({ ...displaced, ...view, ...renumbered, page: null, [name]: typed });
  };
  const cleared = Object.fromEntries(SELECTORS.map((name) => [name, null]));
  return html(
    "div.selectors.fields",
    { role: "group", "aria-label": "Selectors", onchange },
    selectorFields(inputs, SELECTORS, parameters(SELECTORS)),
    SELECTORS.some(parameter) && html("a", { href: here(cleared) }, "Clear"),
  );
}
