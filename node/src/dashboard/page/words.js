// Numbers, times and names as people read them.

export const count = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
export const exact = new Intl.NumberFormat("en").format;

const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
/** The last time that a `Date` can hold. A member's clock may say anything. */
const LAST_DATE_MS = 8.64e15;

/** @param {number} seconds Since 1970. */
export function date(seconds) {
  return dates.format(Math.min(1000 * seconds, LAST_DATE_MS));
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function counted(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** @param {number} millis */
export function duration(millis) {
  const seconds = Math.round(millis / 1000);
  if (millis > 0 && millis < 1000) return `${Math.ceil(millis)} ms`;
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${count(seconds / 3600)} h`;
}

/**
 * Anyone can take any name, so the id goes with it. The marks keep a right-to-left name from reordering its line.
 * @param {import("./node.js").State} state
 * @param {string} id
 */
export function nameOf(state, id) {
  const name = state.members.find((member) => member.id === id)?.name;
  return name ? `\u2068${name}\u2069 (${id.slice(0, 8)})` : id.slice(0, 8);
}
