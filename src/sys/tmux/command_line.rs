//! Reads the arguments of a `tmux` client far enough to find the commands that start a process in a pane.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use super::Tmux;

/// The flags of the client itself that take a value.
const CLIENT_FLAGS: &[u8] = b"cfLST";
const SPLIT_FLAGS: &[u8] = b"BceFlmpRsStTxXyY";

/// Each command's name, the shortest start of that which tmux takes, its aliases, and its flags that take a value.
const STARTERS: [(&str, usize, &[&str], &[u8]); 6] = [
    ("split-window", 2, &["splitw", "split-pane", "splitp"], SPLIT_FLAGS),
    ("new-pane", 5, &["newp"], SPLIT_FLAGS),
    ("new-window", 5, &["neww"], b"ceFnt"),
    ("new-session", 5, &["new"], b"ceFfnstxy"),
    ("respawn-pane", 9, &["respawnp"], b"cet"),
    ("respawn-window", 9, &["respawnw"], b"cet"),
];

type Flags = Vec<(u8, Option<OsString>)>;

/// A client's arguments: its own flags, then commands that are set apart by `;`.
pub struct CommandLine {
    flags: Flags,
    pub commands: Vec<Vec<OsString>>,
}

/// A command that starts a process in a pane.
pub struct PaneStart {
    name: &'static str,
    flags: Flags,
    /// No word for the default command, one for a shell line, or else a program and its arguments.
    pub command: Vec<OsString>,
}

/// Flags as getopt reads them, and the words after them. `None` if a flag lacks its value.
fn read_flags<'a>(mut words: &'a [OsString], with_value: &[u8]) -> Option<(Flags, &'a [OsString])> {
    let mut flags = Flags::new();
    while let Some((word, rest)) = words.split_first()
        && let Some(mut letters) = word.as_bytes().strip_prefix(b"-").filter(|letters| !letters.is_empty())
    {
        words = rest;
        if letters == b"-" {
            break;
        }
        while let Some((&letter, attached)) = letters.split_first() {
            letters = attached;
            let value = match std::mem::take(&mut letters) {
                more if !with_value.contains(&letter) => {
                    letters = more;
                    None
                }
                [] => Some(words.split_off_first()?.clone()),
                value => Some(OsStr::from_bytes(value).to_owned()),
            };
            flags.push((letter, value));
        }
    }
    Some((flags, words))
}

fn flag_words(flags: &Flags) -> impl Iterator<Item = OsString> {
    flags.iter().flat_map(|(letter, value)| [OsString::from_vec(vec![b'-', *letter])].into_iter().chain(value.clone()))
}

fn value_of(flags: &Flags, letter: u8) -> Option<&OsStr> {
    flags.iter().rfind(|(own, _)| *own == letter)?.1.as_deref()
}

impl CommandLine {
    pub fn parse(args: &[OsString]) -> Option<CommandLine> {
        let (flags, words) = read_flags(args, CLIENT_FLAGS)?;
        let (mut commands, mut command) = (Vec::new(), Vec::new());
        for word in words {
            match word.as_bytes() {
                [start @ .., b'\\', b';'] => command.push(OsString::from_vec([start, b";"].concat())),
                [start @ .., b';'] => {
                    command.extend((!start.is_empty()).then(|| OsStr::from_bytes(start).to_owned()));
                    commands.push(std::mem::take(&mut command));
                }
                _ => command.push(word.clone()),
            }
        }
        commands.push(command);
        commands.retain(|command| !command.is_empty());
        Some(CommandLine { flags, commands })
    }

    /// The server that the client talks to.
    pub fn server(&self) -> Tmux {
        match (value_of(&self.flags, b'S'), value_of(&self.flags, b'L')) {
            (Some(path), _) => Tmux::at(path.into()),
            (None, name) => Tmux::wanted(name.map(OsStr::to_string_lossy).as_deref()),
        }
    }

    pub fn to_args(&self) -> Vec<OsString> {
        let escaped = |word: &OsString| match word.as_bytes() {
            [start @ .., b';'] => OsString::from_vec([start, b"\\;"].concat()),
            _ => word.clone(),
        };
        let commands: Vec<Vec<OsString>> =
            self.commands.iter().map(|words| words.iter().map(escaped).collect()).collect();
        flag_words(&self.flags).chain(commands.join(&OsString::from(";"))).collect()
    }
}

impl PaneStart {
    /// `None` for any other command, for an empty pane, and for a session that shares another's windows.
    pub fn parse(words: &[OsString]) -> Option<PaneStart> {
        let (given, rest) = words.split_first()?;
        let given = given.to_str()?;
        let &(name, .., with_value) = STARTERS.iter().find(|(name, shortest, aliases, _)| {
            aliases.contains(&given) || (given.len() >= *shortest && name.starts_with(given))
        })?;
        let (flags, command) = read_flags(rest, with_value)?;
        let without_process: &[u8] = if name == "new-session" { b"t" } else { b"EI" };
        let has_process = !flags.iter().any(|(letter, _)| without_process.contains(letter)) && command != [""];
        has_process.then(|| PaneStart { name, flags, command: command.to_vec() })
    }

    /// Whether it runs the pane's earlier command again.
    pub fn is_rerun(&self) -> bool {
        self.name.starts_with("respawn") && self.command.is_empty()
    }

    pub fn target(&self) -> Option<&OsStr> {
        value_of(&self.flags, b't')
    }

    /// Takes out the variables that `-e` gives.
    pub fn take_variables(&mut self) -> Vec<(OsString, OsString)> {
        let pair = |(_, value): (u8, Option<OsString>)| {
            let bytes = value?.into_vec();
            let (key, value) = bytes.split_at(bytes.iter().position(|&byte| byte == b'=')?);
            Some((OsStr::from_bytes(key).to_owned(), OsStr::from_bytes(&value[1..]).to_owned()))
        };
        self.flags.extract_if(.., |(letter, _)| *letter == b'e').filter_map(pair).collect()
    }

    pub fn to_words(&self) -> Vec<OsString> {
        // Without it, `update-environment` copies the caller's variables into a new session.
        let keeps_variables_out = (self.name == "new-session").then(|| "-E".into());
        let flags = flag_words(&self.flags).chain(keeps_variables_out).chain(["--".into()]);
        [self.name.into()].into_iter().chain(flags).chain(self.command.iter().cloned()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The line with each pane's command in brackets, after its variables.
    fn rewritten(line: &str) -> String {
        let args: Vec<OsString> = shlex::split(line).unwrap().into_iter().map(Into::into).collect();
        let mut line = CommandLine::parse(&args).unwrap();
        for words in &mut line.commands {
            let Some(mut start) = PaneStart::parse(words) else { continue };
            let keys = start.take_variables().into_iter().map(|(key, _)| key);
            let inside = keys.chain(start.command.clone()).collect::<Vec<_>>().join(OsStr::new("|"));
            start.command = vec![format!("[{}]", inside.display()).into()];
            *words = start.to_words();
        }
        line.to_args().join(OsStr::new(" ")).into_string().unwrap()
    }

    #[test]
    fn commands_are_found_as_tmux_reads_them() {
        for (line, expected) in [
            ("-S /s split-window -d -t %1 -P -- cat", "-S /s split-window -d -t %1 -P -- [cat]"),
            ("-uLname splitw -dht%1 -eA=b -e C=d= run -x", "-u -L name split-window -d -h -t %1 -- [A|C|run|-x]"),
            ("new -ds work", "new-session -d -s work -E -- []"),
            (
                "new-w -S -n x 'a; b;' send 'c\\;' ';' sp",
                "new-window -S -n x -- [a; b] ; send c\\; ; split-window -- []",
            ),
            ("respawnp -k find -exec rm '\\;'", "respawn-pane -k -- [find|-exec|rm|;]"),
            ("send-keys split-window Enter", "send-keys split-window Enter"),
            ("new -t work ';' splitw -I ';' splitw '' ';' neww -t", "new -t work ; splitw -I ; splitw  ; neww -t"),
        ] {
            assert_eq!(rewritten(line), expected);
        }
    }
}
