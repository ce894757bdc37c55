// Written by `sandpen setup pi`. `sandpen setup pi --remove` deletes it.
import { spawnSync } from "node:child_process";

const launcher = "LAUNCHER";

function ask(verb, context) {
  process.env.SANDPEN_CONVERSATION = context.sessionManager.getSessionId();
  process.env.SANDPEN_PROJECT = context.cwd;
  const done = spawnSync(launcher, [verb], { encoding: "utf8", stdio: ["ignore", "pipe", "pipe"] });
  return done.status === 0 ? { text: done.stdout } : { problem: done.stderr || `sandpen: cannot run ${launcher}` };
}

export default function (pi) {
  if (process.env.SANDPEN_STATUS) return;
  // Pi keeps the settings that it started with, even if the file is mended later.
  let problem, policy;
  const guard = (context) => ask("--guard", context).problem ?? problem;
  pi.on("session_start", (_, context) => {
    problem = ask("--guard", context).problem;
  });
  pi.on("before_agent_start", (event, context) => {
    policy ??= ask("--describe", context).text;
    if (policy) return { systemPrompt: `${event.systemPrompt}\n\n${policy}` };
  });
  pi.on("tool_call", (event, context) => {
    const reason = event.toolName === "bash" && guard(context);
    if (reason) return { block: true, reason };
  });
  pi.on("user_bash", (_, context) => {
    const output = guard(context);
    if (output) return { result: { output, exitCode: 125, cancelled: false, truncated: false } };
  });
  pi.on("session_shutdown", (event, context) => {
    if (event.reason !== "reload") ask("--end", context);
  });
}
