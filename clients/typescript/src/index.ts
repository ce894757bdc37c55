// A sandbox for the commands that AI agents run: a thin client of `sandpen serve`.

export { binary } from "./binary.js";
export type { Process } from "./process.js";
export { Sandbox } from "./sandbox.js";
export * from "./types.js";
