// The API key: kept for this tab, or on this device if the user asks.
import { ask } from "./dialogs.js";
import { el } from "./dom.js";
import { lasting, thisTab } from "./storage.js";

const NAME = "zinc.key";

let typed = null; // for a browser that stores nothing
let question = null;

export const savedKey = () => typed ?? thisTab.get(NAME) ?? lasting.get(NAME);

async function askOnce(refused) {
  const field = el("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    pattern: "[ -~]+",
    title: "Letters, digits and ASCII punctuation",
  });
  const remember = el("input", { type: "checkbox" });
  const why = refused
    ? "The server refused that key."
    : "It is the server's server.api_key setting.";
  const agreed = await ask({
    title: "This server needs an API key",
    body: [
      el("label", {}, "API key", field),
      el("p", { class: refused ? "hint wrong" : "hint" }, why),
      el("label", { class: "choice" }, remember, "Remember on this device"),
    ],
    action: "Connect",
  });
  if (!agreed) return false;
  typed = field.value.trim();
  for (const store of [lasting, thisTab]) store.remove(NAME);
  (remember.checked ? lasting : thisTab).set(NAME, typed);
  return true;
}

// Resolves to whether a key was given. Requests that fail together share one question.
export function askForKey(refused) {
  question ??= askOnce(refused).finally(() => (question = null));
  return question;
}
