// The page is true, or says that it is out of date, and mends itself.
import assert from "node:assert/strict";
import { once } from "node:events";
import { rmSync } from "node:fs";
import { connect, createServer } from "node:net";
import { api, ensemble, finish, inspect, open, press, release, sees, seesNo, step, tell, until, url } from "./kit.mjs";

// A link to the server that can die without closing, as a phone's does.
const links = new Set();
let isCut = false;
const proxy = createServer((near) => {
  const far = connect(new URL(url).port, "127.0.0.1");
  for (const [one, other] of [
    [near, far],
    [far, near],
  ]) {
    links.add(one.on("error", () => other.destroy()));
    if (!isCut) one.pipe(other);
  }
}).listen(0, "127.0.0.1");
await once(proxy, "listening");

const page = await open("team=app", { server: `http://127.0.0.1:${proxy.address().port}` });
const rows = (hasText) => page.locator("#feed article", { hasText }).count();

await step("a stream that goes silent is told of where the user is looking, and is replaced", async () => {
  await sees(page, "#agents li", "idle");
  isCut = true;
  for (const link of links) link.unpipe();
  await tell("a", "WORK");
  await sees(page, "#trouble", "Out of date since");
  assert.match(await page.title(), /^\(\?\)/);
  await page.setViewportSize({ width: 360, height: 300 });
  await page.focus("#text");
  assert(await page.evaluate(() => scrollY > 0 && document.getElementById("trouble").getBoundingClientRect().top >= 0));
  isCut = false;
  await sees(page, "#agents li", "working");
  await seesNo(page, "#trouble", "Out of date");
  await page.setViewportSize({ width: 1200, height: 800 });
});

await step("a request that has failed once leaves no complaint", async () => {
  await page.route("**/feed?*", (route) => route.abort());
  await tell("a", "the first to wait");
  await sees(page, "main", "The server cannot be reached. This may be out of date.");
  await inspect(page, "unreachable");
  await page.unroute("**/feed?*");
  await sees(page, "#feed", "the first to wait");
  await seesNo(page, "body", "cannot be reached");
});

await step("none of 320 queued messages shows as queued once they are delivered", async () => {
  for (let number = 2; number <= 320; number++)
    await api("POST", "teams/app/messages?wait=false", { to: "a", text: `number ${number}` });
  await until("all show as queued", async () => (await rows("a queued")) === 320);
  release("a");
  await until("all show as confirmed", async () => (await rows("a confirmed")) === 321);
});

await step("every message can be reached", async () => {
  await page.reload();
  for (const shown of [100, 200, 300]) {
    await until(`${shown} are shown`, async () => (await rows()) === shown);
    await press(page, "Show earlier");
  }
  await sees(page, "#feed article:first-child", "WORK");
  assert.equal(await rows(), 321);
});

await step("the messages of a ledger that is gone do not stay", async () => {
  await ensemble("down", "--force");
  await sees(page, "main", "Team app is not running");
  rmSync(`${process.env.STATE}/teams/app`, { recursive: true });
  await ensemble("apply");
  await tell("a", "a new beginning");
  await sees(page, "#feed article:only-child", "a new beginning");
});
await finish();
proxy.close();
for (const link of links) link.destroy();
