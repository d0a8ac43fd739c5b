// The grants in force.

import { get, post, url } from "../api.js";
import { every, fill, gathered, h } from "../dom.js";
import { on } from "../feed.js";
import { capital, left } from "../format.js";
import { badge, button, card, loaded } from "../parts.js";

/**
 * @typedef {object} Grant
 * @property {string} id
 * @property {number} uid
 * @property {string} rule
 * @property {string} summary
 * @property {{ reach: string, session?: string, workspace?: string }} term
 * @property {number | null} expires_in_ms
 */

/**
 * @param {(grant: Grant) => boolean} isWanted
 * @param {AbortSignal} life
 */
export function grants(isWanted, life) {
  /** @type {Map<Element, number>} */
  const clocks = new Map();
  /** @param {Grant} grant */
  const row = ({ id, rule, summary, term, expires_in_ms: ms }) => {
    const until = badge(ms === null ? capital(term.reach) : left(Date.now() + ms), "wait");
    if (ms !== null) clocks.set(until, Date.now() + ms);
    return h("div", "item",
      h("div", {}, h("p", "summary", capital(summary)), h("p", "meta", h("code", {}, id), h("span", {}, rule))),
      until,
      button("Revoke", "small danger", () => post(url`/grants/${id}/revoke`).finally(() => refresh(true))));
  };
  const load = async () => /** @type {Grant[]} */ (await get("/grants", life)).filter(isWanted);
  const { box, refresh } = loaded(life, load, (all) => {
    clocks.clear();
    return all.length ? all.map(row) : h("p", "aside", "No grant is in force, so each held action asks.");
  });
  every(1000, life, () => clocks.forEach((deadline, clock) => {
    fill(clock, left(deadline));
    if (deadline < Date.now()) refresh();
  }));
  const later = gathered(200, refresh);
  on("record", life, ({ type }) => ["granted", "revoked", "withdrawn", "session_ended"].includes(type) && later());
  on("gap", life, later);
  return card("Grants", box);
}
