// Changes: the question before one, and the report after it.

import { change } from "./api.js";
import { plain } from "./dom.js";
import { count, sentence } from "./format.js";

const TOAST_TIME = 8000;
const DONE = { retry: "Retried", cancel: "Cancelled", remove: "Removed" };
const $ = (selector) => document.querySelector(selector);
let fading;

function toast(message, { failed = false, stays = false } = {}) {
  $("#toast").textContent = plain(message);
  $("#toast").className = failed ? "failed" : "";
  clearTimeout(fading);
  if (!stays) fading = setTimeout(() => ($("#toast").textContent = ""), failed ? 2 * TOAST_TIME : TOAST_TIME);
}

function confirmed({ question, detail, verb }, isHarmful) {
  const dialog = $("dialog");
  $("#question").textContent = plain(question);
  $("#detail").textContent = plain(detail);
  $("#yes").textContent = verb;
  $("#yes").className = isHarmful ? "danger" : "primary";
  $("#yes").onclick = () => dialog.close("yes");
  $("#no").onclick = () => dialog.close();
  dialog.returnValue = "";
  dialog.showModal();
  // The event for an earlier question can come after this one has opened.
  return new Promise((resolve) => (dialog.onclose = () => dialog.open || resolve(dialog.returnValue === "yes")));
}

async function send(name, fields, report) {
  toast("Working…", { stays: true });
  try {
    toast(report(await change(name, fields)));
  } catch (refusal) {
    toast(sentence(refusal.message), { failed: true });
  }
  dispatchEvent(new Event("changed"));
}

/** Retries, cancels or removes a selection. `ask` has a `question`, its `detail` and a `verb`. */
export async function manage(name, selection, ask) {
  if (ask && !(await confirmed(ask, name !== "retry"))) return;
  await send(name, selection, ({ count: changed, skipped = [] }) => {
    const others = skipped.length ? ` Skipped: ${skipped[0]}${skipped.length > 1 ? ", and more" : ""}.` : "";
    return `${DONE[name]} ${count(changed, "job")}.${others}`;
  });
}

export const probe = (target) => send("probe", { target }, () => `The next due job probes ${target} now.`);

export const pause = (queue, paused) =>
  send(paused ? "pause" : "resume", { queue }, () => `${paused ? "Paused" : "Resumed"} queue ${queue}.`);
