// Answers the dialogs of the real claude, codex and gemini, each of which is named after its kind.
import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { finish, follow, inspect, open, press, sees, step, tell, until } from "./kit.mjs";

const KINDS = ["claude", "codex", "gemini"];
const page = await open();
const item = (title, hasText) => page.locator(`.item[aria-label="${title}"]`, { hasText });
const run = (kind, command) => tell(kind, `${kind === "codex" ? "ESCALATE" : "RUN"}: ${command}`);
const modelHasSeen = (words) =>
  until(`the model has ${words}`, () => readFileSync(process.env.LAB_LOG, "utf8").includes(words));

await step("each command is shown whole, and runs once it is allowed", async () => {
  const command = (kind) => `touch allowed-${kind} && echo '<b>${"a long argument ".repeat(6)}</b>' >/dev/null`;
  await Promise.all(KINDS.map((kind) => run(kind, command(kind))));
  for (const kind of KINDS) await item(`${kind} asks for permission`, command(kind)).waitFor();
  assert.equal(await page.title(), "(3) ensemble");
  await inspect(page, "real-permissions");
  for (const kind of KINDS) await press(item(`${kind} asks for permission`), "Allow once");
  await until("all have run", () => KINDS.every((kind) => existsSync(`allowed-${kind}`)));
});

await step("a refusal reaches the model with its reason", async () => {
  await Promise.all(KINDS.map((kind) => run(kind, `touch denied-${kind}`)));
  for (const kind of KINDS)
    await item(`${kind} asks for permission`, "denied").getByRole("textbox").fill(`not from the page, ${kind}`);
  for (const kind of KINDS) await press(item(`${kind} asks for permission`), "Deny");
  for (const kind of KINDS) await modelHasSeen(`not from the page, ${kind}`);
  assert(!KINDS.some((kind) => existsSync(`denied-${kind}`)));
});

await step("a question is answered by a choice", async () => {
  const options = ["Postgres", "SQLite"].map((label) => ({ label, description: `Keep it in ${label}` }));
  await tell(
    "claude",
    `TOOL: AskUserQuestion ${JSON.stringify({ questions: [{ question: "Which database?", header: "Database", multiSelect: false, options }] })}`,
  );
  const question = item("claude has a question", "Which database?");
  await question.waitFor();
  await inspect(page, "real-question");
  await follow(question, "claude");
  await follow(page, "Screen");
  await sees(page, "#screen", "Which database?");
  await inspect(page, "real-screen");
  await question.getByRole("button", { name: /SQLite/ }).click();
  await sees(page, "#screen", /Which database\?\s+→\s+SQLite/);
});

await step("each conversation is shown", async () => {
  for (const kind of KINDS) {
    await follow(page.locator("#agents"), kind);
    await sees(page, "#conversation .own", `touch allowed-${kind}`);
    await sees(page, "#conversation .step", "Used");
  }
  await inspect(page, "real-conversation");
});
await finish();
