//! The home is private, and only the workspace is written.

use crate::common::Pen;

#[test]
fn the_workspace_is_written_and_the_home_is_closed() {
    let pen = Pen::with_repo();
    assert_eq!(pen.ok("echo made > new && cat a.txt", &[]), "one");
    assert_eq!(pen.read("new"), "made\n");
    pen.denied("cat ~/Documents/diary.txt", &[]);
    pen.denied("touch ../other/new", &[]);
}
