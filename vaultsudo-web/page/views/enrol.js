// Where an enrolment link leads. It needs no sign-in.

import { fill, h } from "../dom.js";
import { icon } from "../icons.js";
import { button, facts, problem } from "../parts.js";
import { enrol, invitation } from "../passkeys.js";
import { passkeyButton } from "./login.js";

export const enrolmentCode = () => /^#\/enrol\/(.*)/.exec(location.hash)?.[1];

/** @param {string} code */
export function enrolment(code) {
  const [card, said] = [h("div", "card"), h("div", { "aria-live": "polite" })];
  /**
   * @param {string} title
   * @param {...import("../dom.js").Child} rest
   */
  const show = (title, ...rest) => fill(card, h("img", { src: "/icon.svg", alt: "" }), h("h1", {}, title), ...rest);

  /** @param {{ factor: string, fingerprint: string }} enrolled */
  const finish = ({ factor, fingerprint }) => {
    history.replaceState(null, "", "/#/");
    show("Your passkey is enrolled",
      h("p", "lead", "Tell your administrator its fingerprint, so that they can see that it is the one on record."),
      facts([
        ["Counts as", factor === "hardware" ? "A hardware key" : "A passkey that can be copied"],
        ["Fingerprint", h("code", {}, fingerprint)],
      ]),
      passkeyButton());
  };
  invitation(code).then(
    ({ terms }) => show(`Enrol a passkey for ${terms.approver}`,
      h("p", "lead", "You will approve agents' requests with it. Your device asks twice: to make it, and to try it."),
      button([icon("shield"), "Create a passkey"], "approve", () => {
        fill(said);
        return enrol(code).then(finish, (error) => fill(said, problem(error)));
      }),
      said),
    (error) => show("Enrol a passkey", problem(error)));
  return h("main", "gate", card);
}
