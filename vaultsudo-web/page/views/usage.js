// Tokens and cost, and how each agent's last day compares with its week.

import { get, url } from "../api.js";
import { mark } from "../charts.js";
import { every, h } from "../dom.js";
import { compact, count, dollars } from "../format.js";
import { icon } from "../icons.js";
import { badge, card, empty, heading, loaded, segments } from "../parts.js";

/** @type {import("../parts.js").View} */
export const usage = { name: "usage", title: "Usage", icon: "usage", render };

/** @typedef {Record<"tokens" | "microdollars" | "unpriced_tokens" | "tool_calls" | "commands", number>} Counts */
/** @typedef {Counts & { name: string, agent?: string }} Row */
/** @typedef {{ complete: boolean, total: Counts, agents: Row[], sessions: Row[], tools: Row[] }} Usage */
/** @typedef {{ name: string, days: number[], spikes: boolean[], baseline: number | null }} Measure */
/** @typedef {{ name: string, measures: Measure[] }} Agent */

const ROWS = 5;
/** @type {Record<string, string | undefined>} */
const LABELS = { microdollars: "cost", changes: "file changes" };

/** @param {string} name */
const named = (name) => (name === "*" ? "All others" : name || "No tool");

/** @param {Agent} agent */
const spikesOf = ({ measures }) => measures.filter((it) => it.spikes.at(-1)).length;

/** @param {Agent} agent Those with spikes come first, and those with no baseline last. */
const rank = (agent) => (agent.measures[0].baseline === null ? -1 : spikesOf(agent));

/** @param {import("../parts.js").Visit} visit */
function render({ life }) {
  let [days, isComplete, ticks] = [7, true, 0];
  const load = () => Promise.all([get(url`/usage?days=${days}`, life), get("/baselines", life)]);
  const { box, refresh } = loaded(life, load, (/** @type {[Usage, { agents: Agent[] }]} */ [spent, { agents }]) => {
    isComplete = spent.complete;
    const { total } = spent;
    if (isComplete && agents.length === 0) {
      return h("div", "card", empty("usage", "No agent has worked in the last eight days", "Tokens and cost appear as they do."));
    }
    return h("div", "stack",
      !isComplete && h("div", "notice plain", icon("clock"), h("p", {}, "Still reading the chain, so these figures will rise.")),
      h("div", "tiles",
        tile(total.unpriced_tokens ? "Cost, at least" : "Cost at list prices", dollars(total.microdollars)),
        tile("Tokens", compact(total.tokens)),
        tile("Tool calls by models", compact(total.tool_calls)),
        tile("Commands", compact(total.commands))),
      h("div", "trio", table("By agent", spent.agents), table("By session", spent.sessions), table("By tool", spent.tools)),
      [...agents].sort((a, b) => rank(b) - rank(a)).map((agent) => baseline(agent, isComplete)));
  });
  every(1000, life, () => (!isComplete || ++ticks % 10 === 0) && !box.querySelector("[open]") && refresh());
  const period = segments("Period", ["24 hours", "7 days"], (index) => {
    days = index ? 7 : 1;
    refresh(true);
  }, 1);
  return h("div", "page", heading("Usage", "What the agents spend, and what is usual for each.", period), box);
}

/**
 * @param {string} label
 * @param {string} value
 */
const tile = (label, value) => h("div", "tile plain", h("span", {}, label), h("strong", {}, value));

/**
 * @param {string} title
 * @param {Row[]} all
 */
function table(title, all) {
  const size = (/** @type {Row} */ it) => (all[0].microdollars ? it.microdollars : it.tokens);
  const rows = all.filter((it) => it.tokens).map((it) => h("div", "spent",
    it.agent
      ? h("a", { class: "line", href: url`#/sessions/${it.name}` }, it.agent, h("code", {}, it.name))
      : h("span", { class: "line", title: named(it.name) }, named(it.name)),
    h("small", { class: "lead", title: count(it.tokens, "token") }, `${compact(it.tokens)} tokens`),
    h("strong", {}, it.unpriced_tokens === it.tokens ? "no price" : dollars(it.microdollars), it.microdollars > 0 && it.unpriced_tokens > 0 && "+"),
    mark("share", "", { width: size(it) / size(all[0]) })));
  const more = rows.splice(ROWS);
  return card(title, h("div", "padded",
    rows.length ? rows : h("p", "lead", "No model was called in this period."),
    more.length > 0 && h("details", "more", h("summary", {}, `${more.length} more`), more)));
}

/**
 * @param {Agent} agent
 * @param {boolean} isComplete
 */
function baseline(agent, isComplete) {
  const [{ name, measures }, spikes] = [agent, spikesOf(agent)];
  const verdict = measures[0].baseline === null ? badge("No baseline yet")
    : spikes ? badge(count(spikes, "spike"), "bad") : badge("As usual", "good");
  return card(`${named(name)}: the last 24 hours against its week`, h("div", "measures", measures.map(bars)), isComplete && verdict);
}

/** @param {Measure} measure */
function bars({ name, days, spikes, baseline }) {
  const show = name === "microdollars" ? dollars : compact;
  const [top, last] = [Math.max(1, ...days), days.length - 1];
  const when = (/** @type {number} */ at) => (at === last ? "Last 24 hours" : `${count(last - at, "day")} earlier`);
  const told = days.map((value, at) => `${when(at)}: ${show(value)}${spikes[at] ? ", a spike" : ""}`);
  const times = spikes[last] && (baseline ? `${compact(days[last] / baseline)}×` : "Spike");
  return h("div", `measure ${spikes[last] ? "bad" : "plain"}`,
    h("span", "lead", LABELS[name] ?? name),
    h("p", {}, h("strong", {}, show(days[last])), times && badge(times, "bad")),
    h("div", { class: "bars", role: "img", "aria-label": told.join("; ") },
      days.map((value, at) => mark(spikes[at] ? "bar spike" : "bar", told[at], { height: value / top })),
      baseline !== null && mark("usual", "", { y: baseline / top })),
    baseline !== null && h("small", "lead", `usually ${show(baseline)}`));
}
