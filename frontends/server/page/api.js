// Calls to the server. Addresses are relative, so that a proxy may put a prefix before them.
import { askForKey, savedKey } from "./key.js";

export class ApiError extends Error {
  // The status is 0 if the server gave none.
  constructor(message, status = 0, code = null) {
    super(message);
    Object.assign(this, { status, code });
  }
}

const LEAVING_MS = 300;

// Leaving the page also breaks its requests, which is no failure: such a page does not outlast the
// wait.
async function failConnection(what) {
  await new Promise((resolve) => setTimeout(resolve, LEAVING_MS));
  throw new ApiError(`${what} Check that zinc is still running.`);
}

function errorOf(body, status) {
  const said = String(body?.error?.message ?? `the server answered with status ${status}`);
  return new ApiError(said[0]?.toUpperCase() + said.slice(1), status, body?.error?.code);
}

// Asks for the key, and tries again, for as long as the server wants one and the user gives one.
async function call(path, body, { signal, quiet = false } = {}) {
  for (;;) {
    const key = savedKey();
    const headers = key ? { Authorization: `Bearer ${key}` } : {};
    const options = { headers, signal };
    if (body) {
      headers["Content-Type"] = "application/json";
      Object.assign(options, { method: "POST", body: JSON.stringify(body, wellFormed) });
    }
    const response = await fetch(path, options).catch(() => {
      signal?.throwIfAborted();
      return failConnection("The server cannot be reached.");
    });
    if (response.ok) return response;
    if (response.status === 401 && !quiet && (await askForKey(Boolean(key)))) continue;
    throw errorOf(await response.json().catch(() => null), response.status);
  }
}

// Half of a surrogate pair, which deleting part of an emoji can leave, is not valid in a request.
const wellFormed = (_, value) => (typeof value === "string" ? value.toWellFormed() : value);

// A GET, or with a body a POST. A `quiet` request never asks for the key.
export async function request(path, body, options) {
  return (await call(path, body, options)).json();
}

// "ok", "loading", "draining", "failed" or "unreachable".
export async function serverStatus() {
  try {
    return (await (await fetch("health")).json()).status ?? "unreachable";
  } catch {
    return "unreachable";
  }
}

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    yield* lines;
  }
}

// Yields a chat completion's chunks. A stream that ends before its [DONE] is an error.
export async function* streamChat(body, signal) {
  const streamed = { ...body, stream: true, stream_options: { include_usage: true } };
  for await (const line of linesOf(await call("v1/chat/completions", streamed, { signal }))) {
    if (!line.startsWith("data:")) continue;
    const data = line.slice("data:".length).trim();
    if (data === "[DONE]") return;
    const chunk = JSON.parse(data);
    if (chunk.error) throw errorOf(chunk, 500);
    yield chunk;
  }
  signal.throwIfAborted();
  await failConnection("The connection to the server was lost.");
}
