// @ts-check
// A plugin for opencode, which has each tool call judged, and adds new refusals to its result.
import { hook } from "./run.mjs";

/**
 * Reports that a call has ended, and gives the refusals that the model has not been told of yet.
 * @type {(id: string) => Promise<string>}
 */
async function newRefusals(id) {
  return (await hook(["opencode", "--ended", id])).output;
}

/**
 * @typedef {{ output?: string, content?: object[] }} ToolResult
 * @typedef {{ type: string, callID: string, state: { status: string, error: string } }} Part
 */
export const Pathward = async () => {
  /** @type {Map<string, string>} The text added to each failed call, by its id. opencode does not store that text. */
  const addedText = new Map();
  /** @type {string[]} The MCP servers, longest name first. opencode calls their tools SERVER_TOOL. */
  let servers = [];
  return {
    /** @type {(settings: { mcp?: object }) => Promise<void>} */
    config: async ({ mcp }) => {
      servers = Object.keys(mcp ?? {}).map((name) => name.replace(/[^\w-]/g, "_"));
      servers.sort((a, b) => b.length - a.length);
    },
    /** @type {(call: { tool: string, callID: string }, details: { args: object }) => Promise<void>} */
    "tool.execute.before": async ({ tool, callID }, { args }) => {
      const server = servers.find((name) => tool.startsWith(`${name}_`));
      const mcp_context = server && { server_name: server, tool_name: tool.slice(server.length + 1) };
      const event = { tool_name: tool, tool_input: args, tool_use_id: callID, mcp_context };
      const { failure } = await hook(["opencode", "--call"], event);
      if (failure) throw new Error(failure);
    },
    /** @type {(call: { callID: string }, result: ToolResult) => Promise<void>} */
    "tool.execute.after": async ({ callID }, result) => {
      const text = await newRefusals(callID);
      if (text && result.content) result.content.push({ type: "text", text });
      else if (text) result.output = `${result.output ?? ""}\n${text}`;
    },
    // The hook above is not called for a tool that fails. This one is called before each request to the model.
    /** @type {(_: unknown, request: { messages: { parts: Part[] }[] }) => Promise<void>} */
    "experimental.chat.messages.transform": async (_, { messages }) => {
      for (const message of messages) {
        for (const { type, callID, state } of message.parts) {
          if (type !== "tool" || state.status !== "error") continue;
          if (message === messages.at(-1) && !addedText.has(callID)) addedText.set(callID, await newRefusals(callID));
          const text = addedText.get(callID);
          if (text && !state.error.endsWith(text)) state.error += `\n${text}`;
        }
      }
    },
  };
};
