// One request: its Action Intent Diff, and the answer. What is approved is the hash that is shown.

import { Refusal, get, post, url } from "../api.js";
import { every, fill, h, shortcuts } from "../dom.js";
import { on, queue, waiting } from "../feed.js";
import { capital, left, words } from "../format.js";
import { icon } from "../icons.js";
import { button, diff, empty, facts, problem, segments, toneOf } from "../parts.js";
import { sign } from "../passkeys.js";

/** @typedef {{ label: string, text: string, tone: string }} Line */
/**
 * @typedef {object} Request
 * @property {string} id
 * @property {string} hash
 * @property {string} kind
 * @property {string} session
 * @property {string} allows
 * @property {string | null} offer
 * @property {unknown[]} demands
 * @property {Line[]} intent
 */
/** @typedef {string | { for: number }} Reach */

/** A click that was meant for what was here before must not approve this. */
const ARMING_MS = 600;
/** @type {{ label: string, reach: Reach, says: string }[]} */
const REACHES = [
  { label: "Once", reach: "once", says: "once" },
  { label: "5 min", reach: { for: 300_000 }, says: "for 5 min" },
  { label: "1 hour", reach: { for: 3_600_000 }, says: "for 1 hour" },
  { label: "Session", reach: "session", says: "for session" },
  { label: "Always", reach: "always", says: "always" },
];
/** @type {Record<string, string | undefined>} */
const LABELS = { by: "Started by", pid: "Process", hash: "SHA-256" };
const CODE = ["by", "pid", "hash"];

/**
 * @param {string} id
 * @param {import("../parts.js").Who} who
 * @param {AbortSignal} life
 */
export function request(id, who, life) {
  const [state, body, foot] = [h("span", "until"), h("div", { class: "intent", tabindex: 0 }), h("footer")];
  const root = h("article", { class: "request", "aria-label": `Request ${id}` },
    h("header", {},
      h("a", { class: "back", href: "#/requests" }, icon("back"), "Queue"),
      h("span", "id", "Request ", h("code", {}, id)), state),
    body, foot);
  let isShown = false;

  const tick = () => {
    const it = queue.get(id);
    fill(state, it && !it.decision && [icon("clock"), `${left(it.deadline)} left`]);
  };
  const load = async () => {
    try {
      /** @type {Request} */
      const whole = await get(url`/requests/${id}`, life);
      fill(body, intent(whole));
      if (!isShown && !queue.get(id)?.decision) fill(foot, controls(whole, who, life));
      isShown = true;
    } catch (error) {
      if (isShown || life.aborted) return;
      fill(body, error instanceof Refusal && error.status === 404
        ? empty("clock", "This request is no longer open", "It was answered, or its time ran out.")
        : problem(error, button("Try again", "small", load)));
      body.append(h("p", "aside", h("a", { href: url`#/audit?q=${id}` }, "Find it in the audit log")));
    }
  };
  const update = () => {
    const decision = queue.get(id)?.decision;
    if (decision) fill(foot, outcome(decision));
    tick();
  };
  on("queue", life, (changed) => {
    update();
    if (changed === id && !queue.get(id)?.decision) load();
  });
  every(1000, life, tick);
  update();
  load();
  return root;
}

/** @param {Request} request */
function intent({ intent: [what, ...lines], kind, session }) {
  const isDiff = (/** @type {Line} */ line) => line.label === "diff" || line.label === "";
  const [changes, rest] = [lines.filter(isDiff), lines.filter((line) => !isDiff(line))];
  return [
    h("div", "what", h("span", `kind ${kind}`, icon(kind)), h("h2", {}, what.text)),
    changes.length > 0 && diff(changes),
    facts(rest.map(({ label, text }) => label === "in"
      ? ["In", h("a", { href: url`#/sessions/${session}` }, text)]
      : [LABELS[label] ?? capital(label), CODE.includes(label) ? h("code", {}, text) : text])),
  ];
}

/**
 * Resolves to whether others must sign too.
 * @param {Request} request
 * @param {Reach} reach
 * @param {import("../parts.js").Who} who
 */
async function approve({ id, hash, demands }, reach, who) {
  if (who.role !== "owner" || demands.length > 0) return !(await sign(id, hash, reach)).approved;
  await post(url`/requests/${id}/approve`, { hash, reach });
  return false;
}

/**
 * @param {Request} request
 * @param {import("../parts.js").Who} who
 * @param {AbortSignal} life
 */
function controls(request, who, life) {
  let choice = REACHES[0];
  // Above the buttons, which hang from the bottom, so that it never moves them.
  const said = h("div", { class: "said", "aria-live": "polite" });
  const note = h("input", { placeholder: "Note to the agent", "aria-label": "Note to the agent, with a denial" });
  const no = h("button", "danger", icon("no"), "Deny");
  const denial = h("form", "denial", note, no);
  denial.addEventListener("submit", (event) => {
    event.preventDefault();
    post(url`/requests/${request.id}/deny`, { note: note.value }).catch((error) => fill(said, problem(error)));
  });

  const label = h("span", {}, "Approve once");
  const yes = button([icon("yes"), label], "approve", async () => {
    const slow = setTimeout(() => fill(said, h("p", {}, "Waiting for you to prove that it is you…")), 500);
    await approve(request, choice.reach, who).then(
      (waits) => waits && fill(said, h("p", {}, "Your signature is on record. The others must sign for the same reach.")),
      (error) => fill(said, problem(error)));
    clearTimeout(slow);
  });
  const reaches = segments("How far the approval reaches", REACHES.map((it) => it.label), (index) => {
    choice = REACHES[index];
    fill(label, `Approve ${choice.says}`);
    fill(said, index > 0 && h("div", "notice wait", icon("warning"), h("p", {}, request.offer)));
  });
  reaches.disabled = request.offer === null;

  let timer = 0;
  const arm = () => {
    yes.disabled = true;
    clearTimeout(timer);
    timer = setTimeout(() => (yes.disabled = false), ARMING_MS);
  };
  // Another site could close its window over ours between the two halves of a double click.
  addEventListener("focus", arm, { signal: life });
  document.addEventListener("visibilitychange", arm, { signal: life });
  arm();
  shortcuts(life, { a: () => yes.focus(), d: () => note.focus() });
  return [said, h("div", "answers", denial, h("div", "approval", reaches, yes))];
}

/** @param {import("../feed.js").Decision} decision */
function outcome({ outcome, note, cause }) {
  const next = waiting()[0];
  return h("div", { class: `outcome ${toneOf(outcome)}`, role: "status" },
    icon(outcome === "approved" ? "yes" : "no"),
    h("p", {}, h("strong", {}, words(outcome)), " ", note ?? cause),
    next && h("a", { class: "button", href: url`#/requests/${next.id}` }, "Next request"));
}
