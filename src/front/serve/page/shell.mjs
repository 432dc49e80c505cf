// The frame of the page: the bar with the teams, the warning that it is out of date, and which view is inside.

import { signIn } from "./address.mjs";
import { h } from "./dom.mjs";
import { itemList, needsInput } from "./inbox.mjs";
import { closeToast } from "./jobs.mjs";
import { askToNotify, mayAskToNotify } from "./notify.mjs";
import { badge, button, link, notice, prose } from "./parts.mjs";
import { state } from "./store.mjs";
import { alerts, teamCard, teamView } from "./team.mjs";

function login() {
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(event.target.elements.token.value);
    event.target.reset();
  };
  return h(
    "form.card.stack.login",
    { id: "login", onsubmit },
    h("h1", "ensemble"),
    h(
      "p.quiet",
      "The token is the server's ",
      h("code", "ENSEMBLE_TOKEN"),
      ", or is in the file that ",
      h("code", "ensemble serve"),
      " named as it started.",
    ),
    h("label", { for: "token" }, "Token"),
    h("input", { id: "token", type: "password", autocomplete: "off", required: true }),
    h("div.result", { role: "alert" }, state.isTokenRefused && notice("bad", "That token is wrong.")),
    h("button.primary", "Open"),
  );
}

/** Why what is shown may not be true. It is in the bar, which stays on the screen. */
function staleness() {
  const { heardAt, trouble } = state.link;
  const late = state.overview?.late ?? [];
  if (trouble)
    return `${heardAt ? `Out of date since ${new Date(heardAt).toLocaleTimeString()}. ` : ""}${trouble} Trying again…`;
  return late.length > 0 && `Out of date: ${late.join(", ")} cannot be observed at the moment.`;
}

function bar() {
  const { teams = [], items = [] } = state.overview ?? {};
  const waiting = items.filter(needsInput).length;
  // On a phone, the team that has it may be scrolled out of the bar.
  const hasFailure = items.some((item) => item.type === "failed");
  const pill = (status) => ({
    ...link("pill", { team: status.team }, status.team === state.place.team, status.team, alerts(status)),
    key: status.team,
  });
  return h(
    "header.bar",
    h(
      "nav",
      { "aria-label": "Inbox and teams" },
      h("h1", "ensemble"),
      link(
        "pill",
        {},
        !state.place.team,
        "Inbox",
        waiting > 0 && badge(hasFailure ? "bad.solid" : "info.solid", waiting),
      ),
      h("div.teams", { id: "teams" }, teams.map(pill)),
    ),
    h("div.stale", { id: "trouble", role: "alert" }, staleness()),
  );
}

function home() {
  const { teams, items, errors, late } = state.overview;
  const replies = items.filter((item) => !needsInput(item));
  const isCertain = !errors.length && !late.length && !state.link.trouble;
  return h(
    "div.home",
    h(
      "section.stack",
      { id: "inbox", "aria-label": "Inbox" },
      h("header", h("h2.grow", "Needs you"), mayAskToNotify() && button("plain", "Notify me", askToNotify)),
      errors.map((error) => notice("bad", prose(error))),
      itemList(items.filter(needsInput)) ||
        h("p.card.empty", isCertain ? "Nothing needs you." : "Nothing that is known needs you."),
      replies.length > 0 && [h("header", h("h2", "Replies"), badge("", replies.length)), itemList(replies)],
    ),
    h(
      "section.stack",
      { "aria-label": "Teams" },
      h("header", h("h2", "Teams")),
      h("ul.stack", teams.map(teamCard)),
      !teams.length && isCertain && h("p.quiet", "No team is running. ", h("code", "ensemble apply"), " starts one."),
    ),
  );
}

function toasts() {
  const toast = (shown) => {
    const { text, isError } = shown;
    return notice(isError ? "bad" : "good", prose(text), isError && button("plain", "Close", () => closeToast(shown)));
  };
  return h("div.toast", { id: "toast", role: "status" }, state.toasts.map(toast));
}

export function shell() {
  if (!state.token) return [h("main", { key: "login" }, login())];
  const view = !state.overview ? h("p.quiet", "Connecting…") : state.place.team ? teamView() : home();
  const isStale = state.link.trouble || state.overview?.late.includes(state.place.team);
  return [bar(), h(`main.${isStale ? "old" : ""}`, { id: "main", tabindex: -1 }, view), toasts()];
}
