// The API client. Authenticates with the token from the login URL.

/** @import { LiveEvent } from "./types.js" */

const MAX_BACKOFF_MS = 5000;

export class HttpError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Moves the token from the URL fragment to `localStorage`. Returns false if the fragment has no token. */
export function storeTokenFromUrl() {
  const token = location.hash.match(/^#token=(\w+)/)?.[1];
  if (!token) return false;
  localStorage.setItem("token", token);
  history.replaceState(null, "", "#/");
  return true;
}

/** @param {string} path @param {RequestInit} [options] */
export async function sendRequest(path, options = {}) {
  const headers = { ...options.headers, authorization: `Bearer ${localStorage.getItem("token")}` };
  const response = await fetch(`api/${path}`, { ...options, headers }).catch(() => {
    throw new Error("threadcrew is not responding. Try again once it is back.");
  });
  if (!response.ok) throw new HttpError(response.status, await response.text());
  return response;
}

/** @template T @param {string} path @returns {Promise<T>} */
export async function getJson(path) {
  return (await sendRequest(path)).json();
}

/** @template T @param {string} path @param {object} body @returns {Promise<T>} */
export async function postJson(path, body) {
  const headers = { "content-type": "application/json" };
  return (await sendRequest(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/**
 * Streams server-sent events and reconnects with exponential backoff. Returns only on a 401 response.
 * Parses the stream itself, because `EventSource` cannot send an `Authorization` header.
 * @param {(connected: boolean) => void} onConnectionChange
 * @param {(event: LiveEvent) => void} onEvent
 */
export async function subscribeToEvents(onConnectionChange, onEvent) {
  for (let backoffMs = 250; ; backoffMs = Math.min(backoffMs * 2, MAX_BACKOFF_MS)) {
    try {
      const { body } = await sendRequest("events");
      onConnectionChange(true);
      backoffMs = 250;
      if (body) await readEvents(body.pipeThrough(new TextDecoderStream()).getReader(), onEvent);
    } catch (error) {
      if (error instanceof HttpError && error.status === 401) return;
    }
    onConnectionChange(false);
    await new Promise((resolve) => setTimeout(resolve, backoffMs));
  }
}

/** @param {ReadableStreamDefaultReader<string>} reader @param {(event: LiveEvent) => void} onEvent */
async function readEvents(reader, onEvent) {
  let buffer = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const blocks = (buffer + chunk.value).split("\n\n");
    buffer = blocks.pop() ?? "";
    for (const block of blocks) {
      const [, kind, data] = block.match(/^event: (\w+)\ndata: (.*)$/s) ?? [];
      // In a microtask, an exception in `onEvent` is reported by the browser and does not end the stream.
      if (data) queueMicrotask(() => onEvent(/** @type {LiveEvent} */ ({ kind, data: JSON.parse(data) })));
    }
  }
}
