//! The help with its groups and examples, and the manuals that are made from it.
//!
//! None of this is built for a command line that parses.

use clap::{Command, CommandFactory};

use super::args::Cli;
use crate::report::{BOLD, paint};

/// Each command in its group, with an example.
const GROUPS: [(&str, &[&str]); 9] = [
    ("Write a manifest", &["init --template review", "validate team.toml", "schema", "skill"]),
    ("Run a team", &["plan --against main", "apply --task 'Review the parser'", "run --timeout 30m", "down --dry-run"]),
    ("Look", &["status --json", "list", "monitor --all", "logs lead --follow", "attach lead", "wait lead --for done"]),
    ("Answer", &["inbox --all", "answer 3f9c0a71b2 --deny 'Use the staging database'"]),
    (
        "Talk",
        &["send lead 'How far are you?' --reply", "feed --follow", "done 'All tests pass'", "redeliver all", "mcp"],
    ),
    (
        "Steer",
        &[
            "stop worker",
            "start worker",
            "restart lead --fresh",
            "scale worker=5",
            "adopt %3 --as helper",
            "phase next --dry-run",
        ],
    ),
    (
        "Land work",
        &[
            "tasks add 'Split the lexer out' --after ast",
            "diff worker --stat",
            "merge --dry-run",
            "sync worker",
            "discard worker",
        ],
    ),
    ("Connect", &["serve --port 7373", "report --format html", "webhooks --resend"]),
    ("Maintain", &["doctor --probe", "gc --force", "sweep --title 'helper-*' --list", "completions zsh", "man"]),
];

fn name_in(example: &str) -> &str {
    example.split(' ').next().unwrap_or_default()
}

fn examples() -> impl Iterator<Item = &'static str> {
    GROUPS.iter().flat_map(|(_, examples)| examples.iter().copied())
}

fn about(command: &Command, name: &str) -> String {
    command.find_subcommand(name).and_then(Command::get_about).map(ToString::to_string).unwrap_or_default()
}

pub fn command() -> Command {
    let plain = Cli::command();
    let heading = |text: &str| paint(BOLD.underline(), format!("{text}:"));
    let line = |example: &&str| {
        format!("  {} {}\n", paint(BOLD, format!("{:12}", name_in(example))), about(&plain, name_in(example)))
    };
    let groups: String = GROUPS
        .iter()
        .map(|(title, examples)| format!("{}\n{}\n", heading(title), examples.iter().map(line).collect::<String>()))
        .collect();
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{groups}{}\n{{options}}\n\n`ensemble help COMMAND` has a command's options and an example.{{after-help}}",
        heading("Options")
    );
    examples().fold(plain.clone().help_template(template), |command, example| {
        command.mut_subcommand(name_in(example), |sub| {
            sub.after_help(format!("{}\n  ensemble {example}", heading("Example")))
        })
    })
}

/// The reference as docs/commands.md has it.
pub fn markdown() -> String {
    let fenced = |mut command: Command| format!("```text\n{}```\n", command.render_help());
    let mut top = command().term_width(110);
    top.build();
    let mut text =
        format!("# Commands\n\n`ensemble man --markdown` writes this page from `--help`.\n\n{}", fenced(top.clone()));
    for sub in examples().filter_map(|example| top.find_subcommand(name_in(example))) {
        let own = sub
            .clone()
            .mut_args(|arg| if arg.is_global_set() || arg.get_id() == "help" { arg.hide(true) } else { arg });
        text += &format!("\n## {}\n\n{}", sub.get_name(), fenced(own));
    }
    text.lines().map(str::trim_end).collect::<Vec<_>>().join("\n")
}

/// One page, in roff, with a section for each command.
pub fn manual() -> std::io::Result<String> {
    let (mut top, mut roff) = (Cli::command(), Vec::new());
    top.build();
    let page = clap_mangen::Man::new(top.clone());
    page.render_title(&mut roff)?;
    page.render_name_section(&mut roff)?;
    page.render_synopsis_section(&mut roff)?;
    page.render_options_section(&mut roff)?;
    for (example, sub) in examples().filter_map(|example| Some((example, top.find_subcommand(name_in(example))?))) {
        let own = sub
            .clone()
            .mut_args(|arg| if arg.is_global_set() || arg.get_id() == "help" { arg.hide(true) } else { arg });
        let (page, mut part) = (clap_mangen::Man::new(own), Vec::new());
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use clap::Parser;

    use super::*;

    fn parses(line: &str) -> bool {
        let words = shlex::split(line).unwrap_or_else(|| panic!("{line}"));
        let own = words.iter().take_while(|word| !word.starts_with(['|', '>', '<', '&']));
        Cli::try_parse_from(own).err().is_none_or(|error| !error.use_stderr())
    }

    #[test]
    fn every_command_is_in_a_group_with_an_example_that_parses() {
        let command = Cli::command();
        assert_eq!(
            examples().map(name_in).collect::<BTreeSet<_>>(),
            command.get_subcommands().map(Command::get_name).collect()
        );
        examples().for_each(|example| assert!(parses(&format!("ensemble {example}")), "{example}"));
    }

    #[test]
    fn the_docs_have_the_current_reference_and_only_commands_that_parse() {
        let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
        assert!(
            std::fs::read_to_string(root.join("docs/commands.md")).unwrap().trim_end() == markdown(),
            "run scripts/generate"
        );
        let pages =
            root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path()).chain([root.join("README.md")]);
        let mut count = 0;
        for text in pages.filter_map(|page| std::fs::read_to_string(page).ok()) {
            let blocks = text.split("```").skip(1).step_by(2).filter(|block| block.starts_with("sh\n"));
            for line in blocks.flat_map(str::lines).filter(|line| line.starts_with("ensemble ")) {
                assert!(parses(line), "{line}");
                count += 1;
            }
        }
        assert!(count > 20);
    }
}
