// The box in which a message is typed, with its switch, meter and buttons.
import { branchOf } from "./conversation.js";
import { $, fitHeight, formatCount, isSendKey, isTouchScreen, setText } from "./dom.js";
import { draftOf, dropDraft, keepDraft } from "./drafts.js";
import { canSwitchThinking, chosenModel } from "./models.js";
import { prefer, preferences } from "./preferences.js";
import { replyUnderWay, stopReply } from "./reply.js";

const prompt = $("prompt");

const draftName = ({ id, messages }) => (messages.length ? id : "new");

function fit() {
  fitHeight(prompt);
  $("send").disabled = !prompt.value.trim();
}

function drawContext(conversation, limit) {
  const used = branchOf(conversation).findLast((message) => message.context_used)?.context_used;
  $("context").hidden = !(used && limit);
  if ($("context").hidden) return;
  const [meter, label] = $("context").children;
  meter.value = used / limit;
  setText(label, `${formatCount(used)} / ${formatCount(limit)} context`);
}

export function drawComposer({ conversation }) {
  const isBusy = Boolean(replyUnderWay(conversation));
  const model = chosenModel();
  if (document.activeElement === $(isBusy ? "send" : "stop")) focusComposer();
  $("send").hidden = isBusy;
  $("stop").hidden = !isBusy;
  $("thinking").hidden = !canSwitchThinking(model);
  $("thinking").setAttribute("aria-checked", preferences.thinking);
  drawContext(conversation, model?.context_length);
}

export function restoreDraft(conversation) {
  prompt.value = draftOf(draftName(conversation)) ?? "";
  fit();
}

// Adds what is typed to the draft of a new conversation, for when its own is gone.
export function rescueDraft() {
  keepDraft("new", [draftOf("new"), prompt.value].filter(Boolean).join("\n\n"));
}

// On a phone the focus would bring up the keyboard, over the reply.
export function focusComposer() {
  if (!isTouchScreen()) prompt.focus();
}

export function startComposer(chat) {
  const submit = (event) => {
    event.preventDefault();
    const text = prompt.value;
    if (!text.trim() || replyUnderWay(chat.conversation)) return;
    dropDraft(draftName(chat.conversation));
    prompt.value = "";
    focusComposer();
    fit();
    chat.send(text, chat.conversation.current);
  };
  $("composer").addEventListener("submit", submit);
  prompt.addEventListener("keydown", (event) => isSendKey(event) && submit(event));
  prompt.addEventListener("input", () => {
    keepDraft(draftName(chat.conversation), prompt.value);
    fit();
  });
  addEventListener("resize", fit);
  $("stop").addEventListener("click", () => stopReply(chat.conversation));
  $("thinking").addEventListener("click", () => prefer({ thinking: !preferences.thinking }));
}
