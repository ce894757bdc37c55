#!/usr/bin/env node
// The `sandpen` command of `npx` and `npm install --global`: it only starts the binary.

import { spawn } from "node:child_process";
import { constants } from "node:os";
import { isatty } from "node:tty";
import { installedBinary } from "./binary.js";

/** sandpen's own status for a failure. */
const FAILED = 125;

function fail(error: unknown): never {
  console.error(`sandpen: ${error instanceof Error ? error.message : error}`);
  process.exit(FAILED);
}

function start(program: string, words: string[]): void {
  // Node.js has it from 22.15. No process is then left in between.
  const { execve } = process as { execve?: (file: string, argv: string[], env: NodeJS.ProcessEnv) => never };
  if (execve && process.platform !== "win32") execve(program, [program, ...words], process.env);

  const child = spawn(program, words, { stdio: "inherit" });
  // A terminal sends these to the binary too, and twice would mean more than once.
  const typed = [0, 1, 2].some(isatty) ? ["SIGINT", "SIGQUIT"] : [];
  for (const signal of ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM"] as const) {
    if (signal in constants.signals) process.on(signal, () => typed.includes(signal) || child.kill(signal));
  }
  child.on("error", fail);
  child.on("exit", (code, signal) => {
    // A shell goes on with its script after Ctrl-C, unless the program has died of that.
    if (signal === "SIGINT") process.removeAllListeners(signal).kill(process.pid, signal);
    process.exit(signal ? 128 + constants.signals[signal] : (code ?? FAILED));
  });
}

try {
  start(installedBinary(), process.argv.slice(2));
} catch (error) {
  fail(error);
}
