// Requests to the server.

import { state, update } from "./store.mjs";

const READ_LIMIT_MS = 20_000;
/** For a start, a stop or an apply, which the server waits for up to two minutes. */
export const CHANGE_LIMIT_MS = 180_000;

/** It has no `status` if the server gave no answer, so that the request may or may not have been carried out. */
export class RequestError extends Error {
  constructor(message, status, outcome) {
    super(message);
    Object.assign(this, { status, outcome });
  }
}

const unreachable = () => new RequestError("The server cannot be reached.");

/** A tag for templates. Names come from the address, and must stay one part of the path. */
export function path(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

export async function request(route, { method, query = {}, body, headers, signal }) {
  const { token } = state;
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== undefined));
  const response = await fetch(`api/v1/${route}?${search}`, {
    method,
    signal,
    // Chromium holds a request back while another for the same address may still fill its cache.
    cache: "no-store",
    body: body && JSON.stringify(body),
    headers: { Authorization: `Bearer ${token}`, ...(body && { "Content-Type": "application/json" }), ...headers },
  }).catch(() => Promise.reject(unreachable()));
  if (response.ok) return response;
  if (response.status === 401 && token === state.token) {
    update(() => Object.assign(state, { token: "", isTokenRefused: true, overview: null }));
  }
  // A proxy's error page is no answer of the server's.
  const { error, hints = [], problems = [], outcome } = await response.json().catch(() => ({}));
  if (!error) throw unreachable();
  const faults = problems.map((problem) => `${problem.file}:${problem.line}: ${problem.message}`);
  throw new RequestError([error, ...faults, ...hints].join("\n"), response.status, outcome);
}

/** No request waits for ever, since a browser has only six connections to a server. */
export async function call(method, route, { limitMs = READ_LIMIT_MS, signal, ...options } = {}) {
  const signals = [AbortSignal.timeout(limitMs), signal].filter(Boolean);
  const response = await request(route, { ...options, method, signal: AbortSignal.any(signals) });
  return response.json().catch(() => Promise.reject(unreachable()));
}
