// The packed package, installed outside the checkout.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { resolve } from "node:path";
import { after, test } from "node:test";
import { gzipSync } from "node:zlib";
import { buildSync } from "esbuild";

const folder = mkdtempSync(`${tmpdir()}/faltung-`);
after(() => rmSync(folder, { recursive: true }));
const run = (command, ...words) => execFileSync(command, words, { cwd: folder, encoding: "utf8" });
const bundle = (file, outfile) =>
  buildSync({
    entryPoints: [file],
    outfile: `${folder}/${outfile}`,
    bundle: true,
    format: "esm",
    platform: "node",
    external: ["faltung-js"],
  });

writeFileSync(`${folder}/package.json`, '{ "type": "module" }');
run(
  "npm",
  "install",
  "--offline",
  "--no-audit",
  run("npm", "pack", "--silent", resolve(".")).trim(),
);
cpSync("../crates/faltung-cli/data", `${folder}/data`, { recursive: true });
cpSync("../docs/model.onnx", `${folder}/model.onnx`);

test("the module is under 1.4 MB compressed", (t) => {
  const { length } = gzipSync(readFileSync(`${folder}/node_modules/faltung-js/dist/faltung.wasm`));
  t.diagnostic(`${length} bytes`);
  assert.ok(length < 1.4e6);
});

test("it trains the network", (t) => {
  bundle("examples/train.ts", "train.js");
  const log = run("node", "train.js", "data");
  t.diagnostic(log);
  assert.match(log, /epoch 3: [89]\d\./);
});

test("its results and gradients are the native ones", (t) => {
  run("python3", resolve("test/native.py"), "native.safetensors");
  bundle("test/compare.mjs", "compare.js");
  const log = run("node", "compare.js");
  t.diagnostic(log);
  assert.match(log, /loss after a step/);
});

test("the manual's programs pass the type checker, and run", () => {
  const pages = ["../docs/javascript.md", "README.md"].map((page) => readFileSync(page, "utf8"));
  const programs = [...pages.join("").matchAll(/```ts\n(.*?)```/gs)];
  assert.ok(programs.length > 0);
  const wrong =
    '// @ts-expect-error\nimport("faltung-js").then((f) => f.ones(1).sum({ axis: 0 }));\n';
  for (const [, program] of programs) {
    writeFileSync(`${folder}/manual.ts`, program + wrong.replace("import(", "() => import("));
    const options = "--strict --module nodenext --target es2022 --declaration";
    const types = ["--types", "node", "--typeRoots", resolve("node_modules/@types")];
    const compiler = resolve("node_modules/typescript/bin/tsc");
    run("node", compiler, ...options.split(" "), ...types, "manual.ts");
    run("node", "manual.js");
  }
});
