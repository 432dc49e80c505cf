// Requests that change something. Each is stored under what it is about, so that its result shows there and only there.

import { state, update } from "./store.mjs";

const TOAST_MS = 4000;

export const isRunning = (key) => Boolean(state.jobs[key]?.doing);

/** Gives `{ result }` or `{ error }`, or nothing if a job with this key still runs. Only a failure is kept. */
export async function runJob(key, doing, work, more = {}) {
  if (isRunning(key)) return {};
  update(() => (state.jobs[key] = { doing }));
  try {
    const result = await work();
    forgetJob(key);
    return { result };
  } catch (error) {
    if (!error.status) error.message += " It may still have been done.";
    update(() => (state.jobs[key] = { error, ...more }));
    return { error };
  }
}

export function forgetJob(key) {
  update(() => delete state.jobs[key]);
}

/** For a job whose own place may have gone from the page. Its failure is a toast, after `subject`. */
export async function runWithToast(key, subject, work) {
  const { result, error } = await runJob(key, subject, work);
  if (error) {
    forgetJob(key);
    toast(`${subject}: ${error.message}`, true);
  }
  return result;
}

export function closeToast(shown) {
  update(() => (state.toasts = state.toasts.filter((other) => other !== shown)));
}

/** An error stays until it is closed, and a success until the next toast at most. */
export function toast(text, isError) {
  const shown = { text, isError };
  update(() => (state.toasts = [...state.toasts.filter((other) => other.isError && other.text !== text), shown]));
  if (!isError) setTimeout(() => closeToast(shown), TOAST_MS);
}
