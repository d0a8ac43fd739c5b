// The sessions that run, and the latest that have ended.

import { get, url } from "../api.js";
import { gathered, h } from "../dom.js";
import { on } from "../feed.js";
import { capital, moment, shortPath } from "../format.js";
import { card, empty, heading, loaded } from "../parts.js";
import { grants } from "./grants.js";
import { CHANGES, session, standing } from "./session.js";

/**
 * @typedef {object} Session
 * @property {string} id
 * @property {number} uid
 * @property {string} agent
 * @property {string} command_line
 * @property {string | null} workspace
 * @property {string} home
 * @property {string} started
 * @property {boolean} running
 * @property {boolean} observe
 * @property {boolean} [visit]
 * @property {string} [level]
 * @property {boolean} [frozen]
 */

/** @type {import("../parts.js").View} */
export const sessions = {
  name: "sessions",
  title: "Sessions",
  icon: "sessions",
  render: (visit) => (visit.parts[0] ? session(visit) : list(visit.life)),
};

/** @param {AbortSignal} life */
function list(life) {
  const running = loaded(life, () => get("/sessions", life), (all) =>
    all.length ? all.map(row) : empty("sessions", "No session is running", "Start one with `vaultsudo-run claude`."));
  const ended = loaded(life, () => get("/sessions?ended=true", life), (all) =>
    all.length ? all.map(row) : h("p", "aside", "No session has ended yet."));
  const later = gathered(200, () => [running.refresh(), ended.refresh()]);
  on("record", life, ({ type }) => CHANGES.includes(type) && later());
  on("gap", life, later);
  return h("div", "page",
    heading("Sessions", "Each agent, and what it may do."),
    card("Running", running.box), grants(() => true, life), card("Earlier", ended.box));
}

/** @param {Session} it */
function row(it) {
  const rest = `${it.command_line} `.startsWith(`${it.agent} `) ? it.command_line.slice(it.agent.length) : it.command_line;
  return h("a", { class: "item", href: url`#/sessions/${it.id}` },
    h("span", { class: "kind", "aria-hidden": "true" }, capital([...it.agent].slice(0, 2).join(""))),
    h("div", {},
      h("p", "summary line", h("strong", {}, it.agent), " ", h("code", {}, rest)),
      h("p", "meta",
        h("code", {}, it.id),
        h("span", {}, it.workspace ? shortPath(it.workspace, it.home) : "no workspace"),
        h("span", {}, moment(it.started)))),
    standing(it));
}
