//! `sandpen man`: one manual page, made from the same definitions as `--help`.

use clap_mangen::Man;

const ENDING: &str = "\
.SH \"EXIT STATUS\"
\\fBrun\\fR exits with the program's own status, or 128+N for death by signal N. 124 means that it timed out, 125 that
sandpen failed or refused, 126 that the program can't be run, and 127 that it was not found.
.SH FILES
/etc/sandpen/policy.toml, ~/.config/sandpen/policy.toml, and sandpen.toml in the workspace are the layers of policy.
~/.cache/sandpen holds private caches, and ~/.local/state/sandpen trust, grants and the history, with its copies of
changed and deleted files.";

pub fn page(mut command: clap::Command) -> anyhow::Result<String> {
    command.build();
    let (mut page, whole) = (Vec::new(), Man::new(command.clone()));
    whole.render_title(&mut page)?;
    whole.render_name_section(&mut page)?;
    whole.render_synopsis_section(&mut page)?;
    add_sections(&mut page, "sandpen", &command)?;
    Ok(String::from_utf8(page)? + ENDING)
}

/// One for each subcommand, and for theirs.
fn add_sections(page: &mut Vec<u8>, name: &str, command: &clap::Command) -> anyhow::Result<()> {
    for part in command.get_subcommands().filter(|part| part.get_name() != "help" && !part.is_hide_set()) {
        // Those that take the policy's flags would each repeat them.
        let is_repeated = |flag: &clap::Arg| part.get_name() != "run" && flag.get_help_heading().is_some();
        let shown = part.clone().mut_args(|flag| {
            let hidden = flag.is_hide_set() || is_repeated(&flag) || flag.get_id() == "help";
            flag.hide(hidden).help_heading(None)
        });
        let (mut text, man, name) = (Vec::new(), Man::new(shown), format!("{name} {}", part.get_name()));
        man.render_description_section(&mut text)?;
        if part.get_arguments().any(is_repeated) {
            text.extend(b".PP\nIt takes the options of \\fBsandpen run\\fR that set the policy.\n");
        }
        man.render_options_section(&mut text)?;
        page.extend(format!(".SH \"{name}\"\n").bytes());
        let text = String::from_utf8(text)?;
        text.lines().filter(|line| !line.starts_with(".SH")).for_each(|line| page.extend(format!("{line}\n").bytes()));
        add_sections(page, &name, part)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_page_has_each_command_and_the_policys_flags_once() {
        let page = super::page(crate::Cli::command()).unwrap();
        assert!(page.contains(".SH \"sandpen run\"") && page.contains(".SH \"sandpen doctor\""));
        assert!(page.contains(".SH \"sandpen cache prune\""));
        assert_eq!(page.matches(r"\-\-protect").count(), 1, "{page}");
    }
}
