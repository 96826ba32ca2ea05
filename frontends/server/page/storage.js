// The browser's two stores, which may be full or forbidden. Values are strings.
function wrap(name) {
  const attempt = (action, fallback) => {
    try {
      return action(window[name]);
    } catch {
      return fallback;
    }
  };
  return {
    keys: () => attempt((store) => Object.keys(store), []),
    get: (key) => attempt((store) => store.getItem(key), null),
    // Returns whether there was room. If not, the old value is still there.
    set: (key, value) => attempt((store) => (store.setItem(key, value), true), false),
    remove: (key) => attempt((store) => store.removeItem(key)),
  };
}

export const lasting = wrap("localStorage");
export const thisTab = wrap("sessionStorage");

// Undefined if the text is not JSON.
export function parseJson(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
