// Opens the board in headless Chromium. A script fails if the page logs an error or requests another origin.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

export const loginUrl = process.env.BOARD_LINK;
export const origin = new URL(loginUrl).origin;

const VIEWPORTS = { desktop: { width: 1440, height: 808 }, phone: { width: 390, height: 800 } };
/** Chromium logs every failed request as an error, and some scripts cause failures deliberately. */
const FAILED_REQUEST = /^Failed to load resource/;

export async function runWithPage(options, runSteps) {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  const page = await browser.newPage({
    viewport: VIEWPORTS.desktop,
    locale: "en-GB",
    reducedMotion: "reduce",
    ...options,
  });
  page.setDefaultTimeout(60_000);
  const errors = [];
  page.on("pageerror", (error) => errors.push(error.stack));
  page.on(
    "console",
    (message) => message.type() === "error" && !FAILED_REQUEST.test(message.text()) && errors.push(message.text()),
  );
  page.on("dialog", (dialog) => errors.push(`unexpected dialog: ${dialog.message()}`));
  await page.route(
    (url) => url.origin !== origin,
    (route) => (errors.push(route.request().url()), route.abort()),
  );
  try {
    await runSteps(page);
  } finally {
    await browser.close();
    assert.deepEqual(errors, []);
  }
}

/**
 * Calls `runSteps(page, captureView)` for each of `VIEWPORTS`. `captureView(name)` asserts that nothing overflows
 * horizontally, and saves a screenshot in the light and dark colour schemes.
 */
export async function runOnEachViewport(runSteps) {
  for (const [viewportName, viewport] of Object.entries(VIEWPORTS)) {
    await runWithPage({ viewport }, (page) =>
      runSteps(page, async (name) => {
        const overflowingElements = await page.$$eval("html, #top, #tasks, #panel, #feed, #sheet, .card", (elements) =>
          elements
            .filter((element) => element.scrollWidth > element.clientWidth)
            .map((element) => element.id || element.className || element.tagName),
        );
        assert.deepEqual(overflowingElements, [], `${name} on a ${viewportName}`);
        for (const colorScheme of ["light", "dark"]) {
          await page.emulateMedia({ colorScheme });
          await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-${viewportName}-${colorScheme}.png` });
        }
      }),
    );
  }
}
