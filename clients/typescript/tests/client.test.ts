// The installed package, on a made-up home.

import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { after, type TestContext, test } from "node:test";
import { type Denial, type Question, Sandbox, type SandboxOptions, type SandpenError } from "sandpen";

const home = realpathSync(mkdtempSync("/var/tmp/sandpen-client-"));
for (const name of ["app", "other"]) mkdirSync(`${home}/${name}`);
for (const name of ["CONFIG", "STATE", "CACHE"]) delete process.env[`XDG_${name}_HOME`];
Object.assign(process.env, { HOME: home, PATH: "/usr/bin:/bin" });
process.chdir(`${home}/app`);
after(() => rmSync(home, { recursive: true }));

async function start(context: TestContext, options?: SandboxOptions): Promise<Sandbox> {
  const sandbox = await Sandbox.start(options);
  context.after(() => sandbox.close());
  return sandbox;
}

test("a denial is told, requested and granted", async (context) => {
  const [denials, asked]: [Denial[], Question[]] = [[], []];
  const sandbox = await start(context, {
    onDenial: (denial) => denials.push(denial),
    approver: async (question) => (asked.push(question) ? "sandbox" : "no"),
  });
  const denied = await sandbox.run("touch ../other/é\u2028");
  assert.deepEqual([denied.exitCode, denied.denials.length, denied.denials], [1, 1, denials]);
  assert.equal(await sandbox.requestAccess("write", "../other", "half a pair: \ud83d"), "sandbox");
  assert.deepEqual(asked[0]?.grant, { access: "write", target: `${home}/other` });
  assert.equal((await sandbox.run(["touch", "../other/é"])).exitCode, 0);
  assert.match(await sandbox.describe(), /other/);
});

test("no approver, or a broken one, is no", async (context) => {
  for (const approver of [undefined, () => Promise.reject("broken"), () => true as never]) {
    const sandbox = await start(context, { approver });
    assert.equal(await sandbox.requestAccess("read", "../other", "why"), "no");
  }
});

test("a step is seen, undone and redone", async (context) => {
  writeFileSync("notes", "mine\n");
  const sandbox = await start(context);
  const { step } = await sandbox.run("rm notes");
  assert.deepEqual(await sandbox.history(), [step]);
  const diff = await sandbox.diff({ step: step?.id, paths: ["notes"] });
  assert.deepEqual(diff.changes, [{ path: `${home}/app/notes`, kind: "deleted" }]);
  assert.match(diff.patch.toString(), /-mine\n$/);
  assert.ok((await sandbox.undo()).isWhole && existsSync("notes"));
  writeFileSync("notes", "later\n");
  assert.deepEqual((await sandbox.redo()).conflicts, [`${home}/app/notes`]);
  assert.ok((await sandbox.redo({ force: true })).isWhole && !existsSync("notes"));
});

test("files are read, written, edited and listed with a command's rights", async (context) => {
  const sandbox = await start(context, { approver: () => "sandbox" });
  assert.ok((await sandbox.writeFile("new/é", Buffer.from("a\r\na\r\n"))).created);
  await assert.rejects(sandbox.editFile("new/é", "a", "b"), { kind: "several_matches" });
  assert.equal((await sandbox.editFile("new/é", "a", "b", { all: true })).replacements, 2);
  await sandbox.writeFile("new/é", "c\n", { keepLineEnds: true });
  assert.deepEqual(await sandbox.readFile("new/é"), { data: Buffer.from("c\r\n"), size: 3, hasMore: false });
  assert.equal(`${(await sandbox.readFile("new/é", { offset: 1, length: 1 })).data}`, "\r");
  assert.deepEqual((await sandbox.listFolder("new")).entries, [{ name: "é", kind: "file", isLink: false }]);
  const outside = () => sandbox.writeFile("../other/file", "x");
  await assert.rejects(outside, (error: SandpenError) => error.denials[0]?.fix?.[0]?.startsWith("--write"));
  await sandbox.requestAccess("write", "../other", "why");
  assert.ok((await outside()).created);
});

test("bytes pass both ways unchanged and in order", async (context) => {
  const data = Buffer.alloc(3_000_000).map((_, index) => index);
  const sandbox = await start(context);
  const child = await sandbox.spawn('cat; echo "$WORD" >&2', { stdin: true, env: { WORD: "hello" } });
  await Promise.all([child.write(data), child.write("end"), child.closeInput()]);
  const { stdout, stderr } = await child.wait();
  assert.ok(stdout.equals(Buffer.concat([data, Buffer.from("end")])));
  assert.equal(stderr.toString(), "hello\n");
});

test("a terminal streams and takes a signal", async (context) => {
  const sandbox = await start(context);
  const child = await sandbox.spawn("read; stty size; exec sleep 1000", { terminal: { rows: 1, columns: 1 } });
  await child.resize(30, 90);
  await child.write("\r");
  for await (const { data } of child.output()) if (data.includes("30 90")) break;
  await child.signal("SIGTERM");
  const outcomes = await Promise.all([child.wait(), child.wait()]);
  assert.ok(outcomes.every((outcome) => outcome.signal === 15));
});

test("each failure is an error that names its cause", async (context) => {
  await assert.rejects(Sandbox.start({ flags: ["--no-such-flag"] }), /--no-such-flag/);
  await assert.rejects(Sandbox.start({ flags: ["--policy", "missing.toml"] }), /missing.toml/);
  await assert.rejects(Sandbox.start({ binary: "sandpen" }), /absolute/);
  await assert.rejects(Sandbox.start({ binary: `${home}/missing` }), /ENOENT/);
  const sandbox = await start(context, { flags: ["--deny-command", "git push"] });
  await assert.rejects(sandbox.run("git push"), { kind: "refused" });
  await assert.rejects(sandbox.run(["no-such-program"]), { kind: "not_found" });
  await assert.rejects(sandbox.run("x".repeat(97 << 20)), /96 MiB/);
  const child = await sandbox.spawn("sleep 1000");
  await sandbox.close();
  await assert.rejects(child.wait(), { kind: "ended" });
  await assert.rejects(sandbox.describe(), { kind: "ended" });
});

const isSleeping = async (sandbox: Sandbox, seconds: number) =>
  (await sandbox.run(["pgrep", "-f", `^sleep ${seconds}$`])).exitCode === 0;

test("output past the limit is cut, and says so", async (context) => {
  const sandbox = await start(context);
  const { stdout, stderr, cut } = await sandbox.run("seq 100000; echo kept >&2", { maxOutput: 14 });
  assert.deepEqual([`${stdout}`, `${stderr}`], [`1\n2\n3\n4\n[sandpen: ${cut} bytes cut here]\n100000\n`, "kept\n"]);
  assert.equal((await sandbox.run("head -c 17M /dev/zero")).cut, 1 << 20);
  assert.equal((await (await sandbox.spawn("seq 100000", { maxOutput: 14 })).wait()).cut, cut);
  assert.equal((await sandbox.run("seq 100000", { maxOutput: Infinity })).cut, 0);
});

test("a command waits for its reader, who misses nothing", async (context) => {
  const sandbox = await start(context);
  const child = await sandbox.spawn("seq 100000; touch streamed", { maxOutput: 1000 });
  const whole = (await sandbox.run("seq 100000")).stdout;
  assert.ok(!existsSync("streamed"));
  const pieces = [];
  for await (const { data } of child.output()) pieces.push(data);
  assert.ok(Buffer.concat(pieces).equals(whole) && existsSync("streamed"));
});

test("output that was cut during a write does not pass for whole", async (context) => {
  const child = await (await start(context)).spawn(["cat"], { stdin: true, maxOutput: 1000 });
  await Promise.all([child.write(Buffer.alloc(3_000_000)), child.closeInput()]);
  await assert.rejects(async () => {
    for await (const { data } of child.output()) assert.ok(data.every((byte) => byte === 0));
  }, /read while you write/);
});

test("each kind of grant can be requested", async (context) => {
  const sandbox = await start(context, { approver: ({ grant }) => (grant?.access === "push" ? "no" : "sandbox") });
  assert.equal(await sandbox.requestAccess("write-new", "../fresh", "why"), "sandbox");
  assert.equal(await sandbox.requestAccess("download", "a.test", "why"), "sandbox");
  assert.equal(await sandbox.requestAccess("request", "POST https://b.test/c", "why"), "sandbox");
  assert.equal(await sandbox.requestAccess("registry", "npm", "why"), "sandbox");
  assert.equal(await sandbox.requestAccess("push", "https://c.test/app.git#main", "why"), "no");
});

test("run takes input, which the command need not read", async (context) => {
  const sandbox = await start(context);
  assert.equal(`${(await sandbox.run("wc -c", { input: Buffer.alloc(3_000_000) })).stdout}`, "3000000\n");
  assert.equal((await sandbox.run("cat", { input: "" })).exitCode, 0);
  assert.equal((await sandbox.run("sleep 1000 <&0 & exit 3", { input: Buffer.alloc(3_000_000) })).exitCode, 3);
});

test("aborting ends the command, at any stage", async (context) => {
  const sandbox = await start(context);
  await assert.rejects(sandbox.run("touch aborted", { signal: AbortSignal.abort("early") }), /early/);
  for (const waits of [false, true]) {
    const controller = new AbortController();
    const running = sandbox.run("sleep 7101; true", { signal: controller.signal });
    while (waits && !(await isSleeping(sandbox, 7101)));
    controller.abort();
    await assert.rejects(running, { name: "AbortError" });
    while (await isSleeping(sandbox, 7101));
  }
  const asking = new AbortController();
  const approver = () => new Promise<never>(() => asking.abort());
  const gated = await start(context, { flags: ["--approval", "ask"], approver });
  await assert.rejects(gated.run("touch aborted", { signal: asking.signal }), { name: "AbortError" });
  assert.ok(!existsSync("aborted"));
});

test("a job goes on unread, is read in parts, and is stopped", async (context) => {
  const sandbox = await start(context);
  const job = await sandbox.spawn("seq 100000; sleep 7102; true", { background: true, maxOutput: 100 });
  while (!(await isSleeping(sandbox, 7102)));
  const first = await job.read();
  assert.ok(first.running && first.cut > 0 && first.stdout.includes("1\n2\n"));
  for (let seen = `${first.stdout}`; !seen.endsWith("100000\n"); ) seen += (await job.read({ timeout: 60 })).stdout;
  assert.equal((await job.read({ timeout: 0.01 })).stdout.length, 0);
  assert.equal((await job.stop()).signal, 15);
  assert.equal((await job.read()).running, false);
});

test("a secret reaches its host, and commands see a stand-in", async (context) => {
  const heard: unknown[] = [];
  const server = createServer((request, response) => response.end(`${heard.push(request.headers.authorization)}`));
  await once(server.listen(0, "127.0.0.1"), "listening");
  context.after(() => server.close());
  const host = `localhost:${(server.address() as AddressInfo).port}`;
  const sandbox = await start(context, { secrets: { API_KEY: { value: "real-value", hosts: [host] } } });
  const { stdout } = await sandbox.run(`env; curl -s -H "Authorization: Bearer $API_KEY" http://${host}`);
  assert.deepEqual(heard, ["Bearer real-value"]);
  assert.ok(stdout.includes("API_KEY=") && !stdout.includes("real-value"));
});

test("on Windows the notices are warnings", async (context) => {
  const ready = { version: 1, type: "ready", backend: "windows", workspace: "", unenforced: [], notices: ["open"] };
  writeFileSync(`${home}/server`, `#!/bin/sh\necho '${JSON.stringify(ready)}'; read close`, { mode: 0o755 });
  const warned = once(process, "warning");
  await start(context, { binary: `${home}/server` });
  assert.equal((await warned)[0].message, "open");
});
