# Browser tests with their defaults: Playwright, Puppeteer and headless Firefox. Debian's Chromium stands in for the
# builds that the two would download.
# shellcheck shell=bash disable=SC2154

prepare() {
  dpkg --status chromium firefox-esr >/dev/null || { echo "Install chromium firefox-esr" && return 1; }
  echo '{"name": "app"}' >package.json
  echo '<button onclick="this.textContent = 6 * 7">ask</button>' >index.html
  put playwright.config.js <<'END'
module.exports = { timeout: 120000, webServer: { command: "node server.js", port: 8123 } };
END
  put server.js <<'END'
const page = require("fs").readFileSync("index.html");
require("http").createServer((_, reply) => reply.setHeader("content-type", "text/html").end(page)).listen(8123, "127.0.0.1");
END
  put page.spec.js <<'END'
const { test, expect } = require("@playwright/test");

test("the button answers", async ({ page }) => {
  await page.goto("/");
  await page.click("button");
  await expect(page.locator("button")).toHaveText("42");
  await page.screenshot({ path: "playwright.png" });
});
END
  put puppet.js <<'END'
(async () => {
  const browser = await require("puppeteer").launch();
  const page = await browser.newPage();
  await page.goto(`file://${__dirname}/index.html`);
  await page.click("button");
  require("assert").equal(await page.$eval("button", (button) => button.textContent), "42");
  await browser.close();
})();
END
  fetch npm install --ignore-scripts @playwright/test@1 puppeteer@24
  local place
  for place in "$(fetch node -p 'require("puppeteer").executablePath()')" \
    "$(fetch node -e 'require("playwright").chromium.launch().catch((error) => console.log(error.message))' |
      sed -n 's/.*exist at //p')"; do
    [[ -z $place ]] || { mkdir -p "${place%/*}" && ln -sfn /usr/bin/chromium "$place"; }
  done
}

check() {
  inside 'npx playwright test; node puppet.js'
  # shellcheck disable=SC2016
  inside 'firefox-esr --headless --screenshot "$PWD/firefox.png" "file://$PWD/index.html"'
  test -s playwright.png -a -s firefox.png
}
