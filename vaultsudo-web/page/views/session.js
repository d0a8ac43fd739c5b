// One session: its risk, scopes, grants and records, and ending or resuming it.

import { get, post, url } from "../api.js";
import { curve } from "../charts.js";
import { fill, gathered, h } from "../dom.js";
import { on } from "../feed.js";
import { capital, count, moment, shortPath, words } from "../format.js";
import { icon } from "../icons.js";
import { ask, badge, button, card, facts, heading, loaded, toneOf } from "../parts.js";
import { changes } from "./changes.js";
import { grants } from "./grants.js";
import { stream } from "./records.js";
import { report } from "./report.js";

/** @typedef {import("./sessions.js").Session} Session */
/** @typedef {{ signal: string, weight: number, summary: string }} Signal */
/**
 * @typedef {object} Risk
 * @property {{ score: number, violations: number, violation_limit: number } | null} now
 * @property {{ time: string, score: number, signal: Signal | null, level: string | null }[]} curve
 * @property {boolean} whole
 */

/** @typedef {{ name: string, lists: string[][] }} Task */
/** @typedef {{ writable: string[], unreadable: string[], reachable: string[], task: Task | null }} Scopes */

/** The records after which a session stands differently. */
export const CHANGES = ["session_started", "visit_started", "session_ended", "level_changed", "frozen", "resumed"];
const FOLDED = 6;

/** @param {Session} it */
export function standing({ running, visit, frozen, observe, level = "calm" }) {
  if (!running) return badge(visit ? "Tool calls only" : "Ended");
  if (frozen) return badge("Frozen", "bad");
  return observe ? badge("Only observing", "wait") : badge(capital(level), toneOf(level));
}

/** @param {import("../parts.js").Visit} visit */
export function session({ parts: [id], who, life }) {
  const rest = h("div", "stack");
  let [drawn, wasRunning] = [new AbortController(), /** @type {boolean | null} */ (null)];
  /** @type {ReturnType<typeof loaded>} */
  const top = loaded(life, () => get(url`/sessions/${id}`, life), (/** @type {Session} */ it) => {
    if (it.running !== wasRunning) {
      drawn.abort();
      [drawn, wasRunning] = [new AbortController(), it.running];
      fill(rest, cards(it, who, AbortSignal.any([life, drawn.signal])));
    }
    return summary(it, who, () => top.refresh(true));
  });
  const later = gathered(200, top.refresh);
  on("record", life, (record) => record.session === id && CHANGES.includes(record.type) && later());
  on("gap", life, later);
  return h("div", "page", h("a", { class: "back", href: "#/sessions" }, icon("back"), "Sessions"), top.box, rest);
}

/**
 * @param {Session} it
 * @param {import("../parts.js").Who} who
 * @param {() => unknown} refresh
 */
function summary(it, who, refresh) {
  const kill = async () => {
    const warning = h("p", {}, "Every process in it ends at once. The files that it changed stay as they are.");
    if (await ask(`Kill session ${it.id}?`, warning, "Kill")) await post(url`/sessions/${it.id}/kill`).finally(refresh);
  };
  const resume = () => post(url`/sessions/${it.id}/resume`).finally(refresh);
  const where = it.workspace ? `in ${shortPath(it.workspace, it.home)}` : "with no workspace";
  return [
    heading(it.agent, `Session ${it.id}, started ${moment(it.started)} ${where}`,
      standing(it),
      report(() => ({ session: it.id })),
      it.frozen && who.role === "owner" && button("Resume", "", resume),
      it.running && button("Kill", "danger", kill)),
    it.frozen && h("div", "notice bad", icon("warning"),
      h("p", {}, "The kill switch has frozen this session. Nothing in it runs until it is resumed.")),
    h("pre", "command", it.command_line),
  ];
}

/**
 * @param {Session} it
 * @param {import("../parts.js").Who} who
 * @param {AbortSignal} life
 */
function cards(it, who, life) {
  const risks = loaded(life, () => get(url`/sessions/${it.id}/risk`, life), risk);
  const later = gathered(500, risks.refresh);
  on("record", life, ({ session, type }) => session === it.id && /signal|score|level|never/.test(type) && later());
  /** @param {import("./grants.js").Grant} grant */
  const serves = ({ term, uid }) => term.session === it.id || (uid === it.uid && term.workspace === it.workspace);
  const mayDo = () => loaded(life, () => get(url`/sessions/${it.id}/scopes`, life), (all) => scopes(all, it.home));
  return [
    h("div", "pair", card("Risk", risks.box), it.running && card("Scopes", mayDo().box)),
    it.running && grants(serves, life),
    !it.visit && changes(it, who, life),
    card("Records", stream(it.id, 20, h("p", "aside", "None is among the latest records."), life),
      h("a", { href: url`#/audit?session=${it.id}` }, "Search all")),
  ];
}

/** @param {Risk} risk */
function risk({ now, curve: all, whole }) {
  const steps = all.filter((it, at) => !it.level || it.score !== all[at - 1]?.score);
  const points = steps.map(({ time, score, signal }) => ({
    value: score,
    title: `${moment(time)}: ${score}${signal ? `, after ${words(signal.signal)}` : ""}`,
    tone: signal ? "bad" : "plain",
  }));
  if (now && now.score !== points.at(-1)?.value) points.push({ value: now.score, title: `Now: ${now.score}`, tone: "plain" });
  const peak = Math.max(0, ...points.map((it) => it.value));
  const signals = all.flatMap(({ signal }) => signal ?? []).slice(-4).reverse();
  return h("div", "padded",
    h("div", "figures",
      now && figure(now.score.toFixed(1), "score now"),
      figure(peak.toFixed(1), whole ? "peak" : "recent peak"),
      now && figure(`${now.violations} of ${now.violation_limit}`, "violations")),
    points.length > 0 && curve(`The risk score, with a peak of ${peak}`, points),
    signals.length === 0 && h("p", "lead", "It has given no signal."),
    signals.map(({ signal, weight, summary }) =>
      h("p", "signal", badge(`+${weight.toFixed(1)}`, "bad"), h("span", {}, h("strong", {}, words(signal)), " ", summary))));
}

/**
 * @param {string} value
 * @param {string} label
 */
const figure = (value, label) => h("p", {}, h("strong", {}, value), h("span", {}, label));

/**
 * @param {Scopes} scopes
 * @param {string} home
 */
function scopes({ writable, unreadable, reachable, task }, home) {
  /**
   * @param {string[]} all
   * @param {string} tone
   */
  const chips = (all, tone) => {
    // The user's own paths say most, and sockets least.
    const rank = (/** @type {string} */ it) => Number(it.startsWith("unix:")) - Number(it.startsWith(`${home}/`));
    const made = [...all].sort((a, b) => rank(a) - rank(b)).map((it) => h("code", `chip ${tone}`, shortPath(it, home)));
    const more = made.splice(FOLDED);
    return h("div", "chips", made, more.length > 0 && h("details", {}, h("summary", {}, `${more.length} more`), more));
  };
  return h("div", "padded", facts([
    ["May write", ["These, but for guarded files", chips(writable, "good")]],
    ["May read", [`All but ${count(unreadable.length, "secret path")}`, chips(unreadable, "bad")]],
    ["May reach", chips(reachable, "plain")],
    ["May call", task && [`The tools of the scope ${task.name}`, ...task.lists.map((list) => chips(list, "plain"))]],
  ]));
}
