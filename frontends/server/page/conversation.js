// A conversation, as it is stored and exported; docs/chat-page.md describes the format.
//
// The messages form a tree, so editing or regenerating one loses nothing. Each names its parent
// by its index, and `current` is the last message of the branch that is shown.

export const VERSION = 1;
const TITLE_LENGTH = 60;

// crypto.randomUUID exists only on secure origins.
export function newId() {
  const bytes = crypto.getRandomValues(new Uint8Array(8));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

export function newConversation(system) {
  const updated = Date.now();
  return { version: VERSION, id: newId(), title: "", updated, system, current: null, messages: [] };
}

const isText = (value) => typeof value === "string";
const isIndex = (value, limit) => Number.isInteger(value) && value >= 0 && value < limit;
const TEXTS = ["reasoning_content", "model", "finish", "error"];
const NUMBERS = ["tokens", "tokens_per_second", "context_used", "reasoning_seconds"];

const firstFalse = (checks) => Object.keys(checks).find((key) => !checks[key]);

function wrongKeyOf(message, index) {
  return (
    firstFalse({
      role: ["user", "assistant"].includes(message?.role),
      content: isText(message?.content),
      parent: message?.parent === null || isIndex(message?.parent, index),
    }) ??
    TEXTS.find((key) => !isText(message[key] ?? "")) ??
    NUMBERS.find((key) => !Number.isFinite(message[key] ?? 0))
  );
}

// The first field that is missing or wrong, such as "messages[2].role", or undefined.
export function wrongFieldOf(record) {
  const key = firstFalse({
    version: record?.version === VERSION,
    id: isText(record?.id) && /^[\w-]+$/.test(record.id),
    title: isText(record?.title),
    system: isText(record?.system),
    updated: Number.isFinite(record?.updated),
    messages: Array.isArray(record?.messages),
    current: isIndex(record?.current, record?.messages?.length),
  });
  if (key) return key;
  const index = record.messages.findIndex(wrongKeyOf);
  return index < 0 ? undefined : `messages[${index}].${wrongKeyOf(record.messages[index], index)}`;
}

// Why this release cannot open the record, or null if it can.
export function flawOf(record) {
  if (record?.version > VERSION) return "Saved by a newer zinc";
  return wrongFieldOf(record) ? "Damaged conversation" : null;
}

// The messages from the first to the one at `last`.
export function branchOf({ messages, current }, last = current) {
  const branch = [];
  for (let at = last; at !== null; at = messages[at].parent) branch.push(messages[at]);
  return branch.reverse();
}

// Adds the message, and shows its branch.
export function addMessage(conversation, message) {
  conversation.current = conversation.messages.push(message) - 1;
  conversation.updated = Date.now();
  if (conversation.title) return;
  const letters = [...message.content.trim().slice(0, 1000).replace(/\s+/g, " ")];
  const cut = letters.length > TITLE_LENGTH;
  conversation.title = letters.slice(0, TITLE_LENGTH).join("") + (cut ? "…" : "");
}

// The message and its alternatives, oldest first.
export const versionsOf = ({ messages }, { parent }) => messages.filter((m) => m.parent === parent);

// Shows the newest branch that passes through the message.
export function showVersion(conversation, message) {
  const { messages } = conversation;
  const below = new Set([messages.indexOf(message)]);
  messages.forEach(({ parent }, index) => below.has(parent) && below.add(index));
  conversation.current = [...below].at(-1);
}

export const isEmpty = (message) => !message.content && !message.reasoning_content;

// The `messages` of a request, up to the one at `last`.
export function historyOf(conversation, last) {
  const system = conversation.system.trim()
    ? [{ role: "system", content: conversation.system }]
    : [];
  const turns = branchOf(conversation, last).filter((message) => !isEmpty(message));
  return [
    ...system,
    ...turns.map(({ role, content, reasoning_content }) => ({
      role,
      content,
      reasoning_content: reasoning_content || undefined,
    })),
  ];
}
