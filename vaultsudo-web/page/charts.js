import { h, svg } from "./dom.js";

/**
 * An element placed or sized by percentages, which the stylesheet reads.
 * @param {string} look
 * @param {string} title
 * @param {Record<string, number>} shares
 */
export function mark(look, title, shares) {
  const made = h("i", { class: look, title: title || undefined });
  for (const [name, share] of Object.entries(shares)) made.style.setProperty(`--${name}`, `${share * 100}%`);
  return made;
}

/**
 * A line through evenly spaced points, from zero.
 * @param {string} label
 * @param {{ value: number, title: string, tone: string }[]} points
 */
export function curve(label, points) {
  const top = 2 * Math.ceil(Math.max(2, ...points.map((it) => it.value)) * 0.55);
  const placed = points.map((it, at) => ({ ...it, x: (at + 1) / points.length, y: it.value / top }));
  const d = `M0 1${placed.map(({ x, y }) => `L${x} ${1 - y}`).join("")}`;
  return h("div", { class: `curve ${points.some((it) => it.value > 0) ? "bad" : "good"}`, role: "img", "aria-label": label },
    h("div", "scale", [top, top / 2, 0].map((it) => h("span", {}, String(it)))),
    h("div", "plot",
      svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" },
        svg("path", { class: "grid", d: "M0 0H1M0 .5H1M0 1H1" }),
        svg("path", { class: "area", d: `${d}V1z` }),
        svg("path", { class: "stroke", d })),
      placed.map(({ x, y, title, tone }) => mark(`dot ${tone}`, title, { x, y }))));
}
