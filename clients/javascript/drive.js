// The client's part in tests/tests/mcp/clients.rs. A line of input lets it take the next step.

import { createInterface } from "node:readline";

import { Client, RefusedError, guard, guardSync } from "vaultsudo";

/** @param {{key: unknown}} args */
function note({ key }) {
  if (key === "missing") throw new RangeError("no such note");
  return key;
}

/**
 * @param {string} label
 * @param {() => unknown} call
 */
async function attempt(label, call) {
  try {
    console.log(`${label}: ${await call()}`);
  } catch (error) {
    const isRefusal = error instanceof RefusedError;
    console.log(`${label}: ${isRefusal ? `${error.verdict} by ${error.rule}` : "its own error"}`);
  }
}

const input = createInterface({ input: process.stdin });
const steps = input[Symbol.asyncIterator]();
const getNote = guard("get_note", note);
const key = "a";

await attempt("read", () => guardSync("get_note", note)({ key }));
await attempt("delete", () => guardSync("delete_repo", () => console.log("RAN delete_repo"))({}));
await attempt("failure", () => getNote({ key: "missing" }));
await attempt("odd", () => getNote({ key: new Date() }));
await attempt("no program", () => new Client({ program: "absent" }).guard("get", note)({ key }));
await attempt("scope", () => new Client({ scope: "other" }).guard("get_note", note)({ key }));

const to = ["ann"];
const send = (/** @type {{to: string[]}} */ args) => console.log("sent to", ...args.to);
const held = guard("send_email", send)({ to });
await steps.next();
to[0] = "eve";
const reads = await Promise.all(Array.from({ length: 40 }, () => getNote({ key })));
console.log("meanwhile:", reads.join("").length);
await held;

const stop = new AbortController();
const update = guard("update_note", () => console.log("RAN update_note"));
const cancelled = update({}, { signal: stop.signal }).catch(() => {});
await steps.next();
stop.abort();
await cancelled;
await steps.next();
await attempt("no daemon", () => getNote({ key }));
input.close();
