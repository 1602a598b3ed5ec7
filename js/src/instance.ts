// The one instance of the module, which is loaded as the package is imported.

import { Engine } from "./engine.js";

async function read(url: URL): Promise<BufferSource> {
  // A static import of Node's module would stop browsers and bundlers.
  const files = globalThis.process?.getBuiltinModule?.("node:fs");
  if (files && url.protocol === "file:") return files.readFileSync(url);
  const response = await fetch(url);
  if (!response.ok) throw new Error(`the server answers ${response.status}`);
  return response.arrayBuffer();
}

const url = new URL("./faltung.wasm", import.meta.url);

export const engine = await read(url)
  .then(Engine.load)
  .catch((cause: Error) => {
    throw new Error(`cannot load ${url}: ${cause.message}`, { cause });
  });

engine.ask({ seed: String(crypto.getRandomValues(new BigUint64Array(1))[0]) });
