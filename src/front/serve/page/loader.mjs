// Keeps what a view needs from the server in `state.loaded`, for as long as that view is on show.

import { state, subscribe, update } from "./store.mjs";

const RETRY_MS = 2000;

/**
 * `wanted()` gives nothing, or `{ key, version }` and whatever else `load` needs. With another key, what was read is
 * dropped. With another version, or after `everyMs`, it is read again, and stays on show meanwhile.
 * `load(want, earlier, signal)` gives the data. A hidden tab reads nothing.
 * What `isCostly` for the server, or counts against its rate limit, is not tried again unasked once it is refused.
 */
export function keepLoaded(name, { wanted, load, everyMs, isCostly }) {
  let current = null;

  async function read(reading, want) {
    clearTimeout(reading.timer);
    Object.assign(reading, { version: want.version, isBusy: true, isDue: false });
    const earlier = state.loaded[name];
    let [result, pause] = [null, everyMs];
    try {
      result = { data: await load(want, earlier?.data, reading.stop.signal), at: Date.now() };
    } catch (error) {
      // What the server has refused may be gone. What it has not answered is only old.
      result = { ...(!error.status && earlier), error: error.message };
      pause = isCostly && error.status ? undefined : RETRY_MS;
    }
    if (reading !== current) return;
    reading.isBusy = false;
    if (pause) reading.timer = setTimeout(() => update(() => (reading.isDue = true)), pause);
    update(() => (state.loaded[name] = { ...result, version: want.version }));
  }

  subscribe(() => {
    const want = state.token && wanted();
    if (current && current.key !== want?.key) {
      current.stop.abort();
      clearTimeout(current.timer);
      current = null;
      delete state.loaded[name];
    }
    if (!want || state.isHidden) return;
    current ??= { key: want.key, stop: new AbortController(), isDue: true };
    if (!current.isBusy && (current.isDue || current.version !== want.version)) read(current, want);
  });
}
