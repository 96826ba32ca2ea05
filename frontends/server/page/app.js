// Joins the parts: which conversation is open, and what is drawn again when something changes.
import { keepFiles } from "./attachments.js";
import {
  drawComposer,
  focusComposer,
  rescueDraft,
  restoreDraft,
  startComposer,
} from "./composer.js";
import {
  addMessage,
  deleteMessage,
  editMessage,
  newConversation,
  showVersion,
} from "./conversation.js";
import { announce, ask } from "./dialogs.js";
import { $, el } from "./dom.js";
import { dropDraft, hasUnstoredDrafts, shiftEditDrafts } from "./drafts.js";
import { addIcons } from "./icons.js";
import { startLibrary } from "./library.js";
import * as models from "./models.js";
import { preferences } from "./preferences.js";
import * as replies from "./reply.js";
import { startSettings } from "./settings.js";
import { closeDrawer, drawSidebar, focusSearch, startSidebar } from "./sidebar.js";
import * as store from "./store.js";
import {
  clearThread,
  drawProgress,
  drawThread,
  focusVersions,
  goToEnd,
  startThread,
} from "./thread.js";

const addressWith = (hash) => location.pathname + location.search + hash;

// The open conversation, and the actions that the views may take.
const chat = {
  conversation: null,

  // The question has a message's fields, but for its role.
  send(question) {
    addMessage(chat.conversation, { role: "user", ...question });
    replies.startReply(chat.conversation, chat.conversation.current);
  },

  resend(message, content) {
    chat.send({ ...message, content });
  },

  answer(message) {
    replies.startReply(chat.conversation, chat.conversation.messages.indexOf(message));
  },

  continue(message, options) {
    replies.continueReply(chat.conversation, message, options);
  },

  edit(message, content) {
    if (content === message.content) return;
    editMessage(chat.conversation, message, content);
    saveAndDraw();
  },

  async deleteMessage(message) {
    const body = [el("p", {}, "The messages before and after it stay. This cannot be undone.")];
    if (!(await ask({ title: "Delete this message?", body, action: "Delete", danger: true })))
      return;
    const { conversation } = chat;
    const index = conversation.messages.indexOf(message);
    if (index < 0) return; // Another tab has changed the conversation meanwhile.
    if (conversation.messages.length === 1) {
      rescueDraft();
      return chat.remove(conversation.id);
    }
    const { scrollTop } = $("scroller");
    deleteMessage(conversation, message);
    shiftEditDrafts(conversation, index);
    clearThread();
    saveAndDraw();
    $("scroller").scrollTop = scrollTop;
    focusComposer();
  },

  restoreContext(message) {
    delete message.starts_context;
    saveAndDraw();
  },

  regenerate({ parent }) {
    replies.startReply(chat.conversation, parent);
  },

  showVersion(message) {
    showVersion(chat.conversation, message);
    saveAndDraw();
    focusVersions(message);
  },

  // Null shows a new conversation.
  show(id) {
    closeDrawer();
    const hash = id ? `#${id}` : "";
    if (location.hash !== hash) history.pushState(null, "", addressWith(hash));
    open(id);
  },

  remove(id) {
    replies.abandonReply(store.find(id));
    if (id === chat.conversation.id) open(null);
    dropDraft(id);
    keepFiles(id, []);
    store.remove(id);
  },
};

// The address names the open conversation once that is saved, so a reload comes back to it.
function drawPlace() {
  const { id, title, messages } = chat.conversation;
  const hash = messages.length ? `#${id}` : "";
  if (location.hash !== hash) history.replaceState(null, "", addressWith(hash));
  document.title = title ? `${title} · zinc` : "zinc";
  drawSidebar(chat);
}

function draw() {
  drawPlace();
  drawThread(chat);
  drawComposer(chat);
}

function saveAndDraw() {
  store.save(chat.conversation);
  draw();
}

function open(id) {
  chat.conversation = store.find(id) ?? newConversation(preferences.system);
  restoreDraft(chat.conversation);
  focusComposer();
  draw();
  goToEnd();
}

const openFromAddress = () => open(location.hash.slice(1));

function followOtherTab({ detail: id }) {
  if (id !== chat.conversation.id) return;
  if (store.find(id)) {
    chat.conversation = store.find(id);
    draw();
  } else {
    rescueDraft();
    open(null);
  }
}

function onReply(type, action) {
  replies.events.addEventListener(type, ({ detail: { conversation, message } }) => {
    if (conversation === chat.conversation) action(message);
  });
}

function onKey(event) {
  if (event.isComposing || document.querySelector("dialog[open], :popover-open")) return;
  const command = (event.ctrlKey || event.metaKey) && event.key?.toLowerCase();
  if (command === "o" && event.shiftKey) chat.show(null);
  else if (command === "k" && !event.shiftKey) focusSearch();
  else if (event.key === "Escape" && !closeDrawer()) return replies.stopReply(chat.conversation);
  else return;
  event.preventDefault();
}

addIcons(document);
store.start();
startThread();
startComposer(chat);
startSidebar(chat);
startSettings({
  get: () => chat.conversation.system,
  set(text) {
    chat.conversation.system = text;
    if (chat.conversation.messages.length) store.save(chat.conversation);
  },
});
openFromAddress();

store.events.addEventListener("list", drawPlace);
store.events.addEventListener("elsewhere", followOtherTab);
models.events.addEventListener("change", () => drawComposer(chat));
onReply("start", () => {
  focusComposer();
  draw();
  goToEnd();
});
onReply("progress", (message) => {
  drawProgress(message);
  if (message.finish) drawComposer(chat);
});
onReply("end", (message) => {
  draw();
  announce(message.error ?? "The reply has ended.");
});
replies.events.addEventListener("end", () => models.refreshModels());
startLibrary();
models.startModels();

addEventListener("hashchange", openFromAddress);
addEventListener("keydown", onKey);
addEventListener("pagehide", replies.saveReplies);
document.addEventListener("visibilitychange", replies.saveReplies);
addEventListener("beforeunload", (event) => {
  replies.saveReplies();
  if (store.hasUnsaved() || hasUnstoredDrafts()) event.preventDefault();
});
