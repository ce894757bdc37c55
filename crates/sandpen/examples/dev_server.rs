//! A server that one command starts answers the next. Run it in a project that has python3 and curl at hand.

use sandpen::{Sandbox, Stdio};

fn main() -> Result<(), sandpen::Error> {
    let sandbox = Sandbox::new()?;
    sandbox.shell("echo hello > \"$TMPDIR/page\"").status()?;
    let serve = "exec python3 -m http.server 8123 --bind 127.0.0.1 --directory \"$TMPDIR\"";
    let mut server = sandbox.shell(serve).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;

    let fetch = ["--silent", "--retry", "5", "--retry-connrefused", "http://127.0.0.1:8123/page"];
    let page = sandbox.command("curl").args(fetch).output()?;
    print!("{}", String::from_utf8_lossy(&page.stdout));

    server.kill();
    server.wait().map(drop)
}
