// Signing in. The address that was wanted is kept, so a link to a request opens it afterwards.

import { post, setToken } from "../api.js";
import { h } from "../dom.js";
import { problem, prose } from "../parts.js";

const WANTED = "vaultsudo-wanted";

/** @type {unknown} */
let fault;

/** Returns whether the address was a sign-in link. */
export async function redeemLink() {
  const code = /^#\/login\/(.*)/.exec(location.hash)?.[1];
  if (code === undefined) return false;
  // The code must not stay in the address bar.
  history.replaceState(null, "", `/${localStorage.getItem(WANTED) ?? "#/"}`);
  try {
    const { token } = await post("/login", { code });
    localStorage.removeItem(WANTED);
    fault = undefined;
    setToken(token);
  } catch (error) {
    fault = error;
  }
  return true;
}

export function signIn() {
  if (location.hash.startsWith("#/requests/")) localStorage.setItem(WANTED, location.hash);
  const command = `vaultsudo web link${location.protocol === "https:" ? " --remote" : ""}`;
  return h("main", "gate", h("div", "card",
    h("img", { src: "/icon.svg", alt: "" }),
    h("h1", {}, "Sign in to VaultSudo"),
    h("p", "lead", prose("Open the link that `vaultsudo web` printed. Each works once, and this prints another:")),
    h("pre", "command", command),
    fault !== undefined && problem(fault)));
}
