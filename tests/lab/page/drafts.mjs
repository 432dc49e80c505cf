// Drafts and receipts belong to their team, and a message is no answer to a dialog.
import assert from "node:assert/strict";
import {
  ensemble,
  finish,
  follow,
  holdRequest,
  inspect,
  open,
  press,
  prompts,
  release,
  sees,
  step,
  tell,
  until,
} from "./kit.mjs";

const page = await open();
const teams = page.locator("#teams");

await step("a reload keeps the team, the draft and its recipient, also once another team has started", async () => {
  await follow(teams, "app");
  await page.selectOption("#to", "b");
  await page.fill("#text", "half a thought");
  await ensemble("apply", "--name", "another");
  await page.reload();
  await sees(page, "#teams a", "another");
  await sees(page, "#teams [aria-current]", "app");
  assert.deepEqual([await page.inputValue("#to"), await page.inputValue("#text")], ["b", "half a thought"]);
});

await step("a send that ends while another team is on show", async () => {
  const letGo = await holdRequest(page, "**/messages?*");
  await press(page, "Send");
  await sees(page, "#sent", "Sending…");
  await follow(teams, "another");
  await sees(page, ".members h2", "another");
  await page.fill("#text", "for the other team");
  letGo();
  await until("the send has ended", () =>
    page.evaluate(() => JSON.parse(sessionStorage.state).receipts["app/"].message),
  );
  assert.deepEqual([await page.textContent("#sent"), await page.inputValue("#text")], ["", "for the other team"]);
  await follow(teams, "app");
  await sees(page, "#sent", "b confirmed");
  assert.deepEqual([await page.inputValue("#text"), prompts("b")], ["", ["half a thought"]]);
});

await step("a send whose answer is lost does not go twice, by whichever button", async () => {
  await page.route("**/messages?*", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await page.fill("#text", "once");
  await press(page, "Interrupt and send");
  await sees(page, "#sent", "Send again");
  await page.reload();
  await press(page, "Send");
  await sees(page, "#sent", "b confirmed");
  assert.deepEqual(prompts("b"), ["half a thought", "once"]);
});

await step("a y for an agent at a dialog is not sent, and the page points to the question", async () => {
  await tell("b", "ASK");
  await sees(page, ".item", "Allow this?");
  await page.setViewportSize({ width: 360, height: 500 });
  await page.fill("#text", "y");
  await page
    .getByRole("button", { name: "Send", exact: true })
    .evaluate((send) => send.scrollIntoView({ block: "end" }));
  await press(page, "Send");
  await sees(page, "#sent", "Not sent: b is at a question");
  assert(await page.locator("#sent").evaluate((sent) => sent.getBoundingClientRect().bottom <= innerHeight));
  await inspect(page, "pointer");
  await follow(page, "Go to the question");
  await sees(page, ".item:focus", "Allow this?");
  assert.equal((await ensemble("feed", "--team", "app", "--json")).trim().split("\n").length, 3);
});

await step("a message that is queued anyway can be withdrawn", async () => {
  await page.goBack();
  await press(page, "Queue it anyway");
  await sees(page, "#feed article:last-child", /b queued.*b: ./);
  await press(page.locator("#feed"), "Withdraw");
  await sees(page, "#sent", "b withdrawn");
  release("b");
  await tell("b", "afterwards");
  await sees(page, "#feed article:last-child", /afterwards.*b confirmed/);
  assert.deepEqual(prompts("b").slice(2), ["ASK", "afterwards"]);
});

await step("an answer that is being written outlasts a reload, and its item", async () => {
  await tell("b", "ASK once more");
  await page.fill(".item textarea", "since it is too early");
  await page.reload();
  assert.equal(await page.inputValue(".item textarea"), "since it is too early");
  release("b");
  await sees(page, "#toast", "now a draft for b");
  await follow(page.locator("#agents"), /^b /);
  await sees(page, "#about h2", "b");
  assert.equal(await page.inputValue("#text"), "since it is too early");
});

await step("a reply is not sent to an agent at a dialog, and its refusal outlasts a later success", async () => {
  await tell("b", "EXEC ensemble send user 'may I?'\nNEED ls");
  const [message, dialog] = ["wrote to you", "$ ls"].map((hasText) => page.locator(".item", { hasText }));
  await dialog.waitFor();
  await message.locator("textarea").fill("yes please");
  await press(message, "Reply");
  await sees(page, "#toast .bad", "Not sent: b is at a question");
  await press(dialog, "Allow once");
  await sees(page, "#toast .good", "b: allowed");
  assert.equal(await page.locator("#toast .bad").count(), 2);
  await inspect(page, "toasts");
  assert.equal(await message.locator("textarea").inputValue(), "yes please");
  assert(!(await ensemble("feed", "--team", "app", "--json")).includes("yes please"));
});
await finish();
