// Builds the package in `dist`, and the page in `site`.

import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { buildSync } from "esbuild";
import { Engine } from "../src/engine.js";
import { declare, type Operation } from "./declarations.js";

function run(command: string, line: string): string {
  return execFileSync(command, line.split(" "), { encoding: "utf8", stdio: [0, "pipe", 2] });
}

const TARGET = "wasm32-unknown-unknown";
run("cargo", `build --locked -p faltung-js --profile wasm --target ${TARGET}`);
const { target_directory } = JSON.parse(run("cargo", "metadata --no-deps --format-version 1"));
const module = readFileSync(`${target_directory}/${TARGET}/wasm/faltung_js.wasm`);

for (const folder of ["dist", "site", "src/generated"]) {
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder);
}
const table = (await Engine.load(module)).ask<Operation[]>("table");
for (const [name, text] of Object.entries(declare(table))) {
  writeFileSync(`src/generated/${name}.ts`, text);
}
execFileSync(process.execPath, ["node_modules/typescript/bin/tsc", "-p", "tsconfig.build.json"], {
  stdio: "inherit",
});
writeFileSync("dist/faltung.wasm", module);
for (const name of ["LICENSE-APACHE", "LICENSE-MIT"]) cpSync(`../${name}`, `dist/${name}`);

const entryPoints = ["page/main.ts", "page/worker.ts", "page/classify.ts"];
buildSync({ entryPoints, bundle: true, format: "esm", outdir: "site" });
writeFileSync("site/faltung.wasm", module);
cpSync("page/index.html", "site/index.html");
cpSync("../crates/faltung-cli/data", "site/data", { recursive: true });
// Without an extension, servers offer it as a download.
renameSync("site/data/LICENSE", "site/data/LICENSE.txt");
