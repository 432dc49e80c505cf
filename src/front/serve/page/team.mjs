// A team: its card beside the inbox, and its own view.

import { agentRow, agentView, hasFailed, spend, stateWord, toneOf } from "./agent.mjs";
import { composer } from "./composer.mjs";
import { h } from "./dom.mjs";
import { itemList, needsInput } from "./inbox.mjs";
import { feedView } from "./messages.mjs";
import { badge, link, notice, prose } from "./parts.mjs";
import { planView } from "./plan.mjs";
import { state, teamNamed } from "./store.mjs";
import { taskCounts, tasksView } from "./tasks.mjs";
import { count, dotted } from "./text.mjs";

/** What a team has that a person should know of from anywhere. */
export function alerts({ team, agents, error }) {
  const asking = state.overview.items.filter(
    (item) => item.team === team && needsInput(item) && item.type !== "failed",
  );
  const failedItems = state.overview.items.filter((item) => item.team === team && item.type === "failed");
  const failed = new Set([
    ...agents.filter(hasFailed).map(({ name }) => name),
    ...failedItems.map((item) => item.agent ?? item.id),
  ]);
  return [
    failed.size > 0 && badge("bad.solid", [failed.size, h("span", " failed")]),
    asking.length > 0 && badge("warn", [asking.length, h("span", " to answer")]),
    error && badge("warn", "unknown"),
  ];
}

function about(status) {
  const { phase, round, phase_state, unsent, usage } = status;
  const budget = status.budgets.find(({ agent }) => agent === null);
  const words = dotted(
    phase && `phase ${phase}, round ${round}, ${phase_state}`,
    taskCounts(status) && `tasks: ${taskCounts(status)}`,
    spend(usage),
    budget && `${budget.percent}% of its budget`,
    unsent.length > 0 && `${count(unsent.length, "event")} unsent to webhooks`,
  );
  return words && h("p.quiet.small", words);
}

export function teamCard(status) {
  const { team, agents } = status;
  const chip = (agent) => badge(hasFailed(agent) ? "bad.solid" : toneOf(agent), `${agent.name} ${stateWord(agent)}`);
  return h(
    "li",
    { key: team },
    link("card.stack.summary", { team }, false, h("strong", team), about(status), h("div.badges", agents.map(chip))),
  );
}

function tabbedViews(team) {
  const view = ["plan", "tasks"].includes(state.place.view) ? state.place.view : "messages";
  const hasQueue = view === "tasks" || Boolean(teamNamed(team)?.task_counts);
  const messages = (team) => [feedView(team), composer(team)];
  return h(
    "section.card.stack",
    { "aria-label": { messages: "Messages", tasks: "Tasks", plan: "Plan" }[view] },
    h(
      "nav.tabs",
      { "aria-label": "Views" },
      link("tab", { team }, view === "messages", "Messages"),
      hasQueue && link("tab", { team, view: "tasks" }, view === "tasks", "Tasks"),
      link("tab", { team, view: "plan" }, view === "plan", "Plan"),
    ),
    { messages, tasks: tasksView, plan: planView }[view](team),
  );
}

export function teamView() {
  const { team, agent } = state.place;
  const status = teamNamed(team);
  const error = status?.error ?? state.overview.errors.find((error) => error.startsWith(`team ${team}: `));
  const isDown = !error && (status ? !status.up : !state.overview.late.includes(team));
  const items = state.overview.items.filter(
    (item) => item.team === team && needsInput(item) && (!agent || item.agent === agent),
  );
  return h(
    `div.team.${agent ? "of-agent" : ""}`,
    { key: team },
    h(
      "div.stack.first",
      agent && link("back", { team }, false, `‹ ${team}`),
      isDown && notice("info", prose(`Team ${team} is not running. Applying its plan starts it.`)),
      error && notice("bad", prose(error)),
      itemList(items),
    ),
    status?.agents.length > 0 &&
      h(
        "section.card.members",
        { "aria-label": "Agents" },
        h("h2", team),
        about(status),
        h(
          "ul.rows",
          { id: "agents" },
          status.agents.map((agent) => agentRow(team, agent)),
        ),
      ),
    h("div.stack.rest", agent ? agentView(team, agent) : tabbedViews(team)),
  );
}
