// Asks before a change, makes it, and shows a refusal in the same place.

import { ApiError } from "./api.js";
import { byId } from "./dom.js";

const dialog = byId("confirm");
const proceed = byId("proceed");
byId("cancel").onclick = () => dialog.close();

export function confirmChange({ question, consequence, verb, change }) {
  byId("question").textContent = question;
  byId("consequence").textContent = consequence;
  byId("failure").textContent = "";
  proceed.textContent = verb;
  proceed.ariaDisabled = "false";
  const attempt = async () => {
    if (proceed.ariaDisabled === "true") return;
    proceed.ariaDisabled = "true";
    const failure = await change().then(() => "", explain);
    if (proceed.onclick !== attempt) return; // The dialog has gone on to another question.
    proceed.ariaDisabled = "false";
    byId("failure").textContent = failure;
    if (!failure) dialog.close();
    else if (!dialog.open) dialog.showModal();
  };
  proceed.onclick = attempt;
  dialog.showModal();
}

function explain(error) {
  if (error instanceof ApiError) return error.message;
  return "The daemon did not answer, so the change may or may not have been made.";
}
