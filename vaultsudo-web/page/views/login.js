// Signing in. The address that was wanted is kept, so a link to a request opens it afterwards.

import { post, setToken } from "../api.js";
import { fill, h } from "../dom.js";
import { icon } from "../icons.js";
import { button, problem, prose } from "../parts.js";
import { signInByPasskey } from "../passkeys.js";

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

export function passkeyButton() {
  const said = h("div", { "aria-live": "polite" });
  const act = () => signInByPasskey().then(
    () => localStorage.removeItem(WANTED),
    (error) => fill(said, problem(error)));
  return h("div", "passkey", button([icon("shield"), "Sign in with a passkey"], "approve", act), said);
}

export function signIn() {
  if (location.hash.startsWith("#/requests/")) localStorage.setItem(WANTED, location.hash);
  const command = `vaultsudo web link${location.protocol === "https:" ? " --remote" : ""}`;
  return h("main", "gate", h("div", "card",
    h("img", { src: "/icon.svg", alt: "" }),
    h("h1", {}, "Sign in to VaultSudo"),
    passkeyButton(),
    h("p", "lead", prose("Or open the link that `vaultsudo web` printed. Each works once, and this prints another:")),
    h("pre", "command", command),
    fault !== undefined && problem(fault)));
}
