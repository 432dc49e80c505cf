//! The manuals that are made from the help.

use clap::{Command, CommandFactory};

use super::args::Cli;
use super::help::{about, command, examples, name_in};

/// A command without the flags that all have.
fn with_own_flags(command: &Command) -> Command {
    let is_common = |arg: &clap::Arg| (arg.is_global_set() && arg.get_id() != "team") || arg.get_id() == "help";
    command.clone().mut_args(|arg| if is_common(&arg) { arg.hide(true) } else { arg })
}

/// The reference as docs/commands.md has it.
pub fn markdown() -> String {
    let fenced = |mut command: Command| format!("```text\n{}```\n", command.render_help());
    let mut top = command().term_width(110);
    top.build();
    let mut text =
        format!("# Commands\n\n`ensemble man --markdown` writes this page from `--help`.\n\n{}", fenced(top.clone()));
    for sub in examples().filter_map(|example| top.find_subcommand(name_in(example))) {
        text += &format!("\n## {}\n\n{}", sub.get_name(), fenced(with_own_flags(sub)));
    }
    text.lines().map(str::trim_end).collect::<Vec<_>>().join("\n")
}

/// One page, in roff, with a section for each command.
pub fn roff() -> std::io::Result<String> {
    let (mut top, mut roff) = (Cli::command(), Vec::new());
    top.build();
    let page = clap_mangen::Man::new(top.clone());
    page.render_title(&mut roff)?;
    page.render_name_section(&mut roff)?;
    page.render_synopsis_section(&mut roff)?;
    page.render_options_section(&mut roff)?;
    for (example, sub) in examples().filter_map(|example| Some((example, top.find_subcommand(name_in(example))?))) {
        let (page, mut part) = (clap_mangen::Man::new(with_own_flags(sub)), Vec::new());
        page.render_synopsis_section(&mut part)?;
        page.render_options_section(&mut part)?;
        let part = String::from_utf8_lossy(&part)
            .replace(".SH SYNOPSIS", ".PP")
            .replace(".SH OPTIONS", ".PP")
            .replace(".SH ", ".SS ");
        let (name, example) = (sub.get_name(), example.replace('-', r"\-").replace('\'', r"\(aq"));
        roff.extend(
            format!(
                ".SH \"ENSEMBLE {}\"\n{}.\n{part}.PP\nExample: \\fBensemble {example}\\fR\n",
                name.to_uppercase(),
                about(&top, name)
            )
            .bytes(),
        );
    }
    page.render_extra_section(&mut roff)?;
    Ok(String::from_utf8_lossy(&roff).replace(".SH EXTRA", ".SH \"EXIT STATUS\""))
}
