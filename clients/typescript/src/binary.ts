// Where the binary is. A release has it in one package for each system, and a build from a checkout in this one.

import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";

const file = process.platform === "win32" ? "bin/sandpen.exe" : "bin/sandpen";
const carrier = `@sandpen/${process.platform}-${process.arch}`;

/** Older package managers install the builds for both C libraries. */
function usesMusl(): boolean {
  const maps = "/proc/self/maps";
  return process.platform === "linux" && existsSync(maps) && readFileSync(maps, "latin1").includes("/ld-musl-");
}

function find(): string {
  const own = fileURLToPath(new URL(`../${file}`, import.meta.url));
  if (existsSync(own)) return own;
  // The musl build is static, so it runs on any Linux.
  for (const name of usesMusl() ? [`${carrier}-musl`] : [carrier, `${carrier}-musl`]) {
    try {
      return createRequire(import.meta.url).resolve(`${name}/${file}`);
    } catch {}
  }
  return own;
}

/** The path of the binary that was installed with this package. */
export const binary = find();

export function installedBinary(): string {
  if (existsSync(binary)) return binary;
  const missing = `the package ${carrier}${usesMusl() ? "-musl" : ""}, which has the binary, is not installed`;
  throw new Error(`${missing}; install sandpen on this machine, with its optional dependencies`);
}
