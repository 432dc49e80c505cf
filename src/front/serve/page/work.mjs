// The three ways to look at an agent's work: its conversation, its live screen and its diff.

import { call, path } from "./api.mjs";
import { h } from "./dom.mjs";
import { keepLoaded } from "./loader.mjs";
import { earlierButton } from "./messages.mjs";
import { button, diffLines, foldable, loadState, notice, prose } from "./parts.mjs";
import { choose, state, teamNamed, update } from "./store.mjs";
import { clean, clock, count, dotted } from "./text.mjs";

const ENTRIES = 100;
const MOST_ENTRIES = 65_535;
/** The others have no transcript that ensemble can read. */
const KINDS_WITH_TRANSCRIPT = ["claude", "codex", "gemini"];

export const agentOnShow = () => teamNamed(state.place.team)?.agents.find(({ name }) => name === state.place.agent);

export function workOnShow() {
  if (["conversation", "screen", "diff"].includes(state.place.view)) return state.place.view;
  const agent = agentOnShow();
  return agent?.pane && !KINDS_WITH_TRANSCRIPT.includes(agent.kind) ? "screen" : "conversation";
}

const choiceKey = (view) => `${view} ${state.place.team}/${state.place.agent}`;
const timesAsked = (view) => state.choices[choiceKey(view)] ?? 1;
const askAgain = (view) => choose(choiceKey(view), timesAsked(view) + 1);

/** A screen that is drawn again would take the selected text away. */
function isScreenSelected() {
  const selection = getSelection();
  return !selection.isCollapsed && Boolean(document.getElementById("screen")?.contains(selection.anchorNode));
}

function follow(view, { query = () => ({}), isPaused = () => false, ...pace }) {
  keepLoaded(view, {
    ...pace,
    wanted() {
      const { team, agent } = state.place;
      return (
        agent &&
        state.overview &&
        workOnShow() === view && { key: choiceKey(view), version: timesAsked(view), team, agent }
      );
    },
    async load({ team, agent, version }, earlier, signal) {
      const data = await call("GET", path`teams/${team}/agents/${agent}/${view}`, { query: query(version), signal });
      return earlier && isPaused() ? earlier : data;
    },
  });
}

export function followWork() {
  follow("conversation", { everyMs: 1000, query: (pages) => ({ last: Math.min(pages * ENTRIES, MOST_ENTRIES) }) });
  follow("screen", { everyMs: 400, isPaused: isScreenSelected });
  follow("diff", { isCostly: true });
  document.addEventListener("selectionchange", () => state.loaded.screen && update());
}

/** An entry has no id, and must keep its element as earlier ones leave the list. */
function withKeys(entries) {
  const seen = new Map();
  return entries.map((entry) => {
    const likeness = `${entry.from} ${entry.time} ${entry.text.length} ${entry.text.slice(0, 80)}`;
    seen.set(likeness, (seen.get(likeness) ?? 0) + 1);
    return { ...entry, key: `${choiceKey("entry")} ${likeness} ${seen.get(likeness)}` };
  });
}

function entryRow({ key, from, time, text }) {
  if (from === "output") return h("article.output", { key }, clean(text) || " ");
  if (from === "tool") return h("article.step", { key }, `Used ${clean(text)}`);
  if (from === "interrupted") return h("article.step", { key }, "Interrupted");
  const who = { user: "Prompt", error: "Error" }[from] ?? state.place.agent;
  return h(
    `article.entry.${{ user: "own", error: "fail" }[from] ?? ""}`,
    { key },
    h("header", h("strong.grow", who), time && h("time.quiet.small", { datetime: time }, clock(time))),
    // Its sender is worth showing, and the token that proves its delivery is not.
    foldable(key, text.replace(/^\[ensemble: (.*), id [0-9a-f]+\]$/gm, "[$1]")),
  );
}

function conversation({ entries, earlier }) {
  if (!entries.length) return h("p.quiet", "Nothing has been said yet.");
  const props = { id: "conversation", role: "log", "aria-label": "Conversation", tabindex: 0, "data-log": true };
  return h("div.log", props, earlier && earlierButton(() => askAgain("conversation")), withKeys(entries).map(entryRow));
}

function screen({ screen }) {
  if (screen === null) return h("p.quiet", "It has no pane.");
  const wraps = state.choices.wraps ?? innerWidth < 700;
  const whole = clean(screen).replace(/ +$/gm, "").trimEnd();
  // Rules and padding that span a wide pane would fill a phone's screen.
  const text = wraps
    ? whole.replace(/([ ─━═╌▀▄])\1{12,}/g, (run) => run.slice(0, 12)).replace(/\n{3,}/g, "\n\n")
    : whole;
  const status = isScreenSelected() ? "Paused while text is selected" : state.loaded.screen.error ? "" : "Live";
  return [
    h(
      "header",
      h("span.quiet.grow", status),
      button("plain", wraps ? "Do not wrap" : "Wrap lines", () => choose("wraps", !wraps)),
    ),
    h(
      `pre.screen.${wraps ? "" : "wide"}`,
      { id: "screen", role: "region", "aria-label": "Screen", tabindex: 0, "data-log": true },
      text,
    ),
  ];
}

function worktree({ name, branch, into, files, uncommitted, conflicts, obstacle, notes, diff, cut }) {
  const summary = files.length ? `${count(files.length, "file")} for ${into}` : `${into} has all its work`;
  const warnings = [
    conflicts.length > 0 && `It conflicts in ${conflicts.join(", ")}.`,
    obstacle && `It cannot be merged as it is: ${obstacle}`,
    ...notes,
  ];
  const ofFile = (text) =>
    foldable(`${choiceKey("diff")} ${name} ${text.split("\n", 1)}`, text, {
      draw: diffLines,
      isExact: true,
      startsOpen: text.length < 20_000,
    });
  return h(
    "div.stack",
    { key: name },
    h(
      "p",
      h("strong", branch),
      " ",
      h("span.quiet", dotted(summary, uncommitted.length > 0 && `${uncommitted.length} uncommitted`)),
    ),
    warnings.filter(Boolean).map((warning) => notice("warn", prose(warning))),
    cut && notice("warn", prose(`Only the first 4 MiB are shown. \`ensemble diff ${name}\` has all of it.`)),
    diff && diff.split(/(?<=\n)(?=diff --git )/).map(ofFile),
  );
}

export function workView() {
  const view = workOnShow();
  const loaded = state.loaded[view];
  const refresh = button("plain", "Refresh", () => askAgain("diff"), loaded?.version !== timesAsked("diff"));
  const diff = ({ worktrees }) => worktrees.map(worktree);
  return h(
    "div.stack",
    { key: view, id: "work" },
    view === "diff" && h("header", h("span.quiet.grow", loaded?.at && `As of ${clock(loaded.at)}`), refresh),
    loadState(loaded),
    loaded?.data && { conversation, screen, diff }[view](loaded.data),
  );
}
