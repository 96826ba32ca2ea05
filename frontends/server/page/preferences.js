// What the user has chosen, for all conversations. A record that cannot be read is left as it is.
import { notify } from "./dialogs.js";
import { lasting, parseJson } from "./storage.js";

const NAME = "zinc.preferences";
const DEFAULTS = {
  version: 1,
  theme: "system",
  thinking: true,
  system: "",
  model: "",
  sampling: {},
};

export const preferences = { ...DEFAULTS };
export const events = new EventTarget(); // "change", by this tab or another

// Null if the record is damaged or of another version.
function stored() {
  const record = parseJson(lasting.get(NAME) ?? JSON.stringify(DEFAULTS));
  if (record?.version !== DEFAULTS.version) return null;
  const all = { ...DEFAULTS, ...record };
  const fits = (key) => all[key] !== null && typeof all[key] === typeof DEFAULTS[key];
  return Object.keys(DEFAULTS).every(fits) ? all : null;
}

function adopt(values) {
  Object.assign(preferences, values);
  document.documentElement.dataset.theme = preferences.theme;
  events.dispatchEvent(new Event("change"));
}

export function prefer(changes) {
  const record = stored();
  if (!record || !lasting.set(NAME, JSON.stringify({ ...record, ...changes }))) {
    const why = record
      ? "the browser's storage is full or turned off"
      : "the saved ones are damaged or from a newer zinc";
    notify(`These settings last only until the page is closed: ${why}.`, "preferences");
  }
  adopt(changes);
}

adopt(stored());
addEventListener("storage", ({ key }) => key === NAME && adopt(stored()));
