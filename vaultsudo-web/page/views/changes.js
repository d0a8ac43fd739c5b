// What a session changed, each change's diff, and undo.

import { Refusal, get, post, url } from "../api.js";
import { fill, gathered, h } from "../dom.js";
import { on } from "../feed.js";
import { capital, count, shortPath } from "../format.js";
import { icon } from "../icons.js";
import { ask, badge, button, card, diff, loaded, problem, prose } from "../parts.js";

/** @typedef {import("./sessions.js").Session} Session */
/**
 * @typedef {object} Change
 * @property {"added" | "deleted" | "modified" | "attributes" | "moved"} change
 * @property {string} path
 * @property {string} [from]
 * @property {string} type
 * @property {string} key
 * @property {string | null} obstacle
 * @property {string | null} why
 */
/** @typedef {{ changes: Change[], total: number, gaps: number }} Listing */
/** @typedef {Listing & { checkpoints: { number: number, label: string }[] }} Kept */

/** The tone of each effect, and what an undo does about it. */
const EFFECTS = {
  added: ["good", "Remove"],
  deleted: ["bad", "Restore"],
  modified: ["wait", "Revert"],
  attributes: ["plain", "Reset"],
  moved: ["plain", "Move back"],
};

/**
 * @param {Session} session
 * @param {import("../parts.js").Who} who
 * @param {AbortSignal} life
 */
export function changes(session, who, life) {
  const since = h("select", { "aria-label": "Changes since", class: "small", hidden: true });
  const checkpoint = () => Number(since.value);
  const report = h("div", "report");
  const start = button("Undo…", "small", async () => {
    fill(report, await undo(session, checkpoint(), false));
    await refresh(true);
  });
  start.hidden = true;

  /** @returns {Promise<Kept | string>} */
  const load = () => get(url`/sessions/${session.id}/changes?checkpoint=${checkpoint()}`, life).catch((error) => {
    if (error instanceof Refusal && error.status === 404) return `${capital(error.message)}.`;
    throw error;
  });
  const { box, refresh } = loaded(life, load, (kept) => {
    if (typeof kept === "string") return h("p", "aside", kept);
    fill(since, kept.checkpoints.map(({ number, label }) => h("option",
      { value: number, selected: number === checkpoint() }, number ? `Since ${number}: ${label}` : "Since the start")));
    since.hidden = kept.checkpoints.length < 2;
    start.hidden = kept.total === 0 || session.running || who.role !== "owner";
    return [
      kept.total === 0 && h("p", "aside", "No change is left."),
      ...kept.changes.map((change) => row(change, session, checkpoint(), life)),
      ...remarks(kept),
    ];
  });
  since.addEventListener("change", () => refresh(true));
  const later = gathered(2000, () => box.querySelector("[open]") ?? refresh());
  on("record", life, (record) => (record.session === session.id || record.type === "undo") && later());
  return card("Changes", h("div", {}, report, box), since, start);
}

/**
 * @param {Change} change
 * @param {Session} session
 */
function name({ path, from, type }, { workspace, home }) {
  const short = (/** @type {string} */ it) =>
    workspace && it.startsWith(`${workspace}/`) ? it.slice(workspace.length + 1) : shortPath(it, home);
  return h("code", "summary", from && `${short(from)} → `, short(path), type === "folder" && "/");
}

/** @param {Listing} listing */
const remarks = ({ changes, total, gaps }) => [
  total > changes.length && h("p", "aside", prose(`And ${total - changes.length} more. \`vaultsudo diff\` lists all.`)),
  gaps > 0 && problem(`The session's journal is damaged in ${count(gaps, "place")}, so changes may be missing.`),
];

/**
 * @param {Change} change
 * @param {Session} session
 * @param {number} checkpoint
 * @param {AbortSignal} life
 */
function row(change, session, checkpoint, life) {
  const made = h("details", "change",
    h("summary", {}, badge(capital(change.change), EFFECTS[change.change][0]), name(change, session)));
  const load = () => get(url`/sessions/${session.id}/changes/${change.key}?checkpoint=${checkpoint}`, life);
  made.addEventListener("toggle", () => made.append(loaded(life, load, ({ lines, cut }) => [
    lines.length ? diff(lines) : h("p", "lead", "No content differs."),
    cut && h("p", "lead", prose("It goes on. `vaultsudo diff --patch` shows all.")),
  ]).box), { once: true });
  return made;
}

/**
 * Shows the plan, carries out that very plan if the person agrees, and returns what to tell them.
 * @param {Session} session
 * @param {number} checkpoint
 * @param {boolean} force
 * @returns {Promise<import("../dom.js").Child[]>}
 */
async function undo(session, checkpoint, force) {
  /** @type {Listing & { hash: string, due: number }} */
  const plan = await get(url`/sessions/${session.id}/undo?checkpoint=${checkpoint}&force=${force}`);
  let wantsForce = false;
  const body = h("div", "plan",
    plan.changes.map((it) => h("p", {},
      it.why ? badge("Leave") : badge(EFFECTS[it.change][1], "wait"),
      h("span", {}, name(it, session), it.why && h("span", "lead", ` ${it.why}`)))),
    remarks(plan),
    force && problem("This also replaces what was changed outside the session. That can be undone too."),
    plan.changes.some((it) => it.obstacle === "changed_outside") && button("Plan to replace those too", "small", () => {
      wantsForce = true;
      body.closest("dialog")?.close();
    }));
  const title = plan.due ? `Undo ${count(plan.due, "change")}?` : "Nothing can be undone as it stands";
  if (!(await ask(title, body, plan.due ? "Undo" : undefined))) return wantsForce ? undo(session, checkpoint, true) : [];

  /** @type {{ left: number, problems: { path: string, cause: string }[], checkpoint: number }} */
  const done = await post(url`/sessions/${session.id}/undo`, { hash: plan.hash, checkpoint, force });
  const rest = done.left + done.problems.length;
  return [
    h("div", { class: `notice ${rest ? "wait" : "good"}`, role: "status" }, icon(rest ? "warning" : "yes"), h("p", {},
      rest ? `Undone, but for ${count(rest, "change")}.` : "Undone.",
      ` Going back to checkpoint ${done.checkpoint} takes this undo back.`)),
    ...done.problems.map(({ path, cause }) => problem(`${path}: ${cause}`)),
  ];
}
