// The list of saved conversations, and what can be done to each.
import { ask } from "./dialogs.js";
import { $, el, makeMenu, tool } from "./dom.js";
import { icon } from "./icons.js";
import * as store from "./store.js";
import { exportJson, exportMarkdown, importJson } from "./transfer.js";

const DAY_MS = 86400000;
const PERIODS = [
  ["Today", 0],
  ["Yesterday", 1],
  ["Previous 7 days", 7],
  ["Earlier", Infinity],
];

const narrow = matchMedia("(max-width: 800px)"); // as in layout.css
let drawn = "";

const titleOf = (entry) => entry.flaw ?? (entry.conversation.title.trim() || "Conversation");

// On a narrow screen the list is a drawer over the page.
function setOpen(isOpen) {
  const hadFocus = $("sidebar").contains(document.activeElement);
  document.body.dataset.sidebar = isOpen ? "open" : "closed";
  $("toggle-sidebar").setAttribute("aria-expanded", isOpen);
  document.querySelector("main").inert = isOpen && narrow.matches;
  if (isOpen && narrow.matches) $("new-chat").focus();
  if (!isOpen && hadFocus) $("toggle-sidebar").focus();
}

// Returns whether it was open.
export function closeDrawer() {
  const wasOpen = narrow.matches && document.body.dataset.sidebar === "open";
  if (wasOpen) setOpen(false);
  return wasOpen;
}

export function focusSearch() {
  setOpen(true);
  $("search").focus();
}

async function rename(id) {
  const field = el("input", { value: store.find(id).title, required: true, pattern: ".*\\S.*" });
  const body = [el("label", {}, "Title", field)];
  const answer = ask({ title: "Rename the conversation", body, action: "Rename" });
  field.select();
  const conversation = (await answer) && store.find(id);
  if (!conversation) return;
  conversation.title = field.value.trim();
  store.save(conversation);
}

async function confirmDelete(entry, chat) {
  const body = [el("p", {}, `“${titleOf(entry)}” will be gone for good.`)];
  if (await ask({ title: "Delete the conversation?", body, action: "Delete", danger: true }))
    chat.remove(entry.id);
}

function showActions(id, button, chat) {
  const entry = store.list().find((candidate) => candidate.id === id);
  const menu = $("actions");
  const item = (name, label, action) => {
    const onclick = () => {
      menu.hidePopover();
      action();
    };
    return el("button", { onclick }, icon(name), label);
  };
  menu.replaceChildren(
    ...(entry.flaw
      ? []
      : [
          item("pencil", "Rename", () => rename(id)),
          item("download", "Export as Markdown", () => exportMarkdown(entry.conversation)),
        ]),
    item("download", "Export as JSON", () => exportJson(titleOf(entry), [entry])),
    item("trash", "Delete", () => confirmDelete(entry, chat)),
  );
  menu.showPopover();
  const { right, bottom } = button.getBoundingClientRect();
  menu.style.left = `${Math.max(8, right - menu.offsetWidth)}px`;
  menu.style.top = `${Math.min(bottom + 4, innerHeight - menu.offsetHeight - 8)}px`;
}

function periodOf({ conversation }) {
  if (!conversation) return "Cannot be opened";
  const midnight = new Date().setHours(0, 0, 0, 0);
  return PERIODS.find(([, days]) => conversation.updated >= midnight - days * DAY_MS)[0];
}

function matches({ conversation }, words) {
  if (!words.length) return true;
  if (!conversation) return false;
  const textsOf = ({ content, files }) => [content, ...(files ?? []).map((file) => file.name)];
  const texts = [conversation.title, ...conversation.messages.flatMap(textsOf)];
  const all = texts.join("\n").toLowerCase();
  return words.every((word) => all.includes(word));
}

function row({ id, title, canOpen, isOpen, unsaved }, chat) {
  const link = { id: `open-${id}`, href: `#${id}`, title, "aria-current": isOpen && "page" };
  // The browser reports a new address late, after keys that were meant for this conversation.
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    chat.show(id);
  };
  const actions = (event) => showActions(id, event.currentTarget, chat);
  return el(
    "div",
    { class: "entry" },
    canOpen ? el("a", { ...link, onclick }, title) : el("span", {}, title),
    unsaved && el("small", { class: "wrong" }, "Not saved"),
    tool("more", `Actions for ${title}`, actions, { id: `actions-${id}` }),
  );
}

export function drawSidebar(chat) {
  const words = $("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const rows = store
    .list()
    .filter((entry) => matches(entry, words))
    .map((entry) => ({
      id: entry.id,
      title: titleOf(entry),
      period: periodOf(entry),
      canOpen: !entry.flaw,
      isOpen: entry.id === chat.conversation.id,
      unsaved: entry.unsaved,
    }));
  const nothing = words.length ? "Nothing matches." : "No conversations yet.";
  const picture = JSON.stringify([rows, nothing]);
  if (picture === drawn) return;
  drawn = picture;
  const focused = $("conversations").querySelector(":focus")?.id;
  $("conversations").replaceChildren(
    ...rows.flatMap((r, i) => [
      ...(r.period === rows[i - 1]?.period ? [] : [el("h2", {}, r.period)]),
      row(r, chat),
    ]),
  );
  if (!rows.length) $("conversations").append(el("p", { class: "hint" }, nothing));
  if (focused) ($(focused) ?? $("new-chat")).focus();
}

export function startSidebar(chat) {
  makeMenu($("actions"));
  setOpen(!narrow.matches);
  narrow.addEventListener("change", () => setOpen(!narrow.matches));
  $("toggle-sidebar").addEventListener("click", () =>
    setOpen(document.body.dataset.sidebar !== "open"),
  );
  $("scrim").addEventListener("click", closeDrawer);
  $("search").addEventListener("input", () => drawSidebar(chat));
  $("new-chat").addEventListener("click", () => chat.show(null));
  $("export-all").addEventListener("click", () => exportJson("zinc conversations", store.list()));
  $("import").addEventListener("click", () => $("import-file").click());
  $("import-file").addEventListener("change", async ({ target }) => {
    if (target.files.length) await importJson(target.files[0]);
    target.value = "";
    closeDrawer();
  });
}
