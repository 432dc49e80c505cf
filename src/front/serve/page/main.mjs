// Starts the page, and draws it whenever the store changes.

import { followAddress } from "./address.mjs";
import { patch } from "./dom.mjs";
import { followFeed } from "./feed.mjs";
import { keepOrphanedAnswers } from "./inbox.mjs";
import { followInbox } from "./notify.mjs";
import { followPlan } from "./plan.mjs";
import { keepingPlaceInLogs } from "./scroll.mjs";
import { shell } from "./shell.mjs";
import { holdingMovedButtons, refuseHeldClicks } from "./steady.mjs";
import { keepAcrossReloads, state, subscribe, update } from "./store.mjs";
import { followServer } from "./tabs.mjs";
import { followTasks } from "./tasks.mjs";
import { followWork } from "./work.mjs";

const byId = (id) => document.getElementById(id);
const refusals = () => [...document.querySelectorAll(".result .notice")];

let drawnPlace = {};

/** Another team or agent is read from the top, and an item that the address names is brought into view. */
function arrive() {
  const [from, to] = [drawnPlace, state.place];
  if (from === to || !state.overview) return;
  drawnPlace = to;
  if (from.team !== to.team || from.agent !== to.agent) scrollTo(0, 0);
  document.querySelector(".pill[aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  if (!to.item) return;
  byId(`item-${to.item}`)?.focus();
  // So that the same link leads there again.
  history.replaceState(null, "", location.hash.replace(/&?item=[^&]*/, ""));
}

function draw() {
  const focused = document.activeElement;
  const known = refusals();
  holdingMovedButtons(() => {
    keepingPlaceInLogs(() => patch(byId("page"), shell()));
    // The focus never passes to the next button, where a key that was meant for the last one would act.
    if (!focused.isConnected) byId("main")?.focus({ preventScroll: true });
    if (document.activeElement === document.body) byId("token")?.focus();
    // It comes below the button that was pressed, which may be at the screen's edge.
    refusals()
      .find((refusal) => !known.includes(refusal))
      ?.scrollIntoView({ block: "nearest" });
    arrive();
  });
}

keepAcrossReloads();
followAddress();
followServer();
// Loaders come before the drawing, since they drop what belongs to the place that was left.
followFeed();
followPlan();
followTasks();
followWork();
followInbox();
keepOrphanedAnswers();
subscribe(draw);
refuseHeldClicks();
addEventListener("resize", () => update());
document.addEventListener("visibilitychange", () => update(() => (state.isHidden = document.hidden)));
