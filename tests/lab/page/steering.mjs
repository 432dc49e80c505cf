// An agent's view, and applying the plan.
import assert from "node:assert/strict";
import { rmSync, symlinkSync, writeFileSync } from "node:fs";
import {
  edit,
  ensemble,
  finish,
  follow,
  inspect,
  logged,
  open,
  press,
  prompts,
  sees,
  seesNo,
  step,
  tell,
  until,
} from "./kit.mjs";

const page = await open("team=app");
const starts = () => logged("a", "start").length;

await step("the screen is live, and holds still while text is selected", async () => {
  await follow(page.locator("#agents"), /^a /);
  await page.fill("#text", "EXEC echo '<b>first</b>'");
  await press(page, "Send");
  await sees(page, "#screen", "<b>first</b>");
  await inspect(page, "screen");
  await page.locator("#screen").selectText();
  await sees(page, "#work", "Paused");
  const drawn = page.waitForResponse(
    async (response) => response.url().includes("/screen") && (await response.text()).includes("second"),
  );
  await tell("a", "EXEC echo second");
  await drawn;
  await page.waitForRequest("**/screen?*");
  assert.match(await page.evaluate(() => getSelection().toString()), /first/);
  await page.evaluate(() => getSelection().removeAllRanges());
  await sees(page, "#screen", "second");
});

await step("the diff has the work that is not committed", async () => {
  writeFileSync(`${process.env.STATE}/teams/app/worktrees/a/shared`, "1\n<i>two</i>\u202e\n3\n");
  await follow(page, "Diff");
  await sees(page, "#work .added", "+<i>two</i>\\u{202e}");
  await inspect(page, "diff");
});

await step("no file's text can hide another file's diff, or a part of its own", async () => {
  const forged = `${process.env.STATE}/teams/app/worktrees/a/z`;
  writeFileSync(forged, "x\rdiff --git a/shared b/shared\n\x1b[8mhidden\u{e0041}\n");
  await press(page, "Refresh");
  await sees(page, "#work .added", "+x\\u{d}diff --git a/shared b/shared +\\u{1b}[8mhidden\\u{e0041}");
  await sees(page, "#work .added", "+<i>two</i>");
});

await step("a file that has become a link shows both as removed and as added", async () => {
  const file = `${process.env.STATE}/teams/app/worktrees/a/shared`;
  rmSync(file);
  symlinkSync("z", file);
  await press(page, "Refresh");
  await sees(page, "#work .added", /^\+z/);
  await sees(page, "#work .removed", "-1 -2 -3");
});

await step("an interrupt ends the turn, and its message arrives", async () => {
  await tell("a", "WORK");
  await sees(page, "#about", "working");
  await page.fill("#text", "WORK on this instead");
  await press(page, "Interrupt and send");
  await until("it has arrived", () => prompts("a").includes("WORK on this instead"));
});

await step("an agent in a turn is stopped only when asked again", async () => {
  await press(page, "Stop");
  await sees(page, "#about .notice", "in a turn");
  await inspect(page, "held");
  await press(page, "Stop anyway");
  await sees(page, "#about .badge", "stopped");
});

await step("it is started, and restarted", async () => {
  await press(page, "Start");
  await until("it has started", () => starts() === 2);
  await press(page, "Restart");
  await until("it has started again", () => starts() === 3);
  await seesNo(page, "#about", "Restarting…");
});

await step("only the plan that was shown is applied", async () => {
  edit("worktree = true", "worktree = true\nprompt = 'the one that was shown'");
  await follow(page.locator("#teams"), "app");
  await follow(page, "Plan");
  await sees(page, "#plan", "+the one that was shown");
  edit("the one that was shown", "another");
  await press(page, "Apply 1 change");
  await sees(page, "#plan", "no longer the one that was shown");
  await sees(page, "#plan", "+another");
  await inspect(page, "plan");
  assert.equal(JSON.parse(await ensemble("plan", "--json")).actions.length, 1);
  await press(page, "Apply 1 change");
  await sees(page, "#plan", "No changes");
  assert.equal(prompts("a").at(-1), "another");
});

await step("a forced plan is not applied once its box is cleared, though no other plan can be had", async () => {
  await tell("a", "WORK");
  await sees(page, "#agents li", /^aworking/);
  edit("worktree = true", "worktree = true\nenv.MODE = 'new'");
  await press(page, "Refresh");
  await page.check("#plan input");
  await sees(page, "#plan .danger:not([aria-disabled])", "Apply");
  await page.route("**/plan?*", (route) => route.abort());
  await page.uncheck("#plan input");
  await sees(page, "#plan", "This may be out of date");
  assert.equal(await page.getAttribute("#plan .danger", "aria-disabled"), "true");
});
await finish();
