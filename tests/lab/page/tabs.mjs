// More tabs than a browser has connections. The server allows three requests a minute.
import assert from "node:assert/strict";
import { context, finish, open, press, release, sees, step, tell, until, url } from "./kit.mjs";

// A browser without a screen shows no notification, and takes every tab for visible.
await context.addInitScript(() => {
  window.notices = [];
  window.Notification = class {
    static permission = "granted";
    constructor(title, { body }) {
      window.notices.push(Object.assign(this, { title, body, isOpen: true }));
    }
    close() {
      this.isOpen = false;
    }
  };
  window.hide = () => {
    Object.defineProperty(document, "hidden", { value: true });
    document.dispatchEvent(new Event("visibilitychange"));
  };
});

const streams = new Map();
context.on("request", (request) => request.url().includes("/events") && streams.set(request, request.frame().page()));
for (const end of ["requestfailed", "requestfinished"]) context.on(end, (request) => streams.delete(request));
const streamers = () => [...streams.values()].filter((page) => !page.isClosed());

let tabs = [];
for (let count = 0; count < 8; count++) tabs.push(await open("team=app&agent=a"));
const front = tabs.at(-1);
const notices = async () =>
  (await Promise.all(tabs.map((tab) => tab.evaluate(() => JSON.parse(JSON.stringify(window.notices)))))).flat();
const allHave = (title) =>
  until(`every title is ${title}`, async () =>
    (await Promise.all(tabs.map((tab) => tab.title()))).every((own) => own === title),
  );

await step("eight tabs share one stream, and a send goes through", async () => {
  for (const tab of tabs) await sees(tab, "#screen", "READY>");
  await until("one stream is left", () => streamers().length === 1);
  for (const tab of tabs.slice(0, -1)) await tab.evaluate(() => window.hide());
  await front.fill("#text", "ASK");
  await press(front, "Send");
  await sees(front, "#sent", "a confirmed");
});

await step("hidden tabs have the count, and one of them notifies", async () => {
  const ofDialog = async () => (await notices()).filter(({ title }) => title === "a asks for permission (app)");
  await until("it has notified", async () => (await ofDialog()).length > 0);
  await allHave("(1) a · app · ensemble");
  assert.deepEqual(
    (await ofDialog()).map(({ body }) => body.includes("Allow this?")),
    [true],
  );
  release("a");
  await allHave("a · app · ensemble");
  await until("the notification is closed", async () => !(await ofDialog())[0].isOpen);
});

await step("another tab takes over from one that is closed", async () => {
  await streamers()[0].close();
  tabs = tabs.filter((tab) => !tab.isClosed());
  await tell("a", "ASK again");
  await allHave("(1) a · app · ensemble");
  await until("one stream is left", () => streamers().length === 1);
});

await step("a tab that is not signed in learns nothing from the others", async () => {
  const stranger = await open("", { signsIn: false });
  await stranger.goto(`${url}/#token=wrong`);
  await sees(stranger, "#login", "That token is wrong");
  assert.equal(await stranger.title(), "ensemble");
});
await finish();
