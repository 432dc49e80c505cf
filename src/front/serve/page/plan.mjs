// A team's plan, and applying exactly that.

import { CHANGE_LIMIT_MS, call, path } from "./api.mjs";
import { h } from "./dom.mjs";
import { isRunning, runJob, toast } from "./jobs.mjs";
import { keepLoaded } from "./loader.mjs";
import { badge, button, diffLines, foldable, jobState, loadState, notice, prose, steady } from "./parts.mjs";
import { choose, state } from "./store.mjs";
import { clock, count, exact } from "./text.mjs";

const TONES = { create: "good", assign: "good", restart: "warn", kill: "bad", cancel: "bad" };

const isForced = (team) => state.choices[`force ${team}`] ?? false;
const replan = (team) => choose(`plans ${team}`, (state.choices[`plans ${team}`] ?? 0) + 1);
const version = (team) => `${state.choices[`plans ${team}`]} ${isForced(team)}`;

/** A plan counts against the rate limit, so it is made only when it is opened or asked for. */
export function followPlan() {
  keepLoaded("plan", {
    isCostly: true,
    wanted() {
      const { team, agent, view } = state.place;
      return team && !agent && view === "plan" && { key: team, version: version(team), team, force: isForced(team) };
    },
    load: async ({ team, force }, _, signal) => ({
      ...(await call("GET", path`teams/${team}/plan`, { query: { force }, signal })),
      force,
    }),
  });
}

async function apply(team, { digest, force }) {
  const work = () => call("POST", path`teams/${team}/apply`, { query: { digest, force }, limitMs: CHANGE_LIMIT_MS });
  const { result } = await runJob(`apply ${team}`, "Applying…", work);
  if (result) toast(`The plan of ${team} is applied.`);
  choose(`force ${team}`, false);
  replan(team);
}

function changeLine({ key, from, to, change }) {
  return exact(`${key}: ${change ?? (from === null ? to : `${from} → ${to ?? "unset"}`)}`);
}

function actionRow(team, { action, task, agent, window, key, reason, changes, diff, held }) {
  const subject = task ?? agent ?? window ?? key;
  return h(
    "li",
    h("header", badge(TONES[action] ?? "info", action), h("strong", subject), held && badge("warn", "held back")),
    h("div.quiet.said", exact(reason)),
    changes && h("pre", changes.map(changeLine).join("\n")),
    diff && foldable(`plan ${team} ${action} ${subject}`, diff, { draw: diffLines, isExact: true }),
  );
}

function wideningRow({ agents, text }) {
  return h("li", h("header", badge("warn", "widens"), h("strong", agents.join(", "))), h("div.said", exact(text)));
}

function worktreeRow({ name, removes_branch, copy, setup }) {
  const steps = [
    removes_branch && `remove the branch ${removes_branch}`,
    copy.length > 0 && `copy ${copy.join(", ")}`,
    setup && `run ${setup}`,
  ];
  const lines = steps.filter(Boolean).join("\n");
  return lines && h("li", h("header", badge("info", "worktree"), h("strong", name)), h("pre", exact(lines)));
}

function forceSwitch(team) {
  const box = h("input", {
    type: "checkbox",
    checked: isForced(team),
    onchange: ({ target }) => choose(`force ${team}`, target.checked),
  });
  return h("label.switch", box, "Also end agents that are in a turn or at a question");
}

export function planView(team) {
  const loaded = state.loaded.plan;
  const plan = loaded?.data;
  const isBusy = isRunning(`apply ${team}`) || loaded?.version !== version(team);
  const applyButton = () =>
    button(
      plan.force ? "danger" : "primary",
      `Apply ${count(plan.actions.length, "change")}`,
      () => apply(team, plan),
      // A plan that could not be made again may be the forced one.
      isBusy || Boolean(loaded.error),
    );
  return h(
    "div.stack",
    { id: "plan" },
    h(
      "header",
      h("span.quiet.grow", plan && `As of ${clock(loaded.at)}`),
      button("plain", "Refresh", () => replan(team), isBusy),
    ),
    loadState(loaded),
    plan?.notes.map((note) => notice("info", prose(note))),
    plan &&
      h(
        "ul.rows",
        plan.widens?.map(wideningRow),
        plan.actions.map((action) => actionRow(team, action)),
        plan.worktrees?.map(worktreeRow),
      ),
    plan?.actions.length === 0 && h("p", "No changes."),
    (isForced(team) || plan?.force || plan?.actions.some((action) => action.held)) && forceSwitch(team),
    plan?.actions.length > 0 && steady(plan.digest, applyButton()),
    jobState(`apply ${team}`),
  );
}
