// Which lanes the timeline shows, in which order, and the menu that chooses them.

import { parameter } from "./address.js";
import { html } from "./dom.js";
import { counted, largest } from "./format.js";

/** In the order of the lanes. @type {Record<string, string>} */
export const LANE_MEANINGS = {
  steps: "The engine's steps, by phase.",
  stream: "What the GPU ran from one queue: kernels, copies and memsets.",
  memory: "Device memory that is held.",
  calls: "CUDA calls on a host thread.",
  ranges: "NVTX ranges and annotations on a host thread.",
  operators: "The framework's operators on a host thread.",
  python: "Python functions on a host thread.",
  host: "Samples of a host thread: its innermost function, coloured by its state. The lengths are estimates.",
};
const KINDS = Object.keys(LANE_MEANINGS);
/** In `show`, this stands for the lanes of all sleeping threads. */
const SLEEPING = "sleeping";

/**
 * The reader's choices, as in the address: ids of lanes, and in `hide` also kinds. They outlast a visit to another view.
 * @type {Record<"pin" | "hide" | "show", Set<string>>}
 */
const choices = { pin: new Set(), hide: new Set(), show: new Set() };

export const laneChoices = () =>
  Object.fromEntries(Object.entries(choices).map(([name, ids]) => [name, [...ids].join()]));

export function readLaneChoices() {
  if (!Object.keys(choices).some(parameter)) return;
  for (const [name, ids] of Object.entries(choices)) {
    ids.clear();
    parameter(name)
      .match(/[^,]+/g)
      ?.forEach((id) => ids.add(id));
  }
}

export const forgetLaneChoices = () => Object.values(choices).forEach((ids) => ids.clear());

/** @param {Set<string>} set @param {string} id @param {boolean} isIn */
const put = (set, id, isIn) => (isIn ? set.add(id) : set.delete(id));

/** @param {Lane} lane */
export const isPinned = ({ id }) => choices.pin.has(id);

/** @param {Lane} lane */
const isAsleep = ({ sleeping }) => sleeping && !choices.show.has(SLEEPING);

/** @param {Lane} lane */
const isShownByKind = (lane) => !choices.hide.has(lane.kind) && !isAsleep(lane);

/** @param {Lane} lane */
export const isShown = (lane) =>
  isPinned(lane) || choices.show.has(lane.id) || (!choices.hide.has(lane.id) && isShownByKind(lane));

/** @param {Lane} lane */
export const togglePin = (lane) => void put(choices.pin, lane.id, !isPinned(lane));

/** @param {Lane} lane @param {boolean} isWanted */
export function setShown(lane, isWanted) {
  put(choices.show, lane.id, isWanted && !isShownByKind(lane));
  put(choices.hide, lane.id, !isWanted && isShownByKind(lane));
  if (!isWanted) choices.pin.delete(lane.id);
}

/** Two inputs may have processes of the same name and pid. @param {Lane} lane */
export const processOf = ({ id }) => id.split("/", 2).join("/");

/** Every lane that was ever in view, so that rows do not jump while the view moves. */
export class Lanes {
  /** @type {Map<string, {lane: Lane, depths: number}>} */
  #known = new Map();
  /** By rank, whichever was read first. @type {{lane: Lane, depths: number}[]} */
  all = [];

  /** @param {Slice[]} slices */
  add(slices) {
    for (const lane of slices.flatMap((slice) => slice.lanes)) {
      const depths = Math.max(this.#known.get(lane.id)?.depths ?? 1, largest(lane.events?.depth ?? []) + 1);
      this.#known.set(lane.id, { lane, depths });
    }
    const order = (/** @type {Lane} */ lane) => {
      const [input, process, , device, number] = lane.id.split("/").map(Number);
      return [lane.rank ?? 2 ** 32, input, process, KINDS.indexOf(lane.kind), device, number];
    };
    this.all = [...this.#known.values()]
      .map((row) => ({ row, key: order(row.lane) }))
      .sort((one, other) => one.key.map((part, at) => part - other.key[at]).find(Boolean) ?? 0)
      .map(({ row }) => row);
  }

  /** Such as `3 sleeping threads are hidden`, or nothing. */
  hiddenInWords() {
    const hidden = this.all.filter(({ lane }) => !isShown(lane));
    const asleep = hidden.filter(({ lane }) => isAsleep(lane)).length;
    const parts = [
      asleep && counted(asleep, "sleeping thread"),
      hidden.length > asleep && counted(hidden.length - asleep, "lane"),
    ].filter(Boolean);
    return parts.length ? `Hidden: ${parts.join(" and ")}` : "";
  }

  /** @param {() => void} changed */
  menu(changed) {
    const lanes = this.all.map(({ lane }) => lane);
    /** @param {string} text @param {boolean} isOn @param {() => void} act @param {string} [label] */
    const toggle = (text, isOn, act, label) =>
      html("button", { "aria-pressed": String(isOn), "aria-label": label, onclick: () => (act(), changed()) }, text);
    const ofKind = (/** @type {string} */ kind) =>
      toggle(kind, !choices.hide.has(kind), () => {
        put(choices.hide, kind, !choices.hide.has(kind));
        for (const { id } of lanes.filter((lane) => lane.kind === kind))
          [choices.hide, choices.show].forEach((ids) => ids.delete(id));
      });
    const ofLane = (/** @type {Lane} */ lane) =>
      html(
        "li",
        {},
        html("span.clipped", {}, lane.title),
        lane.sleeping && html("span.tag", {}, SLEEPING),
        toggle("Show", isShown(lane), () => setShown(lane, !isShown(lane)), `Show ${lane.title} of ${lane.group}`),
        toggle("Pin", isPinned(lane), () => togglePin(lane), `Pin ${lane.title} of ${lane.group}`),
      );
    const ofProcess = (/** @type {string} */ process) => {
      const own = lanes.filter((lane) => processOf(lane) === process);
      const isOn = own.some(isShown);
      const flip = () => own.forEach((lane) => (isOn ? setShown(lane, false) : choices.hide.delete(lane.id)));
      const { group } = own[0];
      return [
        html("li", {}, html("b.clipped", {}, group), toggle("Show", isOn, flip, `Show ${group}`)),
        own.map(ofLane),
      ];
    };
    const wakes = choices.show.has(SLEEPING);
    return [
      html(
        "div.kinds",
        { role: "group", "aria-label": "Kinds of lanes" },
        KINDS.filter((kind) => lanes.some((lane) => lane.kind === kind)).map(ofKind),
        lanes.some((lane) => lane.sleeping) &&
          toggle("sleeping threads", wakes, () => put(choices.show, SLEEPING, !wakes)),
        html("button", { onclick: () => (forgetLaneChoices(), changed()) }, "Reset"),
      ),
      html("ul", {}, [...new Set(lanes.map(processOf))].map(ofProcess)),
    ];
  }
}
