// Asking the user's model for a rule. Its answer is only ever text in the editor.

import { post } from "../api.js";
import { fill, h } from "../dom.js";
import { capital } from "../format.js";
import { icon } from "../icons.js";
import { problem, prose } from "../parts.js";

/**
 * @param {{ model: string | null, no_model: string | null }} setup
 * @param {(rules: string) => void} take
 */
export function drafter({ model, no_model }, take) {
  if (!model) {
    return h("p", "drafter off", icon("draft"), h("span", {}, "A model can draft rules from plain words. ",
      prose(capital(no_model ?? ""))));
  }
  const wish = h("input", {
    required: true, autocomplete: "off", "aria-label": "What a new rule should do",
    placeholder: matchMedia("(max-width: 720px)").matches
      ? "Describe a rule"
      : "Describe a rule, such as: never let an agent change ~/Documents",
  });
  const send = h("button", {}, icon("draft"), "Draft");
  const idle = `Only this sentence and the rules' grammar go to ${model}.`;
  const [said, fault] = [h("p", { class: "lead", role: "status" }, idle), h("div", "fault")];
  const form = h("form", "drafter", wish, send, said, fault);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (send.ariaBusy === "true") return;
    send.ariaBusy = "true";
    fill(fault);
    fill(said, `Asking ${model}…`);
    try {
      take((await post("/policy/draft", { sentence: wish.value })).text);
      wish.value = "";
      fill(said, "The draft went to the end of the text. A model can be wrong, so read the review before you save.");
    } catch (error) {
      fill(said, idle);
      fill(fault, problem(error));
    }
    send.ariaBusy = "false";
  });
  return form;
}
