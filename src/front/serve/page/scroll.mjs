// A log stays at its end as it grows, unless the reader has scrolled away. Then what they read stays where it is.

const NEAR_END_PX = 40;

let isReading = false;

/** The next update is the reader's own doing, such as unfolding a text, and must not carry them to the end. */
export function stayPut() {
  isReading = true;
}

const logs = () => [...document.querySelectorAll("[data-log]")];
const top = (element) => element.getBoundingClientRect().top;

function placeIn(log) {
  const isSelected = !getSelection().isCollapsed && log.contains(getSelection().anchorNode);
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_END_PX;
  if (isAtEnd && !isSelected && !isReading) return null;
  const edge = top(log);
  const anchor = [...log.querySelectorAll("article")].find((entry) => entry.getBoundingClientRect().bottom > edge);
  return { anchor, offset: anchor && top(anchor) - edge };
}

export function keepingPlaceInLogs(draw) {
  const places = new Map(logs().map((log) => [log, placeIn(log)]));
  isReading = false;
  draw();
  for (const log of logs()) {
    const place = places.get(log);
    const gap = log.scrollHeight - log.clientHeight - log.scrollTop;
    const shift = place ? place.anchor?.isConnected && top(place.anchor) - top(log) - place.offset : gap;
    // Setting it at all would stop a finger's fling.
    if (Math.abs(shift) >= 1) log.scrollTop += shift;
  }
}
