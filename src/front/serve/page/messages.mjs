// A team's messages, with how each stands for every recipient.

import { call, path } from "./api.mjs";
import { h, memo } from "./dom.mjs";
import { showEarlier } from "./feed.mjs";
import { isRunning, runWithToast, toast } from "./jobs.mjs";
import { badge, button, foldable, isUnfolded, loadState, steady } from "./parts.mjs";
import { stayPut } from "./scroll.mjs";
import { state, teamNamed } from "./store.mjs";
import { clock } from "./text.mjs";

const TONES = { queued: "warn", submitted: "warn", confirmed: "good", uncertain: "bad", failed: "bad" };

const isQueued = ({ delivery }) => delivery === "queued";

async function withdraw(team, id) {
  const work = () => call("DELETE", path`teams/${team}/messages/${id}`);
  const subject = `Message ${id} of ${team}`;
  if (await runWithToast(`message ${team}/${id}`, subject, work)) toast(`${subject} is withdrawn.`);
}

function waitsFor(team, { recipients }) {
  const reason = ({ name }) => teamNamed(team)?.agents.find((agent) => agent.name === name)?.waits_for;
  const reasons = recipients
    .filter(isQueued)
    .filter(reason)
    .map((recipient) => `${recipient.name}: ${reason(recipient)}`);
  return reasons.join("\n");
}

export function deliveries(team, message) {
  const { id, recipients } = message;
  const recipient = ({ name, delivery, withdrawn }) =>
    withdrawn ? badge("", `${name} withdrawn`) : badge(TONES[delivery], `${name} ${delivery}`);
  const waits = waitsFor(team, message);
  return h(
    "div.deliveries",
    h("div.grow", h("div.badges", recipients.map(recipient)), waits && h("div.quiet.said.small", waits)),
    recipients.some(isQueued) &&
      steady(
        id,
        button("plain", "Withdraw", () => withdraw(team, id), isRunning(`message ${team}/${id}`)),
      ),
  );
}

export function messageRow(team, message) {
  const { id, time, from, to, text, kind, recipients } = message;
  // The time tells it from a message of another ledger.
  const key = `message ${team}/${id} ${time}`;
  const inputs = [message, isUnfolded(key), waitsFor(team, message), isRunning(`message ${team}/${id}`)];
  return memo("article", key, inputs, () => {
    const who = { done: `${from} is done`, fail: `${from} has failed` }[kind] ?? `${from} → ${to}`;
    return h(
      `article.entry.${kind}.${from === "user" ? "own" : ""}`,
      h(
        "header",
        h("strong.grow", who),
        h("span.quiet.small", `#${id}`),
        h("time.quiet.small", { datetime: time, title: time }, clock(time)),
      ),
      foldable(key, text),
      recipients.length > 0 && deliveries(team, message),
    );
  });
}

export function earlierButton(onclick) {
  return button("plain.earlier", "Show earlier", () => {
    stayPut();
    onclick();
  });
}

export function feedView(team) {
  const { feed } = state.loaded;
  const { messages, earlier } = feed?.data ?? {};
  return [
    loadState(feed),
    messages?.length === 0 && h("p.quiet", "No messages yet."),
    messages?.length > 0 &&
      h(
        "div.log",
        { id: "feed", role: "log", "aria-label": "Messages", tabindex: 0, "data-log": true },
        earlier && earlierButton(() => showEarlier(team)),
        messages.map((message) => messageRow(team, message)),
      ),
  ];
}

/** The messages that an agent has not got yet. */
export function waitingFor(team, agent) {
  const waits = ({ recipients }) => recipients.some((recipient) => recipient.name === agent && isQueued(recipient));
  return state.loaded.feed?.data?.messages.filter(waits) ?? [];
}
