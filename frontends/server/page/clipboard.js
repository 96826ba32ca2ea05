// Copying text to the clipboard.
import { notify } from "./dialogs.js";
import { el } from "./dom.js";
import { icon } from "./icons.js";

const CONFIRMATION_MS = 1500;

// navigator.clipboard exists only on secure origins, which a server on the local network is not.
function copyBySelecting(text) {
  const focused = document.activeElement;
  const holder = el("textarea", { class: "unseen", readonly: true }, text);
  document.body.append(holder);
  holder.select();
  const copied = document.execCommand("copy");
  holder.remove();
  focused?.focus({ preventScroll: true });
  return copied;
}

// Copies the text, and shows a tick on the button for a moment.
export async function copy(text, button) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    if (!copyBySelecting(text)) {
      notify("The browser refused to copy. Select the text and copy it yourself.");
      return;
    }
  }
  button.querySelector(".icon").replaceWith(icon("check"));
  setTimeout(() => button.querySelector(".icon").replaceWith(icon("copy")), CONFIRMATION_MS);
}
