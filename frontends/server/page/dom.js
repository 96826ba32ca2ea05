// Making elements. Text only ever becomes text nodes: nothing on this page parses HTML.
import { icon } from "./icons.js";

export const $ = (id) => document.getElementById(id);

// An attribute named "on…" is a listener. False and null attributes and children are left out.
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.filter(Boolean));
  return element;
}

// A button that shows only an icon.
export function tool(iconName, label, onclick, attributes = {}) {
  const usual = { type: "button", class: "tool", "aria-label": label, title: label, onclick };
  return el("button", { ...usual, ...attributes }, icon(iconName));
}

// Leaves an equal text alone, and with it the user's selection.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function fitHeight(textarea) {
  textarea.style.height = "auto";
  textarea.style.height = `${textarea.scrollHeight}px`;
}

export const isTouchScreen = () => matchMedia("(pointer: coarse)").matches;

// Enter sends, except where it ends an input method's word or is a phone's only way to a new line.
export function isSendKey(event) {
  if (event.key !== "Enter" || event.isComposing || event.keyCode === 229) return false;
  return event.ctrlKey || event.metaKey || !(event.shiftKey || isTouchScreen());
}

// Focuses a popover's chosen or first button when it opens, and moves with the arrow keys.
export function makeMenu(menu) {
  const items = () => [...menu.querySelectorAll("button:enabled")];
  menu.addEventListener("toggle", ({ newState }) => {
    if (newState === "open") (menu.querySelector("[aria-current=true]") ?? items()[0])?.focus();
  });
  menu.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const all = items();
    all.at((all.indexOf(document.activeElement) + step) % all.length)?.focus();
  });
}

export const formatCount = (number) => number.toLocaleString("en");

// "5.29 GiB", as zinc's commands write it.
export function formatSize(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), units.length - 1);
  return `${(bytes / 1024 ** power).toFixed(power ? 2 : 0)}\u00a0${units[power]}`;
}
