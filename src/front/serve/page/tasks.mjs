// A team's backlog, with a way to retry or cancel each task.
import { call, path } from "./api.mjs";
import { h } from "./dom.mjs";
import { isRunning, runWithToast } from "./jobs.mjs";
import { keepLoaded } from "./loader.mjs";
import { badge, button, foldable, loadState, notice, prose, steady } from "./parts.mjs";
import { choose, state, teamNamed } from "./store.mjs";
import { clean, count, dotted } from "./text.mjs";

const TONES = { working: "info", review: "info", landing: "info", landed: "good", failed: "bad" };
const ORDER = ["failed", "landing", "review", "working", "ready", "waiting", "landed", "cancelled"];
const PAGE = 100;

const pages = (team) => state.choices[`task pages ${team}`] ?? 1;

/** As in "1 working, 4 landed". It is empty for a team with no tasks. */
export function taskCounts({ task_counts }) {
  return Object.entries(task_counts ?? {})
    .map(([word, number]) => `${number} ${word}`)
    .join(", ");
}

export function followTasks() {
  keepLoaded("tasks", {
    everyMs: 2000,
    wanted() {
      const { team, agent, view } = state.place;
      return team && !agent && view === "tasks" && { key: team, version: taskCounts(teamNamed(team) ?? {}), team };
    },
    load: ({ team }, _, signal) => call("GET", path`teams/${team}/tasks`, { signal }),
  });
}

function steering(team, { id, state: word }) {
  const [verb, label] = ["failed", "cancelled"].includes(word) ? ["retry", "Retry"] : ["cancel", "Cancel"];
  const key = `task ${team} ${id}`;
  const steer = () => runWithToast(key, `Task ${id}`, () => call("POST", path`teams/${team}/tasks/${id}/${verb}`));
  return word !== "landed" && steady(`${key} ${verb}`, button("", label, steer, isRunning(key)));
}

function taskRow(team, task) {
  const { id, title, agent, reviewer, attempts, seconds, commit, branch, reason } = task;
  const time = seconds !== null && (seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`);
  const facts = dotted(
    agent,
    reviewer && `reviewed by ${reviewer}`,
    attempts > 0 && count(attempts, "attempt"),
    time,
    commit?.slice(0, 12),
    branch,
  );
  return h(
    "li",
    { key: id },
    h("header", badge(TONES[task.state] ?? "", task.state), h("strong.grow", id), steering(team, task)),
    h("div.said", clean(title)),
    facts && h("div.quiet.small.said", facts),
    reason && foldable(`task ${team} ${id}`, reason),
  );
}

export function tasksView(team) {
  const loaded = state.loaded.tasks;
  const tasks = loaded?.data?.tasks.toSorted((a, b) => ORDER.indexOf(a.state) - ORDER.indexOf(b.state)) ?? [];
  const shown = tasks.slice(0, pages(team) * PAGE);
  const more = () => choose(`task pages ${team}`, pages(team) + 1);
  return h(
    "div.stack",
    { id: "tasks" },
    loadState(loaded),
    loaded?.data?.error && notice("warn", prose(loaded.data.error)),
    loaded?.data?.target && h("p.quiet.said", `${count(tasks.length, "task")} for ${clean(loaded.data.target)}`),
    h(
      "ul.rows",
      shown.map((task) => taskRow(team, task)),
    ),
    shown.length < tasks.length && button("plain", "Show more", more),
  );
}
