// Uses `ensemble mcp` through the official MCP SDK, and prints what each call returned as one JSON object.
// usage: node mcp-client.mjs NODE_PACKAGES_FOLDER ENSEMBLE
import { createRequire } from "node:module";

const [packages, command] = process.argv.slice(2);
const require = createRequire(`${packages}/`);
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport({ command, args: ["mcp"], env: process.env }));
const results = { tools: (await client.listTools()).tools.map((tool) => tool.name) };
for (const [name, args] of Object.entries({ send: { to: "b", text: "hello" }, done: { text: "over" }, feed: {}, status: {} })) {
  results[name] = (await client.callTool({ name, arguments: args })).content[0].text;
}
await client.close();
console.log(JSON.stringify(results));
