// Opens the example page in headless Chromium, with a WAV file as its microphone, and prints what
// the page shows as JSON.
//
// Usage: node browse.mjs URL WAV_PATH EXTRA_WAIT_SECONDS
import { execSync } from "node:child_process";
import { chromium } from "playwright-core";

const FINAL_STATUS_PATTERN = /Heard the last 10 s|only silence|Cannot listen/;
const STATUS_TIMEOUT_MS = 90_000;

const [url, wavPath, extraWaitSeconds] = process.argv.slice(2);
const browser = await chromium.launch({
  executablePath: execSync("command -v chromium").toString().trim(),
  args: [
    "--use-fake-ui-for-media-stream",
    "--use-fake-device-for-media-stream",
    `--use-file-for-fake-audio-capture=${wavPath}`,
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ],
});
try {
  const page = await browser.newPage();
  const errors = [];
  const requests = [];
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("request", (request) => requests.push(request.url()));

  await page.goto(url);
  await page.click("#listen");
  await page.getByText(FINAL_STATUS_PATTERN).waitFor({ timeout: STATUS_TIMEOUT_MS });
  await page.waitForTimeout(1000 * Number(extraWaitSeconds));

  const readLabels = (listId) => page.locator(`#${listId} li :first-child`).allTextContents();
  const scenes = await readLabels("scenes");
  const sounds = await readLabels("sounds");
  const status = await page.textContent("#status");
  console.log(JSON.stringify({ scenes, sounds, status, errors, requests }));
} finally {
  await browser.close();
}
