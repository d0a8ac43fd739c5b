// Saving a report on a session or a period.

import { call } from "../api.js";
import { h } from "../dom.js";
import { ask, button, problem } from "../parts.js";

/** How long a browser has to take a file that it was offered. */
const OFFER_MS = 60_000;

/**
 * A button that offers both formats.
 * @param {() => { session?: string, since?: string }} selected
 */
export const report = (selected) => button("Report", "", () => {
  const { session, since } = selected();
  const whose = session ? `session ${session}` : "all sessions";
  const when = since ? `, since ${new Date(since).toLocaleString()}` : "";
  const params = { ...(session && { session }), ...(since && { since }) };
  ask("Save a report", h("div", "stack",
    h("p", {}, `The decisions, approvers, grants, violations, risk and cost of ${whose}${when}.`),
    h("div", "tools", ["pdf", "csv"].map((format) =>
      button(`Save as ${format.toUpperCase()}`, "", () => save({ ...params, format }))))));
});

/** @param {Record<string, string>} params */
async function save(params) {
  const response = await call(`/report?${new URLSearchParams(params)}`, {});
  // A plain link could not carry the token.
  const href = URL.createObjectURL(await response.blob());
  const name = ["vaultsudo", params.session, new Date().toISOString().slice(0, 10)].filter(Boolean).join("-");
  h("a", { href, download: `${name}.${params.format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), OFFER_MS);
  if (response.headers.get("vaultsudo-chain") !== "verified") {
    ask("Do not rely on this report", problem("The chain does not verify, or could not all be read. The report says why."));
  }
}
