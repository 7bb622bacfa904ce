// Figures in words. What was not measured is a dash, never a zero.

/** @typedef {number | null | undefined} Figure */
/** @typedef {(value: Figure) => string} Spell */

export const UNKNOWN = "–";

/** @param {(value: number) => string} spell @returns {Spell} */
const orUnknown = (spell) => (value) => (typeof value === "number" && Number.isFinite(value) ? spell(value) : UNKNOWN);

/** Three digits, in the largest unit that fits. @param {number} step @param {string[]} units */
const scaled = (step, units) =>
  orUnknown((value) => {
    let unit = 0;
    for (; Math.abs(value) >= step - 0.5 && unit < units.length - 1; unit++) value /= step;
    const size = Math.abs(value);
    const decimals = size >= 99.95 || (unit === 0 && Number.isInteger(value)) ? 0 : size >= 9.995 ? 1 : 2;
    return value.toFixed(decimals) + units[unit];
  });

export const duration = scaled(1000, [" ns", " µs", " ms", " s"]);
/** Steps differ by parts in a hundred, so their times have the same two decimals as on a terminal. */
export const precise = orUnknown((time) =>
  time >= 1e5 && time < 1e9 ? `${(time / 1e6).toFixed(2)} ms` : duration(time),
);
export const bytes = scaled(1024, [" B", " KiB", " MiB", " GiB", " TiB"]);
/** @param {string} unit */
export const metric = (unit) =>
  scaled(
    1000,
    ["", "k", "M", "G", "T", "P"].map((prefix) => ` ${prefix}${unit}`),
  );
export const count = orUnknown((value) => value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 2 : 0 }));
export const percent = orUnknown((share) => (share > 0 && share < 0.0005 ? "<0.1%" : `${(100 * share).toFixed(1)}%`));

export const wholePercent = orUnknown((share) => `${(100 * share).toFixed(0)}%`);

/** @param {number} value @param {Spell} spell */
export const signed = (value, spell) => (value > 0 ? "+" : value < 0 ? "−" : "") + spell(Math.abs(value));

/** Such as `1 kernel` or `2 kernels`. @param {number} number @param {string} one @param {string} [many] */
export const counted = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;

/** @param {string} identifier */
export const words = (identifier) => identifier.replaceAll("_", " ");

/** @param {string} text */
export const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** A name at its beginning keeps its case. @param {string} text */
export const sentence = (text) =>
  (/^(pping|nvdisasm|torch|vLLM|\S*[/_])/.test(text) ? text : capitalized(text)) + (/[.?]$/.test(text) ? "" : ".");

/** @param {string} path */
export const fileName = (path) => path.slice(path.lastIndexOf("/") + 1);

/** Such as `llama.py:92`, or empty. @param {Position} position */
export const shortPosition = (position) => fileName(fullPosition(position));

/** @param {Position} position */
export const fullPosition = ({ file, line }) => (file ? file + (line === null ? "" : `:${line}`) : "");

/** Such as `forward, llama.py:92`. @param {Pick<Frame, "function" | "file" | "line">} frame */
export const frameLabel = (frame) => [frame.function, shortPosition(frame)].filter(Boolean).join(", ");

/** @param {number} pc */
export const address = (pc) => pc.toString(16).padStart(4, "0");

/** @param {Owner} owner */
export const ownerName = ({ rank, device, pid }) => (rank === null ? `GPU ${device} (pid ${pid})` : `rank ${rank}`);

/** @type {Intl.DateTimeFormatOptions} */
const TO_MILLISECONDS = { hour: "2-digit", minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3 };

/** The local time of day, or the seconds of a file that states no date. @param {string} origin @param {number} offset */
export function clock(origin, offset) {
  const time = new Date((Number(origin) + offset) / 1e6);
  return time.getUTCFullYear() < 2001
    ? `${(time.getTime() / 1000).toFixed(3)} s`
    : time.toLocaleTimeString("en-GB", TO_MILLISECONDS);
}

/** @param {number[]} values */
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/**
 * At least 0. Spreading a long list into `Math.max` would overflow the stack.
 * @param {Figure[]} values
 * @returns {number}
 */
export const largest = (values) => values.reduce((/** @type {number} */ most, value) => Math.max(most, value ?? 0), 0);

/** The least of 1, 2 and 5 times a power of ten that is no less than `least`. @param {number} least */
export function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}
