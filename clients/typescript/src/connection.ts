// The `sandpen serve` process, and the matching of replies to requests.

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { isAbsolute } from "node:path";
import type { Readable } from "node:stream";
import { installedBinary } from "./binary.js";
import {
  type Denial,
  type Hint,
  type Output,
  type Question,
  type SandboxOptions,
  SandpenError,
  type Step,
} from "./types.js";

const isWindows = process.platform === "win32";
const VERSION = 1;
const LONGEST_LINE = 96 << 20;
/** The first line answers no request, and is given this id here. */
const START = 0;

export type Event =
  | { type: "ready"; version: number; backend: string; workspace: string; unenforced: string[]; notices: string[] }
  | { type: "result"; value: unknown }
  | { type: "error"; kind: string; message: string; denials?: Denial[]; hints?: Hint[] }
  | { type: "output"; stream: Output["stream"]; data: string; cut?: number }
  | { type: "denial"; denial: Denial }
  | ({ type: "question"; question: number } & Question)
  | {
      type: "exit";
      exit_code: number | null;
      signal: number | null;
      timed_out: boolean;
      duration_ms: number;
      denials: Denial[];
      hints: Hint[];
      changed_startup_files: string[];
      step: Step | null;
      explanation: string;
      error?: string;
    };

export type Exit = Extract<Event, { type: "exit" }>;

export function checked<T extends Event["type"]>(event: Event | undefined, type: T): Extract<Event, { type: T }> {
  if (event?.type === "error") throw new SandpenError(event.kind, event.message, event.denials, event.hints);
  if (event?.type !== type) throw new SandpenError("protocol", `unexpected ${event?.type}`);
  return event as Extract<Event, { type: T }>;
}

/** All that comes with one id. */
export class Inbox {
  reply: Event | undefined;
  readonly output: Extract<Event, { type: "output" }>[] = [];
  /** The last event. */
  end: Event | undefined;
  readonly #listeners = new Set<() => void>();

  constructor(
    readonly id: number,
    readonly isProcess = false,
  ) {}

  put(event: Event): void {
    if (event.type === "output") {
      this.output.push(event);
    } else {
      this.reply ??= event;
      if (!(this.isProcess && event.type === "result")) this.end ??= event;
    }
    this.ring();
  }

  ring(): void {
    for (const listener of this.#listeners) listener();
  }

  until(isDone: () => unknown, seconds = Infinity): Promise<void> {
    return new Promise((resolve) => {
      const finish = () => {
        clearTimeout(timer);
        this.#listeners.delete(listener);
        resolve();
      };
      const listener = () => isDone() && finish();
      // A longer timer would fire at once.
      const timer = seconds * 1000 < 2 ** 31 ? setTimeout(finish, seconds * 1000) : undefined;
      this.#listeners.add(listener);
      listener();
    });
  }

  async first(): Promise<Event | undefined> {
    await this.until(() => this.reply);
    return this.reply;
  }
}

function lineOf(message: object): Buffer {
  // JSON can escape half of a surrogate pair, which the server can't read.
  const wellFormed = (_: string, value: unknown) => (typeof value === "string" ? Buffer.from(value).toString() : value);
  const line = Buffer.from(`${JSON.stringify(message, wellFormed)}\n`);
  // The server's error for it would have no id.
  if (line.length > LONGEST_LINE) throw new SandpenError("protocol", "the request is longer than the limit of 96 MiB");
  return line;
}

/** `node:readline` would also end a line at U+2028, which a file's name may hold. */
function eachLine(stream: Readable, take: (line: string) => void): void {
  let rest = "";
  stream.setEncoding("utf8").on("data", (text: string) => {
    const lines = text.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    for (const line of lines) take(line);
  });
}

export class Connection {
  readonly #server: ChildProcessWithoutNullStreams;
  readonly #start = new Inbox(START);
  readonly #inboxes = new Map([[START, this.#start]]);
  readonly #closed: Promise<void>;
  #lastId = START;
  #end: Event | undefined;

  constructor(options: SandboxOptions, tell: (event: Event) => void) {
    const program = options.binary ?? installedBinary();
    if (!isAbsolute(program)) throw new TypeError("name the binary by its absolute path: it is never looked up");
    const secrets = options.secrets && lineOf(options.secrets);
    const flags = [...(secrets ? ["--read-secrets"] : []), ...(options.flags ?? [])];
    // In a session of its own, so that a Ctrl-C which this program handles doesn't end the sandbox.
    this.#server = spawn(program, ["serve", ...flags], { cwd: options.cwd, detached: !isWindows });
    let said = "";
    this.#server.stderr.setEncoding("utf8").on("data", (text) => (said = (said + text).slice(-(1 << 16))));
    this.#server.on("error", (error) => (said += error.message));
    // A write that fails is followed by the end, which fails every request.
    this.#server.stdin.on("error", () => {});
    if (secrets) this.#server.stdin.write(secrets);
    eachLine(this.#server.stdout, (line) => {
      const event: Event & { id?: number | null; process?: number } = JSON.parse(line);
      if (event.type === "denial" || event.type === "question") return queueMicrotask(() => tell(event));
      if (!["ready", "result", "error", "output", "exit"].includes(event.type)) return;
      const inbox = this.#inboxes.get(event.process ?? event.id ?? START);
      inbox?.put(event);
      if (inbox?.end) this.#inboxes.delete(inbox.id);
    });
    this.#closed = new Promise((resolve) => {
      this.#server.on("close", () => {
        const kind = this.#inboxes.has(START) ? "policy" : "ended";
        this.#end = { type: "error", kind, message: said.trim() || "the sandbox has ended" };
        for (const inbox of this.#inboxes.values()) inbox.put(this.#end);
        resolve();
      });
    });
  }

  async ready() {
    const ready = checked(await this.#start.first(), "ready");
    if (ready.version === VERSION) return ready;
    await this.close();
    throw new SandpenError("protocol", `the binary does not speak version ${VERSION}`);
  }

  open(request: object, isProcess = false): Inbox {
    const inbox = new Inbox(++this.#lastId, isProcess);
    const line = lineOf({ ...request, version: VERSION, id: inbox.id });
    if (this.#end) {
      inbox.put(this.#end);
    } else {
      this.#inboxes.set(inbox.id, inbox);
      this.#server.stdin.write(line);
    }
    return inbox;
  }

  async call(request: object): Promise<unknown> {
    return checked(await this.open(request).first(), "result").value;
  }

  close(): Promise<void> {
    this.#server.stdin.end();
    return this.#closed;
  }
}
