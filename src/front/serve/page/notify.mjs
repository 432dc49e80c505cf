// Tells of the inbox outside the page: in the tab's title, and by the browser's notifications.

import { href } from "./address.mjs";
import { itemKey, needsInput, titleOf } from "./inbox.mjs";
import { state, subscribe, update } from "./store.mjs";
import { hasStream } from "./tabs.mjs";
import { clean, dotted } from "./text.mjs";

const LONGEST_BODY = 300;

/** What closes the notification of each item that has been seen. `null` before the first overview. */
let known = null;

export const mayAskToNotify = () => globalThis.Notification?.permission === "default";

export function askToNotify() {
  Notification.requestPermission().then(() => update());
}

/** Phones show a notification only through a service worker. */
async function showByWorker(title, options) {
  const registration = await navigator.serviceWorker.register("page/worker.mjs");
  const worker = registration.installing ?? registration.waiting;
  while (!registration.active)
    await new Promise((changed) => worker.addEventListener("statechange", changed, { once: true }));
  await registration.showNotification(title, options);
  return (await registration.getNotifications({ tag: options.tag }))[0];
}

async function show(item) {
  const place = href({ item: item.id });
  const title = `${titleOf(item)} (${item.team})`;
  const options = {
    body: clean(item.text).slice(0, LONGEST_BODY),
    tag: itemKey(item),
    data: new URL(place, location).href,
  };
  try {
    const onclick = () => {
      location.hash = place;
      focus();
    };
    return Object.assign(new Notification(title, options), { onclick });
  } catch {
    return showByWorker(title, options).catch(() => null);
  }
}

function notifyOfNew(items) {
  const isWatching = document.hasFocus() && !state.isHidden && !state.place.team;
  const mayShow = known && hasStream() && !isWatching && globalThis.Notification?.permission === "granted";
  const before = known ?? new Map();
  known = new Map();
  for (const item of items) {
    const key = itemKey(item);
    known.set(key, before.has(key) ? before.get(key) : mayShow && show(item));
  }
  for (const [key, shown] of before) {
    if (shown && !known.has(key)) shown.then((notification) => notification?.close());
  }
}

export function followInbox() {
  // The worker passes on the address of a notification that was tapped.
  if (navigator.serviceWorker) navigator.serviceWorker.onmessage = ({ data }) => (location.hash = new URL(data).hash);
  subscribe(() => {
    const items = state.overview?.items.filter(needsInput);
    const { team, agent } = state.place;
    const mark = state.token && state.link.trouble ? "(?) " : items?.length ? `(${items.length}) ` : "";
    const title = mark + dotted(agent, team, "ensemble");
    if (document.title !== title) document.title = title;
    if (items) notifyOfNew(items);
  });
}
