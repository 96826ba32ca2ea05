// Questions and notices for the user.
import { $, el, tool } from "./dom.js";

// Resolves to whether the user agreed. `body` is the elements under the title.
export function ask({ title, body, action, danger = false }) {
  const cancel = { type: "button", class: "outlined", onclick: () => dialog.close() };
  const buttons = el(
    "div",
    { class: "buttons" },
    el("button", cancel, "Cancel"),
    el("button", { class: danger ? "primary danger" : "primary", value: "yes" }, action),
  );
  const dialog = el(
    "dialog",
    { "aria-label": title },
    el("form", { method: "dialog" }, el("h2", {}, title), ...body, buttons),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    }),
  );
}

const notices = new Map();

// A notice stays until it is dismissed, or replaced by another on its topic.
export function notify(text, topic = text) {
  if (notices.get(topic)?.textContent === text) return;
  dismiss(topic);
  const close = tool("close", "Dismiss", () => dismiss(topic));
  notices.set(topic, el("div", { class: "notice" }, el("span", {}, text), close));
  $("notices").append(notices.get(topic));
}

export function dismiss(topic) {
  notices.get(topic)?.remove();
  notices.delete(topic);
}

// For screen readers only.
export function announce(text) {
  $("announcer").replaceChildren(el("p", {}, text));
}
