// Set CHROMIUM if the browser is not on the PATH, and SCREENSHOT to a file for a picture.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { test } from "node:test";
import { context } from "esbuild";
import { onnx, tensor } from "faltung-js";
import { chromium } from "playwright-core";
import { network } from "./writer.mjs";

/** Serves a folder, and opens a browser, until the test ends. */
async function open(t, servedir) {
  const server = await context({});
  t.after(() => server.dispose());
  const { port } = await server.serve({ servedir, host: "127.0.0.1", port: 0 });
  const executablePath = process.env.CHROMIUM ?? String(execSync("command -v chromium")).trim();
  const browser = await chromium.launch({
    executablePath,
    args: ["--disable-gpu", "--disable-quic"],
  });
  t.after(() => browser.close());
  const page = await browser.newPage({ viewport: { width: 900, height: 720 } });
  return { page, address: `http://127.0.0.1:${port}/` };
}

test("the page trains, and its accuracy rises", async (t) => {
  const { page, address } = await open(t, "site");
  await page.addInitScript(() => {
    window.accuracies = [];
    new MutationObserver((changes) => {
      for (const { target, addedNodes } of changes) {
        if (target.id === "accuracy") window.accuracies.push(Number.parseFloat(addedNodes[0].data));
      }
    }).observe(document, { childList: true, subtree: true });
  });
  await page.goto(address);
  const status = page.locator("#status", { hasNotText: /Loading|Training/ });
  assert.equal(await status.textContent({ timeout: 300_000 }), "Done");

  const accuracies = (await page.evaluate(() => window.accuracies)).filter(Number.isFinite);
  t.diagnostic(accuracies.join(" "));
  assert.ok(accuracies[0] < 30 && accuracies.at(-1) > 80);
  assert.equal(await page.locator("figcaption", { hasText: /\w/ }).count(), 24);
  assert.ok((await page.locator("#curve").getAttribute("points")).split(" ").length > 300);
  if (process.env.SCREENSHOT) await page.screenshot({ path: process.env.SCREENSHOT });
});

test("an ONNX file gives the results in the browser that it gives in Node", async (t) => {
  const { page, address } = await open(t, "dist");
  await page.goto(address);
  const pixels = Array.from({ length: 3 * 8 * 8 }, (_, at) => Math.cos(at));
  const shape = [1, 3, 8, 8];
  const inBrowser = async ({ file, pixels, shape }) => {
    const { onnx, tensor } = await import("/index.js");
    const model = onnx.load(await new Response(Uint8Array.from(file)).arrayBuffer());
    return model.run({ images: tensor(pixels, { shape }) }).scores.tolist();
  };
  const { scores } = onnx.load(network()).run({ images: tensor(pixels, { shape }) });
  const file = [...network()];
  assert.deepEqual(await page.evaluate(inBrowser, { file, pixels, shape }), scores.tolist());
  const cut = file.slice(0, 100);
  await assert.rejects(page.evaluate(inBrowser, { file: cut, pixels, shape }), /damaged/);
});
