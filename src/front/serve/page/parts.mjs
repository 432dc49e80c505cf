// The pieces that several views use.

import { href } from "./address.mjs";
import { h, memo } from "./dom.mjs";
import { forgetJob } from "./jobs.mjs";
import { stayPut } from "./scroll.mjs";
import { choose, state } from "./store.mjs";
import { clean, count, exact } from "./text.mjs";

const LONG = { lines: 14, characters: 1200 };
const FOLDED = { lines: 8, characters: 600 };

/** `style` is `primary`, `danger`, `plain` or empty. */
export function button(style, label, onclick, isBusy = false) {
  return h(`button.${style}`, { type: "button", onclick, "aria-disabled": isBusy }, label);
}

/** Buttons that act on one thing. `key` names it, so that they count as new when it is another. */
export function steady(key, ...children) {
  return h("div.buttons", { key: `buttons ${key}`, role: "group", "data-steady": true }, children);
}

export function link(name, place, isCurrent, ...children) {
  return h(`a.${name}`, { href: href(place), "aria-current": isCurrent && "page" }, children);
}

/** `tone` is `good`, `warn`, `bad`, `info` or empty. */
export function badge(tone, text) {
  return h(`span.badge.${tone}`, text);
}

export function notice(tone, ...children) {
  return h(`div.notice.${tone}`, children);
}

/** Ctrl+Enter, or Cmd+Enter. */
export function onSubmitKey(submit) {
  return (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.repeat) submit(event);
  };
}

export function prose(text) {
  return h("div.said", text);
}

/** A run of lines of one sort is one element, since a diff may have a hundred thousand. */
export function diffLines(text) {
  const runs = [];
  const lines = text.split("\n");
  // Alone, such a line is a comment that was removed, or the like.
  const startsHeader = (index) => lines[index]?.startsWith("--- ") && lines[index + 1]?.startsWith("+++ ");
  for (const [index, line] of lines.entries()) {
    const isHeader = line.startsWith("diff ") || startsHeader(index) || startsHeader(index - 1);
    const sort = isHeader ? "file" : ({ "+": "added", "-": "removed", "@": "hunk" }[line[0]] ?? "");
    if (runs.at(-1)?.sort !== sort) runs.push({ sort, lines: [] });
    runs.at(-1).lines.push(line);
  }
  return h(
    "pre.diff",
    runs.map(({ sort, lines }) => h(`span.${sort}`, `${lines.join("\n")}\n`)),
  );
}

export const isUnfolded = (key, usually = false) => state.choices[`unfolded ${key}`] ?? usually;

/** A text that can be folded if it is long. All of it can always be read. */
export function foldable(key, raw, { draw = prose, isExact = false, startsOpen = false } = {}) {
  const isOpen = isUnfolded(key, startsOpen);
  return memo("div", `text ${key}`, [raw, isOpen], () => {
    const text = (isExact ? exact : clean)(raw).trimEnd();
    const lines = text.split("\n");
    if (lines.length <= LONG.lines && text.length <= LONG.characters) return h("div", draw(text));
    const toggle = ({ target }) => {
      stayPut();
      choose(`unfolded ${key}`, !isOpen);
      if (isOpen) requestAnimationFrame(() => target.scrollIntoView({ block: "nearest" }));
    };
    const size = lines.length > LONG.lines ? count(lines.length, "line") : count(text.length, "character");
    const start = `${lines.slice(0, FOLDED.lines).join("\n").slice(0, FOLDED.characters)} …`;
    const props = { type: "button", onclick: toggle, "aria-expanded": String(isOpen) };
    return h("div", draw(isOpen ? text : start), h("button.plain.fold", props, isOpen ? "Fold" : `Show all ${size}`));
  });
}

/** Says that what a loader keeps is missing or old. */
export function loadState(loaded) {
  if (!loaded) return h("p.quiet", "Loading…");
  return loaded.error && notice("warn", prose(loaded.data ? `${loaded.error} This may be out of date.` : loaded.error));
}

/** How a job stands. It is always there, so that a screen reader tells of each change. */
export function jobState(key, ...more) {
  const job = state.jobs[key];
  const failure =
    job?.error &&
    notice(
      "bad",
      prose(job.error.message),
      steady(
        "failure",
        more,
        button("", "Close", () => forgetJob(key)),
      ),
    );
  return h("div.result", { role: "status" }, job?.doing && h("p.quiet", job.doing), failure);
}
