// A long-lived sandbox.

import { Connection, type Event } from "./connection.js";
import { Process } from "./process.js";
import type {
  Access,
  Answer,
  Changed,
  Content,
  Diff,
  Entry,
  Listing,
  Outcome,
  Question,
  RunOptions,
  SandboxOptions,
  Selection,
  SpawnOptions,
  Step,
  Undone,
} from "./types.js";
import { SandpenError } from "./types.js";

const LARGEST_FILE = 64 << 20;

/** A confined place to run commands, in turn or at once. It keeps this program alive until it is closed. */
export class Sandbox {
  readonly backend: string;
  readonly workspace: string;
  readonly unenforced: readonly string[];
  readonly notices: readonly string[];
  readonly #connection: Connection;

  private constructor(connection: Connection, ready: Extract<Event, { type: "ready" }>) {
    this.#connection = connection;
    this.backend = ready.backend;
    this.workspace = ready.workspace;
    this.unenforced = ready.unenforced;
    this.notices = ready.notices;
    // One of them is that reads and the network are open.
    if (this.backend === "windows") for (const notice of this.notices) process.emitWarning(notice);
  }

  static async start(options: SandboxOptions = {}): Promise<Sandbox> {
    const connection: Connection = new Connection(options, async (event) => {
      if (event.type === "denial") options.onDenial?.(event.denial);
      if (event.type !== "question") return;
      const answer = options.approver ? await ask(options.approver, event) : null;
      // If the sandbox has ended meanwhile, so has the request that asked.
      await connection.call({ type: "answer", question: event.question, answer }).catch(() => {});
    });
    return new Sandbox(connection, await connection.ready());
  }

  /** Starts a bash line, or a program with its arguments. */
  spawn(command: string | readonly string[], options: SpawnOptions = {}): Promise<Process> {
    return Process.start(this.#connection, command, options);
  }

  /** Runs it to its end. */
  async run(command: string | readonly string[], { input, ...options }: RunOptions = {}): Promise<Outcome> {
    if (input === undefined) return (await this.spawn(command, { ...options, background: true })).wait();
    const bytes = Buffer.from(input);
    const child = await this.spawn(command, { ...options, background: true, stdin: true });
    // It need not read its input, and what it leaves behind may hold the pipe.
    Promise.allSettled([child.write(bytes), child.closeInput()]);
    return child.wait();
  }

  /** The whole file, or a part of one of any size. A relative path starts at the workspace. */
  async readFile(path: string, part: { offset?: number; length?: number } = {}): Promise<Content> {
    const content = await this.#connection.call({ ...part, type: "read_file", path });
    const { data, size, has_more } = content as { data: string; size: number; has_more: boolean };
    return { data: Buffer.from(data, "base64"), size, hasMore: has_more };
  }

  /** Makes missing folders too. With `keepLineEnds`, a file that has CRLF or a byte order mark keeps them. */
  async writeFile(path: string, data: Uint8Array | string, { keepLineEnds = false } = {}): Promise<Changed> {
    if (Buffer.byteLength(data) > LARGEST_FILE) {
      throw new SandpenError("too_large", `cannot write ${path}: it is past the limit of 64 MiB; use a command`);
    }
    const content = { data: Buffer.from(data).toString("base64"), keep_line_ends: keepLineEnds };
    return this.#change({ ...content, type: "write_file", path });
  }

  /** Replaces the one place that holds `old`, or with `all` every place. */
  editFile(path: string, old: string, replacement: string, { all = false } = {}): Promise<Changed> {
    return this.#change({ type: "edit_file", path, old, new: replacement, all });
  }

  async listFolder(path = "."): Promise<Listing> {
    type Listed = Pick<Listing, "denials"> & { entries: (Entry & { is_link: boolean })[]; has_more: boolean };
    const { entries, has_more, denials } = (await this.#connection.call({ type: "list_folder", path })) as Listed;
    return {
      entries: entries.map(({ name, kind, is_link }) => ({ name, kind, isLink: is_link })),
      hasMore: has_more,
      denials,
    };
  }

  /** The policy in a few lines fit for a model's prompt. */
  async describe(): Promise<string> {
    return (await this.#connection.call({ type: "describe" })) as string;
  }

  /** Asks the person. A granted host works at once, and a granted path from the next command on. */
  async requestAccess(access: Access, target: string, justification: string): Promise<Answer> {
    return (await this.#connection.call({
      type: "request_access",
      grant: { access, target },
      justification,
    })) as Answer;
  }

  /** This sandbox's own steps, the newest first. */
  async history(): Promise<Step[]> {
    return (await this.#connection.call({ type: "history" })) as Step[];
  }

  /** What a step changed. */
  async diff(selection: Selection = {}): Promise<Diff> {
    const diff = (await this.#connection.call({ ...selection, type: "diff" })) as Diff & { patch: string };
    return { ...diff, patch: Buffer.from(diff.patch, "base64") };
  }

  /** Takes it back. Without `force`, nothing is done if one of its paths has changed since. */
  undo(options: Selection & { force?: boolean } = {}): Promise<Undone> {
    return this.#takeBack({ ...options, type: "undo" });
  }

  /** Takes the last undo back. */
  redo(options: { force?: boolean } = {}): Promise<Undone> {
    return this.#takeBack({ ...options, type: "redo" });
  }

  /** Ends every process in the sandbox. */
  close(): Promise<void> {
    return this.#connection.close();
  }

  async #change(request: object): Promise<Changed> {
    const changed = (await this.#connection.call(request)) as Changed & { changed_startup_files: string[] };
    const { created, replacements, step, changed_startup_files } = changed;
    return { created, replacements, step, changedStartupFiles: changed_startup_files };
  }

  async #takeBack(request: { type: string }): Promise<Undone> {
    const { step, changes, conflicts, lost, notices } = (await this.#connection.call(request)) as Undone;
    return { isWhole: step !== null && lost.length === 0, step, changes, conflicts, lost, notices };
  }
}

/** An approver that fails, or gives no known answer, has said no. */
async function ask(approver: NonNullable<SandboxOptions["approver"]>, question: Question): Promise<Answer> {
  try {
    const answer = await approver(question);
    return ["once", "sandbox", "always"].includes(answer) ? answer : "no";
  } catch (error) {
    process.emitWarning(`sandpen's approver failed, so the answer is no: ${error}`);
    return "no";
  }
}
