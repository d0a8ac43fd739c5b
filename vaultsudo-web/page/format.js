// Numbers, times and words as people read them.

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const CLOCK = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });

/** @param {number} number */
export const compact = (number) => COMPACT.format(number);

/** @param {number} microdollars */
export function dollars(microdollars) {
  if (microdollars > 0 && microdollars < 5000) return "<$0.01";
  return (microdollars / 1e6).toLocaleString("en", { style: "currency", currency: "USD" });
}

/**
 * @param {number} number
 * @param {string} noun
 */
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** @param {string} time RFC 3339. Shown in the browser's zone, with the day unless it is today. */
export function moment(time) {
  const date = new Date(time);
  if (Number.isNaN(date.getTime())) return time;
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? CLOCK.format(date) : `${DAY.format(date)} ${CLOCK.format(date).slice(0, 5)}`;
}

/** @param {number} deadline As `Date.now` counts. */
export function left(deadline) {
  const seconds = Math.max(0, Math.ceil((deadline - Date.now()) / 1000));
  if (seconds >= 3600) return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {string} name Such as `session_started`. */
export const words = (name) => capital(name.replaceAll("_", " "));

/**
 * @param {string} path
 * @param {string} home
 */
export const shortPath = (path, home) => (path.startsWith(`${home}/`) ? `~${path.slice(home.length)}` : path);
