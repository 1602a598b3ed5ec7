// Serves the built page to this machine, on the port that is given, or on 8000.

import { context } from "esbuild";

const port = Number(process.argv[2] ?? 8000);
const server = await (await context({})).serve({ servedir: "site", host: "127.0.0.1", port });
console.log(`http://127.0.0.1:${server.port}/`);
