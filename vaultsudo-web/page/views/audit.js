// Searching the chain, and whether it verifies.

import { get, post } from "../api.js";
import { fill, gathered, h } from "../dom.js";
import { capital, count, moment } from "../format.js";
import { icon } from "../icons.js";
import { button, empty, heading, loaded, problem, prose } from "../parts.js";
import { row } from "./records.js";
import { report } from "./report.js";

/** @type {import("../parts.js").View} */
export const audit = { name: "audit", title: "Audit", icon: "audit", render };

const PAGE = 50;
/** @type {Record<string, Record<string, string>>} */
const KINDS = {
  "All records": {},
  Requests: { type: "asked" },
  Approved: { outcome: "approved" },
  Denied: { outcome: "denied" },
  Refused: { type: "never,trespass,kernel_refused" },
  "Tool calls": { type: "tool_call,tool_result,tool_tally" },
  Grants: { type: "granted,grant_used,grant_tally,revoked,withdrawn" },
  Risk: { type: "signal,level_changed,score_reset,frozen,resumed" },
  Sessions: { type: "session_started,visit_started,session_ended" },
  "Allowed work": { type: "activity" },
};
/** @type {Record<string, number>} */
const HOURS = { "Any time": 0, "Last hour": 1, "Last 24 hours": 24, "Last 7 days": 168, "Last 30 days": 720 };

/** @param {import("../parts.js").Visit} visit */
function render({ query, life }) {
  /**
   * @param {string} name
   * @param {string} label
   */
  const field = (name, label) =>
    h("input", { type: "search", name, placeholder: label, "aria-label": label, value: query.get(name) ?? "" });
  /**
   * @param {string} name
   * @param {string} label
   * @param {object} options
   */
  const select = (name, label, options) => h("select", { name, "aria-label": label },
    Object.keys(options).map((it) => h("option", { selected: it === query.get(name) }, it)));
  const [text, session] = [field("q", "Search paths, hosts, commands or rules"), field("session", "Session")];
  const [kind, time] = [select("kind", "Kind of record", KINDS), select("time", "Time", HOURS)];
  const form = h("form", { class: "search", role: "search" }, text, session, kind, time);
  const results = h("section", "card");
  let asked = new AbortController();

  const since = () => (HOURS[time.value] ? { since: new Date(Date.now() - HOURS[time.value] * 3_600_000).toISOString() } : {});
  const save = report(() => ({ session: session.value.trim(), ...since() }));

  const search = () => {
    if (life.aborted) return;
    const typed = [text, session].map((it) => [it.name, it.value.trim()]).filter(([, value]) => value);
    const chosen = [kind, time].filter((it) => it.selectedIndex > 0).map((it) => [it.name, it.value]);
    history.replaceState(null, "", `/#/audit?${new URLSearchParams([...typed, ...chosen])}`);
    const params = new URLSearchParams([...typed, ...Object.entries({ ...KINDS[kind.value], ...since() })]);
    asked.abort();
    asked = new AbortController();
    pages(results, params, AbortSignal.any([life, asked.signal]));
  };
  form.addEventListener("input", gathered(150, search));
  form.addEventListener("submit", (event) => event.preventDefault());
  if (query.get("q") === "") queueMicrotask(() => text.focus());
  search();
  return h("div", "page", heading("Audit", "The signed chain, newest first.", save), chain(life), form, results);
}

/**
 * @param {HTMLElement} into What is there stays until the first answer.
 * @param {URLSearchParams} params
 * @param {AbortSignal} life
 */
function pages(into, params, life) {
  const [list, foot] = [h("div", "records"), h("footer", { role: "status" })];
  let hasSkipped = false;
  const more = async () => {
    try {
      // The server answers in good time with what it has, so a page may take several calls.
      for (let wanted = PAGE; ; ) {
        params.set("limit", String(wanted));
        /** @type {{ records: import("./records.js").Brief[], next: number | null, skipped: number }} */
        const { records, next, skipped } = await get(`/audit?${params}`, life);
        if (!list.isConnected) fill(into, list, foot);
        list.append(...records.map((it) => row(it, life)));
        params.set("before", String(next));
        hasSkipped ||= skipped > 0;
        wanted -= records.length;
        if (next === null || wanted === 0) return fill(foot, end(next !== null));
        fill(foot, h("p", "lead", `Searching before record ${next.toLocaleString("en")}…`));
      }
    } catch (error) {
      if (life.aborted) return;
      fill(foot, problem(error, button("Try again", "small", more)));
      fill(into, list, foot);
    }
  };
  /** @param {boolean} hasMore */
  const end = (hasMore) => [
    list.childElementCount === 0
      ? empty("audit", "No record matches", "A record must hold every word. Paths are stored in full, without `~`.")
      : h("p", "lead", count(list.childElementCount, "record"), hasMore ? " so far" : ""),
    hasMore && button("Show older", "small", more),
    hasSkipped && problem("Some lines are damaged, or too long for this page. `vaultsudo audit log` reads them all."),
  ];
  more();
}

/** @param {AbortSignal} life */
function chain(life) {
  const load = async () => {
    /** @type {{ state: string, at?: string, detail?: string[] }} */
    const finding = await get("/chain", life);
    if (finding.state === "checking") setTimeout(() => life.aborted || refresh(true), 300);
    return finding;
  };
  /** @type {() => Promise<unknown>} */
  const again = () => post("/chain/verify").then(() => refresh(true));
  const { box, refresh } = loaded(life, load, ({ state, at, detail = [] }) => {
    const [tone, picture, title] = {
      verified: ["good", "shield", "The chain verifies"],
      failed: ["bad", "warning", "The chain does not verify, or could not be read"],
    }[state] ?? ["plain", "clock", "Checking the chain…"];
    return h("div", { class: `notice chain ${tone}`, role: "status" }, icon(picture),
      h("details", { open: state === "failed" },
        h("summary", {}, h("strong", {}, title), at && h("span", "lead", ` as of ${moment(at)}`)),
        detail.map((line) => h("p", "lead", prose(capital(line))))),
      at && button("Verify again", "small", again));
  });
  return box;
}
