// What a change to a policy file would do: to its rules, and to the actions on record.

import { VERDICTS } from "../code.js";
import { h } from "../dom.js";
import { capital, count, moment } from "../format.js";
import { icon } from "../icons.js";
import { badge, button, diff, prose } from "../parts.js";

/** @typedef {import("../dom.js").Child} Child */
/** @typedef {"nothing" | "tightens" | "loosens" | "lifts"} Effect */
/** @typedef {{ line: number | null, message: string, cause: string }} Finding */
/** @typedef {{ verdict: string, rule: string, guard: string | null, quiet: boolean, demands: string[] }} Outcome */
/**
 * @typedef {object} Shift
 * @property {string} summary
 * @property {Outcome} before
 * @property {Outcome} after
 * @property {number} count
 * @property {number} denied
 * @property {boolean} partial
 * @property {string} time
 */
/** @typedef {{ total: number, unlisted: number, listed: Shift[] }} Shifts */
/**
 * @typedef {object} Replay
 * @property {number} actions
 * @property {number} sessions
 * @property {Shifts} looser
 * @property {Shifts} tighter
 * @property {boolean} complete
 * @property {string[]} limits
 */
/**
 * @typedef {object} Review
 * @property {{ text: string, tone: string }[]} diff
 * @property {Finding | null} error
 * @property {Finding[]} warnings
 * @property {Effect | null} effect
 * @property {{ name: string, change: string, effect: Effect }[]} rules
 * @property {Replay | null} replay
 * @property {string | null} unreplayed
 * @property {string | null} seal
 * @property {"nothing" | "password" | "terminal" | null} needs
 */

/** Each one's tone, icon, badge and headline. */
const EFFECTS = {
  nothing: ["plain", "yes", "Same", "This changes no verdict"],
  tightens: ["good", "shield", "Tightens", "This only tightens"],
  loosens: ["wait", "warning", "Loosens", "This may loosen policy"],
  lifts: ["bad", "warning", "Lifts", "This may lift a never, a demand or a check"],
};
const NEEDS = {
  nothing: "Agents can do nothing that they could not before.",
  password: "Saving asks for your password on this machine's desktop.",
  terminal: "A browser's token alone cannot save that, so the last step is in a terminal.",
};
/** So many of a list are shown before it is opened. */
const FIRST = 5;

/**
 * @param {string} tone
 * @param {string} picture
 * @param {string} title
 * @param {Child | Child[]} text
 * @param {...Child} more
 */
export const notice = (tone, picture, title, text, ...more) =>
  h("div", `notice ${tone}`, icon(picture), h("div", {}, h("strong", {}, title), h("p", {}, text)), more);

/**
 * @param {Review} review
 * @param {string | null} obstacle Why the file cannot be saved.
 * @param {(line: number) => void} goTo
 * @returns {Child[]}
 */
export function reviewed({ diff: lines, error, warnings, effect, rules, replay, unreplayed, seal, needs }, obstacle, goTo) {
  /**
   * @param {string} tone
   * @param {string} title
   * @param {Finding} finding
   */
  const found = (tone, title, { line, message, cause }) => notice(tone, "warning", title,
    prose(line ? capital(cause) : message), line !== null && button(`Line ${line}`, "small", () => goTo(line)));
  const [tone, picture, , headline] = EFFECTS[effect ?? "nothing"];
  return [
    error && found("bad", "This does not load", error),
    seal && notice(tone, picture, headline, obstacle ? prose(capital(obstacle)) : NEEDS[needs ?? "nothing"]),
    ...warnings.map((it) => found("wait", "Warning", it)),
    rules.length > 0 && part("Rules", folded(rules.map(({ name, change, effect: its }) =>
      h("p", "altered", badge(EFFECTS[its][2], EFFECTS[its][0]), h("span", {}, h("code", {}, name), ` ${change}`))))),
    unreplayed && notice("wait", "warning", "History was not replayed", prose(capital(unreplayed))),
    ...(replay ? history(replay) : []),
    lines.length > 0 && part("Text", diff(lines)),
  ];
}

/**
 * @param {string} title
 * @param {...(Child | Child[])} body
 */
const part = (title, ...body) => h("section", {}, h("h3", {}, title), ...body);

/** @param {HTMLElement[]} rows */
const folded = (rows) => [
  ...rows.slice(0, FIRST),
  rows.length > FIRST && h("details", "more", h("summary", {}, `${rows.length - FIRST} more`), rows.slice(FIRST)),
];

/** @param {Replay} replay */
function history({ actions, sessions, looser, tighter, complete, limits }) {
  /**
   * @param {number} number
   * @param {string} label
   * @param {string} tone
   */
  const tile = (number, label, tone) =>
    h("p", `tile ${number ? tone : "plain"}`, h("strong", {}, number.toLocaleString("en")), label);
  return [
    part(`Replayed against ${count(sessions, "session")}${complete ? "" : ", in part"}`,
      h("div", "tiles", tile(actions, "judged", "plain"), tile(looser.total, "looser", "wait"), tile(tighter.total, "tighter", "good")),
      h("details", "more", h("summary", {}, "What a replay cannot show"), h("ul", {}, limits.map((it) => h("li", {}, it))))),
    shifts("Would have been looser", looser),
    shifts("Would have been tighter", tighter),
  ];
}

/**
 * @param {string} title
 * @param {Shifts} all
 */
const shifts = (title, { total, listed, unlisted }) => total > 0 && part(title, folded(listed.map(shift)),
  unlisted > 0 && h("p", "lead", `And ${count(unlisted, "action")} that are not listed.`));

/** @param {Shift} it */
const shift = ({ summary, before, after, count: times, denied, partial, time }) => h("div", "shift",
  h("p", "summary", capital(summary)),
  h("span", "lead", times > 1 && `${times.toLocaleString("en")} × · `, h("time", { datetime: time }, moment(time))),
  h("p", "turn", outcome(before), h("span", { role: "img", "aria-label": "becomes" }, "→"), outcome(after),
    denied > 0 && h("strong", "bad", "A person denied this"), partial && "Not all of it is on record"));

/** @param {Outcome} it */
const outcome = ({ verdict, rule, guard, quiet, demands }) => h("span", {}, badge(verdict, VERDICTS[verdict]), " ",
  demands.join(", ") || rule, guard && ", guarded", quiet && ", quiet");
