// @ts-check
// An extension for the pi coding agent. It has each tool call judged, adds new refusals to the results, and keeps
// what is wholly denied out of the tools and the system prompt.
import { homedir } from "node:os";
import { basename, dirname, resolve } from "node:path";
import { hook } from "./run.mjs";

/**
 * @typedef {{ name: string }} Named
 * @typedef {Named & { filePath: string }} Skill
 * @typedef {{ role: string, toolsAdded?: Named[], toolsRemoved?: Named[] }} Message
 * @typedef {{ type: string, customType?: string, data?: { name?: string | null } }} Entry
 * @typedef {{
 *   cwd: string,
 *   signal?: AbortSignal,
 *   sessionManager: { getEntries(): Entry[] },
 *   ui: { notify(text: string, level: string): void },
 * }} Context
 * @param {{
 *   on(event: string, handler: (event: any, context: Context) => Promise<object | void>): void,
 *   getActiveTools(): string[],
 *   setActiveTools(names: string[]): void,
 * }} pi
 */
export default function pathward(pi) {
  /** @type {Map<string, Skill>} */
  const skills = new Map();
  /** @type {Set<string>} The skills that were let through for the current prompt. Each has several files. */
  const skillsInUse = new Set();
  /** @type {string[]} The tools that this extension has taken out of the active ones. */
  let withheldTools = [];
  /** @type {string[]} The tools that the guard has been asked about, withheld or not. */
  let knownTools = [];
  /** @type {string | undefined} The name of the agent, as the system prompt gives it. */
  let agentInPrompt;

  /** @param {Context} context */
  function agentName(context) {
    const entry = context.sessionManager.getEntries().findLast(({ customType }) => customType === "active_agent");
    return entry?.data?.name || agentInPrompt;
  }

  /**
   * Has a call judged, and gives the reason if it is refused.
   * @type {(name: string, input: object, context: Context, id?: string) => Promise<string | undefined>}
   */
  async function judgeCall(name, input, context, id) {
    const event = { tool_name: name, tool_input: input, tool_use_id: id, agent_type: agentName(context) };
    return (await hook(["pi", "--call"], event, context.signal)).failure;
  }

  /**
   * Has the use of a skill judged, once for each prompt, and gives the reason if it is refused.
   * @type {(name: string | undefined, context: Context) => Promise<string | undefined>}
   */
  async function judgeSkill(name, context) {
    if (!name || skillsInUse.has(name)) return;
    const reason = await judgeCall("skill", { name }, context);
    if (!reason) skillsInUse.add(name);
    return reason;
  }

  /**
   * Gives the name of the skill that a file belongs to, since the model uses a skill by reading its files.
   * @type {(path: unknown, context: Context) => string | undefined}
   */
  function skillAt(path, context) {
    const file = resolve(context.cwd, String(path).replace(/^@/, "").replace(/^~(?=\/)/, homedir()));
    const holds = (/** @type {Skill} */ { filePath }) =>
      file === filePath || (basename(filePath) === "SKILL.md" && file.startsWith(`${dirname(filePath)}/`));
    return [...skills.values()].find(holds)?.name;
  }

  /**
   * Takes the denied tools out of the active ones, and gives the names of all that is withheld.
   * @type {(context: Context) => Promise<string[]>}
   */
  async function withhold(context) {
    const tools = () => [...new Set([...pi.getActiveTools(), ...withheldTools])];
    knownTools = tools();
    const names = [...knownTools, ...[...skills.keys()].map((name) => `skill:${name}`)];
    const { output } = await hook(["pi", "--withheld"], { names, agent_type: agentName(context) });
    /** @type {string[]} */
    const withheld = JSON.parse(output || "[]");
    const offered = tools().filter((name) => !withheld.includes(name));
    withheldTools = tools().filter((name) => withheld.includes(name));
    if (offered.join() !== pi.getActiveTools().join()) pi.setActiveTools(offered);
    return withheld;
  }

  pi.on("before_agent_start", async ({ systemPrompt, systemPromptOptions: options }, context) => {
    agentInPrompt = /<active_agent\s+name=["']([^"']+)["']/.exec(systemPrompt)?.[1];
    for (const skill of options?.skills ?? []) skills.set(skill.name, skill);
    const withheld = await withhold(context);
    if (options?.skills) {
      options.skills = options.skills.filter((/** @type {Skill} */ { name }) => !withheld.includes(`skill:${name}`));
    }
  });

  // Tools can appear after the handler above: those of later extensions, and of MCP servers that were still starting.
  pi.on("context_with_system", async ({ messages }, context) => {
    if (pi.getActiveTools().some((name) => !knownTools.includes(name))) await withhold(context);
    const offered = (/** @type {Named[] | undefined} */ tools) =>
      tools?.filter(({ name }) => !withheldTools.includes(name));
    const narrowed = (/** @type {Message} */ message) =>
      message.role === "system"
        ? { ...message, toolsAdded: offered(message.toolsAdded), toolsRemoved: offered(message.toolsRemoved) }
        : message;
    return withheldTools.length > 0 ? { messages: messages.map(narrowed) } : undefined;
  });

  pi.on("agent_end", async () => skillsInUse.clear());

  pi.on("input", async ({ text }, context) => {
    const skill = /^\/skill:(\S+)/.exec(text.trim())?.[1];
    const reason = await judgeSkill(skill, context);
    if (!reason) return;
    context.ui.notify(reason, "error");
    return { action: "handled" };
  });

  pi.on("tool_call", async ({ toolName, toolCallId, input }, context) => {
    const skill = toolName === "read" ? skillAt(input.path, context) : undefined;
    const reason = (await judgeSkill(skill, context)) ?? (await judgeCall(toolName, input, context, toolCallId));
    return reason ? { block: true, reason } : undefined;
  });

  pi.on("tool_result", async ({ toolCallId, content, structuredContent }) => {
    const { output: text } = await hook(["pi", "--ended", toolCallId]);
    return text ? { content: [...content, { type: "text", text }], structuredContent } : undefined;
  });

  // pi answers a call of a withheld tool by itself, and says only that there is no such tool.
  pi.on("message_end", async ({ message }, context) => {
    if (message.role !== "toolResult" || !withheldTools.includes(message.toolName)) return;
    const event = { tool_name: message.toolName, tool_input: {}, agent_type: agentName(context) };
    const { output: text } = await hook(["pi", "--missed"], event);
    return text ? { message: { ...message, content: [...message.content, { type: "text", text }] } } : undefined;
  });
}
