// A tap or a key never lands on an item that has just taken another's place.
import assert from "node:assert/strict";
import { finish, holdRequest, logged, open, press, release, sees, seesNo, step, tell, until } from "./kit.mjs";

const page = await open("", { holdsButtons: true });
const item = (agent) => page.locator(".item", { hasText: `${agent} asks` });
let answers = 0;
page.on("request", (request) => request.url().includes("/inbox/") && answers++);

/** Taps where the first item's Allow is now, at the very moment when that of `agent` comes to be there. */
async function tapOnArrival(agent) {
  const allow = page.getByRole("button", { name: "Allow once" }).first();
  await allow.click({ trial: true });
  const { x, y } = await allow.boundingBox();
  await allow.evaluate(
    (old, [x, y, agent]) => {
      window.hasTapped = false;
      new MutationObserver((_, observer) => {
        const button = document.elementFromPoint(x + 20, y + 20);
        if (
          button === old ||
          button.textContent !== "Allow once" ||
          !button.closest(".item").ariaLabel.startsWith(agent)
        )
          return;
        button.click();
        observer.disconnect();
        window.hasTapped = true;
      }).observe(document.body, { childList: true, subtree: true });
    },
    [x, y, agent],
  );
}

async function assertTapDidNothing(agent) {
  await page.waitForFunction(() => window.hasTapped);
  await item(agent).getByRole("button", { name: "Allow once" }).click({ trial: true });
  assert.deepEqual([answers, logged(agent, "dialog_keys")], [0, []]);
}

await step("the next item moves up under a finger", async () => {
  for (const agent of ["a", "b"]) {
    await tell(agent, "ASK");
    await item(agent).waitFor();
  }
  await tapOnArrival("b");
  await item("a").getByRole("button", { name: "Allow once" }).focus();
  release("a");
  await item("a").waitFor({ state: "detached" });
  await page.keyboard.press("Enter");
  await assertTapDidNothing("b");
});

await step("the same agent asks again in the same place", async () => {
  await tapOnArrival("b");
  await tell("b", "ASK again");
  release("b");
  await assertTapDidNothing("b");
});

await step("an answer that comes too late says so, and types nothing", async () => {
  const letGo = await holdRequest(page, "**/inbox/*");
  await press(item("b"), "Allow once");
  release("b");
  await seesNo(page, ".item", "b asks");
  await tell("b", "ASK a third time");
  await item("b").waitFor();
  letGo();
  await sees(page, "#toast .bad", "b: ");
  assert.deepEqual(logged("b", "dialog_keys"), []);
});

await step("a tap that is meant counts", async () => {
  await press(item("b"), "Deny");
  await until("the agent has the key", () => logged("b", "dialog_keys").join("") === "n");
});
await finish();
