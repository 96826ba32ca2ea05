// Generating replies. One goes on while the user looks at another conversation.
import { request, streamChat } from "./api.js";
import { addMessage, historyOf, isEmpty } from "./conversation.js";
import { canSwitchThinking, chosenModel, listing } from "./models.js";
import { preferences } from "./preferences.js";
import * as store from "./store.js";

const SAVE_MS = 2000; // what a crash can lose; closing or reloading the page loses nothing
const MIN_TIMED_SECONDS = 0.02; // tokens that arrive together say nothing of the speed

const running = new Map(); // by conversation: { message, controller }

// "start", "progress" and "end", each with { conversation, message } as its detail.
export const events = new EventTarget();

// The message that is being written, if there is one.
export const replyUnderWay = (conversation) => running.get(conversation)?.message;

export const stopReply = (conversation) => running.get(conversation)?.controller.abort();

// Stops it, and never saves the conversation again.
export function abandonReply(conversation) {
  stopReply(conversation);
  running.delete(conversation);
}

export function saveReplies() {
  if (running.size) store.save(...running.keys());
}

function explain({ message, status, code }) {
  if (code === "context_length_exceeded") {
    return (
      "This conversation no longer fits in the model's context. Edit a message to shorten " +
      `it, or start a new chat.\n${message}`
    );
  }
  if (code === "service_unavailable" && listing.supports_model_management)
    return "There is no model to answer. Get one from the menu at the top, then retry.";
  if (status === 401) return "The server needs an API key. Retry to enter it.";
  return status === 429 ? `The server is busy. Retry in a moment.\n${message}` : message;
}

function requestFields() {
  const model = chosenModel();
  const fields = { ...preferences.sampling, model: model?.id };
  if (canSwitchThinking(model))
    fields.chat_template_kwargs = { enable_thinking: preferences.thinking };
  return fields;
}

// Returns a function that adds a chunk to the message. Until the server has counted the tokens, the
// speed takes each chunk to be one. The first is left out, since it ends the reading of the prompt.
function collector(message) {
  let first;
  let seconds = 0;
  let deltas = 0;
  return ({ model, choices, usage }) => {
    const { delta, finish_reason: finish } = choices?.[0] ?? {};
    if (delta?.content || delta?.reasoning_content) {
      first ??= performance.now();
      deltas++;
      message.content += delta.content ?? "";
    }
    if (deltas && !usage) seconds = (performance.now() - first) / 1000;
    if (delta?.reasoning_content) {
      message.reasoning_content = (message.reasoning_content ?? "") + delta.reasoning_content;
      message.reasoning_seconds = seconds;
    }
    if (model) message.model = model;
    if (finish) message.finish = finish;
    if (usage)
      Object.assign(message, { tokens: usage.completion_tokens, context_used: usage.total_tokens });
    if (seconds >= MIN_TIMED_SECONDS)
      message.tokens_per_second = ((message.tokens ?? deltas) - 1) / seconds;
  };
}

// A reply that is stopped never gets its usage.
async function countContext(conversation, message, fields) {
  const messages = historyOf(conversation, conversation.messages.indexOf(message));
  const counted = await request("tokenize", { ...fields, messages }, { quiet: true }).catch(
    () => null,
  );
  message.context_used = counted?.count;
}

// Answers the user's message at `parent`, as a new version beside any earlier answers.
export async function startReply(conversation, parent) {
  const last = conversation.messages.at(-1);
  if (last.parent === parent && isEmpty(last)) conversation.messages.pop(); // a failed attempt
  const message = { role: "assistant", parent, content: "" };
  const controller = new AbortController();
  const fields = requestFields();
  const emit = (type) =>
    events.dispatchEvent(new CustomEvent(type, { detail: { conversation, message } }));

  addMessage(conversation, message);
  running.set(conversation, { message, controller });
  store.hold(conversation);
  store.save(conversation);
  emit("start");
  const saver = setInterval(() => running.has(conversation) && store.save(conversation), SAVE_MS);
  try {
    const collect = collector(message);
    const body = { ...fields, messages: historyOf(conversation, parent) };
    for await (const chunk of streamChat(body, controller.signal)) {
      collect(chunk);
      emit("progress");
    }
  } catch (error) {
    if (controller.signal.aborted) message.finish = "cancelled";
    else Object.assign(message, { finish: "error", error: explain(error) });
  }
  clearInterval(saver);
  if (running.delete(conversation)) store.save(conversation);
  store.release(conversation);
  emit("end");

  if (message.finish !== "cancelled" || isEmpty(message)) return;
  await countContext(conversation, message, fields);
  if (store.find(conversation.id) === conversation) store.save(conversation);
  emit("progress");
}
