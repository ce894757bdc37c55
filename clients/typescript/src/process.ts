// A running command.

import { constants } from "node:os";
import { type Connection, checked, type Exit, type Inbox } from "./connection.js";
import { type NewOutput, type Outcome, type Output, SandpenError, type SpawnOptions } from "./types.js";

const CHUNK = 1 << 20;
const MAX_OUTPUT = 16 << 20;
/** The most seconds for which an aborted call waits to see its command end. */
const GRACE = 5;

/** A running command. */
export class Process {
  readonly #connection: Connection;
  readonly #inbox: Inbox;
  readonly #abort: AbortSignal | undefined;
  #written: Promise<unknown> = Promise.resolve();
  #wasAborted = false;
  #isBackground = false;
  #cut = 0;

  private constructor(connection: Connection, inbox: Inbox, abort: AbortSignal | undefined) {
    this.#connection = connection;
    this.#inbox = inbox;
    this.#abort = abort;
    if (!abort) return;
    const end = () => {
      this.#wasAborted = true;
      connection.open({ type: "kill", process: inbox.id });
      inbox.ring();
    };
    abort.addEventListener("abort", end, { once: true });
    inbox.until(() => inbox.end).then(() => abort.removeEventListener("abort", end));
  }

  static async start(connection: Connection, command: string | readonly string[], options: SpawnOptions) {
    const { signal, background, maxOutput = MAX_OUTPUT, ...rest } = options;
    signal?.throwIfAborted();
    // JSON would make null of Infinity.
    const held = { max_output: Math.min(maxOutput, Number.MAX_SAFE_INTEGER), when_full: background ? "cut" : "wait" };
    const inbox = connection.open({ ...rest, ...held, type: "spawn", command }, true);
    const child = new Process(connection, inbox, signal);
    child.#isBackground = Boolean(background);
    await child.#until(() => inbox.reply);
    checked(inbox.reply, "result");
    return child;
  }

  /** Resolves once its pipe or terminal has taken it all. Writes keep their order. */
  write(data: Uint8Array | string): Promise<void> {
    const bytes = Buffer.from(data);
    return this.#afterWrites(async () => {
      for (let start = 0; start < bytes.length; start += CHUNK) {
        await this.#send("input", { data: bytes.toString("base64", start, start + CHUNK) });
      }
    });
  }

  closeInput(): Promise<void> {
    return this.#afterWrites(() => this.#send("close_input"));
  }

  async resize(rows: number, columns: number): Promise<void> {
    await this.#send("resize", { rows, columns });
  }

  /** Sends a signal to the command's own process. */
  async signal(signal: NodeJS.Signals | number): Promise<void> {
    await this.#send("signal", { signal: typeof signal === "number" ? signal : constants.signals[signal] });
  }

  /** Ends the command, and the processes that it started. */
  async kill(): Promise<void> {
    await this.#send("kill");
  }

  /** Its output as it comes, until it ends. A command that is `maxOutput` ahead waits. */
  async *output(): AsyncGenerator<Output> {
    for (;;) {
      if (this.#wasAborted || !this.#inbox.output.length) await this.#fetch(Infinity);
      const lost = this.#inbox.output[0]?.cut;
      const piece = this.#take();
      if (lost && !this.#isBackground) {
        throw new SandpenError(
          "too_large",
          `${lost} bytes of output are lost; read while you write, or raise maxOutput`,
        );
      }
      if (piece) yield piece;
      // An output that was broken off must not pass for a whole one.
      else if (this.#inbox.end && this.#exit()) return;
    }
  }

  /** What is new. If nothing is, it waits up to `timeout` seconds for output or the end. */
  async read({ timeout = 0 } = {}): Promise<NewOutput> {
    await this.#fetch(timeout);
    const [running, cutBefore] = [!this.#inbox.end, this.#cut];
    if (!running && !this.#inbox.output.length) this.#exit();
    return { ...this.#takeAll(), cut: this.#cut - cutBefore, running };
  }

  /** Waits for its end. What it left in the background lives on. */
  async wait(): Promise<Outcome> {
    if (!this.#inbox.end) this.#connection.open({ type: "cut_output", process: this.#inbox.id });
    await this.#until(() => this.#inbox.end);
    const exit = this.#exit();
    return {
      exitCode: exit.exit_code,
      signal: exit.signal,
      timedOut: exit.timed_out,
      durationMs: exit.duration_ms,
      denials: exit.denials,
      hints: exit.hints,
      explanation: exit.explanation,
      changedStartupFiles: exit.changed_startup_files,
      step: exit.step,
      ...this.#takeAll(),
      cut: this.#cut,
    };
  }

  /** Sends it SIGTERM, kills it after 2 seconds, and waits for its end. What it started ends with it. */
  async stop(): Promise<Outcome> {
    await this.#send("stop");
    return this.wait();
  }

  #send(type: string, fields?: object): Promise<unknown> {
    return this.#connection.call({ type, process: this.#inbox.id, ...fields });
  }

  async #until(isDone: () => unknown, seconds?: number): Promise<void> {
    await this.#inbox.until(() => isDone() || this.#wasAborted, seconds);
    if (!this.#wasAborted) return;
    await this.#inbox.until(() => this.#inbox.end, GRACE);
    throw this.#abort?.reason;
  }

  async #fetch(seconds: number): Promise<void> {
    if (!this.#inbox.end) await this.#send("read_output");
    await this.#until(() => this.#inbox.output.length || this.#inbox.end, seconds);
  }

  #exit(): Exit {
    const exit = checked(this.#inbox.end, "exit");
    if (exit.error) throw new SandpenError("ended", exit.error);
    return exit;
  }

  #take(): Output | undefined {
    const event = this.#inbox.output.shift();
    this.#cut += event?.cut ?? 0;
    return event && { stream: event.stream, data: Buffer.from(event.data, "base64") };
  }

  #takeAll(): { stdout: Buffer; stderr: Buffer } {
    const outputs = { stdout: [] as Buffer[], stderr: [] as Buffer[] };
    for (let piece = this.#take(); piece; piece = this.#take()) outputs[piece.stream].push(piece.data);
    return { stdout: Buffer.concat(outputs.stdout), stderr: Buffer.concat(outputs.stderr) };
  }

  async #afterWrites(step: () => Promise<unknown>): Promise<void> {
    this.#written = this.#written.then(step, step);
    await this.#written;
  }
}
