// The official MCP client. It starts the command after `--`, and makes each call given before it.

import { createRequire } from "node:module";

const sdk = createRequire("/srv/tools/mcp/");
const { Client } = sdk("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = sdk("@modelcontextprotocol/sdk/client/stdio.js");

const end = process.argv.indexOf("--");
const [command, ...args] = process.argv.slice(end + 1);
const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport({ command, args, env: process.env }));

/** @type {{tools: {name: string}[]}} */
const { tools } = await client.listTools();
console.log(`offered: ${tools.map((tool) => tool.name).join(" ")}.`);
for (const call of process.argv.slice(2, end)) {
  const onprogress = (/** @type {{message: string}} */ note) => console.log(note.message);
  const result = await client.callTool(JSON.parse(call), undefined, { onprogress });
  console.log(`${result.isError ? "failed" : "result"}: ${result.content[0].text}`);
}
await client.close();
