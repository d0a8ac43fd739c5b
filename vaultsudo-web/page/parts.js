// What several views are made of.

import { fill, h } from "./dom.js";
import { capital } from "./format.js";
import { icon } from "./icons.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {{ role: "owner" | "approver", name?: string }} Who */
/**
 * @typedef {object} Visit
 * @property {string[]} parts Those of the address, after the view's name.
 * @property {URLSearchParams} query
 * @property {Who} who
 * @property {AbortSignal} life Ends when the view is left.
 */
/**
 * @typedef {object} View
 * @property {string} name The first part of its address.
 * @property {string} title
 * @property {string} icon
 * @property {boolean} [stays] It follows the rest of the address by itself.
 * @property {(visit: Visit) => HTMLElement} render
 */

/** @type {Record<string, string | undefined>} */
const TONES = {
  approved: "good", done: "good", granted: "good", calm: "good",
  asked: "wait", elevated: "wait", expired: "wait", hold_expired: "wait", signal: "wait",
  denied: "bad", never: "bad", failed: "bad", unavailable: "bad", high: "bad", critical: "bad",
};

/** @param {string} word An outcome, a record's type or a level. */
export const toneOf = (word) => TONES[word] ?? "plain";

/**
 * @param {string} text
 * @param {string} [tone]
 */
export const badge = (text, tone = "plain") => h("span", `badge ${tone}`, text);

/**
 * @param {string} title
 * @param {string} lead
 * @param {...Child} tools
 */
export const heading = (title, lead, ...tools) =>
  h("header", "heading", h("div", {}, h("h1", {}, title), h("p", "lead", lead)), h("div", "tools", tools));

/**
 * @param {string} title
 * @param {Child} body
 * @param {...Child} tools
 */
export const card = (title, body, ...tools) =>
  h("section", "card", h("header", {}, h("h2", {}, title), h("div", "tools", tools)), body);

/**
 * @param {string} picture
 * @param {string} title
 * @param {string} text
 */
export const empty = (picture, title, text) =>
  h("div", "empty", icon(picture), h("h3", {}, title), h("p", {}, prose(text)));

/** @param {string} text What stands in backquotes is shown as code. */
export const prose = (text) => text.split("`").map((part, at) => (at % 2 ? h("code", {}, part) : part));

/**
 * @param {unknown} error
 * @param {...Child} more
 */
export function problem(error, ...more) {
  const text = capital(error instanceof Error ? error.message : String(error));
  return h("div", { class: "notice bad", role: "alert" }, icon("warning"), h("p", {}, prose(text)), more);
}

/**
 * A button that is off while `act` runs, and shows what it throws.
 * @param {Child | Child[]} label
 * @param {string} look
 * @param {() => unknown} act
 */
export function button(label, look, act) {
  const made = h("button", { type: "button", class: look }, label);
  made.addEventListener("click", async () => {
    if (made.ariaBusy === "true") return;
    made.ariaBusy = "true";
    try {
      await act();
    } catch (error) {
      ask("That did not work", problem(error));
    }
    made.ariaBusy = "false";
  });
  return made;
}

/**
 * Resolves to whether the choice was taken. The keyboard starts on the way out.
 * @param {string} title
 * @param {Child} body
 * @param {string} [choice]
 * @returns {Promise<boolean>}
 */
export function ask(title, body, choice) {
  const buttons = h("form", { method: "dialog", class: "tools" },
    h("button", { autofocus: true }, choice ? "Cancel" : "Close"),
    choice && h("button", { class: "danger solid", value: "yes" }, choice));
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title), h("div", "body", body), buttons);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => {
    dialog.remove();
    resolve(dialog.returnValue === "yes");
  }));
}

/**
 * One of a few choices, as radio buttons.
 * @param {string} name
 * @param {string[]} labels
 * @param {(index: number) => unknown} choose
 * @param {number} [chosen]
 */
export function segments(name, labels, choose, chosen = 0) {
  return h("fieldset", { class: "segments", "aria-label": name }, labels.map((label, index) => {
    const input = h("input", { type: "radio", name, checked: index === chosen });
    input.addEventListener("change", () => choose(index));
    return h("label", {}, input, h("span", {}, label));
  }));
}

/**
 * A box that shows what `load` fetches, or why it could not. It is redrawn only for other data, and
 * not under the pointer unless `refresh` is told to, so that no button moves as it is pressed.
 * @template T
 * @param {AbortSignal} life
 * @param {() => Promise<T>} load
 * @param {(data: T) => Child | Child[]} draw
 * @returns {{ box: HTMLElement, refresh: (atOnce?: boolean) => Promise<void> }}
 */
export function loaded(life, load, draw) {
  const box = h("div", "loaded", h("div", { class: "skeleton", role: "status", "aria-label": "Loading" }));
  let [shown, asked, answered] = ["", 0, 0];
  const refresh = async (atOnce = false) => {
    const own = ++asked;
    try {
      const data = await load();
      const text = JSON.stringify(data);
      if (own < answered || life.aborted) return;
      answered = own;
      if (text === shown) return;
      if (!atOnce && box.querySelector("button:hover") && matchMedia("(hover: hover)").matches) {
        box.addEventListener("pointerleave", () => refresh(), { once: true });
        return;
      }
      shown = text;
      fill(box, draw(data));
    } catch (error) {
      if (own < asked || life.aborted) return;
      shown = "";
      fill(box, problem(error, button("Try again", "small", () => refresh(true))));
    }
  };
  refresh();
  return { box, refresh };
}

/** @param {{ text: string, tone: string }[]} lines */
export const diff = (lines) =>
  h("pre", "diff", lines.map(({ text, tone }) => h("span", tone, `${text}\n`)));

/** @param {[string, Child | Child[]][]} rows Those with no value are left out. */
export const facts = (rows) =>
  h("dl", "facts", rows.flatMap(([name, value]) => (value ? [h("dt", {}, name), h("dd", {}, value)] : [])));
