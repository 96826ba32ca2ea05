// The model picker, and the server's state beside it.
import { request, serverStatus } from "./api.js";
import { $, el, formatCount, makeMenu, setText } from "./dom.js";
import { icon } from "./icons.js";
import { prefer, preferences, events as preferenceEvents } from "./preferences.js";

const POLL_MS = 1500; // only while the server is not ready
const STATES = {
  ok: "Ready",
  loading: "Loading the model…",
  draining: "Shutting down",
  failed: "The device failed",
  unreachable: "No connection",
  locked: "Needs an API key",
};

let rows = [];
let poll;

export const events = new EventTarget(); // "change": chosenModel() may give something else

// The row of /v1/models that the next request is for. Undefined until the server has listed them.
export function chosenModel() {
  return (
    rows.find((row) => row.id === preferences.model) ?? rows.find((row) => row.active) ?? rows[0]
  );
}

export const canSwitchThinking = (row) => Boolean(row) && row.supports_thinking_toggle !== false;

const nameOf = (row) => row.display_name ?? row.id;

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

function draw() {
  const chosen = chosenModel();
  const hadFocus = $("models").contains(document.activeElement);
  setText($("model-name"), chosen ? nameOf(chosen) : "No model");
  $("models").replaceChildren(...rows.map(item));
  if (!chosen) $("models").append(el("p", { class: "hint" }, "The server has listed no models."));
  if (hadFocus) $("models").querySelector("[aria-current=true]")?.focus();
  events.dispatchEvent(new Event("change"));
}

async function list(quiet) {
  const { data } = await request("v1/models", null, { quiet });
  const installed = data.filter((row) => row.installed !== false);
  if (JSON.stringify(installed) === JSON.stringify(rows)) return;
  rows = installed;
  draw();
}

// A `quiet` refresh never asks for the API key.
export async function refreshModels({ quiet = true } = {}) {
  let state = await serverStatus();
  await list(quiet).catch((error) => {
    if (error.status === 401) state = "locked";
  });
  $("server-state").dataset.state = state;
  setText($("server-state"), STATES[state] ?? state);
  clearTimeout(poll);
  if (state !== "ok" && state !== "locked") poll = setTimeout(refreshModels, POLL_MS);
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
