// Keeps `state.overview` true, with one stream for all tabs. A browser allows six connections to a server, so a stream
// for each tab would leave none for sending.
//
// A tab that has heard nothing for a while opens a stream, and passes on what it reads. If two have one, the older tab
// keeps it. No tab depends on another to say goodbye, and this needs no lock, which plain HTTP would not offer.

import { SILENCE_MS, readOverviews } from "./stream.mjs";
import { state, subscribe, update } from "./store.mjs";

const RETRY_MS = 1000;
const rank = Date.now() + Math.random();

/** Its name holds the token, so that a tab which is not signed in hears nothing. */
let channel = null;
/** This tab's own stream: what ends it, and whether it has given anything yet. */
let own = null;
let timer;

/** Whether this tab is the one that reads from the server. */
export const hasStream = () => Boolean(own?.isLive);

function show(overview) {
  update(() => Object.assign(state, { overview, link: { heardAt: Date.now(), trouble: "" } }));
}

function complain(trouble) {
  update(() => (state.link.trouble = trouble));
}

function close() {
  clearTimeout(timer);
  own?.stop.abort();
  own = null;
}

/** Lets another tab take over at once. */
function leave() {
  if (hasStream()) channel.postMessage({ rank });
  close();
}

async function open() {
  close();
  const stream = (own = { stop: new AbortController(), isLive: false });
  const trouble = await readOverviews(stream.stop.signal, (overview) => {
    stream.isLive = true;
    show(overview);
    channel.postMessage({ rank, overview });
  });
  if (own !== stream) return;
  leave();
  complain(trouble);
  timer = setTimeout(open, RETRY_MS);
}

/** Also for a tab that wakes, whose timers have stood still. */
function checkSilence() {
  if (!channel || Date.now() - state.link.heardAt < SILENCE_MS) return;
  if (state.link.heardAt && !state.link.trouble) complain("Nothing has come from the server.");
  if (!own) open();
}

function hear({ data }) {
  if (!data.overview) {
    if (!own) open();
  } else if (hasStream() && rank < data.rank) {
    channel.postMessage({ rank, overview: state.overview });
  } else {
    close();
    show(data.overview);
    timer = setTimeout(checkSilence, SILENCE_MS + RETRY_MS);
  }
}

export function followServer() {
  let token = "";
  subscribe(() => {
    if (token === state.token) return;
    leave();
    channel?.close();
    token = state.token;
    channel = token ? Object.assign(new BroadcastChannel(`ensemble ${token}`), { onmessage: hear }) : null;
    if (channel) open();
  });
  const resume = () => channel && !own && open();
  addEventListener("pagehide", leave);
  addEventListener("pageshow", resume);
  addEventListener("online", resume);
  // A frozen tab would keep its connection, and read nothing from it.
  document.addEventListener("freeze", leave);
  document.addEventListener("resume", resume);
  document.addEventListener("visibilitychange", checkSilence);
}
