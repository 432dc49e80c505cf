// Signs in, sends and answers by keyboard alone. What agents write stays text.
import assert from "node:assert/strict";
import { ensemble, finish, inspect, logged, open, prompts, sees, seesNo, step, token, until, url } from "./kit.mjs";

const MARKUP = '<img src=x onerror="document.title=1"> <b>is</b> text';
const page = await open("", { signsIn: false });

async function enter(text, key) {
  await page.keyboard.type(text);
  await page.keyboard.press(key);
}

async function tabTo(selector, hasText) {
  const target = page.locator(selector, { hasText }).first();
  await target.waitFor();
  for (let presses = 0; !(await target.evaluate((element) => element === document.activeElement)); presses++) {
    assert(presses < 60, `Tab does not reach ${selector} ${hasText}`);
    await page.keyboard.press("Tab");
  }
  await until("it takes keys", () => target.evaluate((element) => !element.closest("[aria-disabled]")));
}

await step("a wrong token is refused, and the right one opens the inbox", async () => {
  await sees(page, "#login", "Token");
  await enter("wrong", "Enter");
  await sees(page, "#login", "That token is wrong");
  await inspect(page, "login");
  await enter(token, "Enter");
  await sees(page, "#inbox", "Nothing needs you");
});

await step("a message is sent", async () => {
  await tabTo("#teams a", "app");
  await page.keyboard.press("Enter");
  await tabTo("#to");
  await enter("worker-1", "Tab");
  await enter("NEED rm -rf build", "Control+Enter");
  await sees(page, "#sent", "worker-1 confirmed");
  assert.deepEqual([await page.inputValue("#text"), prompts("worker-1")], ["", ["NEED rm -rf build"]]);
});

await step("markup stays text, in the feed and in the inbox", async () => {
  process.env.ENSEMBLE_AGENT = "lead";
  await ensemble("send", "user", `${MARKUP}\nShall I split the lexer out first?`);
  await sees(page, "#feed", MARKUP);
  await sees(page, ".item", MARKUP);
  assert.equal(await page.locator("main img, main b").count(), 0);
});

await step("it fits a phone and a wide window, in light and dark", async () => {
  const looks = ["light", "dark"].flatMap((scheme) => [
    ["phone", 360, scheme],
    ["wide", 1200, scheme],
  ]);
  await inspect(page, "team", looks);
  await tabTo("a.pill", "Inbox");
  await page.keyboard.press("Enter");
  await sees(page, "#inbox .item", "Allow this?");
  await inspect(page, "inbox", looks);
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const dark = await background();
  await page.emulateMedia({ colorScheme: "light" });
  assert.notEqual(await background(), dark);
});

await step("a dialog is allowed, and a message answered", async () => {
  await tabTo("button", "Allow once");
  await page.keyboard.press("Enter");
  await until("the agent has the key", () => logged("worker-1", "answer").join() === "rm -rf build: y");
  await seesNo(page, ".item", "Allow this?");
  await tabTo(".item textarea");
  await page.keyboard.type("Yes, do.");
  await tabTo(".item button", "Reply");
  await page.keyboard.press("Space");
  await until("the agent has the reply", () => prompts("lead").includes("Yes, do."));
});

await step("a token in a link is taken out of the address", async () => {
  const linked = await open();
  await sees(linked, "#teams a", "app");
  assert.equal(linked.url(), `${url}/`);
});
await finish();
