// What the scripts in this folder share. tests/e2e/page.rs runs each in a world with a team `app` and a server.
import assert from "node:assert/strict";
import { execFile, execSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { setTimeout as pause } from "node:timers/promises";
import { promisify } from "node:util";

export const { URL: url, TOKEN: token, HOME: home } = process.env;
const { chromium } = createRequire(`${process.env.LAB_NODE}/`)("playwright-core");
const browser = await chromium.launch({ executablePath: execSync("command -v chromium").toString().trim() });
/** Its tabs share the browser's six connections. */
export const context = await browser.newContext({ viewport: { width: 1200, height: 800 } });
const faults = [];

export async function open(place = "", { server = url, signsIn = true, holdsButtons = false } = {}) {
  const page = await context.newPage();
  // A button that has moved takes no tap for a moment. That is slow, and would now and then swallow one of a script's.
  if (!holdsButtons)
    await page.addInitScript(() => Object.defineProperty(Element.prototype, "ariaDisabled", { set() {} }));
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(server) || faults.push(`fetched ${request.url()}`));
  page.on(
    "response",
    (response) => response.status() === 429 && faults.push(`used up the rate limit at ${response.url()}`),
  );
  await page.goto(signsIn ? `${server}/#token=${token}&${place}` : server);
  return page;
}

/** A step that fails leaves a screenshot of each tab. */
export async function step(what, check) {
  try {
    await check();
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(`failed: ${what}`, faults);
    for (const [index, page] of context.pages().slice(0, 3).entries()) {
      console.error(`tab ${index}, ${page.url()}:\n${(await page.innerText("body")).slice(0, 3000)}`);
      await page.screenshot({ path: `${process.env.SCREENSHOTS}/page-failed-${index}.png` });
    }
    throw error;
  }
}

export const finish = () => browser.close();
export const sees = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
export const seesNo = (page, selector, hasText) =>
  page.locator(selector, { hasText }).first().waitFor({ state: "hidden" });
export const press = (within, name) => within.getByRole("button", { name, exact: true }).click();
export const follow = (within, name) => within.getByRole("link", { name }).first().click();

export async function until(what, condition) {
  for (const deadline = Date.now() + 30_000; !(await condition()); await pause(20)) {
    assert(Date.now() < deadline, `gave up waiting until ${what}`);
  }
}

/** Holds the page's next request that matches. Returns what lets it go on. */
export async function holdRequest(page, pattern) {
  let letGo;
  const gate = new Promise((resolve) => (letGo = resolve));
  await page.route(pattern, (route) => gate.then(() => route.continue()), { times: 1 });
  return letGo;
}

export async function ensemble(...args) {
  return (await promisify(execFile)(process.env.ENSEMBLE, args, { maxBuffer: 1 << 26 })).stdout;
}

export async function api(method, path, body) {
  const response = await fetch(`${url}/api/v1/${path}`, {
    method,
    headers: { Authorization: `Bearer ${token}` },
    body: JSON.stringify(body),
  });
  assert(response.ok, `${method} ${path}: ${response.status}`);
  return response.json();
}

export const tell = (to, text, team = "app") => ensemble("send", "--team", team, "--no-wait", to, text);

/** What a scripted agent has logged under that key. */
export function logged(agent, key) {
  const lines = readFileSync(`${home}/app.${agent}.log`, "utf8").split("\n").slice(0, -1);
  return lines.map((line) => JSON.parse(line)[key]).filter((value) => value !== undefined);
}

/** The first line of each, after its header. */
export const prompts = (agent) => logged(agent, "prompt").map((prompt) => prompt.split("\n")[1].trimEnd());

/** Ends a scripted agent's turn or dialog, as a person at its pane would. */
export const release = (agent) => writeFileSync(`${home}/app.${agent}.go`, "");

export function edit(from, to, file = "team.toml") {
  const text = readFileSync(file, "utf8");
  assert(text.includes(from), `no ${from} in ${file}`);
  writeFileSync(file, text.replace(from, to));
}

/** Checks the page at a phone's width and a wide one, and leaves a screenshot of each. */
export async function inspect(
  page,
  name,
  looks = [
    ["phone", 360, "light"],
    ["wide", 1200, "dark"],
  ],
) {
  for (const [size, width, colorScheme] of looks) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 800 });
    await page.evaluate(() => scrollTo(0, 0));
    await page.screenshot({
      path: `${process.env.SCREENSHOTS}/page-${name}-${size}-${colorScheme}.png`,
      fullPage: true,
    });
    assert(
      await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth),
      `${name} scrolls sideways at ${width} px`,
    );
    const small = await page.evaluate(() => {
      const targets = [...document.querySelectorAll("a, button, input, select, textarea, summary")].map(
        (target) => target.closest("label") ?? target,
      );
      const isSmall = ({ width, height }) => width < 44 || height < 44;
      return targets
        .filter((target) => target.checkVisibility() && isSmall(target.getBoundingClientRect()))
        .map((target) => target.outerHTML);
    });
    assert.deepEqual(small, [], `${name} has targets under 44 px at ${width} px`);
  }
}
