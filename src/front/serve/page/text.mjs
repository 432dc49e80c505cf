// Makes what agents and programs have written fit to read.

/* eslint-disable no-control-regex -- these are what it looks for */
const ESCAPES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])/g;
const CONTROLS = /[\0-\x08\x0b-\x1f\x7f-\x9f]/g;
/** These have no width, or reorder the text around them. */
const INVISIBLE = /[\u061c\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\u{e0000}-\u{e007f}]/gu;

/** For prose and output: without the codes that only a terminal understands. */
export function clean(text) {
  return text.replace(ESCAPES, "").replace(/\r\n?/g, "\n").replace(CONTROLS, "");
}

/** For what a person approves, such as a command or a diff. Nothing can hide in it. */
export function exact(text) {
  const spelled = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;
  return text.replaceAll("\r\n", "\n").replace(CONTROLS, spelled).replace(INVISIBLE, spelled);
}

export function count(number, noun) {
  return `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
}

export function age(time) {
  const minutes = Math.floor((Date.now() - new Date(time)) / 60_000);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes}m`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)}h` : `${Math.floor(minutes / (24 * 60))}d`;
}

export function clock(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], {
    ...(!isToday && { month: "short", day: "numeric" }),
    hour: "numeric",
    minute: "2-digit",
  });
}

/** The parts that there are, on one line. */
export function dotted(...parts) {
  return parts.filter(Boolean).join(" · ");
}
