// What is happening now.

import { get } from "../api.js";
import { fill, gathered, h } from "../dom.js";
import { on, waiting } from "../feed.js";
import { card, empty, heading, loaded, problem } from "../parts.js";
import { stream } from "./records.js";

/** @type {import("../parts.js").View} */
export const live = { name: "live", title: "Live", icon: "live", render };

/** @typedef {{ name: string, health: string, detail: string }} Check */

/** @param {import("../parts.js").Visit} visit */
function render({ life }) {
  const asking = h("div", "loaded");
  const count = () => fill(asking, tile("Waiting for you", waiting().length, "#/requests", "wait"));
  const load = () => Promise.all([get("/sessions", life), get("/grants", life)]);
  const tiles = loaded(life, load, (/** @type {[import("./sessions.js").Session[], unknown[]]} */ [sessions, grants]) => [
    tile("Running sessions", sessions.length, "#/sessions", "plain"),
    tile("At risk or frozen", sessions.filter((it) => it.frozen || it.level !== "calm").length, "#/sessions", "bad"),
    tile("Grants in force", grants.length, "#/sessions", "plain"),
  ]);
  const health = loaded(life, () => get("/status", life), (/** @type {{ checks: Check[] }} */ { checks }) =>
    checks.filter((it) => it.health === "failed").map(({ name, detail }) => problem(`${name}: ${detail}`)));
  health.box.classList.add("health");
  on("record", life, gathered(5000, health.refresh));
  on("queue", life, count);
  on("record", life, gathered(500, tiles.refresh));
  on("gap", life, () => [tiles.refresh(), health.refresh()]);
  count();
  const none = empty("live", "Nothing has happened yet", "Start an agent with `vaultsudo-run claude`.");
  return h("div", "page",
    heading("Live", "Every decision, as it is recorded."),
    h("div", "tiles", asking, tiles.box),
    health.box,
    card("Stream", stream(null, 100, none, life)));
}

/**
 * @param {string} label
 * @param {number} number
 * @param {string} href
 * @param {string} tone For any number but zero.
 */
function tile(label, number, href, tone) {
  return h("a", { class: `tile ${number ? tone : "plain"}`, href }, h("span", {}, label), h("strong", {}, String(number)));
}
