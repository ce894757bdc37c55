// What goes to a sandbox, and what comes back.

export type Answer = "once" | "sandbox" | "always" | "no";
export type Access = "read" | "write" | "write-new" | "connect" | "download" | "request" | "push" | "registry";

export class SandpenError extends Error {
  override readonly name = "SandpenError";

  /**
   * @param kind That of the protocol's error, such as "policy", "refused", "not_found" or "ended".
   * @param denials For a file operation that is "denied", these or the `hints` have the fix.
   */
  constructor(
    readonly kind: string,
    message: string,
    readonly denials: Denial[] = [],
    readonly hints: Hint[] = [],
  ) {
    super(message);
  }
}

export interface Denial {
  kind: "read" | "write" | "connect" | "request";
  /** The command's own text: escape it before you show it. */
  target: string;
  count: number;
  rule: string;
  /** The narrowest flags that would allow it. Null for what is hidden or guarded on purpose. */
  fix: string[] | null;
  harmless: boolean;
}

/** A likely cause of trouble that is no denial. */
export interface Hint {
  kind: "read" | "write" | "publish" | "background" | "program" | "call";
  /** The command's own text: escape it before you show it. */
  target: string;
  /** The explanation, safe to show. */
  text: string;
  fix: string[] | null;
}

/** It has a grant or a command. */
export interface Question {
  /** All of it, safe to show. */
  text: string;
  reason: string;
  grant: { access: Access; target: string } | null;
  command: string | null;
}

/** One command that changed something, or one undo. */
export interface Step {
  id: string;
  time: string;
  /** The command's own text: escape it before you show it. */
  command: string;
  undone: boolean;
  /** All that it destroyed is still kept. */
  complete: boolean;
  running: boolean;
  created: number;
  modified: number;
  deleted: number;
}

export interface Change {
  path: string;
  kind: "created" | "modified" | "deleted";
}

export interface Selection {
  /** A step's id. Without it, the newest command that is not undone. */
  step?: string;
  /** Only these files and folders. A relative path starts at the workspace. */
  paths?: readonly string[];
}

export interface Diff {
  changes: Change[];
  /** What `git apply` takes. */
  patch: Buffer;
  /** What the patch leaves out. */
  notices: string[];
}

export interface Undone {
  /** All is back. */
  isWhole: boolean;
  /** The undo as a step of its own. Null if nothing was done, because of the conflicts. */
  step: Step | null;
  changes: Change[];
  /** The paths that have changed since. */
  conflicts: string[];
  /** The paths whose old content was not kept. */
  lost: string[];
  notices: string[];
}

export interface Content {
  data: Buffer;
  /** Of the whole file. */
  size: number;
  /** The file goes on after `data`. */
  hasMore: boolean;
}

export interface Changed {
  created: boolean;
  replacements: number;
  /** Null if it changed nothing in the history, as in a temp folder. */
  step: Step | null;
  changedStartupFiles: string[];
}

export interface Entry {
  /** Untrusted text: escape it before you show it. */
  name: string;
  /** For a link, of what it leads to. */
  kind: "file" | "folder" | "other";
  isLink: boolean;
}

export interface Listing {
  entries: Entry[];
  /** It holds more than 10,000. */
  hasMore: boolean;
  /** Not empty if the host's folder can't be read, and this is only what the sandbox has in its place. */
  denials: Denial[];
}

export interface Secret {
  value: string;
  /** Only requests to these get the value. This also allows them. */
  hosts: readonly string[];
}

export interface SandboxOptions {
  /** The policy flags of `sandpen run`. */
  flags?: readonly string[];
  /** Where sandpen starts, and so looks for the workspace. */
  cwd?: string;
  /** Puts a question to the person, never to a model. Without it, nobody is asked. */
  approver?: (question: Question) => Answer | Promise<Answer>;
  onDenial?: (denial: Denial) => void;
  /** By the name of the variable in which commands find a stand-in. */
  secrets?: Record<string, Secret>;
  /** An absolute path, in place of the binary that this package carries. */
  binary?: string;
}

export interface SpawnOptions {
  /** A relative path starts at the workspace. */
  cwd?: string;
  /** On top of what the policy passes. Null takes a variable out. */
  env?: Record<string, string | null>;
  /** In seconds. */
  timeout?: number;
  /** Gives it a pipe for `write`. Otherwise its input is empty. */
  stdin?: boolean;
  /** Gives it a terminal, whose output comes as stdout. */
  terminal?: { rows: number; columns: number };
  /** For the gate's judge. */
  justification?: string;
  /** The most unread bytes that are kept of each stream: 16 MiB. */
  maxOutput?: number;
  /** Makes it a job, which never waits for a reader. */
  background?: boolean;
  /** Aborting ends the command, and what waits for it rejects with the signal's reason. */
  signal?: AbortSignal;
}

export interface RunOptions extends Omit<SpawnOptions, "background"> {
  /** All of its standard input. */
  input?: Uint8Array | string;
}

export interface NewOutput {
  stdout: Buffer;
  stderr: Buffer;
  /** The bytes that did not fit `maxOutput`. A line in the output marks the place. */
  cut: number;
  /** If not, this was the last of it, and `wait` resolves at once. */
  running: boolean;
}

export interface Output {
  stream: "stdout" | "stderr";
  data: Buffer;
}

export interface Outcome {
  /** Null if a signal ended it. */
  exitCode: number | null;
  signal: number | null;
  timedOut: boolean;
  durationMs: number;
  denials: Denial[];
  hints: Hint[];
  changedStartupFiles: string[];
  /** Null if it changed nothing. */
  step: Step | null;
  /** What `output()` and `read()` have not already given. */
  stdout: Buffer;
  stderr: Buffer;
  /** The bytes that did not fit `maxOutput`. A line in the output marks the place. */
  cut: number;
  /** The denials and hints, as lines that are safe to show to a person or a model. */
  explanation: string;
}
