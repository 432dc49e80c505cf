// The address says what is on show, so that a reload, a link and the Back button all lead there.

import { state, update } from "./store.mjs";

export function href(place) {
  return `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`;
}

export function signIn(token) {
  // No header can carry any other character.
  update(() => Object.assign(state, { token: token.trim().replace(/[^!-~]/g, "?"), isTokenRefused: false }));
}

/** A token in the address is taken out of it at once. */
function read() {
  const { token, team, agent, view, item } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const place = { team, agent: team && agent, view, item };
  if (token !== undefined) {
    signIn(token);
    history.replaceState(null, "", location.pathname + href(place).replace(/^#$/, ""));
  }
  update(() => (state.place = place));
}

export function followAddress() {
  addEventListener("hashchange", read);
  read();
}
