// The `sandpen serve` process, and the matching of replies to requests.

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { isAbsolute } from "node:path";
import { PassThrough, type Readable } from "node:stream";
import { fileURLToPath } from "node:url";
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
/** The path of the binary that this package carries. */
export const binary = fileURLToPath(new URL(`../bin/sandpen${isWindows ? ".exe" : ""}`, import.meta.url));
const VERSION = 1;
const LONGEST_LINE = 8 << 20;
/** The first line answers no request, and is given this id here. */
const START = 0;

export type Event =
  | { type: "ready"; version: number; backend: string; workspace: string; unenforced: string[]; notices: string[] }
  | { type: "result"; value: unknown }
  | { type: "error"; kind: string; message: string }
  | { type: "output"; stream: Output["stream"]; data: string }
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
      error?: string;
    };

/** All that comes with one id, in order. */
export class Inbox {
  readonly events = new PassThrough({ objectMode: true });
  readonly #reader: AsyncIterator<Event> = this.events[Symbol.asyncIterator]();

  async next<T extends Event["type"]>(...wanted: T[]): Promise<Extract<Event, { type: T }>> {
    const event: Event = (await this.#reader.next()).value;
    if (event.type === "error") throw new SandpenError(event.kind, event.message);
    if (!wanted.includes(event.type as T)) throw new SandpenError("protocol", `unexpected ${event.type}`);
    return event as Extract<Event, { type: T }>;
  }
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
  readonly #start = new Inbox();
  readonly #inboxes = new Map([[START, this.#start]]);
  readonly #closed: Promise<void>;
  #lastId = START;
  #end: Event | undefined;

  constructor(options: SandboxOptions, tell: (event: Event) => void) {
    const program = options.binary ?? binary;
    if (!isAbsolute(program)) throw new TypeError("name the binary by its absolute path: it is never looked up");
    // In a session of its own, so that a Ctrl-C which this program handles doesn't end the sandbox.
    this.#server = spawn(program, ["serve", ...(options.flags ?? [])], { cwd: options.cwd, detached: !isWindows });
    let said = "";
    this.#server.stderr.setEncoding("utf8").on("data", (text) => (said += text));
    this.#server.on("error", (error) => (said += error.message));
    // A write that fails is followed by the end, which fails every request.
    this.#server.stdin.on("error", () => {});
    eachLine(this.#server.stdout, (line) => {
      const event: Event & { id?: number | null; process?: number } = JSON.parse(line);
      if (event.type === "denial" || event.type === "question") return queueMicrotask(() => tell(event));
      const id = event.process ?? event.id ?? START;
      this.#inboxes.get(id)?.events.write(event);
      if (event.type !== "result" && event.type !== "output") this.#inboxes.delete(id);
    });
    this.#closed = new Promise((resolve) => {
      this.#server.on("close", () => {
        const kind = this.#inboxes.has(START) ? "policy" : "ended";
        this.#end = { type: "error", kind, message: said.trim() || "the sandbox has ended" };
        for (const inbox of this.#inboxes.values()) inbox.events.write(this.#end);
        resolve();
      });
    });
  }

  async ready() {
    const ready = await this.#start.next("ready");
    if (ready.version === VERSION) return ready;
    await this.close();
    throw new SandpenError("protocol", `the binary does not speak version ${VERSION}`);
  }

  open(request: object): [number, Inbox] {
    const [id, inbox] = [++this.#lastId, new Inbox()];
    // JSON can escape half of a surrogate pair, which the server can't read.
    const wellFormed = (_: string, value: unknown) =>
      typeof value === "string" ? Buffer.from(value).toString() : value;
    const line = Buffer.from(`${JSON.stringify({ ...request, version: VERSION, id }, wellFormed)}\n`);
    // The server's error for it would have no id.
    if (line.length > LONGEST_LINE) throw new SandpenError("protocol", "the request is longer than the limit of 8 MiB");
    if (this.#end) {
      inbox.events.write(this.#end);
    } else {
      this.#inboxes.set(id, inbox);
      this.#server.stdin.write(line);
    }
    return [id, inbox];
  }

  async call(request: object): Promise<unknown> {
    const [id, inbox] = this.open(request);
    return (await inbox.next("result").finally(() => this.#inboxes.delete(id))).value;
  }

  close(): Promise<void> {
    this.#server.stdin.end();
    return this.#closed;
  }
}
