// Runs a task from assignment to completion, mostly with keyboard shortcuts.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { loginUrl, runWithPage } from "./page.js";

const TITLE = "<img src=x> Dark *mode*";

await runWithPage({}, async (page) => {
  const [textarea, feed] = [page.locator("#draft"), page.locator("#feed")];
  await page.goto(loginUrl);
  await page.getByText("Your crew is ready").waitFor();
  assert.doesNotMatch(page.url(), /token/);

  await page.keyboard.press("n");
  await page.getByRole("option", { name: "#142" }).waitFor();
  await page.keyboard.type("img");
  await page.getByRole("option", { name: "#142" }).waitFor({ state: "detached" });
  await page.getByRole("option", { name: TITLE }).click();
  assert.equal(await textarea.inputValue(), "/assign #7 ");
  await page.keyboard.press("Enter");

  const inputRequests = page.locator("#needs-you");
  await inputRequests.getByText("npm install left-pad").waitFor();
  await inputRequests.getByRole("button", { name: "Once" }).click();
  await inputRequests.getByText("Have you a sketch?").waitFor();

  await page.keyboard.press("j");
  await page.keyboard.press("Enter");
  await feed.getByText("A <b>dark</b> theme.").waitFor();
  await feed.getByText("Allowed once by ana").waitFor();
  assert.equal(await page.locator(".card .title").textContent(), TITLE);

  await textarea.fill("/steer");
  await page.keyboard.press("Enter");
  await feed.getByText("Use steer text").waitFor();
  assert.equal(await textarea.inputValue(), "/steer", "the draft must be restored after a rejected command");

  const buffer = await page.screenshot({ clip: { x: 0, y: 0, width: 40, height: 40 } });
  await page.locator("#picker").setInputFiles({ name: "sketch.png", mimeType: "image/png", buffer });
  await textarea.fill("Like this.");
  await page.keyboard.press("Shift+Enter");
  await page.keyboard.type("Only darker.");
  await page.keyboard.press("Enter");
  await page.waitForFunction(() => document.querySelector("img.picture")?.naturalWidth === 40);

  await feed.getByText("Done: <script>alert(1)</script>").waitFor();
  await page.locator(".column.complete").getByText("✅ Complete").waitFor();
  assert.equal(await page.locator(".prose img, .prose script, .card img").count(), 0);
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    feed.getByRole("button", { name: "theme.css" }).click(),
  ]);
  assert.equal(await readFile(await download.path(), "utf8"), "body { color: black }\n");

  await page.keyboard.press("2");
  await page.locator(".added").getByText("+<b>dark</b>").waitFor();
  await page.keyboard.press("3");
  await page.locator("#sheet").getByText("passed").waitFor();
  await page.keyboard.press("g");
  await feed.getByText("✅ #7 complete").waitFor();

  await page.keyboard.press("t");
  await page.reload();
  await feed.getByText("✅ #7 complete").waitFor();
  assert.equal(await page.evaluate(() => getComputedStyle(document.documentElement).colorScheme), "dark");
});
