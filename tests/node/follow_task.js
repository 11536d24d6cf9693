// A host on the official client of MCP's Tasks extension.
// Usage: follow_task.js URL KEY follow|cancel ARGUMENTS. It prints a line of JSON for each event.

import { setTimeout as sleep } from "node:timers/promises";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { createTaskSessionFromClient } from "@modelcontextprotocol/ext-tasks/client";

const [url, key, action, dispatch] = process.argv.slice(2);
const authorization = { Authorization: `Bearer ${key}` };
const clientInfo = { name: "host", version: "1" };
const protocolVersion = "2026-07-28";
let sent = 0;

// The extension's package leaves it to the host to carry its requests, and to wait out an outage.
async function rawDispatch(request, { signal, context } = {}) {
  const body = JSON.stringify({ jsonrpc: "2.0", id: ++sent, ...request });
  const headers = {
    ...authorization,
    "Content-Type": "application/json",
    Accept: "application/json, text/event-stream",
    "MCP-Protocol-Version": protocolVersion,
    "Mcp-Method": request.method,
    "Mcp-Name": request.params.name,
    ...context?.headers,
  };
  for (;;) {
    try {
      const response = await fetch(url, { method: "POST", headers, body, signal });
      const { result, error } = await response.json();
      return error ? { kind: "error", error } : { kind: "result", result };
    } catch (error) {
      if (!(error instanceof TypeError)) throw error;
      console.log(JSON.stringify({ type: "outage" }));
      await sleep(200);
    }
  }
}

const client = new Client(clientInfo, { versionNegotiation: { mode: "auto" } });
await client.connect(
  new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: authorization } }),
);
const session = createTaskSessionFromClient(client, {
  endpointId: "fanout",
  rawDispatch,
  v2RequestFraming: { protocolVersion, clientInfo, clientCapabilities: {} },
});
const execution = await session.callTool("agent_subagent_dispatch", JSON.parse(dispatch));
console.log(JSON.stringify({ type: execution.kind, taskId: execution.handle?.taskId }));
if (action === "cancel") await execution.cancel();
const outcome =
  action === "cancel"
    ? await session.task(execution.handle.taskId).result()
    : (await execution.settle()).outcome;
console.log(JSON.stringify({ type: "outcome", ...outcome }));
await session.close();
await client.close();
