//! Tells an agent program's daemons, servers and tools from its agents, by their command lines.

use super::resolver::program_name;

/// A program's command line, as far as it is needed to find the subcommand. Each field is a list of words.
struct Grammar {
    /// The subcommands that run no agent.
    services: &'static str,
    /// The options with which it runs no agent.
    service_options: &'static str,
    /// The options that take one value.
    with_value: &'static str,
    /// The options that take every word up to the next option.
    with_values: &'static str,
}

const CLAUDE: Grammar = Grammar {
    services: "accept-program agents attach auth auto-mode bg-pty-host bg-spare daemon doctor gateway import install \
        kill login logs mcp plugin plugins purge respawn rm setup-token stop update upgrade",
    service_options: "-v --bg-pty-host --bg-spare --chrome-native-host --ripgrep",
    with_value: "--agent --agents --append-system-prompt --append-system-prompt-file --autocompact --cloud -d --debug \
        --debug-file --effort --environment --fallback-model --from-pr --input-format --json-schema --max-budget-usd \
        --max-turns --model -n --name --output-format --permission-mode --permission-prompts --plugin-dir --plugin-url \
        --remote-control -r --resume --session-id --setting-sources --settings --system-prompt --system-prompt-file \
        --teleport -w --worktree",
    with_values: "--add-dir --allowedTools --allowed-tools --betas --disallowedTools --disallowed-tools --file \
        --mcp-config --tools",
};

const CODEX: Grammar = Grammar {
    services: "agents app-server archive completion daemon debug delete doctor exec-server features help login logout \
        mcp mcp-server migrate-nfs-db migrate-rollouts plugin queue remote-control sandbox unarchive update",
    service_options: "-V",
    with_value: "--add-dir -a --ask-for-approval -C --cd -c --config --disable --enable --env --local-provider -m \
        --model -p --profile --remote --remote-auth-token-env -s --sandbox",
    with_values: "-i --image",
};

const GEMINI: Grammar = Grammar {
    services: "extensions gemma hooks mcp models skills",
    service_options: "-v -l --delete-session --list-extensions --list-models --list-sessions",
    with_value: "--admin-policy --allowed-mcp-server-names --allowed-tools --approval-mode -e --extensions \
        --include-directories -m --model -o --output-format --policy -p --prompt -i --prompt-interactive -r --resume \
        --session-file --session-id -w --worktree",
    with_values: "",
};

const OTHER: Grammar = Grammar { services: "daemon login mcp", service_options: "", with_value: "", with_values: "" };

fn has(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}

/// Whether this command line of the kind's program runs no agent. Options may stand before the subcommand.
pub fn is_service(kind: &str, argv: &[String]) -> bool {
    let grammar = match kind {
        "claude" => CLAUDE,
        "codex" => CODEX,
        "gemini" => GEMINI,
        _ => OTHER,
    };
    let program = (1..=argv.len()).find(|&words| program_name(&argv[..words]).is_some()).unwrap_or(0);
    let mut words = argv[program..].iter().take_while(|word| *word != "--").peekable();
    let is_value = |word: &&String| !word.starts_with('-');
    while let Some(word) = words.next() {
        if !word.starts_with('-') {
            return has(grammar.services, word);
        } else if has(grammar.service_options, word)
            || has("-h --help --version", word)
            || word.starts_with("--codex-run-as")
        {
            return true;
        } else if has(grammar.with_value, word) {
            words.next_if(is_value);
        } else if has(grammar.with_values, word) {
            while words.next_if(is_value).is_some() {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subcommand_is_found_behind_options_and_is_no_value_or_prompt() {
        let check = |line: &str| {
            let argv = shlex::split(line).unwrap();
            is_service(program_name(&argv).unwrap(), &argv)
        };
        for line in [
            "codex app-server",
            "node /bin/codex -c a=b --enable x --search --config=c=d -cx=y app-server --listen stdio://",
            "codex --codex-run-as-apply-patch",
            "claude --settings {} --verbose mcp serve",
            "/bin/claude.exe daemon run --origin transient",
            "/bin/claude.exe --bg-spare /tmp/claim.sock",
            "node --no-warnings /bin/gemini -d -m pro extensions list",
        ] {
            assert!(check(line), "{line}");
        }
        for line in [
            "codex",
            "codex --profile sandbox",
            "codex -c a=b exec login",
            "codex -- login",
            "claude -c 'mcp is broken'",
            "claude --add-dir docs mcp --name daemon",
            "gemini -p hooks",
        ] {
            assert!(!check(line), "{line}");
        }
    }
}
