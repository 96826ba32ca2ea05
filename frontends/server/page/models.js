// The model picker, and the server's state beside it.
import { request, serverStatus } from "./api.js";
import { $, el, formatCount, makeMenu, setText } from "./dom.js";
import { icon } from "./icons.js";
import { prefer, preferences, events as preferenceEvents } from "./preferences.js";

const POLL_MS = 1500; // only while the server is not ready
const DOWNLOAD_POLL_MS = 500;
const STATES = {
  ok: "Ready",
  empty: "Needs a model",
  loading: "Loading the model…",
  draining: "Shutting down",
  failed: "The device failed",
  unreachable: "No connection",
  locked: "Needs an API key",
};

export let listing = { data: [] }; // all that /v1/models said
let rows = []; // of the models that can answer
let poll;
let nAsked = 0;
let nShown = 0;

// "change": chosenModel() may give something else. "listing": that is new. "manage": the user has
// asked for the dialog of models.
export const events = new EventTarget();

// The row of /v1/models that the next request is for. Undefined until the server has listed them.
export function chosenModel() {
  return (
    rows.find((row) => row.id === preferences.model) ?? rows.find((row) => row.default) ?? rows[0]
  );
}

export const canSwitchThinking = (row) => Boolean(row) && row.supports_thinking_toggle !== false;

export const nameOf = (row) => row.display_name ?? row.id;

function item(row) {
  const isChosen = row === chosenModel();
  const facts = [`${formatCount(row.context_length ?? 0)} tokens of context`];
  if (row.active) facts.push("loaded");
  const onclick = () => {
    $("models").hidePopover();
    prefer({ model: row.id });
  };
  return el(
    "button",
    { "aria-current": String(isChosen), onclick },
    el("span", {}, nameOf(row), el("small", {}, facts.join(" · "))),
    isChosen && icon("check"),
  );
}

function manageItem() {
  const onclick = () => {
    $("models").hidePopover();
    events.dispatchEvent(new Event("manage"));
  };
  return el("button", { class: "manage", onclick }, "Manage models…", icon("download"));
}

function draw() {
  const chosen = chosenModel();
  const hadFocus = $("models").contains(document.activeElement);
  setText($("model-name"), chosen ? nameOf(chosen) : "No model");
  $("models").replaceChildren(...rows.map(item));
  if (!chosen) $("models").append(el("p", { class: "hint" }, "No model is installed."));
  if (listing.supports_model_management) $("models").append(manageItem());
  if (hadFocus) $("models").querySelector("[aria-current=true]")?.focus();
  events.dispatchEvent(new Event("change"));
}

async function list(quiet) {
  const number = ++nAsked;
  const answer = await request("v1/models?all", null, { quiet });
  if (number < nShown) return;
  const usable = answer.data.filter((row) => row.usable !== false);
  const isNew = !nShown || JSON.stringify(usable) !== JSON.stringify(rows);
  [nShown, listing] = [number, answer];
  if (isNew) {
    rows = usable;
    draw();
  }
  events.dispatchEvent(new Event("listing"));
}

function describeDownload({ downloaded_bytes: done, download_total_bytes: total }) {
  return total ? `Downloading, ${Math.floor((100 * done) / total)}%` : "Downloading";
}

// A `quiet` refresh never asks for the API key.
export async function refreshModels({ quiet = true } = {}) {
  let state = await serverStatus();
  await list(quiet).catch((error) => {
    if (error.status === 401) state = "locked";
  });
  const pulled = state === "ok" && listing.data.find((row) => row.downloading);
  if (state === "ok" && nShown && !rows.length) state = "empty";
  $("server-state").dataset.state = pulled ? "loading" : state;
  setText($("server-state"), pulled ? describeDownload(pulled) : (STATES[state] ?? state));
  clearTimeout(poll);
  if (pulled || (state !== "ok" && state !== "locked"))
    poll = setTimeout(refreshModels, pulled ? DOWNLOAD_POLL_MS : POLL_MS);
}

export function startModels() {
  makeMenu($("models"));
  $("model").addEventListener("click", () => {
    $("models").style.setProperty("--left", `${$("model").getBoundingClientRect().left}px`);
    refreshModels({ quiet: false });
  });
  preferenceEvents.addEventListener("change", draw);
  addEventListener("focus", () => refreshModels());
  draw();
  refreshModels({ quiet: false });
}
