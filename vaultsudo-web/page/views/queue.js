// The open requests. Lines are only ever added at the end, an answered one keeps its place, and the
// request that is shown changes only when the person says so.

import { url } from "../api.js";
import { every, fill, h, shortcuts } from "../dom.js";
import { forgetAnswered, on, queue as requests, waiting } from "../feed.js";
import { count, left, words } from "../format.js";
import { icon } from "../icons.js";
import { badge, button, empty, toneOf } from "../parts.js";
import { request } from "./request.js";

/** @type {import("../parts.js").View} */
export const queue = { name: "requests", title: "Queue", icon: "queue", stays: true, render };

const wide = matchMedia("(min-width: 1000px)");
const chosen = () => location.hash.split("/")[2] ?? "";

/** @param {import("../parts.js").Visit} visit */
function render({ who, life }) {
  forgetAnswered();
  const [list, pane, lead] = [h("div", "list"), h("div", "pane"), h("p", { class: "lead", role: "status" })];
  const clear = button("Clear answered", "small quiet", () => forgetAnswered());
  const root = h("div", "queue",
    h("div", "column", h("header", "heading", h("div", {}, h("h1", {}, "Queue"), lead), clear), list), pane,
    empty("shield", "Nothing is waiting",
      "When an agent under `vaultsudo-run` needs your approval, its request appears here at once."));
  /** @type {Map<string, HTMLElement>} */
  const rows = new Map();
  let shown = new AbortController();

  const show = () => {
    const first = waiting()[0];
    if (!chosen() && first && wide.matches) history.replaceState(null, "", url`/#/requests/${first.id}`);
    shown.abort();
    shown = new AbortController();
    fill(pane, chosen() && request(chosen(), who, AbortSignal.any([life, shown.signal])));
    root.classList.toggle("chosen", Boolean(chosen()));
    rows.forEach((row, id) => (row.ariaCurrent = String(id === chosen())));
    rows.get(chosen())?.scrollIntoView({ block: "nearest" });
  };
  const sum = () => {
    const open = waiting().length;
    fill(lead, open ? `${count(open, "request")} waiting` : "No request is open");
    clear.hidden = open === requests.size;
    root.classList.toggle("idle", requests.size === 0);
  };
  /** @param {string} id */
  const update = (id) => {
    const it = requests.get(id);
    const row = rows.get(id) ?? list.appendChild(h("a", { href: url`#/requests/${id}` }));
    if (it) {
      rows.set(id, row);
      draw(row, it);
    } else {
      row.remove();
      rows.delete(id);
      if (id === chosen()) location.replace("#/requests");
    }
  };
  /** @param {number} by */
  const step = (by) => {
    const ids = [...rows.keys()];
    const id = ids[ids.indexOf(chosen()) + by];
    if (id) location.replace(url`#/requests/${id}`);
  };

  on("queue", life, (id) => {
    update(id);
    sum();
    if (!chosen() && wide.matches) show();
  });
  addEventListener("hashchange", () => life.aborted || show(), { signal: life });
  every(1000, life, () => waiting().forEach((it) => {
    rows.get(it.id)?.querySelector("time")?.replaceChildren(left(it.deadline));
  }));
  shortcuts(life, { j: () => step(1), k: () => step(-1) });
  for (const id of requests.keys()) update(id);
  sum();
  show();
  return root;
}

/**
 * @param {HTMLElement} row
 * @param {import("../feed.js").Waiting} it
 */
function draw(row, { id, summary, cut, kind, rule, decision, deadline }) {
  row.className = decision ? "row answered" : "row";
  row.ariaCurrent = String(id === chosen());
  fill(row, h("span", `kind ${kind}`, icon(kind)), h("div", {},
    h("p", "summary", summary, cut && "…"),
    h("p", "meta", h("span", {}, rule),
      decision ? badge(words(decision.outcome), toneOf(decision.outcome)) : h("time", {}, left(deadline)))));
}
