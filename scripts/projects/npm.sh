# Node with npm: an install from the host's cache, a native bundler, and tests with a server.
# shellcheck shell=bash disable=SC2154

prepare() {
  echo '{"name": "app", "scripts": {"test": "esbuild --bundle --platform=node --outdir=out test.js && mocha out"}}' >package.json
  put test.js <<'END'
const ms = require("ms");

it("reaches its own server", async () => {
  const server = require("http").createServer((_, response) => response.end(ms(60000)));
  await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
  const reply = await fetch(`http://127.0.0.1:${server.address().port}`);
  require("assert").equal(await reply.text(), "1m");
  server.close();
}).timeout(0);
END
  fetch npm install mocha@10 esbuild ms
  rm -r node_modules
}

check() {
  inside 'npm install --offline; npm test'
  outside node_modules/.bin/mocha out
}
