// A running command.

import { constants } from "node:os";
import type { Connection, Event, Inbox } from "./connection.js";
import { type Outcome, type Output, SandpenError } from "./types.js";

const CHUNK = 1 << 20;

/** A running command. Its output is kept until it is read. */
export class Process {
  readonly #send: (type: string, fields?: object) => Promise<unknown>;
  readonly #inbox: Inbox;
  #written: Promise<unknown> = Promise.resolve();
  #reading: Promise<unknown> = Promise.resolve();
  #exit: Extract<Event, { type: "exit" }> | undefined;

  constructor(connection: Connection, id: number, inbox: Inbox) {
    this.#send = (type, fields) => connection.call({ type, process: id, ...fields });
    this.#inbox = inbox;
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

  /** Its output as it comes, until it ends. */
  async *output(): AsyncGenerator<Output> {
    for (let piece = await this.#next(); piece; piece = await this.#next()) yield piece;
  }

  /** Waits for its end. What it left in the background lives on. */
  async wait(): Promise<Outcome> {
    const outputs = { stdout: [] as Buffer[], stderr: [] as Buffer[] };
    for await (const { stream, data } of this.output()) outputs[stream].push(data);
    const exit = this.#exit;
    if (!exit || exit.error) throw new SandpenError("ended", exit?.error ?? "the sandbox has ended");
    return {
      exitCode: exit.exit_code,
      signal: exit.signal,
      timedOut: exit.timed_out,
      durationMs: exit.duration_ms,
      denials: exit.denials,
      hints: exit.hints,
      changedStartupFiles: exit.changed_startup_files,
      step: exit.step,
      stdout: Buffer.concat(outputs.stdout),
      stderr: Buffer.concat(outputs.stderr),
    };
  }

  /** Readers take turns, so that each of them learns of the end. */
  #next(): Promise<Output | undefined> {
    const next = this.#reading.then(async () => {
      if (this.#exit) return undefined;
      const event = await this.#inbox.next("output", "exit");
      if (event.type === "output") return { stream: event.stream, data: Buffer.from(event.data, "base64") };
      this.#exit = event;
      return undefined;
    });
    this.#reading = next;
    return next;
  }

  async #afterWrites(step: () => Promise<unknown>): Promise<void> {
    this.#written = this.#written.then(step, step);
    await this.#written;
  }
}
