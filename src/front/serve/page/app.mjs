// Text from the server goes into the document only through `make`, as text nodes.

const FEED_LENGTH = 300;
const LONGEST_TEXT = 20_000;
const POLL_MS = 10_000;

const byId = (id) => document.getElementById(id);
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** The team on show, and what ends its stream. */
let shown = { name: "", stop: new AbortController() };
/** The message being sent. It keeps its key, so that sending it again after an error cannot double it. */
let attempt = { body: "", key: "" };
/** What was being written for each team, and to whom. */
const drafts = new Map();

function make(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children.filter(Boolean));
  return node;
}

function complain(text) {
  Object.assign(byId("trouble"), { textContent: text, hidden: !text });
}

/** Shows one of the login form, the note that there is no team, and the team. */
function display(part) {
  for (const id of ["login", "empty", "team"]) byId(id).hidden = id !== part;
}

function signOut() {
  complain(sessionStorage.token ? "That token is wrong." : "");
  delete sessionStorage.token;
  shown.stop.abort();
  shown.name = "";
  byId("teams").replaceChildren();
  display("login");
  byId("token").focus();
}

async function api(path, options = {}) {
  const headers = { Authorization: `Bearer ${sessionStorage.token}`, ...options.headers };
  const response = await fetch(`api/v1/${path}`, { ...options, headers }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401) signOut();
  const { error, hints = [], problems = [] } = await response.json().catch(() => ({ error: response.statusText }));
  const faults = problems.map((problem) => `${problem.file}:${problem.line}: ${problem.message}`);
  throw new Error([error, ...faults, ...hints].join("\n"));
}

async function loadTeams() {
  if (!sessionStorage.token) return;
  const { teams } = await (await api("teams")).json();
  const wanted = new URLSearchParams(location.hash.slice(1)).get("team") || shown.name || teams[0]?.team;
  const links = teams.map(({ team, agents }) => {
    const blocked = agents.filter((agent) => agent.state === "blocked").length;
    const link = Object.assign(make("a", "", team, blocked && make("span", "blocked", ` ${blocked} blocked`)), { href: `#team=${team}` });
    if (team === wanted) link.setAttribute("aria-current", "page");
    return link;
  });
  const nav = byId("teams");
  const focused = nav.contains(document.activeElement) && document.activeElement.href;
  nav.replaceChildren(...links);
  links.find((link) => link.href === focused)?.focus();
  display(wanted ? "team" : "empty");
  if (!wanted) complain("");
  else if (wanted !== shown.name) showTeam(wanted);
}

function showTeam(name) {
  shown.stop.abort();
  drafts.set(shown.name, { text: byId("text").value, to: byId("to").value });
  byId("text").value = drafts.get(name)?.text ?? "";
  shown = { name, stop: new AbortController() };
  document.title = `${name} · ensemble`;
  for (const id of ["agents", "about", "plan", "feed", "to", "sent"]) byId(id).replaceChildren();
  follow(shown);
}

/** EventSource cannot send a token, so the stream is read by hand. */
async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const blocks = (rest + chunk.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const field = (name) => block.split("\n").find((line) => line.startsWith(`${name}:`))?.slice(name.length + 1).trim();
      if (field("event")) yield [field("event"), JSON.parse(field("data"))];
    }
  }
}

/** After a break it reads the feed's end again, since deliveries may have ended meanwhile. */
async function follow({ name, stop: { signal } }) {
  while (!signal.aborted) {
    try {
      const response = await api(`teams/${encodeURIComponent(name)}/events?states=true&last=${FEED_LENGTH}`, { signal });
      complain("");
      loadPlan();
      for await (const [event, data] of eventsOf(response)) {
        if (signal.aborted) return;
        if (event === "status") showStatus(data);
        else if (event !== "error") showMessage(data);
        else {
          byId("feed").replaceChildren();
          throw new Error(data.error);
        }
      }
      throw new Error("The server has stopped.");
    } catch (error) {
      if (!signal.aborted) complain(`${error.message}\nWhat is shown may be out of date. Trying again…`);
      await pause(1000);
    }
  }
}

function showStatus({ up, phase, round, phase_state, error, agents, unsent }) {
  const about = [!up && "down", phase && `phase ${phase}, round ${round}, ${phase_state}`, unsent.length && `${unsent.length} unsent to webhooks`, error];
  byId("about").textContent = about.filter(Boolean).join(" · ");
  byId("agents").replaceChildren(...agents.map(agentItem));
  const names = agents.filter((agent) => agent.kind).map((agent) => agent.name);
  const choices = names.length > 1 ? [...names, "all"] : names;
  const to = byId("to");
  if (choices.join() !== [...to.options].map((option) => option.value).join()) {
    const chosen = to.options.length ? to.value : drafts.get(shown.name)?.to;
    to.replaceChildren(...choices.map((name) => new Option(name, name, false, name === chosen)));
    // A draft must not go to another agent than the one that it was written for.
    if (chosen && !choices.includes(chosen)) to.selectedIndex = -1;
  }
}

function agentItem({ name, kind, host, state, delivery, branch, tokens, restarts, notes, preview, output }) {
  const facts = [kind ?? "process", host && `on ${host}`, delivery, branch, tokens && `${tokens.toLocaleString()} tokens`, restarts && `restarts: ${restarts}`];
  const said = output.join("\n") || preview;
  return make(
    "li", "",
    make("div", "head", make("strong", "", name), make("span", `state end ${state}`, state)),
    make("div", "quiet", facts.filter(Boolean).join(" · ")),
    ...notes.map((note) => make("div", "note", note)),
    said && make("pre", "said", said),
  );
}

function showMessage({ id, time, from, to, text, kind, delivery }) {
  const feed = byId("feed");
  const isAtEnd = feed.scrollHeight - feed.scrollTop - feed.clientHeight < 40;
  const who = { done: `${from} is done`, fail: `${from} has failed` }[kind] ?? `${from} → ${to}`;
  const when = Object.assign(make("time", "quiet end", new Date(time).toLocaleTimeString()), { dateTime: time, title: time });
  const head = make("div", "head", make("strong", kind, who), delivery && make("span", delivery === "confirmed" ? "quiet" : delivery, delivery), when);
  const cut = text.length > LONGEST_TEXT && make("div", "quiet", "The rest is in `ensemble feed`.");
  const item = Object.assign(make("article", "", head, make("div", "said", text.slice(0, LONGEST_TEXT)), cut), { id: `message-${id}` });
  const known = byId(item.id);
  if (known) known.replaceWith(item);
  else if (!(id < Number(feed.lastChild?.id.split("-")[1]))) feed.append(item);
  if (feed.childElementCount > FEED_LENGTH) feed.firstChild.remove();
  if (isAtEnd) feed.scrollTop = feed.scrollHeight;
}

function actionItem({ action, agent, window, key, reason, diff }) {
  const line = (text) => make("div", { "+": "added", "-": "removed" }[text[0]] ?? "quiet", text);
  return make(
    "li", "",
    make("div", "head", make("span", action, action), make("strong", "", agent ?? window ?? key)),
    make("div", "quiet", reason),
    diff && make("pre", "", ...diff.slice(0, LONGEST_TEXT).split("\n").map(line)),
  );
}

async function loadPlan() {
  const asked = shown;
  let parts;
  try {
    const { actions, notes } = await (await api(`teams/${encodeURIComponent(asked.name)}/plan`)).json();
    const list = actions.length ? make("ul", "", ...actions.map(actionItem)) : make("p", "quiet", "No changes.");
    parts = [...notes.map((note) => make("p", "note", note)), list];
  } catch (error) {
    parts = [make("p", "error said", error.message)];
  }
  const plan = byId("plan");
  if (asked === shown && plan.textContent !== parts.map((part) => part.textContent).join("")) plan.replaceChildren(...parts);
}

async function send() {
  const [button, box, result] = ["submit", "text", "sent"].map(byId);
  if (button.ariaDisabled) return;
  if (!byId("to").value) return void (result.textContent = "Choose an agent to send to.");
  const text = box.value;
  const body = JSON.stringify({ to: byId("to").value, text });
  if (attempt.body !== body) attempt = { body, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  button.ariaDisabled = "true";
  result.textContent = "Sending…";
  try {
    const headers = { "Content-Type": "application/json", "Idempotency-Key": attempt.key };
    const { id, recipients } = await (await api(`teams/${encodeURIComponent(shown.name)}/messages`, { method: "POST", headers, body })).json();
    result.textContent = `Message ${id}: ${recipients.map(({ name, detail, delivery }) => `${name} ${detail ?? delivery}`).join("; ")}`;
    attempt.body = "";
    if (box.value.startsWith(text)) box.value = box.value.slice(text.length);
  } catch (error) {
    result.textContent = error.message;
  }
  button.ariaDisabled = null;
}

/** A token in the address is taken out of it at once, and kept for this tab alone. */
function refresh() {
  const place = new URLSearchParams(location.hash.slice(1));
  if (place.has("token")) {
    sessionStorage.token = place.get("token");
    place.delete("token");
    history.replaceState(null, "", location.pathname + (place.size ? `#${place}` : ""));
  }
  if (!sessionStorage.token) return signOut();
  loadTeams().catch((error) => sessionStorage.token && complain(error.message));
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.token = byId("token").value.trim().replace(/[^!-~]/g, "?");
  byId("token").value = "";
  refresh();
});
byId("send").addEventListener("submit", (event) => {
  event.preventDefault();
  send();
});
byId("text").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("send").requestSubmit();
});
byId("replan").addEventListener("click", loadPlan);
addEventListener("hashchange", refresh);
setInterval(() => {
  if (document.hidden || !sessionStorage.token) return;
  refresh();
  if (shown.name) loadPlan();
}, POLL_MS);
refresh();
