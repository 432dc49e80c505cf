//! An agent program's arguments as the manifest's keys.

use super::shell_line::Word;
use crate::model::kind::Kind;
use crate::model::team::spec::Permissions::{self, All, Ask, Edits};

/// What is known of one program's command line. Each list is separated by spaces.
#[derive(Default)]
struct Syntax {
    /// Flags that take no value. Any other is taken to have one, if a word follows it.
    switches: &'static str,
    /// Flags that take every word up to the next flag.
    lists: &'static str,
    /// Flags and subcommands with which it is no interactive agent.
    one_shot: &'static str,
    /// Flags and subcommands that pick a conversation, which is ensemble's job.
    resume: &'static str,
    model: &'static str,
    prompt: &'static str,
    has_bare_prompt: bool,
    /// Besides the kind's own arguments for each level.
    permissions: &'static [(&'static str, Permissions)],
}

fn syntax(kind: &str) -> Syntax {
    let usual = Syntax { model: "--model -m", resume: "--resume --continue -r -c", ..Syntax::default() };
    match kind {
        "claude" => Syntax {
            switches: "--continue -c --dangerously-skip-permissions --allow-dangerously-skip-permissions --verbose --ide \
                       --chrome --no-chrome --strict-mcp-config --fork-session --bare --disable-slash-commands",
            lists: "--add-dir --allowedTools --allowed-tools --disallowedTools --disallowed-tools --mcp-config --tools",
            one_shot: "-p --print -v agents auth config doctor install mcp plugin remote-control setup-token update",
            resume: "--resume --continue -r -c --session-id --fork-session",
            has_bare_prompt: true,
            permissions: &[
                ("--dangerously-skip-permissions", All),
                ("--permission-mode bypassPermissions", All),
                ("--permission-mode default", Ask),
            ],
            ..usual
        },
        "codex" => Syntax {
            switches: "--full-auto --yolo --dangerously-bypass-approvals-and-sandbox --search --oss --no-alt-screen \
                       --no-daemon --last --all",
            one_shot: "exec e review login logout mcp mcp-server app-server apply cloud completion sandbox features",
            resume: "resume fork --last --all",
            has_bare_prompt: true,
            permissions: &[("--yolo", All), ("--full-auto", Edits)],
            ..usual
        },
        "gemini" | "qwen" => Syntax {
            switches: "-y --yolo -s --sandbox -d --debug --screen-reader --skip-trust --continue -c",
            lists: "--include-directories --allowed-tools --allowed-mcp-server-names --extensions -e",
            one_shot: "-p --prompt -v --list-sessions --acp --experimental-acp mcp extensions skills hooks",
            resume: "--resume --continue -r -c --session-id",
            prompt: "-i --prompt-interactive",
            has_bare_prompt: kind == "gemini",
            permissions: &[("-y", All), ("--yolo", All)],
            ..usual
        },
        "aider" => Syntax {
            switches: "--yes --yes-always --restore-chat-history",
            one_shot: "-m --message --msg -f --message-file --gui --browser",
            resume: "--restore-chat-history --chat-history-file",
            model: "--model",
            permissions: &[("--yes", All)],
            ..usual
        },
        "opencode" => Syntax { one_shot: "run serve web auth models upgrade", prompt: "--prompt", ..usual },
        "copilot" => Syntax {
            switches: "--allow-all --yolo --continue",
            one_shot: "-p --prompt login",
            prompt: "-i --interactive",
            permissions: &[("--yolo", All)],
            ..usual
        },
        _ => Syntax { one_shot: "-p --print", ..usual },
    }
}

#[derive(Default)]
pub struct Flags {
    pub model: Option<String>,
    pub permissions: Option<Permissions>,
    pub prompt: Option<String>,
    pub args: Vec<String>,
    /// As typed: the arguments that only a shell can work out.
    pub for_shell: Vec<String>,
    /// As typed: the arguments that pick a conversation.
    pub resume: Vec<String>,
}

fn has(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|own| own == word)
}

/// The error says why these arguments make no agent.
pub fn read(kind_name: &str, kind: &Kind, mut words: &[Word<'_>]) -> Result<Flags, String> {
    let (syntax, mut flags) = (syntax(kind_name), Flags::default());
    while let [first, rest @ ..] = words {
        let head = first.value.as_deref().unwrap_or(first.typed);
        let is_flag = head.starts_with('-');
        let (name, attached) = head.split_once('=').filter(|_| is_flag).map_or((head, None), |(a, b)| (a, Some(b)));
        let following = rest.iter().take_while(|word| !word.typed.starts_with('-')).count();
        let taken = match name {
            _ if attached.is_some() || has(syntax.switches, name) => 0,
            _ if has(syntax.lists, name) => following,
            _ if is_flag || has(syntax.resume, name) => following.min(1),
            _ => 0,
        };
        let argument;
        (argument, words) = words.split_at(1 + taken);
        let typed = argument.iter().map(|word| word.typed).collect::<Vec<_>>().join(" ");
        let is_bare_prompt = !is_flag && syntax.has_bare_prompt;
        if has(syntax.one_shot, name) || has("--help -h --version", name) {
            return Err(format!("with `{name}` it holds no conversation"));
        } else if has(syntax.resume, name) {
            flags.resume.push(typed);
            continue;
        }
        let Some(values) = argument.iter().map(|word| word.value.clone()).collect::<Option<Vec<String>>>() else {
            if is_bare_prompt || has(syntax.prompt, name) {
                return Err("only a shell can work out its prompt; give that as `prompt` or `prompt_file`".to_owned());
            }
            flags.for_shell.push(typed);
            continue;
        };
        let value = attached.or(values.get(1).map(String::as_str));
        if let Some(level) = permissions(kind, &syntax, name, value) {
            flags.permissions = Some(level);
        } else if has(syntax.model, name) && value.is_some() {
            flags.model = value.map(str::to_owned);
        } else if is_bare_prompt || (has(syntax.prompt, name) && value.is_some()) {
            let text = value.unwrap_or(head);
            flags.prompt = Some(flags.prompt.map_or(text.to_owned(), |start| format!("{start} {text}")));
        } else if !(values.len() == 1 && kind.args.iter().flatten().any(|own| own == head)) && head != "--" {
            flags.args.extend(values);
        }
    }
    Ok(flags)
}

fn permissions(kind: &Kind, syntax: &Syntax, name: &str, value: Option<&str>) -> Option<Permissions> {
    let argument = value.map_or(name.to_owned(), |value| format!("{name} {value}"));
    let is_own = |level: &Permissions| {
        kind.permission_args(*level).is_some_and(|args| args.join(" ").replace('=', " ") == argument)
    };
    let other = syntax.permissions.iter().find(|(own, _)| *own == argument).map(|(_, level)| *level);
    [Ask, Edits, All].into_iter().find(is_own).or(other)
}
