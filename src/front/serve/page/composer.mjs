// The box to send from. A draft and its receipt belong to a team, or to one agent's view, whatever is on show later.

import { call, path } from "./api.mjs";
import { h } from "./dom.mjs";
import { isRunning, runJob } from "./jobs.mjs";
import { deliveries } from "./messages.mjs";
import { button, link, notice, onSubmitKey, prose, steady } from "./parts.mjs";
import { state, teamNamed, update } from "./store.mjs";

/** The feed shows the rest of a delivery, so the request need not hold a connection for it. */
const WAIT_SECONDS = 2;

const scopeOf = (team, agent) => `${team}/${agent ?? ""}`;
const withKinds = (team) => teamNamed(team)?.agents.filter((agent) => agent.kind) ?? [];

/** The recipients that are at a dialog. A message would wait behind it, and then arrive as a prompt. */
export function atDialog(team, to) {
  return withKinds(team).filter((agent) => (to === "all" || agent.name === to) && agent.state === "blocked");
}

function edit(scope, change) {
  update(() => {
    state.drafts[scope] = { text: "", ...state.drafts[scope], ...change };
    if (state.receipts[scope]?.isStopped) delete state.receipts[scope];
  });
}

export function addToDraft(team, agent, text) {
  const scope = scopeOf(team, agent);
  edit(scope, { text: [state.drafts[scope]?.text, text].filter(Boolean).join("\n") });
}

/** `manner` is `{ interrupt: true }`, `{ command: true }` or empty. */
async function send(team, scope, to, manner, { mayQueue = false } = {}) {
  const draft = state.drafts[scope];
  const report = (receipt) => update(() => (state.receipts[scope] = receipt));
  if (isRunning(`send ${scope}`)) return;
  if (!draft?.text.trim()) return document.getElementById("text").focus();
  if (!to) return report({ error: "Choose an agent to send to." });
  const { text } = draft;
  const body = { to, text, ...manner };
  // It keeps its key, so that sending it again after an error or a reload cannot double it, by whichever button.
  const asked = JSON.stringify([to, text]);
  const isAgain = draft.attempt?.asked === asked;
  // The dialog may be what its first copy has led to.
  const mayWait = mayQueue || manner.interrupt || isAgain;
  if (!mayWait && atDialog(team, to).length) return report({ isStopped: true, manner });
  const key = isAgain ? draft.attempt.key : crypto.getRandomValues(new Uint32Array(4)).join("-");
  edit(scope, { attempt: { asked, key } });
  report({ error: "The page was reloaded before the server answered. Send again: it cannot arrive twice." });
  const options = { body, query: { timeout: WAIT_SECONDS }, headers: { "Idempotency-Key": key } };
  const { result, error } = await runJob(`send ${scope}`, "Sending…", () =>
    call("POST", path`teams/${team}/messages`, options),
  );
  if (error)
    return report({ error: error.status ? error.message : `${error.message} Send again: it cannot arrive twice.` });
  const now = state.drafts[scope].text;
  edit(scope, { attempt: undefined, text: now.startsWith(text) ? now.slice(text.length) : now });
  report({ message: result });
}

function pointer(team, scope, to, manner) {
  const agents = atDialog(team, to);
  if (!agents.length) return h("p.quiet", "Not sent. The question has gone meanwhile.");
  const who = `${agents.map((agent) => agent.name).join(", ")} ${agents.length > 1 ? "are" : "is"}`;
  return notice(
    "warn",
    prose(
      `Not sent: ${who} at a question, which a message does not answer. It would arrive afterwards, as a new prompt.`,
    ),
    steady(
      "queue",
      link("button.primary", { team, agent: agents[0].name, item: agents[0].item }, false, "Go to the question"),
      button("", "Queue it anyway", () => send(team, scope, to, manner, { mayQueue: true })),
    ),
  );
}

function receipt(team, scope, to) {
  const { error, isStopped, manner, message } = state.receipts[scope] ?? {};
  if (isRunning(`send ${scope}`)) return h("p.quiet", "Sending…");
  if (error) return notice("bad", prose(error));
  if (isStopped) return pointer(team, scope, to, manner);
  // The answer to the send is soon out of date, so the feed's word is shown.
  const live =
    message && state.loaded.feed?.data?.messages.find(({ id, time }) => id === message.id && time === message.time);
  return message && h("div.receipt", h("span.quiet.small", `Sent as #${message.id}`), live && deliveries(team, live));
}

/** With `agent` it sends to that one alone. */
export function composer(team, agent) {
  const scope = scopeOf(team, agent);
  const names = withKinds(team).map(({ name }) => name);
  const choices = names.length > 1 ? [...names, "all"] : names;
  const { text = "", to: chosen = choices[0] } = state.drafts[scope] ?? {};
  if (!choices.length && !text) return null;
  // A draft must not go to another agent than the one that it was written for.
  const to = agent ?? (choices.includes(chosen) ? chosen : "");
  const act = (style, label, manner) =>
    button(style, label, () => send(team, scope, to, manner), isRunning(`send ${scope}`));
  const options = [
    !to && h("option", { key: "", value: "" }, "Choose…"),
    choices.map((name) => h("option", { key: name, value: name }, name)),
  ];
  return h(
    "div.composer",
    { key: `composer ${scope}`, role: "group", "aria-label": "Send a message" },
    !agent &&
      h(
        "label.to",
        "To",
        h("select", { id: "to", value: to, onchange: ({ target }) => edit(scope, { to: target.value }) }, options),
      ),
    h("textarea", {
      id: "text",
      rows: 2,
      "aria-label": "Message",
      placeholder: `Message${to && ` to ${to}`}`,
      value: text,
      oninput: ({ target }) => edit(scope, { text: target.value, to: chosen }),
      onkeydown: onSubmitKey(() => send(team, scope, to, {})),
    }),
    h(
      "div.buttons",
      act("primary", "Send", {}),
      act("", "Interrupt and send", { interrupt: true }),
      /^\/.*$/.test(text) && act("", "Run as command", { command: true }),
    ),
    h("div.result", { id: "sent", role: "status" }, receipt(team, scope, to)),
  );
}
