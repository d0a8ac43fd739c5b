import { svg } from "./dom.js";

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18z";

/** Strokes on a grid of 24. Those of requests are named after their kinds. */
const PATHS = {
  queue: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  live: "M2 12h4l3-8 6 16 3-8h4",
  sessions: "M3 4h18v16H3zM7 9l3 3-3 3M13 15h4",
  audit: "M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13zM15.5 15.5L21 21",
  usage: "M4 20V12M10 20V4M16 20v-6M22 20H2",
  policy: "M6 3h9l4 4v14H6zM14 3v5h5M9.5 12.5h6M9.5 16.5h6",
  draft: "M10 4l1.8 5.2L17 11l-5.2 1.8L10 18l-1.8-5.2L3 11l5.2-1.8zM19 3v4M17 5h4M18.5 16.5v4M16.5 18.5h4",
  write: "M4 20l1-4L16 5l3 3L8 19zM14 7l3 3",
  delete: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13M10 11v5M14 11v5",
  run: "M5 6l6 6-6 6M13 18h6",
  connect: `${RING}M3 12h18M12 3c-5 5-5 13 0 18 5-5 5-13 0-18z`,
  yes: "M5 12.5l4.5 4.5L19 7.5",
  no: "M6 6l12 12M18 6L6 18",
  warning: "M12 4l9.5 16h-19zM12 10v4.5M12 17.4v.1",
  shield: "M12 3l8 3v6c0 4.5-3.2 7.7-8 9-4.8-1.3-8-4.5-8-9V6zM8.5 12l2.5 2.5 4.5-5",
  clock: `${RING}M12 7v5l3 2`,
  back: "M15 5l-7 7 7 7",
  theme: `${RING}M12 3v18M12 8h8M12 12h9M12 16h8`,
  keys: "M2 6h20v12H2zM6 10h.1M10 10h.1M14 10h.1M18 10h.1M7 14h10",
  out: "M10 4H4v16h6M15 8l4 4-4 4M19 12H9",
};

/** @param {string} name */
export function icon(name) {
  const d = /** @type {Record<string, string>} */ (PATHS)[name] ?? PATHS.run;
  return svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d }));
}
