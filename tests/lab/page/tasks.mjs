// The tab of a team's tasks.
import { finish, follow, inspect, open, press, sees, step } from "./kit.mjs";

const page = await open("team=app");

await step("a failed task shows its cause as text, and is retried", async () => {
  await follow(page, "Tasks");
  await sees(page, "#tasks", "gave up: <b>No idea</b>");
  await sees(page, "#tasks", "waits for a (failed)");
  await inspect(page, "tasks");
  await press(page.locator("#tasks"), "Retry");
  await sees(page, ".members", "tasks: 2 landed");
});

await finish();
