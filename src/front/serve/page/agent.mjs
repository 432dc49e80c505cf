// An agent: its line in a team's list, and its own view.

import { CHANGE_LIMIT_MS, call, path } from "./api.mjs";
import { composer } from "./composer.mjs";
import { h } from "./dom.mjs";
import { isRunning, runJob, toast } from "./jobs.mjs";
import { messageRow, waitingFor } from "./messages.mjs";
import { badge, button, jobState, link, loadState, steady } from "./parts.mjs";
import { state } from "./store.mjs";
import { age, clean, count, dotted } from "./text.mjs";
import { agentOnShow, workOnShow, workView } from "./work.mjs";

const TONES = { starting: "good", working: "good", blocked: "warn", waiting: "info", unknown: "warn" };
const STEERING = { stop: ["Stop", "Stopping…"], start: ["Start", "Starting…"], restart: ["Restart", "Restarting…"] };

/** After this long, an agent that was refused a stop may be in another turn. */
const FORCE_FOR_MS = 60_000;

export const hasFailed = (agent) => (agent.state === "error" && !agent.limited_until) || agent.crashed || agent.failed;
export const toneOf = (agent) => (hasFailed(agent) ? "bad" : agent.limited_until ? "warn" : (TONES[agent.state] ?? ""));

export function stateWord({ state, crashed, failed, limited_until }) {
  if (limited_until) return "limited";
  return crashed ? "crashed" : failed && state !== "error" ? "failed" : state;
}

/** As in "1,200 tokens, $0.25". */
export function spend(usage) {
  if (!usage?.tokens) return "";
  const cost = usage.usd === null ? "cost unknown" : `$${usage.usd.toFixed(usage.usd < 0.1 ? 4 : 2)}`;
  return `${usage.tokens.toLocaleString()} tokens, ${cost}`;
}

function stateBadge(agent) {
  const since = agent.since && age(agent.since);
  return badge(toneOf(agent), dotted(stateWord(agent), since !== "now" && since));
}

function details({ kind, host, branch, model, context_percent, usage, limited_until, restarts, notes, output }) {
  const facts = dotted(
    kind ?? "process",
    host && `on ${host}`,
    branch,
    model,
    context_percent !== null && `context ${context_percent}%`,
    spend(usage),
    limited_until && `limited until ${new Date(limited_until).toLocaleString()}`,
    restarts && `restarts: ${restarts}`,
  );
  return [
    h("div.quiet.small", facts),
    notes.map((note) => h("div.note.small", note)),
    output.length > 0 && h("pre", clean(output.join("\n"))),
  ];
}

export function agentRow(team, agent) {
  const { name, preview, output } = agent;
  return h(
    `li.agent.${hasFailed(agent) ? "failing" : ""}`,
    { key: name },
    link("row", { team, agent: name }, name === state.place.agent, h("strong.grow", name), stateBadge(agent)),
    details(agent),
    preview && !output.length && h("div.preview.small", clean(preview)),
  );
}

async function steer(team, name, verb, force) {
  const work = () =>
    call("POST", path`teams/${team}/agents/${name}/${verb}`, { query: { force }, limitMs: CHANGE_LIMIT_MS });
  const { result } = await runJob(`steer ${team}/${name}`, STEERING[verb][1], work, { verb, at: Date.now() });
  if (result) toast(result.agents.map(({ name, detail }) => `${name} of ${team}: ${detail}`).join("\n"));
}

function steering(team, agent) {
  const key = `steer ${team}/${agent.name}`;
  const job = state.jobs[key];
  const isUp = agent.pid !== null || ["starting", "unknown"].includes(agent.state);
  const verbs = isUp ? ["restart", "stop"] : ["start"];
  const act = (verb) =>
    button(isUp ? "" : "primary", STEERING[verb][0], () => steer(team, agent.name, verb), isRunning(key));
  // Only after the server has said what would be lost.
  const isHeld = job?.error?.outcome?.actions.some((action) => action.held) && Date.now() - job.at < FORCE_FOR_MS;
  const force =
    isHeld && button("danger", `${STEERING[job.verb][0]} anyway`, () => steer(team, agent.name, job.verb, true));
  return [steady(verbs.join(), verbs.map(act)), jobState(key, force)];
}

export function agentView(team, name) {
  const agent = agentOnShow();
  const tab = (view, label) => link("tab", { team, agent: name, view }, workOnShow() === view, label);
  const waiting = waitingFor(team, name);
  const unlisted = (agent?.waiting ?? 0) - waiting.length;
  const { feed } = state.loaded;
  return [
    h(
      `section.card.stack.${agent && hasFailed(agent) ? "failing" : ""}`,
      { key: `about ${name}`, id: "about", "aria-label": name },
      h("header", h("h2.grow", name), agent && stateBadge(agent)),
      agent ? [h("div", details(agent)), steering(team, agent)] : h("p.quiet", "It is not among the agents that run."),
    ),
    h(
      "section.card.stack",
      { key: `work ${name}`, "aria-label": "Its work" },
      h(
        "nav.tabs",
        { "aria-label": "Views" },
        tab("conversation", "Conversation"),
        tab("screen", "Screen"),
        tab("diff", "Diff"),
      ),
      workView(),
      waiting.length > 0 && [
        h("h3", "Not delivered yet"),
        h(
          "div.log",
          { tabindex: 0 },
          waiting.map((message) => messageRow(team, message)),
        ),
      ],
      unlisted > 0 &&
        feed?.data?.earlier &&
        h("p.quiet", `${count(unlisted, "earlier message")} not delivered yet: see the team's messages.`),
      feed?.error && loadState(feed),
      agent?.kind && composer(team, name),
    ),
  ];
}
