// Times as people type them. The server reads them all, but it does not know the browser's time zone.

/** A time of day, perhaps after a date, that names no time zone. */
const WITHOUT_ZONE = /^(?:(\d{4})-(\d\d)-(\d\d)(?:[ T]|$))?(?:(\d\d?):(\d\d)(?::\d\d(?:[.,]\d+)?)?)?$/;

/** @param {string} name */
export const isTimeName = (name) => /^(old_|new_)?(from|to)$/.test(name);

/** An offset on the timeline, without rounding. @param {number} time */
export const exactOffset = (time) =>
  `${Math.floor(time / 1e9)}.${String(time % 1e9).padStart(9, "0")}`.replace(/\.?0*$/, "") + " s";

/**
 * Adds the browser's offset from UTC, so that the time means the same to the server and in a shared address.
 * @param {string} text @param {Maybe<Inputs>} inputs A time of day is looked for in the day before their end.
 */
export function withZone(text, inputs) {
  const [, year, month, day, hour, minute] = (text && WITHOUT_ZONE.exec(text)) || [];
  if (!year && !hour) return text;
  const ends = inputs?.inputs.flatMap(({ span }) => (span ? [(Number(inputs.origin) + span.to_ns) / 1e6] : [])) ?? [];
  const end = ends.length ? Math.max(...ends) : Date.now();
  const time = year ? new Date(Number(year), Number(month) - 1, Number(day)) : new Date(end);
  time.setHours(Number(hour ?? 0), Number(minute ?? 0), 0, 0);
  if (!year && time.getTime() > end + 3600e3) time.setDate(time.getDate() - 1);
  const lead = -time.getTimezoneOffset();
  const [hours, minutes] = [Math.abs(lead) / 60, Math.abs(lead) % 60].map((part) =>
    String(Math.floor(part)).padStart(2, "0"),
  );
  return `${hour ? text : `${text} 00:00`} ${lead < 0 ? "-" : "+"}${hours}:${minutes}`;
}

/** Leaves out a time zone that is the browser's own. @param {string} text @param {Inputs} inputs */
export function withoutOwnZone(text, inputs) {
  const bare = text.replace(/ [+-]\d\d:\d\d$/, "");
  return withZone(bare, inputs) === text ? bare : text;
}

/** @param {Query} values @param {Maybe<Inputs>} inputs @returns {Query} */
export const withZones = (values, inputs) =>
  Object.fromEntries(
    Object.entries(values).map(([name, value]) => [
      name,
      isTimeName(name) && typeof value === "string" ? withZone(value.trim(), inputs) : value,
    ]),
  );
