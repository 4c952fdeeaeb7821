// The page stays open across a restart. Printing `kill` or `start` tells the Rust test to kill or start the server.

import assert from "node:assert/strict";
import { loginUrl, runWithPage } from "./page.js";

await runWithPage({}, async (page) => {
  const [textarea, banner] = [page.locator("#draft"), page.getByText("Reconnecting")];
  await page.goto(loginUrl);
  await page.getByText("Nothing here yet").waitFor();
  console.log("kill");
  await banner.waitFor();

  await textarea.fill("Are you there?");
  await textarea.press("Enter");
  await page.getByText("Try again once it is back").waitFor();
  assert.equal(await textarea.inputValue(), "Are you there?", "the draft must be restored after a failed request");
  console.log("start");
  await banner.waitFor({ state: "detached" });

  await textarea.press("Enter");
  await page.getByRole("link", { name: "Open thread" }).click();
  await page.getByText("Back again.").waitFor();
  assert.equal(await page.locator("#feed").getByText("Are you there?").count(), 1);
});
