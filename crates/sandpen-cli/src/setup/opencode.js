// Written by `sandpen setup opencode`. `sandpen setup opencode --remove` deletes it.
import { execFileSync } from "node:child_process";

const launcher = "LAUNCHER";

export const Sandpen = async ({ directory }) => {
  if (process.env.SANDPEN_STATUS) return {};
  const ask = (verb) => execFileSync(launcher, [verb], { cwd: directory, encoding: "utf8", stdio: "pipe" });
  const parents = new Map();
  const conversation = (id) => (parents.has(id) ? conversation(parents.get(id)) : id);
  let settings, policy;
  return {
    config: async (config) => {
      settings = config;
      config.shell = launcher;
    },
    event: async ({ event }) => {
      const session = event.type === "session.created" && event.properties.info;
      if (session?.parentID) parents.set(session.id, session.parentID);
    },
    "shell.env": async ({ sessionID }, { env }) => {
      if (settings?.shell !== launcher) throw new Error("sandpen: a plug-in has replaced the shell, so nothing ran");
      // Without the launcher, OpenCode would take another shell. This throws then.
      ask("--guard");
      Object.assign(env, { SANDPEN_CONVERSATION: conversation(sessionID) ?? "", SANDPEN_PROJECT: directory });
    },
    "experimental.chat.system.transform": async (_, { system }) => {
      try {
        system.push((policy ??= ask("--describe")));
      } catch {
        // The first command will say what is wrong.
      }
    },
  };
};
