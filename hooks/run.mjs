// @ts-check
// Runs `pathward hook`, for the agents whose hooks are JavaScript.
import { execFile } from "node:child_process";

// The guard replaces this string with the path of its own binary.
const BINARY = "pathward";

/**
 * Runs the hook with the arguments `words`, and with `event` as JSON on its stdin. Gives what the hook has printed and,
 * if it has failed or refused a call, the reason. The call does not block, so the agent stays responsive while the user
 * thinks about a question.
 * @param {string[]} words
 * @param {object} [event]
 * @param {AbortSignal} [signal]
 * @returns {Promise<{ output: string, failure?: string }>}
 */
export function hook(words, event, signal) {
  return new Promise((resolve) => {
    const child = execFile(BINARY, ["hook", ...words], { signal }, (error, stdout, stderr) => {
      resolve({ output: stdout.trim(), failure: error ? stderr.trim() || `pathward: ${error.message}` : undefined });
    });
    // If the hook ends without reading, its status says why.
    child.stdin?.on("error", () => {}).end(event && JSON.stringify(event));
  });
}
