// The board with no tasks or messages.

import { loginUrl, origin, runOnEachViewport } from "./page.js";

await runOnEachViewport(async (page, captureView) => {
  await page.goto(origin);
  await page.getByText("This board needs its link").waitFor();
  await captureView("locked");

  await page.goto(loginUrl);
  await page.getByText("Your crew is ready").waitFor();
  await captureView("empty");

  await page.keyboard.press("/");
  await page.getByRole("option", { name: "/assign" }).waitFor();
  await page.getByText("Nothing here yet").waitFor();
  await captureView("commands");
});
