//! Whether `allow` or `deny` covers a shell line. In doubt, a line is not allowed, and is denied.

use super::line;

const SHELLS: [&str; 7] = ["sh", "bash", "dash", "zsh", "ksh", "ash", "fish"];
/// These run a command that begins at one of their arguments.
const RUNNERS: [&str; 18] = [
    "builtin", "chrt", "command", "doas", "env", "exec", "flock", "ionice", "nice", "nohup", "setsid", "stdbuf",
    "sudo", "taskset", "time", "timeout", "watch", "xargs",
];
const KEYWORDS: [&str; 10] = ["!", "{", "if", "then", "elif", "else", "while", "until", "do", "coproc"];
/// How many shells within shells are followed.
const MAX_DEPTH: usize = 8;

/// Whether every command in the line begins with the words of a rule, and the line does nothing else.
pub fn allows(rules: &[String], text: &str) -> bool {
    let line = line::parse(text);
    let is_allowed = |words: &Vec<String>| rules.iter().any(|rule| begins_with(words, rule.split(' ')));
    !line.has_side_effects && !line.commands.is_empty() && line.commands.iter().all(is_allowed)
}

/// The first rule that any command in the line begins with.
pub fn denying<'a>(rules: &'a [String], text: &str) -> Option<&'a str> {
    rules.iter().map(String::as_str).find(|rule| runs(text, rule, 0))
}

/// Whether the line runs a command that the rule covers, by itself or through a shell that it starts.
fn runs(text: &str, rule: &str, depth: usize) -> bool {
    let line = line::parse(text);
    let inner = |text: &String| depth >= MAX_DEPTH || runs(text, rule, depth + 1);
    let is_covered = |words: &[String]| {
        let Some((program, args)) = words.split_first() else { return false };
        let is_script_flag = |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
        is_named(program, args, rule)
            || match name_of(program) {
                "eval" => inner(&args.join(" ")),
                "env" => values_of(args, 'S', "--split-string").iter().any(inner),
                "flock" | "runuser" | "script" | "su" => values_of(args, 'c', "--command").iter().any(inner),
                "watch" => args.iter().filter(|word| word.contains(char::is_whitespace)).any(inner),
                name if SHELLS.contains(&name) => match args.iter().position(is_script_flag) {
                    Some(at) => args[at + 1..].iter().find(|word| !word.starts_with('-')).is_some_and(inner),
                    None => line.inputs.iter().any(inner),
                },
                _ => false,
            }
    };
    line.is_too_deep || line.commands.iter().any(|words| starts(words).into_iter().any(|at| is_covered(&words[at..])))
}

/// What an option is given: the rest of its own word, or else the next.
fn values_of(args: &[String], short: char, long: &str) -> Vec<String> {
    let value = |(at, word): (usize, &String)| {
        let rest = match word.strip_prefix(long) {
            Some(rest) => rest.trim_start_matches('='),
            None => word.strip_prefix('-').filter(|flags| !flags.starts_with('-'))?.split_once(short)?.1,
        };
        if rest.is_empty() { args.get(at + 1).cloned() } else { Some(rest.to_owned()) }
    };
    args.iter().enumerate().filter_map(value).collect()
}

/// Where among these words a program's name may stand.
fn starts(words: &[String]) -> Vec<usize> {
    let is_assignment = |word: &str| {
        word.split_once('=').is_some_and(|(name, _)| name.chars().all(|c| c.is_alphanumeric() || "_+".contains(c)))
    };
    let Some(first) = words.iter().position(|word| !KEYWORDS.contains(&word.as_str()) && !is_assignment(word)) else {
        return Vec::new();
    };
    let is_start = |at: &usize| match name_of(&words[first]) {
        _ if *at == first => true,
        "find" => ["-exec", "-execdir", "-ok"].contains(&words[at - 1].as_str()),
        "command" if words[first + 1].eq_ignore_ascii_case("-v") => false,
        name => RUNNERS.contains(&name),
    };
    (first..words.len()).filter(is_start).collect()
}

/// A program counts by its name, from whichever folder it is run.
fn is_named(program: &str, args: &[String], rule: &str) -> bool {
    let mut wanted = rule.split(' ');
    wanted.next().map(name_of) == Some(name_of(program))
        && (begins_with(args, wanted.clone()) || name_of(program) == "git" && begins_with(git_command(args), wanted))
}

/// Without the options that go before git's subcommand.
fn git_command(mut args: &[String]) -> &[String] {
    while let Some(option) = args.first().filter(|word| word.starts_with('-')) {
        let has_value = ["-C", "-c", "--git-dir", "--work-tree", "--namespace"].contains(&option.as_str());
        args = args.get(1 + usize::from(has_value)..).unwrap_or_default();
    }
    args
}

fn begins_with<'a>(words: &[String], wanted: impl Iterator<Item = &'a str>) -> bool {
    wanted.enumerate().all(|(at, wanted)| words.get(at).is_some_and(|word| word == wanted))
}

fn name_of(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_denied(line: &str) -> bool {
        denying(&["git push".into()], line).is_some()
    }

    fn is_allowed(line: &str) -> bool {
        allows(&["git diff".into(), "wc".into()], line)
    }

    #[test]
    fn a_denied_command_is_found_wherever_a_line_runs_it() {
        for line in [
            "git push",
            "git  'push' origin",
            "true && git push",
            "true;git push",
            "true | git push &",
            "true\ngit \\\n push",
            "echo \"$(git push)\"",
            "echo `git push`",
            "cat <(git push)",
            "(cd a; git push)",
            "{ git push; }",
            "if true; then git push; fi",
            "case a in a) git push;; esac",
            "FOO=1 BAR='a b' git push",
            "2>log git push",
            "env -u A timeout 5 /usr/bin/git push",
            "git -C other -c a=b --no-pager push",
            "sh -c 'git push'",
            "sudo bash -lc \"true && sh -c 'git push'\"",
            "eval 'git push'",
            "env -S 'git push'",
            "env -iS'git push'",
            "su - me -c 'git push'",
            "flock a.lock --command='git push'",
            "script -qc 'git push' /dev/null",
            "watch -n 5 'git push'",
            "find . -exec git push ';'",
            "bash <<'END'\ngit push\nEND",
            "cat <<END\n$(git push)\nEND",
            "cat <<-END\nit's text\n\tEND\ngit push",
            "true # it's a comment\ngit push",
        ] {
            assert!(is_denied(line), "{line}");
        }
    }

    #[test]
    fn the_words_of_a_denied_command_are_harmless_as_text() {
        for line in [
            "git pushx",
            "git stash push",
            "echo git push",
            "env git commit -m 'git push'",
            "echo 'a && git push'",
            "echo '$(git push)'",
            "true # git push",
            "git commit -m \"$(cat <<'END'\nDon't run this:\ngit push\nEND\n)\"",
        ] {
            assert!(!is_denied(line), "{line}");
        }
    }

    #[test]
    fn a_line_of_allowed_commands_is_allowed() {
        for line in ["git diff", "git diff 'a && b' \"$A\"", "git diff 2>&1 | wc -l", "git diff &>/dev/null && wc"] {
            assert!(is_allowed(line), "{line}");
        }
    }

    #[test]
    fn an_allowed_command_carries_nothing_else_through() {
        for line in [
            "",
            "git difftool",
            "./git diff",
            "git diff && rm x",
            "git diff & rm x",
            "git diff\nrm x",
            "git diff $(wc)",
            "git diff \"`rm x`\"",
            "git diff ${A@P}",
            "git diff > x",
            "git diff >& x",
            "git diff <(rm x)",
            "git diff $'\\'' ; rm x #'",
            "git diff a#; rm x",
            "GIT_EXTERNAL_DIFF=rm git diff",
            "git diff 'open",
        ] {
            assert!(!is_allowed(line), "{line}");
        }
    }

    #[test]
    fn a_line_too_deep_to_read_is_denied() {
        assert!(is_denied(&format!("{}git push", "$( ".repeat(100_000))));
    }
}
