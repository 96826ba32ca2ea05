// The settings dialog. A change takes effect at once, so closing it in any way loses nothing.
import { $, el } from "./dom.js";
import { prefer, preferences } from "./preferences.js";

// By the request's field.
const SAMPLING = {
  temperature: ["Temperature", { min: 0, max: 2, step: "any" }],
  top_p: ["Top P", { min: 0, max: 1, step: "any" }],
  top_k: ["Top K", { min: 0, max: 2 ** 24 }],
  min_p: ["Min P", { min: 0, max: 1, step: "any" }],
  repeat_penalty: ["Repeat penalty", { min: 0.01, max: 100, step: "any" }],
  presence_penalty: ["Presence penalty", { min: -2, max: 2, step: "any" }],
  max_tokens: ["Max tokens", { min: 1, max: 2 ** 31 - 1 }],
  seed: ["Seed", { min: 0, max: 2 ** 32 - 1 }],
};

// `system` has get() and set(text), for the open conversation's system prompt.
export function startSettings(system) {
  const { elements } = $("settings").querySelector("form");
  const inputs = Object.entries(SAMPLING).map(([name, [label, limits]]) => {
    const input = el("input", { type: "number", name, placeholder: "Default", ...limits });
    $("sampling").append(el("label", {}, label, input));
    return input;
  });
  const saveSampling = () => {
    const given = inputs.filter((input) => input.value && input.validity.valid);
    prefer({ sampling: Object.fromEntries(given.map((i) => [i.name, i.valueAsNumber])) });
  };
  $("sampling").addEventListener("input", saveSampling);
  $("clear-sampling").addEventListener("click", () => {
    for (const input of inputs) input.value = "";
    saveSampling();
  });
  elements.theme.addEventListener("change", () => prefer({ theme: elements.theme.value }));
  elements.system.addEventListener("input", () => {
    system.set(elements.system.value);
    prefer({ system: elements.system.value });
  });
  $("open-settings").addEventListener("click", () => {
    elements.system.value = system.get();
    elements.theme.value = preferences.theme;
    for (const input of inputs) input.value = preferences.sampling[input.name] ?? "";
    $("settings").showModal();
  });
}
