// Saved conversations: one record each in localStorage, so that tabs meet only over the same one.
import { flawOf, newId } from "./conversation.js";
import { dismiss, notify } from "./dialogs.js";
import { lasting, parseJson } from "./storage.js";

const PREFIX = "zinc.conversation.";

// By id: { id, text, conversation } or, for a record that cannot be opened, { id, text, flaw }.
// `text` is the record as this tab last saw it, and `unsaved` marks changes that found no room.
const entries = new Map();
const held = new Set();

// "list": some entry changed. "elsewhere": another tab changed the one whose id is `detail`.
export const events = new EventTarget();
const emit = (type, detail) => events.dispatchEvent(new CustomEvent(type, { detail }));

function read(id) {
  const text = lasting.get(PREFIX + id);
  if (text === null) return entries.delete(id);
  const conversation = parseJson(text);
  const flaw = flawOf(conversation);
  if (flaw) return entries.set(id, { id, text, flaw });
  conversation.id = id;
  return entries.set(id, { id, text, conversation });
}

export const find = (id) => entries.get(id)?.conversation;
export const hasUnsaved = () => [...entries.values()].some((entry) => entry.unsaved);

// The latest first, and those that cannot be opened last.
export function list() {
  const time = (entry) => entry.conversation?.updated ?? 0;
  return [...entries.values()].sort((a, b) => time(b) - time(a));
}

// While it is held, a conversation is not replaced by another tab's. Saving settles the difference.
export const hold = (conversation) => held.add(conversation);
export const release = (conversation) => held.delete(conversation);

// Another tab has written the record since this one read it. Its new title is taken over; after any
// other change the record is left to it, and this tab's conversation becomes a copy.
function reconcile(conversation, seenText, storedText) {
  const [seen, stored] = [seenText, storedText].map(parseJson);
  const substance = ({ messages, system }) => JSON.stringify([messages, system]);
  if (seen && !flawOf(stored) && substance(seen) === substance(stored)) {
    if (conversation.title === seen.title) conversation.title = stored.title;
    return;
  }
  read(conversation.id);
  notify(`Another tab changed “${conversation.title}”, so this tab's version was saved as a copy.`);
  conversation.id = newId();
  conversation.title += " (copy)";
}

function write(conversation) {
  const seen = entries.get(conversation.id)?.text ?? null;
  const stored = lasting.get(PREFIX + conversation.id);
  if (stored !== null && stored !== seen) reconcile(conversation, seen, stored);
  const { id } = conversation;
  const text = JSON.stringify(conversation);
  const unsaved = !lasting.set(PREFIX + id, text);
  entries.set(id, { id, conversation, unsaved, text: unsaved ? lasting.get(PREFIX + id) : text });
}

function report() {
  if (hasUnsaved()) {
    notify(
      "The browser's storage is full or turned off, so the latest changes are not saved. " +
        "Export your conversations, then delete some to make room.",
      "full",
    );
  } else {
    dismiss("full");
  }
  emit("list");
}

// This may give the conversation a new id.
export function save(...conversations) {
  conversations.forEach(write);
  report();
}

export function remove(id) {
  lasting.remove(PREFIX + id);
  entries.delete(id);
  save(
    ...list()
      .filter((entry) => entry.unsaved)
      .map((entry) => entry.conversation),
  );
}

function follow(id) {
  if (entries.get(id)?.unsaved || held.has(find(id))) return;
  read(id);
  emit("elsewhere", id);
  emit("list");
}

export function start() {
  for (const key of lasting.keys()) if (key.startsWith(PREFIX)) read(key.slice(PREFIX.length));
  addEventListener("storage", ({ key }) => {
    if (key === null) [...entries.keys()].forEach(follow);
    else if (key.startsWith(PREFIX)) follow(key.slice(PREFIX.length));
  });
}
