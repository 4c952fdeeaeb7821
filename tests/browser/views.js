// Captures each view of a board that has tasks in every column.

import assert from "node:assert/strict";
import { loginUrl, origin, runOnEachViewport } from "./page.js";

await runOnEachViewport(async (page, captureView) => {
  const openAndCaptureView = async (name, route, expectedText) => {
    await page.goto(`${origin}/#/${route}`);
    await page.locator("#panel").getByText(expectedText).first().waitFor();
    await captureView(name);
  };
  await page.goto(loginUrl);
  await page.getByRole("button", { name: "Deny" }).waitFor();
  const titles = await page.locator(".card .title").allTextContents();
  assert.deepEqual(titles.slice(0, 2), ["Export orders as CSV", "Move date handling to Temporal"]);
  assert.equal(await page.title(), "(2) threadcrew");
  await captureView("tasks");

  await page.getByLabel("Filter tasks").fill("ACCENTS");
  assert.deepEqual(await page.locator(".card .title").allTextContents(), ["Search ignores accents"]);
  await page.getByLabel("Filter tasks").clear();
  await page.keyboard.press("Escape");

  await openAndCaptureView("general", "general", "Write release notes");
  await openAndCaptureView("thread", "T3", "Reading toggle.js");
  await openAndCaptureView("diff", "T3/diff", "applyTheme");
  await openAndCaptureView("check", "T3/check", "ok  toggle.js");
  await openAndCaptureView("request", "T5", "asks to run");
  await openAndCaptureView("elsewhere", "T6", "keeps old links working");
  assert.match(await page.getByRole("link", { name: "Open in Discord" }).getAttribute("href"), /^https:\/\/discord/);
  assert.equal(await page.locator("#composer").isVisible(), false);
  await openAndCaptureView("missing", "T99", "There is no such task");

  await page.keyboard.press("?");
  await page.getByRole("dialog").waitFor();
  await captureView("keys");
});
