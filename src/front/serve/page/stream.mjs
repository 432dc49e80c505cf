// Reads the server's stream of every team and the inbox.

import { call, request } from "./api.mjs";

/** The server sends a pulse every 2 s. A connection that has died need not close. */
export const SILENCE_MS = 5000;
const OTHER_CONNECTIONS = 5;

/** EventSource cannot send a token, so the stream is read by hand. */
async function* eventsOf(response, onBytes) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done;) {
    onBytes();
    const blocks = (rest + chunk.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const field = (name) =>
        block
          .split("\n")
          .find((line) => line.startsWith(`${name}:`))
          ?.slice(name.length + 1)
          .trim();
      if (field("event")) yield [field("event"), JSON.parse(field("data"))];
    }
  }
}

/** The browser's idle connections have probably died too, and each would hold up a request until that gave up. */
function dropIdleConnections() {
  for (let left = OTHER_CONNECTIONS; left > 0; left--) call("GET", "health", { limitMs: 2000 }).catch(() => {});
}

/** Gives `show` the whole overview at each pulse. Returns, once the stream is over, the reason. */
export async function readOverviews(signal, show) {
  const silence = new AbortController();
  let timer;
  const restartTimer = () => {
    clearTimeout(timer);
    timer = setTimeout(() => silence.abort(), SILENCE_MS);
  };
  restartTimer();
  try {
    const response = await request("events", { signal: AbortSignal.any([signal, silence.signal]) });
    const parts = {};
    for await (const [event, data] of eventsOf(response, restartTimer)) {
      parts[event] = data;
      if (event !== "pulse" || signal.aborted) continue;
      show({ teams: parts.teams.teams, items: parts.inbox.items, errors: parts.inbox.errors, ...data });
    }
    return "The server has stopped.";
  } catch (error) {
    if (!silence.signal.aborted) return error.status ? error.message : "The server cannot be reached.";
    dropIdleConnections();
    return "The server has gone silent.";
  } finally {
    clearTimeout(timer);
  }
}
