// The live stream, and the queue that it keeps.

import { call, get } from "./api.js";

/** @typedef {{ outcome: string, note?: string | null, cause?: string }} Decision */
/**
 * @typedef {object} Waiting A line of the queue. It keeps its place once it has a decision.
 * @property {string} id
 * @property {string} summary
 * @property {boolean} cut
 * @property {string} kind
 * @property {string} session
 * @property {string} rule
 * @property {number} waiting
 * @property {number} deadline
 * @property {Decision} [decision]
 */

const RETRY_MS = 1000;
/** Over two of the server's heartbeats. */
const SILENCE_MS = 40_000;
const ANSWERED = 200;

const events = new EventTarget();
/** @type {Map<string, Waiting>} */
export const queue = new Map();
export const line = { isUp: false, fault: "" };

export const waiting = () => [...queue.values()].filter((it) => !it.decision);

/**
 * @param {"line" | "queue" | "record" | "gap"} name After a `gap`, records may have been missed.
 * @param {AbortSignal} signal
 * @param {(detail: any) => unknown} listener
 */
export function on(name, signal, listener) {
  events.addEventListener(name, (event) => listener(/** @type {CustomEvent} */ (event).detail), { signal });
}

/**
 * @param {string} name
 * @param {unknown} [detail]
 */
const tell = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));

/** @param {number} [kept] How many of the latest stay. */
export function forgetAnswered(kept = 0) {
  const answered = [...queue.values()].filter((it) => it.decision);
  for (const { id } of answered.slice(0, Math.max(0, answered.length - kept))) {
    queue.delete(id);
    tell("queue", id);
  }
}

/** @param {AbortSignal} life */
export async function follow(life) {
  // A browser keeps only six connections to a server, so a hidden tab gives way to a newer one.
  const tabs = new BroadcastChannel("vaultsudo-stream");
  life.addEventListener("abort", () => tabs.close());
  queue.clear();
  while (!life.aborted) {
    const turn = new AbortController();
    tabs.onmessage = () => document.hidden && turn.abort("yield");
    if (!document.hidden) tabs.postMessage("open");
    await read(turn, AbortSignal.any([life, turn.signal])).catch(() => {});
    if (life.aborted) return;
    setLine("The server does not answer. Is `vaultsudo web` still running?");
    await new Promise((resolve) => {
      if (turn.signal.reason !== "yield") setTimeout(resolve, RETRY_MS);
      else document.addEventListener("visibilitychange", resolve, { once: true });
    });
  }
}

/**
 * @param {AbortController} turn
 * @param {AbortSignal} signal
 */
async function read(turn, signal) {
  const { body } = await call("/events", { signal });
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; reader; ) {
    const silence = setTimeout(() => turn.abort(), SILENCE_MS);
    const { value, done } = await reader.read().finally(() => clearTimeout(silence));
    if (done) return;
    const messages = (rest + value).split("\n\n");
    rest = messages.pop() ?? "";
    for (const [name, data] of messages.map((message) => message.split("\n"))) {
      take(name.slice("event: ".length), JSON.parse(data.slice("data: ".length)));
    }
  }
}

/**
 * @param {string} name
 * @param {any} data
 */
function take(name, data) {
  if (name === "opened") {
    queue.set(data.id, { ...data, deadline: Date.now() + data.expires_in_ms });
    tell("queue", data.id);
  } else if (name === "closed") {
    close(data.id, data.decision);
  } else if (name === "connected") {
    setLine("");
    closeMissed(waiting()).catch(() => {});
    tell("gap");
  } else if (name === "disconnected") {
    setLine(data.cause);
  } else if (name === "record") {
    tell("record", data);
  } else if (name === "lagged") {
    tell("gap");
  }
}

/**
 * @param {string} id
 * @param {Decision} decision
 */
function close(id, decision) {
  const known = queue.get(id);
  if (!known || known.decision) return;
  known.decision = decision;
  tell("queue", id);
  forgetAnswered(ANSWERED);
}

/** @param {Waiting[]} before */
async function closeMissed(before) {
  /** @type {Waiting[]} */
  const now = before.length ? await get("/requests") : [];
  for (const { id } of before) {
    if (!now.some((it) => it.id === id)) close(id, { outcome: "closed" });
  }
}

/** @param {string} fault */
function setLine(fault) {
  Object.assign(line, { isUp: !fault, fault });
  tell("line");
}
