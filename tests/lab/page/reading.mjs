// Everything can be read to its end, and what has gone wrong is seen from anywhere.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import {
  api,
  context,
  ensemble,
  finish,
  follow,
  inspect,
  open,
  press,
  release,
  sees,
  seesNo,
  step,
  tell,
  until,
} from "./kit.mjs";

const lines = (what) => Array.from({ length: 1500 }, (_, index) => `line ${index + 1} of a long ${what}`).join("\n");
const page = await open("team=app");
const selected = () => page.evaluate(() => getSelection().toString());

await step("a long message is folded, and can be read to its end", async () => {
  await api("POST", "teams/app/messages", { to: "user", text: lines("message") });
  await press(page.locator("#feed"), "Show all 1,500 lines");
  await sees(page, "#feed", "line 1500 of a long message");
  await press(page.locator("#feed"), "Fold");
  await seesNo(page, "#feed", "line 1500 of a long message");
});

await step("colour codes are dropped", async () => {
  await tell("user", "\x1b[1;31mred\x1b[0m and \x1b]0;a title\x07plain");
  await sees(page, "#feed .said", /^red and plain$/);
});

await step("a message to all shows each recipient", async () => {
  await tell("a", "WORK");
  await sees(page, "#agents li", /^aworking/);
  await tell("all", "to everyone");
  await sees(page, "#feed article:last-child", /a queued.*b confirmed/);
});

await step("selected text outlasts updates, also of its own message and of its own agent", async () => {
  for (const [selector, change, outcome] of [
    ["#feed article:last-child .said", () => release("a"), ["#feed article:last-child", "a confirmed"]],
    ["#agents li:first-child > .quiet", () => tell("a", "WORK"), ["#agents li", /^aworking/]],
  ]) {
    await page.locator(selector).first().selectText();
    const before = await selected();
    await change();
    await sees(page, ...outcome);
    assert(before && (await selected()) === before, `${selector} has lost its selection`);
  }
});

await step("another team's crash and question show in the bar, and a crash stands out", async () => {
  await ensemble("apply", "--name", "other");
  await tell("a", "ASK", "other");
  await tell("b", "DIE", "other");
  await sees(page, "#teams a", /other1 failed\d to answer/);
  await follow(page.locator("#teams"), "other");
  await sees(page, "#agents li", /^bcrashed/);
  const backgrounds = await page
    .locator("#agents li")
    .evaluateAll((rows) => rows.map((row) => getComputedStyle(row).backgroundColor));
  assert.notEqual(backgrounds[0], backgrounds[1]);
  await inspect(page, "crash");
});

await step("a plan's diff can be read to its end", async () => {
  writeFileSync("brief.md", lines("brief"));
  writeFileSync("team.local.toml", "[agents.b]\nprompt_file = 'brief.md'");
  await follow(page, "Plan");
  await press(page.locator("#plan"), "Show all 1,500 lines");
  await sees(page, "#plan", "+line 1500 of a long brief");
});

await step("a plan calls out what it widens", async () => {
  await seesNo(page, "#plan", "widens");
  writeFileSync("team.local.toml", "[agents.c]\nkind = 'claude'\nallow = ['npm publish']");
  await press(page.locator("#plan"), "Refresh");
  await sees(page, "#plan", "widens");
  await sees(page, "#plan li:first-child", "npm publish");
  await inspect(page, "widens");
});

await step("a browser that needs a service worker for it still notifies", async () => {
  await context.grantPermissions(["notifications"]);
  await page.evaluate(() => {
    const refuse = () => {
      throw new TypeError("Illegal constructor");
    };
    window.Notification = new Proxy(Notification, { construct: refuse });
    ServiceWorkerRegistration.prototype.showNotification = async function (title) {
      window.notice = this.active && title;
    };
  });
  await tell("b", "ASK");
  await until("it has notified", () => page.evaluate(() => window.notice === "b asks for permission (app)"));
});
await finish();
