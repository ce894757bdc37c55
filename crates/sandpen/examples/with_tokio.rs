//! Two commands at once from tokio, one of them read line by line.

use sandpen::{Sandbox, Stdio};
use tokio::io::{AsyncBufReadExt, BufReader};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sandbox = Sandbox::builder().build_async().await?;
    let waiter = "until [ -e \"$TMPDIR/go\" ]; do sleep 0.01; done; echo one; echo two";
    let mut child = sandbox.shell(waiter).stdout(Stdio::piped()).spawn_async().await?;
    sandbox.shell("touch \"$TMPDIR/go\"").output_async().await?;

    let mut lines = BufReader::new(child.stdout.take().ok_or("no pipe")?).lines();
    while let Some(line) = lines.next_line().await? {
        println!("{line}");
    }
    println!("{}", child.wait().await?.status);
    Ok(())
}
