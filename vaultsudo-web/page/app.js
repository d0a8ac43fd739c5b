// The frame around the views, and which of them the address shows.

import { Refusal, get, hasToken, login, post, setToken } from "./api.js";
import { fill, h, shortcuts } from "./dom.js";
import { follow, line, on, waiting } from "./feed.js";
import { icon } from "./icons.js";
import { ask, button, empty, facts, problem } from "./parts.js";
import { audit } from "./views/audit.js";
import { enrolment, enrolmentCode } from "./views/enrol.js";
import { live } from "./views/live.js";
import { redeemLink, signIn } from "./views/login.js";
import { policy } from "./views/policy.js";
import { queue } from "./views/queue.js";
import { sessions } from "./views/sessions.js";
import { usage } from "./views/usage.js";

/** @type {import("./parts.js").View[]} */
const VIEWS = [queue, live, sessions, audit, usage, policy];
const THEME = "vaultsudo-theme";
const KEYS = [
  [`1 to ${VIEWS.length}`, "Go to a view"],
  ["j, k", "The next or the previous request"],
  ["a, then Enter", "Approve"],
  ["d, a note, Enter", "Deny"],
  ["/", "Search the audit log"],
  ["e, Ctrl+S, Enter", "Edit the policy, review it, and save"],
  ["?", "This list"],
];

let signedIn = new AbortController();

async function start() {
  signedIn.abort();
  const { signal: life } = (signedIn = new AbortController());
  const code = enrolmentCode();
  if (code !== undefined) {
    document.title = "Enrol · VaultSudo";
    return fill(document.body, enrolment(code));
  }
  if (!hasToken()) {
    document.title = "Sign in · VaultSudo";
    return fill(document.body, signIn());
  }
  try {
    frame(await get("/me", life), life);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (!life.aborted) fill(document.body, h("main", "gate", problem(error, button("Try again", "small", start))));
  }
}

/**
 * @param {import("./parts.js").Who} who
 * @param {AbortSignal} life
 */
function frame(who, life) {
  const [main, alarm] = [h("main", { tabindex: -1 }), h("div", "alarm")];
  const [tally, state] = [h("span", "tally"), h("span", { class: "state", role: "status" })];
  const links = VIEWS.map((view) =>
    h("a", { href: `#/${view.name}` }, icon(view.icon), h("span", {}, view.title), view === queue && tally));
  fill(document.body, h("div", "frame",
    h("a", { class: "brand", href: "#/" }, h("img", { src: "/icon.svg", alt: "" }), "VaultSudo"),
    h("nav", { "aria-label": "Views" }, links),
    h("div", "foot", state, h("div", "tools",
      tool("keys", "Keys", help),
      tool("theme", "Dark or light", flipTheme),
      tool("out", who.name ? `Sign ${who.name} out` : "Sign out", signOut))),
    alarm, main));

  /** @type {import("./parts.js").View | undefined} */
  let shown;
  let visit = new AbortController();
  const mark = () => {
    const open = waiting().length;
    document.title = `${open ? `(${open}) ` : ""}${shown?.title ?? "Not found"} · VaultSudo`;
    fill(tally, open > 0 && String(open));
  };
  const route = () => {
    const [path, query] = location.hash.slice(2).split("?");
    const [name, ...parts] = path.split("/");
    const view = VIEWS.find((it) => it.name === (name || queue.name));
    if (name === "login" || (view?.stays && view === shown)) return;
    visit.abort();
    [shown, visit] = [view, new AbortController()];
    const both = AbortSignal.any([life, visit.signal]);
    fill(main, view?.render({ parts, query: new URLSearchParams(query), who, life: both })
      ?? empty("warning", "There is no such page", "Choose a view from the menu."));
    main.scrollTo(0, 0);
    if (!main.contains(document.activeElement)) main.focus();
    links.forEach((link, at) => (link.ariaCurrent = VIEWS[at] === view ? "page" : null));
    mark();
  };
  on("queue", life, mark);
  on("line", life, () => {
    state.className = `state ${line.isUp ? "good" : "bad"}`;
    fill(state, line.isUp ? "Connected" : "Reconnecting");
    fill(alarm, !line.isUp && problem(line.fault));
  });
  addEventListener("hashchange", route, { signal: life });
  shortcuts(life, {
    ...Object.fromEntries(links.map((link, at) => [at + 1, () => link.click()])),
    "/": () => (shown === audit ? main.querySelector("input")?.focus() : location.assign("#/audit?q=")),
    "?": help,
  });
  follow(life);
  route();
}

/**
 * @param {string} picture
 * @param {string} label
 * @param {() => unknown} act
 */
function tool(picture, label, act) {
  return Object.assign(button(icon(picture), `quiet ${picture}`, act), { title: label, ariaLabel: label });
}

function help() {
  return ask("Keys", facts(KEYS.map(([keys, does]) => [keys, does])));
}

function flipTheme() {
  const root = document.documentElement.dataset;
  const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(THEME, (root.theme = isDark ? "light" : "dark"));
}

async function signOut() {
  // This browser forgets the token even if the server cannot be told.
  await post("/logout").finally(() => setToken(null));
}

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
await redeemLink();
addEventListener("hashchange", async () => ((await redeemLink()) || enrolmentCode() !== undefined) && start());
login.addEventListener("change", start);
start();
