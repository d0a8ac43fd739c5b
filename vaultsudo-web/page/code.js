// A field for TOML. A real textarea takes the keys, and lies unseen over a coloured copy of its lines.

import { h } from "./dom.js";

const TOKEN = /(#.*)|("(?:[^"\\]|\\.)*"|'[^']*')|(^\s*\[\[?[\w.]+\]\]?)|([\w-]{1,40}(?= *=))/g;
const KINDS = ["comment", "string", "table", "key"];
/** @type {Record<string, string | undefined>} */
export const VERDICTS = { allow: "good", ask: "wait", never: "bad" };

/** @param {string} text One line. */
function paint(text) {
  const line = h("span");
  let end = 0;
  for (const found of text.matchAll(TOKEN)) {
    const verdict = /^\s*verdict\s*=/.test(text) && found[2]?.slice(1, -1).toLowerCase();
    const look = verdict && Object.hasOwn(VERDICTS, verdict)
      ? `verdict ${VERDICTS[verdict]}`
      : KINDS[found.slice(1).findIndex(Boolean)];
    line.append(text.slice(end, found.index), h("span", look, found[0]));
    end = found.index + found[0].length;
  }
  line.append(text.slice(end));
  return line;
}

/**
 * @param {string} label
 * @param {string} placeholder
 */
export function codeField(label, placeholder) {
  const copy = h("pre", { "aria-hidden": "true" });
  const area = h("textarea", {
    "aria-label": label, placeholder, spellcheck: "false", autocapitalize: "off", autocomplete: "off", autocorrect: "off",
  });
  /** @type {string[]} */
  let lines = [];

  // Only the lines that differ are painted again.
  const follow = () => {
    const now = area.value.split("\n");
    const most = Math.min(lines.length, now.length);
    let [head, tail] = [0, 0];
    while (head < most && lines[head] === now[head]) head++;
    while (head + tail < most && lines.at(-1 - tail) === now.at(-1 - tail)) tail++;
    const old = [...copy.children];
    old.slice(head, lines.length - tail).forEach((line) => line.remove());
    const fresh = new DocumentFragment();
    now.slice(head, now.length - tail).forEach((text) => fresh.append(paint(text)));
    copy.insertBefore(fresh, old[lines.length - tail] ?? null);
    lines = now;
    area.scrollTop = 0;
  };
  area.addEventListener("input", follow);
  area.addEventListener("keydown", ({ key }) => key === "Escape" && area.blur());

  return {
    area,
    box: h("div", "code", h("div", {}, copy, area)),
    /** @param {string} text */
    set(text) {
      area.value = text;
      follow();
    },
    /** @param {[number | null, string][]} marks A line's number and its tone. The last for a line counts. */
    mark(marks) {
      copy.querySelectorAll(":scope > [class]").forEach((line) => line.removeAttribute("class"));
      marks.forEach(([number, tone]) => copy.children[Number(number) - 1]?.setAttribute("class", tone));
    },
    /** @param {number} number */
    reveal(number) {
      const at = lines.slice(0, number).join("\n").length;
      area.setSelectionRange(at, at);
      copy.children[Math.min(number, lines.length) - 1].scrollIntoView({ block: "center" });
    },
  };
}
