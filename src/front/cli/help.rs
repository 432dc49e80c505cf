//! The help, with its groups and examples. None of this is built for a command line that parses.

use clap::{Command, CommandFactory};

use super::args::Cli;
use crate::report::{BOLD, paint};

/// The commands of every day, in the order of their use, each as its example.
const DAILY: [&str; 12] = [
    "init --template review",
    "plan --against main",
    "apply --task 'Review the parser'",
    "run --timeout 30m",
    "status --json",
    "attach lead",
    "logs lead -n 5",
    "send lead fix the failing test",
    "inbox --all",
    "answer 3f9c0a71b2 --deny use the staging database",
    "merge --dry-run",
    "down --dry-run",
];

/// The others, by group.
const MORE: [(&str, &[&str]); 7] = [
    (
        "Land work",
        &["tasks add split the lexer out --after ast", "diff worker --stat", "sync worker", "discard worker"],
    ),
    ("Look", &["monitor --all", "feed -n 20 --follow", "wait lead critic --for done", "report --format html", "list"]),
    (
        "Steer",
        &[
            "stop worker critic",
            "start worker",
            "restart lead --fresh",
            "scale worker=5",
            "phase next --dry-run",
            "redeliver all",
            "adopt %3 --as helper",
        ],
    ),
    ("Manifests", &["validate team.toml", "schema"]),
    ("For agents", &["done all tests pass", "mcp", "skill"]),
    ("Connect", &["serve --port 7373", "webhooks --resend"]),
    ("Maintain", &["doctor --probe", "gc --force", "sweep --title 'helper-*' --list", "completions zsh", "man"]),
];

pub fn name_in(example: &str) -> &str {
    example.split(' ').next().unwrap_or_default()
}

pub fn examples() -> impl Iterator<Item = &'static str> {
    DAILY.into_iter().chain(MORE.iter().flat_map(|(_, examples)| examples.iter().copied()))
}

pub fn example_of(name: &str) -> Option<&'static str> {
    examples().find(|example| name_in(example) == name)
}

pub fn about(command: &Command, name: &str) -> String {
    command.find_subcommand(name).and_then(Command::get_about).map(ToString::to_string).unwrap_or_default()
}

fn heading(text: &str) -> String {
    paint(BOLD.underline(), format!("{text}:"))
}

/// A line for each command, with what it does.
fn section(top: &Command, title: &str, examples: &[&str]) -> String {
    let width = examples.iter().map(|example| name_in(example).len()).max().unwrap_or(0);
    let line = |name: &str| format!("\n  {}  {}", paint(BOLD, format!("{name:width$}")), about(top, name));
    heading(title) + &examples.iter().map(|example| line(name_in(example))).collect::<String>()
}

/// For `ensemble help more`.
pub fn more() -> String {
    let top = Cli::command();
    MORE.map(|(title, examples)| section(&top, title, examples)).join("\n\n")
}

pub fn command() -> Command {
    let top = Cli::command();
    let group = |(title, examples): (&str, &[&str])| {
        let names: Vec<String> = examples.iter().map(|example| paint(BOLD, name_in(example))).collect();
        format!("  {title:10}  {}", names.join(", "))
    };
    let template = [
        "{about}\n\n{usage-heading} {usage}".to_owned(),
        section(&top, "Daily commands", &DAILY),
        format!("{}\n{}", heading("More commands"), MORE.map(group).join("\n")),
        format!("{}\n{{options}}", heading("Options")),
        "`ensemble help COMMAND` has a command's options and an example.\n\
         `ensemble help more` says what each of the other commands does.{after-help}"
            .to_owned(),
    ];
    examples().fold(top.help_template(template.join("\n\n")), |command, example| {
        command.mut_subcommand(name_in(example), |sub| {
            sub.after_help(format!("{}\n  ensemble {example}", heading("Example")))
        })
    })
}
