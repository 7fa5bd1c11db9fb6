// @ts-check
// An extension for the pi coding agent, which adds new refusals to each tool result.
import { spawnSync } from "node:child_process";

const BINARY = "pathward";

/**
 * @typedef {{ content: object[], structuredContent?: unknown }} ToolResult
 * @param {{ on(event: string, handler: (result: ToolResult) => ToolResult | undefined): void }} pi
 */
export default function tellRefusals(pi) {
  pi.on("tool_result", ({ content, structuredContent }) => {
    const text = spawnSync(BINARY, ["hook", "pi"], { encoding: "utf8" }).stdout?.trim();
    return text ? { content: [...content, { type: "text", text }], structuredContent } : undefined;
  });
}
