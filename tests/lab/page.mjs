// Uses the web page in Chromium, by keyboard alone. usage: TOKEN=... node page.mjs URL SCREENSHOT-FOLDER
import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { createRequire } from "node:module";

const { chromium } = createRequire(`${process.env.LAB_NODE}/`)("playwright-core");
const [url, folder] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath: execSync("command -v chromium").toString().trim() });
const page = await browser.newPage({ viewport: { width: 1200, height: 760 } });
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
page.on("request", (request) => request.url().startsWith(url) || faults.push(`fetched ${request.url()}`));
const sees = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
const enter = async (text, key) => {
  await page.keyboard.type(text);
  await page.keyboard.press(key);
};
async function tabTo(id) {
  for (let presses = 0; (await page.evaluate(() => document.activeElement.id)) !== id; presses++) {
    assert(presses < 20, `Tab does not reach ${id}`);
    await page.keyboard.press("Tab");
  }
}

await page.goto(url);
await sees("#login", "Token");
await enter("wrong", "Enter");
await sees("#trouble", "That token is wrong");
await enter(process.env.TOKEN, "Enter");

await sees("#feed", '<img src=x onerror="document.title=1">');
await sees("#plan", "+Review the <b>lexer</b>.");
await sees("#agents li", "worker-2");
assert.equal(await page.locator("main img, main b").count(), 0);

await tabTo("to");
await enter("worker-1", "Tab");
await enter("ASK from the keyboard", "Control+Enter");
await sees("#sent", "worker-1 confirmed");
await sees("#agents li:has(.blocked)", "worker-1");
await sees("#feed article:last-child", /confirmed.*ASK from the keyboard/);
assert.equal(await page.inputValue("#text"), "");

const backgrounds = new Set();
for (const [name, colorScheme, width] of [["light", "light", 1200], ["dark", "dark", 1200], ["phone", "light", 360]]) {
  await page.emulateMedia({ colorScheme });
  await page.setViewportSize({ width, height: 760 });
  await page.screenshot({ path: `${folder}/page-${name}.png`, fullPage: true });
  assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} scrolls sideways`);
  backgrounds.add(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
}
assert.equal(backgrounds.size, 2);

const linked = await browser.newPage();
await linked.goto(`${url}/#token=${process.env.TOKEN}`);
await linked.locator("#agents li").first().waitFor();
assert.equal(linked.url(), `${url}/`);
assert.deepEqual(faults, []);
await browser.close();
