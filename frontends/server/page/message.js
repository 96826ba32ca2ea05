// The views of single messages. Each has an `element`, and an `update` that catches up with its
// message. `chat` is what app.js gives the thread: the open conversation and the actions on it.
import { copy } from "./clipboard.js";
import { isEmpty, versionsOf } from "./conversation.js";
import { el, fitHeight, formatCount, isSendKey, setText, tool } from "./dom.js";
import { draftOf, dropDraft, keepDraft } from "./drafts.js";
import { icon } from "./icons.js";
import { MarkdownView } from "./markdown-view.js";
import { replyUnderWay } from "./reply.js";

const ENDINGS = new Map([
  ["cancelled", "Stopped"],
  ["length", "Cut off at the token limit or the end of the context"],
  [undefined, "Unfinished"],
]);

// The class "alters" marks the buttons that are off while a reply is being written.
const ALTERS = { class: "tool alters" };

const copyTool = (message) => tool("copy", "Copy", (e) => copy(message.content, e.currentTarget));

function versionSwitch(message, chat) {
  const versions = versionsOf(chat.conversation, message);
  if (versions.length < 2) return null;
  const at = versions.indexOf(message);
  const step = (name, label, other) =>
    tool(name, label, () => chat.showVersion(other), other ? ALTERS : { disabled: true });
  return el(
    "span",
    { class: "versions" },
    step("left", "Previous version", versions[at - 1]),
    `${at + 1} / ${versions.length}`,
    step("right", "Next version", versions[at + 1]),
  );
}

function editor(message, chat, draftName, close) {
  const field = el("textarea", { rows: 1, "aria-label": "Edit the message", dir: "auto" });
  field.value = draftOf(draftName) ?? message.content;
  const leave = () => {
    dropDraft(draftName);
    close();
  };
  const onsubmit = (event) => {
    event.preventDefault();
    if (!field.value.trim() || replyUnderWay(chat.conversation)) return;
    leave();
    chat.send(field.value, message.parent);
  };
  field.addEventListener("input", () => {
    keepDraft(draftName, field.value);
    fitHeight(field);
  });
  field.addEventListener("keydown", (event) => {
    if (isSendKey(event)) onsubmit(event);
    else if (event.key === "Escape" && field.value === message.content) leave();
  });
  requestAnimationFrame(() => fitHeight(field));
  return el(
    "form",
    { class: "editor", onsubmit },
    field,
    el(
      "div",
      { class: "buttons" },
      el("button", { type: "button", class: "outlined", onclick: leave }, "Cancel"),
      el("button", { class: "primary alters" }, "Save and send"),
    ),
  );
}

function userView(message, chat) {
  const draftName = `${chat.conversation.id}.${chat.conversation.messages.indexOf(message)}`;
  const edit = () => {
    element.replaceChildren(
      editor(message, chat, draftName, () => {
        element.replaceChildren(...parts);
        editTool.focus();
      }),
    );
    element.querySelector("textarea").focus();
  };
  const editTool = tool("pencil", "Edit", edit, ALTERS);
  const parts = [
    el("div", { class: "bubble", dir: "auto" }, message.content),
    el("footer", {}, versionSwitch(message, chat), copyTool(message), editTool),
  ];
  const element = el("article", { class: "user", "aria-label": "You" }, ...parts);
  if (draftOf(draftName) !== null) edit();
  return { element, update() {} };
}

// Folded reasoning is not drawn at all.
function reasoningView(message) {
  const text = new MarkdownView();
  const label = el("span");
  const draw = () => element.open && text.show(message.reasoning_content);
  const element = el(
    "details",
    { class: "reasoning", ontoggle: draw },
    el("summary", {}, icon("bulb"), label, icon("down")),
    text.element,
  );
  const update = (isLive) => {
    element.hidden = !message.reasoning_content?.trim();
    if (element.hidden) return;
    const isThinking = isLive && !message.content;
    const seconds = Math.max(1, Math.round(message.reasoning_seconds ?? 0));
    element.classList.toggle("busy", isThinking);
    setText(label, isThinking ? "Thinking…" : `Thought for ${seconds} s`);
    draw();
  };
  return { element, update };
}

function factsOf(message, isLive) {
  const { tokens, tokens_per_second: rate } = message;
  return [
    !isLive && ENDINGS.get(message.finish),
    rate > 0 && `${rate.toFixed(rate < 100 ? 1 : 0)} tok/s`,
    tokens > 0 && `${formatCount(tokens)} ${tokens === 1 ? "token" : "tokens"}`,
    !isLive && message.model,
  ]
    .filter(Boolean)
    .join(" · ");
}

function assistantView(message, chat) {
  const again = () => chat.regenerate(message);
  const reasoning = reasoningView(message);
  const text = new MarkdownView();
  const waiting = el("div", {
    class: "waiting",
    role: "img",
    "aria-label": "Waiting for the model",
  });
  const cause = el("p");
  const failure = el(
    "div",
    { class: "failure" },
    cause,
    el("button", { class: "outlined alters", onclick: again }, icon("redo"), "Retry"),
  );
  const facts = el("span", { class: "facts" });
  const element = el(
    "article",
    { class: "assistant", "aria-label": "Assistant" },
    reasoning.element,
    text.element,
    waiting,
    failure,
    el(
      "footer",
      {},
      versionSwitch(message, chat),
      copyTool(message),
      tool("redo", "Regenerate", again, ALTERS),
      facts,
    ),
  );
  text.element.classList.add("answer");
  const update = () => {
    const isLive = replyUnderWay(chat.conversation) === message;
    element.setAttribute("aria-busy", isLive);
    reasoning.update(isLive);
    text.show(message.content);
    waiting.hidden = !(isLive && isEmpty(message));
    failure.hidden = !message.error;
    setText(cause, message.error ?? "");
    setText(facts, factsOf(message, isLive));
  };
  return { element, update };
}

export const messageView = (message, chat) =>
  (message.role === "user" ? userView : assistantView)(message, chat);
