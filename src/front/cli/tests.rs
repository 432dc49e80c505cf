//! Walks the tree of commands, so that they stay alike.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use clap::{Arg, ArgAction, CommandFactory};

use super::args::{Cli, Command, TaskCommand};
use super::{help, manual, usage};

/// The commands that are about no one team. `skill --team` only puts a name into its text.
const WITHOUT_TEAM: [&str; 9] = ["init", "schema", "skill", "completions", "man", "list", "serve", "sweep", "gc"];

fn parse(line: &str) -> Result<Cli, clap::Error> {
    let words = shlex::split(line).unwrap_or_else(|| panic!("{line}"));
    let own = words.into_iter().take_while(|word| !word.starts_with(['|', '>', '<', '&']));
    usage::parse(&own.map(OsString::from).collect::<Vec<_>>())
}

fn parses(line: &str) -> bool {
    parse(line).err().is_none_or(|error| !error.use_stderr())
}

/// Every command, and those under it.
fn commands() -> Vec<clap::Command> {
    let mut top = Cli::command();
    top.build();
    let own = top.get_subcommands().filter(|command| command.get_name() != "help");
    own.flat_map(|command| std::iter::once(command).chain(command.get_subcommands())).cloned().collect()
}

fn flag<'a>(command: &'a clap::Command, name: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|arg| arg.get_long_and_visible_aliases().is_some_and(|names| names.contains(&name)))
}

fn value_name(arg: &Arg) -> &str {
    arg.get_value_names().and_then(<[_]>::first).map_or("", |name| name.as_str())
}

#[test]
fn every_command_is_in_the_help_once_with_an_example_that_parses() {
    let top = Cli::command();
    let listed: Vec<&str> = help::examples().map(help::name_in).collect();
    let all: BTreeSet<&str> = top.get_subcommands().map(clap::Command::get_name).collect();
    assert_eq!((listed.len(), BTreeSet::from_iter(listed)), (all.len(), all));
    help::examples().for_each(|example| assert!(parses(&format!("ensemble {example}")), "{example}"));
}

#[test]
fn the_lists_of_commands_fit_80_columns() {
    let text = format!("{}\n{}", help::command().term_width(80).render_help(), help::more());
    for line in anstream::adapter::strip_str(&text).to_string().lines() {
        assert!(line.chars().count() <= 80, "{line}");
    }
}

#[test]
fn every_argument_has_help() {
    for command in commands() {
        for arg in command.get_arguments().filter(|arg| !arg.is_hide_set()) {
            assert!(arg.get_help().is_some(), "{command} {arg}");
        }
    }
}

#[test]
fn every_command_takes_json_and_chooses_its_team_in_the_same_way() {
    for command in commands() {
        assert!(flag(&command, "json").is_some(), "{command}");
        if !WITHOUT_TEAM.contains(&command.get_name()) {
            assert_eq!(flag(&command, "team").map(value_name), Some("TEAM|FILE"), "{command}");
            assert!(
                command.get_positionals().next().is_some() || command.has_subcommands(),
                "{command} takes no team as a word"
            );
        }
    }
}

#[test]
fn flags_that_belong_together_come_together() {
    let pairs = [("force", "dry-run"), ("no-wait", "timeout"), ("follow", "tail")];
    // `plan` is a dry run itself.
    for command in commands().iter().filter(|command| command.get_name() != "plan") {
        for (first, second) in pairs {
            assert!(flag(command, first).is_none() || flag(command, second).is_some(), "{command} lacks --{second}");
        }
        assert!(flag(command, "timeout").is_none_or(|arg| value_name(arg) == "DURATION"), "{command}");
        let has_json = |arg: &Arg| arg.get_possible_values().iter().any(|value| value.get_name() == "json");
        assert!(flag(command, "format").is_none_or(has_json), "{command}");
    }
}

#[test]
fn a_letter_stands_for_the_same_flag_in_every_command() {
    let commands = commands();
    let flags = commands.iter().flat_map(clap::Command::get_arguments);
    let letters: BTreeSet<_> = flags.filter_map(|arg| arg.get_short().zip(arg.get_long())).collect();
    let expected = [('f', "follow"), ('h', "help"), ('m', "message"), ('n', "tail"), ('v', "verbose")];
    assert_eq!(letters, BTreeSet::from(expected));
    assert!(commands.iter().filter_map(|command| flag(command, "tail")).all(|arg| arg.get_short() == Some('n')));
}

#[test]
fn a_text_may_be_several_words_and_an_agent_several_agents() {
    for command in commands() {
        let takes_several = command.get_positionals().any(|arg| matches!(arg.get_action(), ArgAction::Append));
        let has = |name: &str| command.get_positionals().any(|arg| value_name(arg) == name);
        // These show one agent.
        let needs_several = (has("TEXT") || has("AGENT")) && !["logs", "attach"].contains(&command.get_name());
        assert!(takes_several || !needs_several, "{command}");
    }
}

fn text_in(line: &str) -> Option<String> {
    Some(match parse(&format!("ensemble {line}")).ok()?.command {
        Command::Send(args) => args.more.after(args.command.iter().chain(&args.text)),
        Command::Answer(args) => args.more.after(args.deny.iter().chain(&args.text)),
        Command::Done { text, more, .. } => more.after(&text),
        Command::Tasks { command: Some(TaskCommand::Add { text, more, .. }), .. } => more.after([&text]),
        _ => panic!("{line} has no text"),
    })
}

#[test]
fn words_are_joined_and_flags_may_stand_before_or_after_them() {
    for (line, text) in [
        ("send lead fix the bug", "fix the bug"),
        ("send lead fix the bug --team x --no-wait", "fix the bug"),
        ("send --team x lead --reply fix 'the  bug' --json", "fix the  bug"),
        ("send lead '- one' two - -3", "- one two - -3"),
        ("send lead -- use rm -v now", "use rm -v now"),
        ("send lead --command /model opus", "/model opus"),
        ("done --fail it does not build", "it does not build"),
        ("tasks add split the lexer --after ast", "split the lexer"),
        ("answer 3f9c0a71b2 the second one", "the second one"),
        ("answer 3f9c0a71b2 --deny use the other", "use the other"),
        ("answer 3f9c0a71b2 use the other --deny", "use the other"),
        ("answer --deny why 3f9c0a71b2", "why"),
    ] {
        assert_eq!(text_in(line).as_deref(), Some(text), "{line}");
    }
}

#[test]
fn a_flag_among_the_words_is_refused() {
    for line in [
        "send lead use rm -v now",
        "send lead use rm -rf now",
        "send lead try merge --json first",
        "send lead hello --command /clear",
        "send lead hello --no-wiat",
        "done it works --fail not",
        "tasks add one --id x two",
        "answer 3f9c0a71b2 yes please --allow",
        "answer 3f9c0a71b2 --allow --deny",
        "answer 3f9c0a71b2 --choice 1 --dismiss",
        "answer 3f9c0a71b2",
    ] {
        assert_eq!(text_in(line), None, "{line}");
    }
}

#[test]
fn the_docs_have_the_current_reference_and_only_commands_that_parse() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let reference = std::fs::read_to_string(root.join("docs/commands.md")).unwrap();
    assert!(reference.trim_end() == manual::markdown(), "run scripts/generate");
    let folders = ["docs", "docs/guides"].into_iter().filter_map(|folder| root.join(folder).read_dir().ok());
    let pages = folders.flatten().map(|entry| entry.unwrap().path()).chain([root.join("README.md")]);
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
