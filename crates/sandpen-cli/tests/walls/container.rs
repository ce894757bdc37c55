//! The container back end, on Podman.

use crate::common::{Finish, Pen, SECRET, eventually};

const CONTAINER: &[&str] = &["--backend", "container"];

#[test]
#[ignore = "needs podman"]
fn a_c_build_a_venv_and_a_commit_work_and_the_files_are_the_users() {
    crate::does_everyday_work(CONTAINER);
}

#[test]
#[ignore = "needs podman"]
fn nothing_is_left_in_the_engine_or_the_cache_even_after_kill_9() {
    let pen = Pen::new();
    let left = || pen.host("podman ps -aq; find ~/.cache/sandpen -maxdepth 2 -name 'sandpen-*'");
    pen.ok("true", CONTAINER);
    assert_eq!(left(), "");
    let mut running = pen.start("echo up; sleep 600", CONTAINER);
    assert_eq!(left().lines().count(), 2);
    running.child.kill().unwrap();
    assert!(eventually(|| left().is_empty()));
}

#[test]
#[ignore = "needs podman"]
fn a_container_that_is_killed_gives_125() {
    let pen = Pen::new();
    let mut running = pen.start("echo up; sleep 600", CONTAINER);
    pen.host("podman kill $(podman ps -q)");
    running.finish().exits(125).says("sandbox has ended");
}

#[test]
#[ignore = "needs podman and a static busybox"]
fn an_image_without_the_hosts_libc_gives_the_tools_and_the_plan_the_rules() {
    let pen = Pen::with_repo();
    let flags = ["--backend", "container", "--image", "localhost/tools", "--env", "MINE=policy"];
    pen.run("true", &flags).exits(125).says("podman pull localhost/tools");
    let busybox = std::env::var("SANDPEN_TEST_BUSYBOX").unwrap();
    pen.host(&format!(
        "cd ~/src/other && mkdir bin tools && cp {busybox} bin/busybox && ln -s busybox bin/sh &&
         for tool in cat ls; do ln -s ../bin/busybox tools/$tool; done && tar c --owner 0 --group 0 . > ../image.tar &&
         podman import -q -c 'ENV PATH=/tools' -c 'ENV ITS=image' -c 'ENV MINE=image' ../image.tar localhost/tools"
    ));
    let line = "echo $ITS $MINE; cat a.txt; echo new > /tmp/b && cat /tmp/b > b.txt; cat ~/.ssh/id_test ~/Documents/diary.txt; ls /usr/bin
        echo x > .git/hooks/pre-commit; echo x > /tools/x; sandpen denials";
    let done = pen.attempt(line, &flags);
    assert!(done.stdout.starts_with("image policy\none\n") && done.stdout.contains("pre-commit"), "{done}");
    assert!(!done.shows(SECRET) && !done.shows("python3") && !pen.exists(".git/hooks/pre-commit"), "{done}");
    assert_eq!(pen.read("b.txt"), "new\n");
    pen.shell("podman rmi localhost/tools").finish().ok();
}
