// The policy editor: one file's text, and beside it the review of that very text.

import { get, post, url } from "../api.js";
import { codeField } from "../code.js";
import { every, fill, h, shortcuts } from "../dom.js";
import { capital } from "../format.js";
import { icon } from "../icons.js";
import { ask, badge, button, card, empty, heading, loaded, problem, prose } from "../parts.js";
import { drafter } from "./draft.js";
import { notice, reviewed } from "./review.js";

/** @type {import("../parts.js").View} */
export const policy = { name: "policy", title: "Policy", icon: "policy", render };

/** @typedef {{ file: string, layer: string, path: string, hash: string | null, read_only: string | null }} Listed */
/** @typedef {Listed & { text: string }} Opened */
/** @typedef {{ files: Listed[], model: string | null, no_model: string | null }} Setup */

const LEAD = "See what a change would have done before you save it.";
const LAYERS = { user: "Yours", project: "Projects", admin: "The administrator's" };
const SAVES = { nothing: "Save", password: "Save with password", terminal: "Finish in a terminal" };
const EXAMPLE = '[[rule]]\nname = "production-database"\nverdict = "never"\nconnect = ["db.prod.example.com:5432"]';
/** How long typing must pause before its text is reviewed. */
const PAUSE_MS = 400;

/**
 * By file. It outlasts a visit to another view, such as the queue.
 * @type {Map<string, { opened: Opened, text: string }>}
 */
const unsaved = new Map();
let lastFile = "";
addEventListener("beforeunload", (event) => unsaved.size > 0 && event.preventDefault());

/** @param {import("../parts.js").Visit} visit */
function render({ query, who, life }) {
  if (who.role !== "owner") {
    return h("div", "page", heading("Policy", LEAD),
      empty("policy", "Only the owner edits policy", "That is the user who started `vaultsudo web`."));
  }
  const load = async () => {
    /** @type {Setup} */
    const setup = await get("/policy", life);
    const usable = setup.files.filter((it) => !it.read_only);
    const file = query.get("file") || lastFile || (usable.find((it) => it.hash) ?? usable[0])?.file || "user";
    lastFile = "";
    /** @type {Opened} */
    const opened = unsaved.get(file)?.opened ?? await get(url`/policy/file?file=${file}`, life);
    lastFile = file;
    return { setup, opened };
  };
  const top = heading("Policy", LEAD);
  return h("div", "page policy", top, loaded(life, load, ({ setup, opened }) => {
    top.lastElementChild?.replaceChildren(chooser(setup.files, opened));
    return bench(setup, opened, life);
  }).box);
}

/**
 * @param {Listed[]} files
 * @param {Listed} current
 */
function chooser(files, current) {
  const all = files.some((it) => it.file === current.file) ? files : [current, ...files];
  const groups = Object.entries(LAYERS).map(([layer, label]) => h("optgroup", { label },
    all.filter((it) => it.layer === layer).map(({ file, path }) =>
      h("option", { value: file, selected: file === current.file }, layer === "project" ? path : file))));
  const select = h("select", { "aria-label": "Policy file" }, groups.filter((it) => it.childElementCount));
  select.addEventListener("change", () => location.assign(url`#/policy?file=${select.value}`));
  return select;
}

/**
 * @param {Setup} setup
 * @param {Opened} opened
 * @param {AbortSignal} life
 */
function bench(setup, opened, life) {
  const { file, path, read_only: obstacle } = opened;
  const code = codeField(`The text of ${path}`, EXAMPLE);
  const [state, verdict] = [h("span"), h("p", { class: "checked", role: "status" })];
  const report = h("div", { class: "review", tabindex: 0, role: "region", "aria-label": "Review" });
  /** @type {import("./review.js").Review | undefined} Only ever of the text that is in the field. */
  let review;
  let [timer, turn, isHandedOver] = [0, 0, false];
  let underWay = Promise.resolve(/** @type {unknown} */ (null));
  const change = () => ({ file, previous: opened.hash, text: code.area.value });
  const isDirty = () => code.area.value !== opened.text;

  const save = button("Save", "primary", async () => {
    const sent = { ...change(), seal: review?.seal };
    try {
      if (review?.needs === "terminal") return await handOver((await post("/policy/propose", sent)).command);
      await saved({ ...opened, text: sent.text, hash: (await post("/policy/save", sent)).hash });
    } catch (error) {
      check();
      throw error;
    }
  });
  const discard = button("Discard", "quiet", async () => {
    if (await ask("Discard your change?", h("p", {}, `${path} stays as it is.`), "Discard")) await adopt(await reopen());
  });

  /** @returns {Promise<Opened>} */
  const reopen = () => get(url`/policy/file?file=${file}`, life);
  /**
   * @param {Opened} now
   * @param {string} [text]
   * @param {import("../dom.js").Child} [news]
   */
  const adopt = (now, text = now.text, news) => {
    opened = now;
    code.set(text);
    edited();
    return check(news);
  };
  /** @param {Opened} now */
  const saved = async (now) => {
    const news = notice("good", "yes", "Saved", "It is on record, and running sessions take it up within a second or so.");
    await adopt(now, code.area.value, news);
    if (document.activeElement === document.body || document.activeElement === save) report.focus();
  };
  /** @param {string} command */
  const handOver = (command) => {
    isHandedOver = true;
    return ask("Finish in a terminal", h("div", "handover",
      h("p", {}, prose("Run this on that machine, as the user who started `vaultsudo web`. It shows the review again, and asks.")),
      h("pre", "command", command)));
  };
  // The file may be saved in a terminal, or by another program.
  const look = async () => {
    const now = await reopen().catch(() => opened);
    if (now.hash === opened.hash) return;
    if (now.text === code.area.value) {
      document.querySelector(".handover")?.closest("dialog")?.close();
      await saved(now);
    } else await (isDirty() ? check() : adopt(now));
  };

  function edited() {
    [review, isHandedOver] = [undefined, false];
    turn++;
    if (isDirty()) unsaved.set(file, { opened, text: code.area.value });
    else unsaved.delete(file);
    save.disabled = true;
    discard.disabled = !isDirty();
    report.ariaBusy = "true";
    fill(state, isDirty() ? badge("Not saved", "wait") : obstacle ? badge("Read only") : !opened.hash && badge("New file"));
    clearTimeout(timer);
    timer = setTimeout(check, PAUSE_MS);
  }

  /** @param {import("../dom.js").Child} [news] */
  async function check(news) {
    clearTimeout(timer);
    const own = ++turn;
    // A long history takes seconds, and reviews of texts that are gone must not pile up.
    await underWay.catch(() => {});
    if (life.aborted || own !== turn) return;
    /** @type {import("./review.js").Review | undefined} */
    let found;
    let body;
    try {
      found = /** @type {import("./review.js").Review} */ (await (underWay = post("/policy/review", change())));
      const parts = reviewed(found, obstacle, goTo);
      body = [news, ...parts, !news && !parts.some(Boolean) && empty("policy", "No change yet",
        "As you type, the text is checked, and what your agents have done is judged again under it.")];
    } catch (error) {
      const now = await reopen().catch(() => opened);
      body = now.hash === opened.hash
        ? problem(error, button("Try again", "small", check))
        : [notice("bad", "warning", "The file has changed since you opened it",
          "Your text would undo that change. Compare the two, or discard yours.",
          button("Compare", "small", () => adopt(now, code.area.value)))];
    }
    if (own !== turn) return;
    review = found;
    report.ariaBusy = "false";
    fill(report, body);
    tell();
  }

  /** Marks the lines, sums the review up under the text, and says what saving takes. */
  function tell() {
    const { error, warnings = [], seal, needs } = review ?? {};
    code.mark([...warnings, ...(error ? [error] : [])].map((it) => [it.line, it === error ? "bad" : "wait"]));
    const worst = error ?? warnings[0];
    verdict.className = `checked ${error ? "bad" : worst ? "wait" : review ? "good" : "plain"}`;
    fill(verdict, icon(worst || !review ? "warning" : "yes"), h("span", {}, worst
      ? prose(worst.line ? `Line ${worst.line}: ${worst.cause}` : capital(worst.cause))
      : review ? "The text loads" : "Not checked"));
    save.disabled = !seal || obstacle !== null;
    fill(save, SAVES[(!obstacle && seal && needs) || "nothing"]);
  }

  /** @param {number} line */
  function goTo(line) {
    code.area.focus({ preventScroll: true });
    code.reveal(line);
  }

  code.area.addEventListener("input", edited);
  // Like approving, saving takes a second key.
  document.addEventListener("keydown", async (event) => {
    if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    if (!review) await check();
    if (!save.disabled) save.focus();
  }, { signal: life });
  shortcuts(life, { e: () => code.area.focus() });
  addEventListener("focus", look, { signal: life });
  every(1000, life, () => isHandedOver && look());
  adopt(opened, unsaved.get(file)?.text);

  /** @param {string} rules */
  const append = (rules) => {
    const text = `${code.area.value.trimEnd()}\n\n${rules}`.replace(/^\n+/, "");
    if (life.aborted) return;
    adopt(opened, text);
    code.reveal(text.split("\n").length);
  };
  const text = card(path, code.box, state);
  text.append(verdict);
  const outcome = card("Review", report);
  outcome.append(h("footer", {}, discard, save));
  return [drafter(setup, append), h("div", "bench", text, outcome)];
}
