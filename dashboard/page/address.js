// All of the page's state is in its address, `#/view?name=value`, so every view can be shared.

/** These go to the API, and from one view to the next. */
export const SELECTORS = ["input", "last", "from", "to", "phase", "tokens", "rank", "device", "range"];

let parsed = { hash: "", view: "overview", values: /** @type {Record<string, string>} */ ({}) };

function current() {
  if (parsed.hash !== location.hash) {
    const [, view, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
    parsed = { hash: location.hash, view: view || "overview", values: Object.fromEntries(new URLSearchParams(query)) };
  }
  return parsed;
}

export const viewName = () => current().view;

/** @param {string} name @returns {string} Empty if the address does not have it. */
export const parameter = (name) => current().values[name] ?? "";

/** @param {string} name */
export function numberParameter(name) {
  const value = Number(parameter(name) || NaN);
  return Number.isFinite(value) ? value : null;
}

/** @param {string[]} names @returns {Query} */
export const parameters = (names) => Object.fromEntries(names.map((name) => [name, parameter(name)]));

/** Leaves out empty values. @param {Query} values */
export function queryString(values) {
  const pairs = Object.entries(values).map(([name, value]) => [name, String(value ?? "")]);
  const query = new URLSearchParams(pairs.filter(([, value]) => value)).toString();
  return query && `?${query}`;
}

/** Another view of the same selection. @param {string} view @param {Query} [values] */
export const to = (view, values = {}) => `#/${view}${queryString({ ...parameters(SELECTORS), ...values })}`;

/** This view, with some values changed. @param {Query} changes */
export const here = (changes) => to(viewName(), { ...current().values, at: null, ...changes });

/**
 * The timeline around an interval, which it marks.
 * @param {number} start @param {number} length @param {Maybe<number>} [rank] Its lanes are scrolled into view.
 */
export function toTimeline(start, length, rank) {
  const margin = Math.max(length / 4, 1000);
  const view = { start: Math.floor(start - margin), end: Math.ceil(start + length + margin) };
  return to("timeline", { ...view, mark: [start, length, rank].join().replace(/,$/, "") });
}

/** Changes values without adding to the browser's history. @param {Query} changes */
export const replace = (changes) => location.replace(here(changes));
