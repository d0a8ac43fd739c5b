// Lines of the chain, each of which opens to its whole record.

import { get, url } from "../api.js";
import { fill, h } from "../dom.js";
import { on } from "../feed.js";
import { moment, words } from "../format.js";
import { badge, facts, loaded, toneOf } from "../parts.js";

/**
 * @typedef {object} Brief
 * @property {number} seq
 * @property {string} time
 * @property {string | null} session
 * @property {string} type
 * @property {string | null} outcome
 * @property {boolean} warning
 * @property {string} summary
 * @property {boolean} cut
 */

/**
 * @param {Brief} record
 * @param {AbortSignal} life
 */
export function row({ seq, time, session, type, outcome, warning, summary, cut }, life) {
  const word = outcome ?? type;
  const made = h("details", "record", h("summary", {},
    h("time", { datetime: time, title: time }, moment(time)),
    badge(words(word), warning ? "bad" : toneOf(word)),
    h("span", "summary", summary, cut && "…"),
    h("code", {}, session)));
  const open = () => made.append(loaded(life, () => get(url`/audit/${seq}`, life), whole).box);
  made.addEventListener("toggle", open, { once: true });
  return made;
}

/** @param {Brief & { hash: string, signature: string | null, event: object }} record */
function whole({ seq, time, session, hash, signature, event }) {
  return [
    facts([
      ["Record", `${seq}, at ${time}`],
      ["Session", session && h("a", { href: url`#/sessions/${session}` }, session)],
      ["Hash", h("code", {}, hash)],
      ["Signature", signature ? h("code", {}, signature) : "That of the last record of its commit"],
    ]),
    h("pre", "json", JSON.stringify(event, null, 2)),
  ];
}

/**
 * The newest records, with new ones put on top. Those wait while a record is open.
 * @param {string | null} session
 * @param {number} most
 * @param {Node} ifNone
 * @param {AbortSignal} life
 */
export function stream(session, most, ifNone, life) {
  const list = h("div", "records");
  /** @type {Brief[]} */
  let due = [];
  let top = Infinity;
  const flush = () => {
    if (list.querySelector("details[open]")) return;
    for (const record of due.filter((it) => it.seq > top)) {
      ifNone.parentNode?.removeChild(ifNone);
      list.prepend(row(record, life));
      list.firstElementChild?.classList.add("fresh");
      top = record.seq;
    }
    due = due.filter((it) => it.seq > top || top === Infinity);
    while (list.childElementCount > most) list.lastElementChild?.remove();
  };
  const path = url`/audit?limit=${most}` + (session ? url`&session=${session}` : "");
  const { box, refresh } = loaded(life, () => get(path, life), (/** @type {{ records: Brief[] }} */ { records }) => {
    fill(list, records.length ? records.map((it) => row(it, life)) : ifNone);
    top = records[0]?.seq ?? 0;
    flush();
    return list;
  });
  on("record", life, (/** @type {Brief} */ record) => {
    if (session && record.session !== session) return;
    due = [...due.slice(-most), record];
    flush();
  });
  on("gap", life, () => refresh());
  list.addEventListener("toggle", flush, { capture: true });
  return box;
}
