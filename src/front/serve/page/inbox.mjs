// What needs a person, each item whole and with its buttons.

import { CHANGE_LIMIT_MS, call, path } from "./api.mjs";
import { addToDraft, atDialog } from "./composer.mjs";
import { h } from "./dom.mjs";
import { isRunning, runWithToast, toast } from "./jobs.mjs";
import { button, diffLines, foldable, link, onSubmitKey, prose, steady } from "./parts.mjs";
import { state, subscribe, teamNamed, update } from "./store.mjs";
import { age, clean, dotted, exact } from "./text.mjs";

/** For each type: its tone, and what its agent has done. */
const TYPES = {
  permission: ["warn", "asks for permission"],
  question: ["warn", "has a question"],
  message: ["info", "wrote to you"],
  failed: ["bad", "has failed"],
  limited: ["bad", "is at its limit"],
  notice: ["info", "needs a look"],
  reply: ["", "replied"],
};

/** A dialog that is being redrawn is missing for a moment. */
const GONE_AFTER_MS = 1000;

const isDialog = (item) => item.type === "permission" || item.type === "question";
export const itemKey = ({ team, id }) => `${team}/${id}`;
export const needsInput = (item) => item.type !== "reply";
export const titleOf = (item) => `${item.agent ?? "The team"} ${(TYPES[item.type] ?? TYPES.notice)[1]}`;

async function answer(item, body, done) {
  const key = itemKey(item);
  const who = item.agent ?? item.team;
  if (body.text && !isDialog(item) && atDialog(item.team, item.agent).length)
    return toast(`Not sent: ${who} is at a question, which a reply does not answer. Answer that first.`, true);
  const work = async () => {
    const written = state.answers[key] ?? {};
    update(() => (written.wasSent = true));
    const options = { body, limitMs: CHANGE_LIMIT_MS };
    const answered = await call("POST", path`teams/${item.team}/inbox/${item.id}`, options).catch((error) => {
      update(() => (written.wasSent = !error.status));
      throw error;
    });
    // A reply is stored by then, proven or not.
    if (answered.proven || !isDialog(item)) update(() => delete state.answers[key]);
    return answered;
  };
  const result = await runWithToast(`item ${key}`, who, work);
  if (result) toast(result.proven ? `${who}: ${done}.` : `${who}: not proven: ${result.detail}`, !result.proven);
}

function isOrphaned(key) {
  const team = teamNamed(state.answers[key]?.team);
  const isListed = state.overview?.items.some((item) => itemKey(item) === key);
  return team && !team.error && !isListed && !isRunning(`item ${key}`);
}

function makeDraft(key) {
  const { text, team, agent, wasSent } = state.answers[key];
  update(() => delete state.answers[key]);
  if (!text.trim() || !agent) return;
  addToDraft(team, agent, text);
  const doubt = wasSent ? " It may have arrived already." : "";
  toast(`That item has gone. What you wrote is now a draft for ${agent}.${doubt}`, true);
}

/** An item can go while its answer is being written. Those words then become a draft for its agent. */
export function keepOrphanedAnswers() {
  const pending = new Set();
  subscribe(() => {
    for (const key of Object.keys(state.answers).filter((key) => isOrphaned(key) && !pending.has(key))) {
      pending.add(key);
      setTimeout(() => pending.delete(key) && isOrphaned(key) && makeDraft(key), GONE_AFTER_MS);
    }
  });
}

function code(text) {
  // A command may have lines that start with a dash, which are no removals.
  if (/^(@@ |\+)/m.test(text)) return diffLines(text);
  // A break after its dashes would make an option look like two words.
  const word = (part, index) => (index % 2 ? h("span.option", part) : part);
  return h("pre", text.split(/(?<= )(--?\w[\w-]{0,30})/).map(word));
}

function controls(item) {
  const key = itemKey(item);
  const [text, isBusy] = [state.answers[key]?.text ?? "", isRunning(`item ${key}`)];
  const [mayAllow, mayDeny, mayWrite, mayDismiss] = ["allow", "deny", "text", "dismiss"].map((action) =>
    item.actions.includes(action),
  );
  const act = (style, label, body, done) => button(style, label, () => answer(item, body, done), isBusy);
  const choice = (words, index) =>
    act(
      "choice",
      [h("span.number", index + 1), h("span", exact(words))],
      { choice: index + 1 },
      `picked choice ${index + 1}`,
    );
  const remedy = (words, index) => act("remedy", words, { choice: index + 1 }, words);
  const send = ({ target }) => {
    if (text.trim()) answer(item, { text }, "answered");
    else target.closest("article").querySelector("textarea").focus();
  };
  const label = mayWrite ? (item.type === "question" ? "Your own answer" : "Reply") : "Why not (optional)";
  const field = h("textarea", {
    rows: 1,
    placeholder: label,
    "aria-label": label,
    value: text,
    oninput: ({ target }) =>
      update(() => (state.answers[key] = { text: target.value, team: item.team, agent: item.agent })),
    // Through the button, which may be held.
    onkeydown: onSubmitKey(({ target }) =>
      target
        .closest("article")
        .querySelector(mayWrite ? ".answer" : ".danger")
        .click(),
    ),
  });
  // Among a permission's choices are those that allow more than this once, so they take a tap more.
  const choices = isDialog(item) && item.choices.length > 0 && h("div.choices", item.choices.map(choice));
  return [
    !mayAllow && choices && steady(`choices ${key}`, choices),
    (mayWrite || mayDeny) && field,
    steady(
      key,
      mayAllow && act("primary", "Allow once", { allow: true }, "allowed"),
      mayWrite &&
        button(mayAllow ? "answer" : "answer.primary", item.type === "question" ? "Answer" : "Reply", send, isBusy),
      !isDialog(item) && item.choices.map(remedy),
      mayDeny && act("danger", "Deny", { deny: text }, "denied"),
      mayDismiss && act("", "Dismiss", { dismiss: true }, "dismissed"),
    ),
    mayAllow && choices && h("details", h("summary", "All its choices"), steady(`choices ${key}`, choices)),
  ];
}

function itemCard(item) {
  const key = itemKey(item);
  const [tone, verb] = TYPES[item.type] ?? TYPES.notice;
  const look = item.type === "permission" ? { draw: code, isExact: true } : {};
  return h(
    `article.card.item.${tone}`,
    { key, id: `item-${item.id}`, tabindex: -1, "aria-label": titleOf(item) },
    link(
      "who",
      { team: item.team, agent: item.agent },
      false,
      h("div", h("strong", item.agent ?? "The team"), " ", h("span", verb)),
      h("div.quiet.small", dotted(item.team, item.since && age(item.since))),
    ),
    foldable(`item ${key}`, item.text, { ...look, startsOpen: true }),
    item.note && h("div.quiet", prose(clean(item.note))),
    controls(item),
  );
}

export function itemList(items) {
  return items.length > 0 && h("div.stack", items.map(itemCard));
}
