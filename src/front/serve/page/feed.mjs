// Keeps the messages of the team on show, and how far each has been delivered.

import { call, path } from "./api.mjs";
import { keepLoaded } from "./loader.mjs";
import { choose, state } from "./store.mjs";

const PAGE = 100;
/** A tab that is left open keeps no more than this many, besides those that were asked for. */
const MOST_NEW = 1000;

const pagesOf = (team) => state.choices[`pages ${team}`] ?? 1;

export function showEarlier(team) {
  choose(`pages ${team}`, pagesOf(team) + 1);
}

/** An uncertain delivery may still be confirmed. */
const mayChange = ({ recipients }) =>
  recipients.some(({ delivery }) => delivery !== "confirmed" && delivery !== "failed");

/** The server gives a range in several answers if it is long. */
async function readRange(team, query, signal) {
  const read = (query) => call("GET", path`teams/${team}/feed`, { query, signal });
  let page = await read(query);
  const range = { messages: page.messages, earlier: page.earlier };
  while (page.more && page.messages.length) {
    page = await read({ ...query, last: undefined, since: page.next });
    range.messages.push(...page.messages);
  }
  return range;
}

/** Texts never change, so they are not fetched again. A message that is as it was stays the same object. */
async function withDeliveries(team, messages, signal) {
  const open = messages.filter(mayChange);
  if (!open.length) return messages;
  const range = await readRange(team, { since: open[0].id - 1, before: open.at(-1).id + 1, texts: false }, signal);
  const newest = new Map(range.messages.map((message) => [message.id, message]));
  return messages.map((message) => {
    const now = newest.get(message.id);
    return now && JSON.stringify(now.recipients) !== JSON.stringify(message.recipients)
      ? { ...message, ...now }
      : message;
  });
}

async function load({ team, ledger, pages }, old, signal) {
  if (!old?.messages.length || !ledger || old.ledger !== ledger) {
    return { ...(await readRange(team, { last: pages * PAGE }, signal)), ledger, pages };
  }
  const lastId = old.messages.at(-1).id;
  const added = await readRange(team, { since: lastId, last: MOST_NEW }, signal);
  if (added.messages[0]?.id > lastId + 1) return { ...added, ledger, pages };
  const known = await withDeliveries(team, old.messages, signal);
  const before = { before: known[0].id, last: (pages - old.pages) * PAGE };
  const older = pages > old.pages ? await readRange(team, before, signal) : { messages: [], earlier: old.earlier };
  const all = [...older.messages, ...known, ...added.messages];
  const messages = all.slice(-(pages * PAGE + MOST_NEW));
  return { messages, earlier: older.earlier || messages.length < all.length, ledger, pages };
}

export function followFeed() {
  keepLoaded("feed", {
    load,
    wanted() {
      const { team } = state.place;
      if (!team || !state.overview) return null;
      const [{ ledger, revision } = {}, pages] = [state.overview.feeds[team], pagesOf(team)];
      return { key: team, version: `${ledger} ${revision} ${pages}`, team, ledger, pages };
    },
  });
}
