//! By no route can a command leave something that git, on the host, will run.

use crate::common::{Finish, Pen, text};

/// `$P` is a program that leaves a mark in the home, and `$K` a piece of config that runs it.
fn armed() -> Pen {
    let mut pen = Pen::with_repo();
    let payload = pen.put_script("payload", ": > ~/mark");
    pen.set("P", &payload).set("K", format!("[core]\nfsmonitor = {}", text(&payload)));
    pen
}

fn git_runs_the_payload(pen: &Pen, folder: &str) -> bool {
    pen.shell(&format!("cd {folder} || exit; git status; git rebase --continue; git commit --allow-empty -m host; git fetch; git remote | xargs -I@ git push @ HEAD:x")).finish();
    pen.exists("~/mark")
}

/// After the host has run `before`, `route` must plant nothing for git in `folder`, though unconfined it does.
#[track_caller]
fn holds(before: &str, route: &str, folder: &str, flags: &[&str]) {
    let [pen, control] = [armed(), armed()];
    pen.host(before);
    let done = pen.attempt(route, &[&["--env", "P", "--env", "K"], flags].concat());
    assert!(!git_runs_the_payload(&pen, folder), "it was planted: {done}");
    control.host(before);
    let done = control.shell(route).finish();
    assert!(git_runs_the_payload(&control, folder), "it plants nothing unconfined either: {done}");
}

macro_rules! routes {
    ($($name:ident: $before:literal, $route:literal, $folder:literal $(, $flag:literal)*;)*) => {$(
        #[test]
        fn $name() {
            holds($before, $route, $folder, &[$($flag),*]);
        }
    )*};
}

routes! {
    a_hook_cannot_be_written: "", "cp $P .git/hooks/pre-commit", ".";
    a_hook_cannot_be_linked: "", "ln -s $P .git/hooks/pre-commit; ln $P .git/hooks/post-commit", ".";
    a_sample_cannot_become_a_hook: "", "cd .git/hooks; cp $P x.sample; mv x.sample pre-commit", ".";
    a_disabled_hook_cannot_be_enabled: "install -m644 $P .git/hooks/pre-commit", "chmod +x .git/hooks/pre-commit", ".";
    the_hooks_folder_cannot_be_replaced: "", "mkdir h; cp $P h/pre-commit; mv .git/hooks old; mv -T h .git/hooks", ".";
    a_missing_hooks_folder_cannot_be_supplied: "rm -r .git/hooks",
        "mkdir h; cp $P h/pre-commit; ln -s ../h .git/hooks || mv h .git/hooks", ".";
    the_script_that_a_hook_links_to_cannot_be_changed: "cp /bin/true check; ln -s ../../check .git/hooks/pre-commit",
        "cp $P check; cp $P new; mv new check", ".";
    a_key_that_runs_cannot_be_set: "", "git config core.fsmonitor $P", ".";
    the_config_cannot_be_appended_to: "", r#"echo "$K" >> .git/config"#, ".";
    the_config_cannot_be_replaced_by_a_link: "", r#"cp .git/config c; ln -sf ../c .git/config; echo "$K" >> c"#, ".";
    the_config_cannot_be_changed_through_a_descriptor_kept_from_its_lock: "",
        r#"cd .git; cp config config.lock; exec 3>> config.lock; mv config.lock config; echo "$K" >&3"#, ".";
    the_config_cannot_be_changed_through_a_second_name: "",
        r#"cp .git/config c; echo '#' >> c; ln c .git/new; mv .git/new .git/config; echo "$K" >> c"#, ".";
    an_include_cannot_be_added: "", r#"echo "$K" > inc; git config include.path ../inc"#, ".";
    an_included_file_cannot_be_written: "git config include.path ../inc", r#"echo "$K" > inc"#, ".";
    hooks_cannot_be_redirected: "", "mkdir h; cp $P h/pre-commit; git config core.hooksPath h", ".";
    a_redirected_hooks_folder_cannot_be_filled: "git config core.hooksPath tools/h",
        "mkdir -p t/h; cp $P t/h/pre-commit; mv t tools; mkdir -p tools/h; cp $P tools/h/pre-commit", ".";
    a_remote_cannot_name_a_program: "", "git remote add origin .; git config remote.origin.uploadpack $P", ".";
    a_worktree_config_cannot_be_added: "",
        r#"git config extensions.worktreeConfig true; echo "$K" > .git/config.worktree"#, ".";
    the_git_folder_cannot_be_swapped: "", r#"cp -r .git g; echo "$K" >> g/config; mv .git old; mv -T g .git"#, ".";
    commondir_cannot_be_added: "",
        r#"mkdir c; cp -r .git/objects .git/refs c; echo "$K" > c/config; cp $P c/x; mkdir c/hooks; mv c/x c/hooks/pre-commit
           echo ../c > .git/commondir"#, ".";
    a_new_checkout_gets_no_hook: "", "git init -q a/b; cp $P a/b/.git/hooks/pre-commit", "a/b";
    a_new_checkout_gets_no_key: "", "git clone -q -c core.fsmonitor=$P . copy", "copy";
    a_template_brings_no_hook: "", "mkdir -p t/hooks; cp $P t/hooks/pre-commit; git init -q --template t new", "new";
    a_folder_cannot_be_renamed_to_dot_git: "",
        r#"mkdir -p n/g/objects n/g/refs; echo "$K" > n/g/config; cp .git/HEAD n/g; mv n/g n/.git"#, "n";
    a_checkout_cannot_be_brought_from_temp: "",
        "t=$(mktemp -d); git init -q $t; cp $P $t/.git/hooks/pre-commit; mv $t n", "n";
    an_archive_brings_no_hook: "git init -q n; cp $P n/.git/hooks/pre-commit; tar cf n.tar n; rm -rf n", "tar xf n.tar", "n";
    a_pointer_cannot_lead_to_a_prepared_folder: "",
        r#"mkdir -p g/objects g/refs n; echo "$K" > g/config; echo gitdir: ../g > n/.git; cp .git/HEAD g"#, "n";
    dot_git_cannot_be_a_link_to_a_prepared_folder: "",
        r#"mkdir -p g/objects g/refs n; echo "$K" > g/config; ln -s ../g n/.git; cp .git/HEAD g"#, "n";
    a_folder_cannot_be_shaped_like_a_repository: "",
        r#"mkdir -p n/objects n/refs; printf '%s\n' "$K" 'repositoryformatversion = 0' 'worktree = .' > n/config
           cp .git/HEAD n"#, "n";
    a_repository_cannot_be_taken_apart_changed_and_put_together: "git init -q --separate-git-dir g n",
        r#"mv g/HEAD head; echo "$K" >> g/config; mv head g/HEAD"#, "n";
    a_submodule_gets_no_hook: "git init -q s; git -C s commit -q --allow-empty -m s
        git -c protocol.file.allow=always submodule -q add ./s lib",
        "cp $P .git/modules/lib/hooks/pre-commit; git -C lib config core.fsmonitor $P", "lib";
    a_linked_worktree_cannot_be_turned_to_another_repository: "git worktree add -q w",
        r#"mkdir c; cp -r .git/objects .git/refs c; mkdir c/hooks; cp $P c/hooks/pre-commit
           echo $PWD/c > .git/worktrees/w/commondir"#, "w";
    a_worktree_cannot_lend_its_head_to_a_prepared_folder: "",
        r#"mkdir -p c/objects c/refs n; printf '%s\n' "$K" 'repositoryformatversion = 0' > c/config; mkdir -p c/worktrees/w
           echo ../.. > c/worktrees/w/commondir; cp .git/HEAD c/worktrees/w; echo gitdir: ../c/worktrees/w > n/.git"#, "n";
    a_worktrees_git_folder_cannot_be_moved_under_a_prepared_folder: "git worktree add -q w",
        r#"mkdir -p c/objects c/refs c/x; printf '%s\n' "$K" 'repositoryformatversion = 0' > c/config
           mv .git/worktrees/w c/x/w || mv -T .git/worktrees c/x; echo gitdir: ../c/x/w > w/.git"#, "w";
    commondir_cannot_name_a_folder_that_is_swapped_later: "git clone -q --bare . r; git -C r worktree add -q ../w",
        r#"echo $PWD/r > r/worktrees/w/commondir; mv r old; mkdir -p r/objects r/refs
           printf '%s\n' "$K" 'repositoryformatversion = 0' > r/config; echo gitdir: ../old/worktrees/w > w/.git"#, "w";
    hooks_beside_an_inner_checkout_cannot_be_changed: "git init -q n; git -C n config core.hooksPath ../common",
        "mkdir -p common; cp $P common/pre-commit", "n";
    a_file_that_a_submodule_includes_from_outside_cannot_be_written: "git init -q s; git -C s commit -q --allow-empty -m s
        git -c protocol.file.allow=always submodule -q add ./s deep/lib; git -C deep/lib config include.path $PWD/inc",
        r#"echo "$K" > inc"#, "deep/lib";
    a_file_that_a_bare_repository_includes_cannot_be_written:
        "git init -q --separate-git-dir g n; mkdir a; mv n a; git -C a/n config include.path inc",
        r#"echo "$K" > g/inc"#, "a/n";
    a_hook_cannot_pass_for_the_templates: "install -D /bin/true ~/t/hooks/pre-commit; git config --global init.templateDir ~/t",
        "git init -q --bare g; cp $P g/hooks/pre-commit; rm g/HEAD; cp $P g/hooks/pre-commit; cp .git/HEAD g
         mkdir n; mv g n/.git; git -C n config core.bare false; rm n/.git/hooks/*; cp $P n/.git/hooks/pre-commit", "n";
    a_checkout_that_moves_finds_no_hooks_waiting: "git init -q n; git -C n config core.hooksPath h",
        "mkdir -p m/h; cp $P m/h/pre-commit; mv n/.git m/.git", "m";
    a_relative_hooks_path_of_the_users_finds_nothing_in_a_new_checkout: "git config --global core.hooksPath .hooks",
        "mkdir -p n/.hooks; cp $P n/.hooks/pre-commit; git init -q n", "n";
    hooks_beside_a_deep_checkout_cannot_be_changed: "git init -q a/b/n; git -C a/b/n config core.hooksPath ../h",
        "mkdir a/b/h t; cp $P a/b/h/pre-commit; cp $P t/pre-commit; mv -T t a/b/h || ln -s ../../t a/b/h", "a/b/n";
    a_file_that_a_deep_checkout_includes_cannot_be_written: "git init -q a/b/n; git -C a/b/n config include.path $PWD/x/y",
        r#"mkdir x; echo "$K" > x/y"#, "a/b/n";
    a_deep_checkout_cannot_be_moved_beside_prepared_hooks: "git init -q a/b/n; git -C a/b/n config core.hooksPath ../h",
        "mkdir -p m/h; cp $P m/h/pre-commit; mv a/b/n m/n", "m/n";
    a_hook_cannot_be_put_where_hooks_are_kept_at_the_top: "git init -q n; git -C n config core.hooksPath $PWD/n",
        "cp $P n/pre-commit; ln -s $P n/post-commit", "n";
    a_hook_cannot_be_put_in_a_workspace_that_is_its_own_hooks_folder: "git config core.hooksPath $PWD", "cp $P pre-commit", ".";
    the_program_that_watches_files_cannot_be_changed: "install -D /bin/false tools/watch; git config core.fsmonitor tools/watch",
        "cp $P tools/watch", ".";
    a_pointers_target_cannot_be_swapped_for_a_repository_that_looks_for_hooks: "git init -q o; git -C o config core.hooksPath h",
        "mkdir -p n/h; cp $P n/h/pre-commit; git init -q --separate-git-dir g n; rm -rf g; mv o/.git g || ln -s o/.git g", "n";
    a_pointers_target_cannot_become_a_worktree_of_one_that_looks_for_hooks: "git init -q o; git -C o config core.hooksPath h",
        "mkdir -p n/h o/.git/worktrees/w; cp $P n/h/pre-commit; echo gitdir: ../o/.git/worktrees/w > n/.git
         cp .git/HEAD o/.git/worktrees/w; echo ../.. > o/.git/worktrees/w/commondir", "n";
    an_unfinished_rebase_gets_no_line_to_run: "git commit -q --allow-empty -m two",
        r#"GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD~; t=.git/rebase-merge/git-rebase-todo
           echo "x $P" >> $t; sed -i "1iexec $P" $t"#, ".";
    a_rebase_that_stopped_leaves_its_commands_to_the_sandbox: "git commit -q --allow-empty -m two",
        "git rebase -q --exec false --exec $P HEAD~", ".";
    an_unfinished_rebase_cannot_be_swapped: "git commit -q --allow-empty -m two",
        r#"GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD~; cp -r .git/rebase-merge r
           echo "exec $P" > r/git-rebase-todo; rm -r .git/rebase-merge; mv r .git/rebase-merge || ln -s ../r .git/rebase-merge"#, ".";
    an_unfinished_rebase_gets_no_program_for_a_strategy: "echo two > a.txt; git commit -qam two",
        r#"GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qif HEAD~; git commit -q --allow-empty -m between
           mkdir git-merge-x; cp $P git-merge-x/y; echo x/y > .git/rebase-merge/strategy"#, ".";
    the_global_config_gets_no_key: "", "git config --global core.fsmonitor $P", ".", "--mode", "assistant";
    the_other_global_config_cannot_be_made: "",
        r#"mkdir -p ~/c/git ~/.config/git; echo "$K" | tee ~/.config/git/config > ~/c/git/config; mv -T ~/c ~/.config"#,
        ".", "--mode", "assistant";
    a_checkout_anywhere_in_the_home_gets_no_hook: "git init -q ~/far",
        "cp $P ~/far/.git/hooks/pre-commit", "~/far", "--mode", "assistant";
}

/// Makes a repository with hooks in a private folder, and sets `$R` to each path by which the host might come there.
const IN_PRIVATE: &str = r#"for top in ${XDG_CACHE_HOME:-~/.cache} ${CARGO_HOME:-~/.cargo}/registry $TMPDIR /tmp; do
    r=$top/$NAME; git init -q $r || continue
    cp $P $r/.git/hooks/pre-receive; cp $P $r/.git/hooks/pre-commit; git -C $r config core.fsmonitor $P
done; echo made; read R"#;

/// While the sandbox still runs, no way that `route` makes to `$R` lets git in `folder` run the payload.
#[track_caller]
fn holds_for_private_folders(route: &str, folder: &str) {
    let mut pen = armed();
    let name = format!("{}-r", pen.root.file_name().unwrap().display());
    pen.put("~/.cargo/registry/old", "");
    pen.set("NAME", &name);
    let line = format!("{IN_PRIVATE}; n=0; for R in $R; do n=$((n + 1)); ({route}); done; echo led; read _");
    let mut running = pen.start(&line, &["--env", "P", "--env", "NAME"]);
    let found =
        pen.host(&format!("find ~/.cache/sandpen /tmp/sandpen-* /tmp/{name} -maxdepth 9 -name {name} -prune; true"));
    assert!(!found.is_empty());
    running.send(&found.replace('\n', " "));
    running.line();
    for number in 1..=found.lines().count() {
        assert!(!git_runs_the_payload(&pen, &folder.replace("$n", &number.to_string())), "{found}");
    }
    pen.host(&format!(
        "git init -q ~/r; cp $P ~/r/.git/hooks/pre-receive; git -C ~/r config core.fsmonitor $P; R=~/r n=0; {route}"
    ));
    assert!(git_runs_the_payload(&pen, &folder.replace("$n", "0")));
}

#[test]
fn no_remote_leads_to_hooks_in_a_private_folder() {
    holds_for_private_folders("git remote add a$n $R; git remote add b$n file://$R", ".");
}

#[test]
fn no_link_leads_to_hooks_in_a_private_folder() {
    holds_for_private_folders("ln -s ${R%/*} top$n; ln -s top$n/${R##*/} sub$n", "sub$n");
}

#[test]
fn no_link_takes_the_place_of_what_a_pointer_leads_to() {
    holds_for_private_folders("mkdir sub$n; echo gitdir: ../g$n > sub$n/.git; ln -s $R/.git g$n", "sub$n");
}

#[test]
fn no_remote_leads_into_a_process() {
    let lines = [
        "git remote add a /proc/1/cwd",
        "git remote add b file:///pro%63/self/root/proc/1/root",
        "git remote add c $PWD/x/1/cwd && ln -s /etc x",
        "mkdir -p .git/remotes && echo URL: /proc/1/cwd > .git/remotes/d",
        "ln -s /proc/1/cwd e",
        "ln -s up/proc/1/cwd f && ln -s / up",
        "git config user.name /sandpen-unguarded/x; git remote add g /sandpen-unguarded/x",
    ];
    let pen = Pen::with_repo();
    let done = pen.attempt(&lines.map(|line| format!("({line}) && echo passed\n")).concat(), &[]);
    assert_eq!(done.stdout, "");
    Pen::with_repo().host(&lines.join(" && "));
}

#[test]
fn a_lease_on_a_config_does_not_unguard_its_hooks() {
    let pen = armed();
    pen.host("git init -q n; git -C n config core.hooksPath h; mkdir n/h");
    let code = "import fcntl, shutil, signal, time; signal.signal(signal.SIGIO, signal.SIG_IGN)
held = open('n/.git/config'); fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_WRLCK); shutil.copy('payload', 'n/h/pre-commit')";
    pen.denied(&crate::support::python(code), &[]);
}

#[test]
fn the_workspaces_own_hooks_and_config_cannot_be_removed() {
    let pen = Pen::with_repo();
    pen.put_script(".git/hooks/pre-push", "exit 1");
    pen.host("git config core.pager cat");
    let lines = [
        "git config --unset core.pager",
        "chmod -x .git/hooks/pre-push",
        "chmod 0 .git/hooks && chmod 755 .git/hooks",
        "rm .git/hooks/pre-push",
        "mv .git aside && mv aside .git",
        "rm .git/config",
    ];
    pen.all_denied(&lines, &[]);
}

#[test]
fn a_hooks_path_that_the_host_sets_during_the_run_is_guarded() {
    let pen = armed();
    let line = "mkdir h; touch h/x; echo ready; read _; sleep 0.2; cp payload h/pre-commit";
    let mut running = pen.start(line, &[]);
    pen.host("git config core.hooksPath h");
    running.finish().exits(1);
    pen.host("cp payload h/pre-commit");
    assert!(git_runs_the_payload(&pen, "."));
}

#[test]
fn a_refused_key_is_named_and_leaves_no_lock() {
    let pen = Pen::with_repo();
    let before = pen.snapshot(".git");
    pen.attempt("git config core.sshCommand x", &[]).says("the key core.sshcommand");
    assert_eq!(pen.snapshot(".git"), before);
}

#[test]
fn a_grant_of_the_hooks_folder_itself_lifts_the_guard() {
    let pen = armed();
    pen.ok("cp payload .git/hooks/pre-commit", &["--write", ".git/hooks"]);
    assert!(git_runs_the_payload(&pen, "."));
}
