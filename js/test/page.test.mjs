// Set CHROMIUM if the browser is not on the PATH, and SCREENSHOT to a file for a picture.
// The last two tests run the command, and one of them downloads a model.

import assert from "node:assert/strict";
import { execFileSync, execSync } from "node:child_process";
import { cpSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { test } from "node:test";
import { context } from "esbuild";
import { onnx, tensor } from "faltung-js";
import { chromium } from "playwright-core";
import { network } from "./writer.mjs";

/** Serves a folder, and opens a browser, until the test ends. */
async function open(t, servedir, options = { viewport: { width: 900, height: 720 } }) {
  const server = await context({});
  t.after(() => server.dispose());
  const { port } = await server.serve({ servedir, host: "127.0.0.1", port: 0 });
  const executablePath = process.env.CHROMIUM ?? String(execSync("command -v chromium")).trim();
  const browser = await chromium.launch({
    executablePath,
    args: ["--disable-gpu", "--disable-quic"],
  });
  t.after(() => browser.close());
  const page = await browser.newPage(options);
  return { page, address: `http://127.0.0.1:${port}/` };
}

const PHONE = { viewport: { width: 390, height: 800 } };
const scrollsSideways = (page) =>
  page.evaluate(() => document.documentElement.scrollWidth > window.innerWidth);

/** What the command prints. It must have been built, with `cargo build`. */
const faltung = (...rest) => execFileSync("../target/debug/faltung", rest, { encoding: "utf8" });

function scratch(t) {
  const folder = mkdtempSync(`${tmpdir()}/faltung-`);
  t.after(() => rmSync(folder, { recursive: true }));
  return folder;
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

test("on a phone, the chart's numbers are legible and the licence is text", async (t) => {
  const { page, address } = await open(t, "site", PHONE);
  await page.goto(address);
  const height = async (selector) => (await page.locator(selector).first().boundingBox()).height;
  assert.ok((await height("#chart text")) >= (await height("small a")) - 1);
  assert.ok(!(await scrollsSideways(page)));
  await page.getByText("MIT licence").click();
  assert.match(await page.locator("body").textContent(), /Permission is hereby granted/);
});

test("a file that does not arrive is named", async (t) => {
  const { page, address } = await open(t, "site", PHONE);
  const faults = [
    (route) => route.fulfill({ status: 404 }),
    (route) => route.fulfill({ path: "site/index.html" }),
    (route) => route.abort(),
  ];
  for (const file of ["faltung.wasm", "t10k-labels-idx1-ubyte.gz", "main.js", "worker.js"]) {
    for (const fault of faults) {
      await page.context().route(`**/${file}`, fault);
      await page.goto(address);
      const status = await page.locator("#status", { hasNotText: "Loading" }).textContent();
      assert.ok(status.startsWith("cannot load") && status.includes(file), status);
      assert.ok(!(await scrollsSideways(page)), status);
      await page.context().unrouteAll();
    }
  }
  await page.context().route("**/faltung.wasm", () => {});
  await page.goto(address);
  await page.getByText("a download may have stalled").waitFor();
});

test("without scripts, the page says so", async (t) => {
  const { page, address } = await open(t, "site", { javaScriptEnabled: false });
  await page.goto(address);
  assert.match(await page.locator("#status").innerText(), /^This page needs JavaScript/);
});

test("the page classifies a picture as the command does", async (t) => {
  const [name, file] = ["timm/mobilenetv3_small_100.lamb_in1k", `${scratch(t)}/model.onnx`];
  const picture = "../docs/page.png";
  faltung("export", name, "--out", file);
  const { predictions } = JSON.parse(faltung("classify", picture, "--model", name, "--json"));

  const { page, address } = await open(t, "site", PHONE);
  await page.context().route("**/worker.js", (route) => route.abort());
  await page.goto(address);
  const note = (text) => page.locator("#note", { hasText: text }).waitFor();
  await page.setInputFiles("#picture", "package.json");
  await page.setInputFiles("#model", { name: "plain.onnx", mimeType: "", buffer: network() });
  await note(/cannot use plain.onnx: .*faltung export/);
  await page.setInputFiles("#model", file);
  await note("package.json is not a picture");
  await page.setInputFiles("#picture", picture);
  await note("The model took");
  const shown = await page.locator("#labels li").allTextContents();
  assert.equal(shown.length, 5);
  for (const [at, { label, probability }] of predictions.entries()) {
    const [, own, percent] = shown[at].match(/(.*): (.*)%/);
    assert.ok(own === label && Math.abs(percent - 100 * probability) < 0.2, shown[at]);
  }
  assert.ok(!(await scrollsSideways(page)));
});

test("the command's report fits a phone, and asks for no other file", async (t) => {
  const [folder, stored] = [scratch(t), "../crates/faltung-cli/tests/version1"];
  cpSync(`${stored}/pictures`, `${folder}/pictures`, { recursive: true });
  cpSync(`${stored}/pictures/dark/0.png`, `${folder}/pictures/light/<i>${"long".repeat(30)}.png`);
  const out = `${folder}/index.html`;
  faltung("eval", `${folder}/pictures`, "--model", `${stored}/model`, "--out", out);

  const { page, address } = await open(t, folder, PHONE);
  const requests = [];
  page.on("request", (request) => requests.push(request.url()));
  await page.goto(address);
  assert.deepEqual(await page.locator(".matrix tbody td").allInnerTexts(), ["5", "", "1", "5"]);
  assert.match(await page.locator("figcaption").innerText(), /Predicted dark.*light.*<i>long/s);
  assert.ok(await page.locator("img").evaluate((picture) => picture.naturalWidth > 0));
  const classes = page.locator(".scrolls").first();
  assert.ok(await classes.evaluate((table) => table.scrollWidth <= table.clientWidth));
  assert.ok(!(await scrollsSideways(page)));
  assert.deepEqual(
    requests.filter((url) => !url.startsWith("data:")),
    [address],
  );
});
