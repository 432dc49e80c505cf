// The page's one store. Views read `state`, and everything that changes it goes through `update`.

/** These outlast a reload, in this tab alone. */
const KEPT = ["token", "drafts", "receipts", "answers"];

export const state = {
  token: "",
  isTokenRefused: false,
  /** What the address names: `team`, `agent`, `view` and `item`. */
  place: {},
  isHidden: document.hidden,
  /** `teams`, `items`, `errors`, `feeds` and `late`, as the stream last gave them. */
  overview: null,
  /** When the stream was last heard, and why it no longer is. */
  link: { heardAt: null, trouble: "" },
  /** What each loader has read for this place. */
  loaded: {},
  /** What is being written, and what became of the last message. By team, or by team and agent. */
  drafts: {},
  receipts: {},
  /** What is being written in answer to an item, by its team and id: `text`, `team`, `agent` and `wasSent`. */
  answers: {},
  /** Requests that are under way or have failed, such as a stop or an apply, by what they are about. */
  jobs: {},
  /** What the reader has unfolded, wrapped or asked more of. */
  choices: {},
  toasts: [],
};

const listeners = [];
let isPending = false;

/** Listeners run once for all the changes of a task. A timer or a frame would not come in a hidden tab. */
export function update(change = () => {}) {
  change(state);
  if (isPending) return;
  isPending = true;
  queueMicrotask(() => {
    isPending = false;
    for (const listener of listeners) listener();
  });
}

export function subscribe(listener) {
  listeners.push(listener);
}

export function choose(key, value) {
  update(() => (state.choices[key] = value));
}

export function teamNamed(name) {
  return state.overview?.teams.find((team) => team.team === name);
}

export function keepAcrossReloads() {
  let stored;
  try {
    Object.assign(state, JSON.parse(sessionStorage.getItem("state")));
  } catch {
    // A browser may refuse all storage. The page works without.
  }
  subscribe(() => {
    const kept = JSON.stringify(Object.fromEntries(KEPT.map((key) => [key, state[key]])));
    try {
      if (kept !== stored) sessionStorage.setItem("state", (stored = kept));
    } catch {
      // The same, or it is full.
    }
  });
}
