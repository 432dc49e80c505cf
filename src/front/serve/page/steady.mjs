// A tap that was aimed at one button must not land on another that has just taken its place. So a group of buttons
// that is marked `data-steady` takes no tap or key for a moment after it has appeared or moved.

/** Longer than it takes a person to see a change, and to stop a finger that is on its way. */
const SETTLE_MS = 800;

const timers = new WeakMap();

/** On the screen, and in the document. The browser may scroll to keep one of them as it was, and not the other. */
function positions() {
  const groups = [...document.querySelectorAll("[data-steady]")];
  const position = ({ top, left }) => [top, top + scrollY, left];
  return new Map(groups.map((group) => [group, position(group.getBoundingClientRect())]));
}

function hold(group) {
  group.ariaDisabled = "true";
  clearTimeout(timers.get(group));
  timers.set(
    group,
    setTimeout(() => (group.ariaDisabled = null), SETTLE_MS),
  );
}

export function holdingMovedButtons(draw) {
  const before = positions();
  draw();
  for (const [group, now] of positions()) {
    const isInPlace = before.get(group)?.every((was, index) => Math.abs(was - now[index]) < 4);
    if (!isInPlace) hold(group);
  }
}

/** Enter and Space on a button are clicks too. A disabled button would lose the focus, so none is. */
export function refuseHeldClicks() {
  const refuse = (event) => {
    if (!event.target.closest?.("[aria-disabled]")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener("click", refuse, { capture: true });
  // What has come while the tab was hidden is new to the eye.
  document.addEventListener("visibilitychange", () => document.querySelectorAll("[data-steady]").forEach(hold));
}
