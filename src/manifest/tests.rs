use std::path::Path;

use proptest::prelude::*;

use super::Scrutiny;
use crate::model::team::Team;
use crate::model::team::spec::Command;
use crate::testing::{Memory, team};

fn load(files: &[(&str, &[u8])]) -> Team {
    let team = Memory(files)
        .resolve()
        .unwrap_or_else(|error| panic!("{}", error.detail.map_or(error.message, |detail| detail.text)))
        .team("");
    Team { manifest: Default::default(), ..team }
}

/// Each problem as `line:column message (help)`.
fn problems(name: &str, text: &str) -> Vec<String> {
    let Err(error) = Memory(&[(name, text.as_bytes())]).resolve() else { panic!("accepted: {text}") };
    let show = |p: &serde_json::Value| {
        format!(
            "{}:{} {} ({})",
            p["line"],
            p["column"],
            p["message"].as_str().unwrap(),
            p["help"].as_str().unwrap_or("")
        )
    };
    error.detail.map_or(vec![error.message], |detail| detail.json.iter().map(show).collect())
}

#[track_caller]
fn refuses(name: &str, text: &str, cause: &str) {
    let problems = problems(name, text);
    assert!(
        problems.len() == 1 && problems[0].contains(cause),
        "{cause:?} is not the one problem of {text:.300}: {problems:#?}"
    );
}

#[test]
fn a_command_whose_program_is_blank_is_refused() {
    for table in ["[notify]\ncommand", "[merge]\ncheck", "[worktree]\nsetup", "[hosts.h]\nexec"] {
        refuses("team.toml", &format!("agents.a.command = 'x'\n{table} = ['', 'word']"), "this command is empty");
    }
}

const TOML: &str = "task = 'go'\n[agents.no]\nkind = 'claude'\ntrust = true\nprompt = \"\"\"\n{{ task }}\n  é 안녕\n\"\"\"\n\
    env = { PORT = 8080, V = 1.10, ON = true }\n[agents.1]\nkind = 'codex'\ntrust = true\ncount = 2\nargs = ['-t', 0.50]\n";
const YAML: &str = "task: go\nx-base: &base {trust: true}\nx-claude: &claude\n  <<: *base\n  kind: claude\nagents:\n  no:\n    <<: *claude\n    \
    prompt: |\n      {{ task }}\n        é 안녕\n    env: {PORT: 8080, V: 1.10, ON: true}\n  1:\n    <<: [*base, *claude]\n    kind: codex\n    count: 2\n    args: [-t, 0.50]\n";

#[test]
fn yaml_with_anchors_and_chained_merges_gives_the_same_team() {
    let from_toml = load(&[("team.toml", TOML.as_bytes())]);
    assert_eq!(load(&[("team.yaml", YAML.as_bytes())]), from_toml);
    assert_eq!(from_toml.agents["1-2"].spec.args, ["-t", "0.50"]);
    let env = &Memory(&[("team.yml", YAML.as_bytes())]).resolve().unwrap().env["no"];
    assert_eq!(env.values().collect::<Vec<_>>(), ["true", "8080", "1.10"]);
}

#[test]
fn files_as_people_save_them_give_the_same_team() {
    let forms: [fn(&str) -> Vec<u8>; 6] = [
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| text.replace('\n', "\r").into(),
        |text| text.trim_end().into(),
        |text| format!("\u{feff}{text}").replace('\n', "\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    let with_file = "[agents.a]\n\tkind\t=\t'claude'\n\tprompt_file = 'p.md'\n";
    for form in forms {
        for (name, text) in [("team.toml", TOML), ("team.yaml", YAML)] {
            assert_eq!(load(&[(name, &form(text))]), load(&[(name, text.as_bytes())]));
        }
        let team = load(&[("team.toml", &form(with_file)), ("p.md", &form("one\n\ttwo é\n"))]);
        assert_eq!(team.agents["a"].brief.as_deref(), Some("one\n\ttwo é"));
    }
    let latin1 = Memory(&[("team.toml", b"task = ''\n# caf\xe9")]).resolve().err().unwrap();
    assert!(latin1.message.contains("line 2 is not UTF-8"));
}

#[test]
fn a_local_file_is_merged_over_the_manifest() {
    let local = b"[agents.no]\nkind = 'gemini'\nprompt_file = 'p.md'\nenv.PORT = 1\n[agents.1]\ncount = 0";
    let resolved =
        Memory(&[("team.yaml", YAML.as_bytes()), ("team.local.toml", local), ("p.md", b"mine")]).resolve().unwrap();
    let team = resolved.team("");
    assert_eq!(team.agents.len(), 1);
    assert_eq!(
        (team.agents["no"].spec.kind.as_deref(), team.agents["no"].brief.as_deref()),
        (Some("gemini"), Some("mine"))
    );
    assert_eq!(resolved.env["no"].values().collect::<Vec<_>>(), ["true", "1", "1.10"]);
    let error = Memory(&[("team.toml", TOML.as_bytes()), ("team.local.toml", b"\n[agents.no]\nkidn = 1")])
        .resolve()
        .err()
        .unwrap();
    assert_eq!(error.detail.unwrap().json[0]["file"], "/app/team.local.toml");
}

#[test]
fn defaults_apply_only_where_they_can() {
    let team = team(
        "[defaults]\nkind = 'claude'\nmodel = 'm'\nprompt = 'p'\nready = 'up'\nafter = 'db'\n\
         [agents.db]\ncommand = 'serve'\n[agents.a]\n[agents.wrapped]\ncommand = 'nice claude'\nprompt = 'own'",
    );
    let (db, a) = (&team.agents["db"], &team.agents["a"]);
    assert!(
        db.spec.kind.is_none()
            && db.spec.model.is_none()
            && db.brief.is_none()
            && db.conduct.after.is_empty()
            && db.conduct.ready.is_some()
    );
    assert!(a.brief.is_some() && a.conduct.ready.is_none() && a.conduct.after.len() == 1);
    assert_eq!(team.agents["wrapped"].spec.kind.as_deref(), Some("claude"));
}

#[test]
fn templates_fill_known_names_and_leave_other_braces() {
    let team = team(
        "task = 'T {{ vars.x }}'\nvars.x = '{{ team }}'\n[agents.w]\nkind = 'claude'\ncount = 2\nprompt = '{{team}} {{ agent }} {{ index }} {{ task }} {{ other }} ${{ env.CI }} {x}'",
    );
    assert_eq!(team.agents["w-2"].brief.as_deref(), Some("app w-2 2 T {{ team }} {{ other }} ${{ env.CI }} {x}"));
}

#[test]
fn a_quoted_workflow_stays_as_typed_but_for_declared_values() {
    let quoted =
        "${{ vars.X }} ${{env.X}} ${{ secrets.X }} ${{ task }} ${{ branch }} ${{ agents.b.tree }} ${{ results.x }}";
    let manifest = format!(
        "vars.price = 5\n[agents.a]\nkind = 'claude'\nprompt_file = 'p.md'\nargs = ['{quoted}']\nenv.E = '{quoted}'\n\
         [[phases]]\nname = 'one'\nagents = 'a'\nprompt = '{quoted}'"
    );
    let prompt = format!("{quoted} ${{{{ vars.price }}}} ${{{{ agent }}}}");
    let files = [("team.toml", manifest.as_bytes()), ("p.md", prompt.as_bytes()), ("/bin/claude", b"")];
    let resolved = Memory(&files).resolve_with(Scrutiny::Run, &Default::default()).unwrap();
    let team = resolved.team("");
    let (name, agent) = team.agents.iter().next().unwrap();
    assert_eq!(agent.brief, Some(format!("{quoted} $5 $a")));
    let phase = team.phase_prompt("one", name, |_| "results".into()).unwrap();
    assert_eq!([&agent.spec.args[0], &resolved.env["a"]["E"], &phase], [quoted; 3]);
    assert!(resolved.warnings.is_none());
}

#[test]
fn an_env_file_may_use_the_files_before_it_and_what_it_expands_to_is_secret() {
    let manifest = "defaults.command = 'x'\nagents.a.env_file = ['a.env', 'url.env']\nagents.b.env_file = 'url.env'";
    let files = [("team.toml", manifest.as_bytes()), ("a.env", b"HOST=db"), ("url.env", b"URL=${HOST}/api")];
    let resolved = Memory(&files).resolve_with(Scrutiny::Run, &Default::default()).unwrap();
    assert_eq!(["a", "b"].map(|name| &resolved.env[name]["URL"]), ["db/api", "${HOST}/api"]);
    assert!(resolved.secret_values.contains("db/api"));
    assert!(matches!(&resolved.apply_warnings[..], [only] if only.contains("url.env:1: `HOST` is not set")));
}

#[test]
fn every_problem_is_reported_in_one_run() {
    let toml = "tsak = 'x'\nvars.base = 1\n[agents.lead]\nkind = 'cluade'\nprompt = 'on {{ vars.bsae }}'\ncount = 'two'\n\
        [agents.web]\ncommand = 'x'\nafter = ['laed']\nmodle = 'm'\nready = '('\nsettle = 5\nsettle = 6\n[windows.main]\ncolumns = ['web']\nwidths = [50]\n";
    insta::assert_snapshot!(anstream::adapter::strip_str(
        &Memory(&[("team.toml", toml.as_bytes())]).resolve().err().unwrap().detail.unwrap().text
    ));
    let yaml = "agents:\n  lead:\n    kind: cluade\n    promt: x\n  web:\n    command: x\n    after: [lead, wbe]\n    count: -1\n";
    let expected = [
        "3:11 unknown kind `cluade` (did you mean `claude`?)",
        "4:5 unknown key `promt` (did you mean `prompt`?)",
        "7:19 unknown agent `wbe` (did you mean `web`?)",
        "8:12 `count` cannot be negative ()",
    ];
    assert_eq!(problems("team.yaml", yaml), expected);
}

#[test]
fn what_is_ambiguous_or_wrong_is_refused_by_its_cause() {
    for (keys, cause) in [
        ("command = 'x'\ncommand = 'y'", "3:1 duplicate key `command`"),
        ("command = “x”", "curly quotes"),
        ("command\u{a0}= 'x'", "non-breaking"),
        ("command: x", "TOML has `key = value`"),
        ("command = 'x'\nready = \"\\d\"", "single quotes"),
        ("command = 'x'\n[agents.A]\ncommand = 'x'", "differ only in case"),
        ("command = 'x'\ncount = 2\n[agents.a-2]\ncount = 1", "`a-2` is one copy of `a`"),
        ("command = 'x'\n[agents.user]\ncommand = 'x'", "reserved"),
        ("command = 'x'\n[agents.'a b']\ncommand = 'x'", "no valid agent name"),
        ("command = 'x'\ntask = 'y'", "belongs at the top"),
        ("command = 'x'\nprompt = 'y'", "needs a `kind`"),
        ("command = 'x'\ncount = 1001", "limit of 1,000 agents"),
        ("command = 'x'\nstop_timeout = 'soon'", "no duration"),
        ("command = []", "empty"),
        ("cwd = '.'", "neither a `kind` nor a `command`"),
        ("kind = 'claude'\nprompt = 'x'\nprompt_file = 'y'", "both"),
        ("kind = 'claude'\nprompt = '{{ env.HOME }}'", "only in values under `env`"),
        ("kind = 'claude'\npermissions = 'al'", "did you mean `all`?"),
        ("kind = 'k'\npermissions = 'all'\n[kinds.k]\ncommand = 'x'", "no arguments for permissions"),
        ("kind = 'k'\n[kinds.k]\ncommand = 'x'\ninherit = true", "only for the kinds copilot"),
        ("kind = 'pi'\nprompt = 'x'\n[kinds.pi]\ncommand = 'x'", "inherit = true"),
        ("kind = 'pi'\n[kinds.pi]\nready = 'x'", "inherit = true"),
        ("kind = 'k'\nprompt = 'x'\n[kinds.k]\ncommand = 'x'", "no `ready`"),
        ("command = 'x'\nafter = 'b'\n[agents.b]\ncommand = 'x'\nafter = 'a'", "a -> b -> a"),
        ("command = 'x'\n[layout]\nmax_columns = 0", "at least 1"),
        ("command = 'x'\n[windows]\nv.panes = ['a']\nw.panes = ['a']", "already in window `v`"),
        ("command = 'x'\ncount = 30\n[windows.w]\ncolumns = [['a']]", "do not fit"),
    ] {
        refuses("team.toml", &format!("[agents.a]\n{keys}"), cause);
    }
    refuses("team.toml", "[[agents]]\nname = 'a'\nkind = 'claude'", "[agents.NAME] in TOML, not [[agents]]");
    refuses("team.toml", "[[agents.a]]\nkind = 'claude'", "single brackets");
    for (text, cause) in [
        ("", "no `agents`"),
        ("agents:\n  a: {command: x}\n  a: {command: y}", "3:3 duplicate key `a`"),
        ("agents:\n\ta: {command: x}", "tabs"),
        ("agents:\n  - name: a", "not `- name:`"),
        ("agents:\n  a:\n    kind: claude\n    prompt: “x”", "curly quotes"),
        ("agents:\n  a:\n    kind: claude\n    prompt: {{ task }}", "in quotes"),
        ("agents:\n  a:\n    kind: claude\n    trust: yes", "true or false"),
        ("agents: {}\n---\nagents: {}", "more than one document"),
    ] {
        refuses("team.yaml", text, cause);
    }
}

#[test]
fn a_list_is_not_taken_for_a_table() {
    let text = "watchdog = ['30s', 2, '1h', 5]\nagents.a.command = 'x'";
    refuses("team.toml", text, "1:12 `watchdog` must be a table, not a list (give each value its key: nudge_after");
}

#[test]
fn a_number_with_its_own_spelling_is_text_as_it_was_typed() {
    let model = |name: &str, text: String| load(&[(name, text.as_bytes())]).agents["a"].spec.model.clone().unwrap();
    for typed in ["4.10", "2.0", "1e3", "inf", "99999999999999999999"] {
        assert_eq!(model("team.toml", format!("agents.a = {{ kind = 'codex', model = {typed} }}")), typed);
    }
    for typed in ["4.10", "2.0", "1234e56", "007", "0x10", "+1", "99999999999999999999"] {
        assert_eq!(model("team.yaml", format!("agents: {{a: {{kind: codex, model: {typed}}}}}")), typed);
    }
    let team =
        load(&[("team.yaml", b"agents: {a: {command: x}}\nphases: [{name: p, agents: a, check: [sleep, 0.50]}]")]);
    assert_eq!(team.phases["p"].check, Some(Command::Direct(vec!["sleep".into(), "0.50".into()])));
}

#[test]
fn a_plain_integer_is_not_taken_for_text() {
    refuses("team.toml", "[agents.a]\nkind = 'codex'\nmodel = 4", "must be text, not a number (put it in quotes)");
}

#[test]
fn a_default_count_is_limited_only_where_it_is_inherited() {
    assert_eq!(team("defaults.count = 1001\nagents.a = { command = 'x', count = 2 }").agents.len(), 2);
    refuses("team.toml", "defaults.count = 1001\nagents.a.command = 'x'", "limit of 1,000 agents");
}

#[test]
fn a_variable_named_count_may_be_any_number() {
    for number in ["-1", "5000000000"] {
        assert_eq!(team(&format!("vars.count = {number}\nagents.a.command = 'x'")).values["vars.count"], number);
    }
}

#[test]
fn a_date_is_text() {
    let toml = load(&[("team.toml", b"task = 2026-01-02\nagents.a.command = 'x'")]);
    assert_eq!(toml.values["task"], "2026-01-02");
    assert_eq!(load(&[("team.yaml", b"task: 2026-01-02\nagents: {a: {command: x}}")]), toml);
}

#[test]
fn a_whole_number_may_be_spelt_in_any_way() {
    for two in ["+2", "0x2", "0o2", "2.0", "0.2e1"] {
        let toml = format!("agents.a = {{ command = 'x', count = {two} }}");
        let yaml = format!("agents: {{a: {{command: x, count: {two}}}}}");
        for (name, text) in [("team.toml", toml), ("team.yaml", yaml)] {
            assert_eq!(load(&[(name, text.as_bytes())]).agents.len(), 2, "{text}");
        }
    }
}

#[test]
fn what_is_over_a_limit_is_refused_by_name() {
    let levels: String =
        (1..30).map(|level| format!("x-{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9))).collect();
    refuses("team.yaml", &format!("x-0: &a0 [lol]\n{levels}"), "aliases count");
    refuses("team.yaml", &format!("x-a: &a {}\nx-b: [{}]", "x".repeat(1 << 20), "*a, ".repeat(500)), "aliases count");
    refuses("team.yaml", &format!("x: {}", "[".repeat(100_000)), "over the limit");
    refuses("team.toml", &format!("x = [{}]", "1,".repeat(1_000_000)), "over the limit");
    refuses("team.toml", &" ".repeat(super::MAX_MANIFEST + 1), "4 MiB");
    let with_prompt = |length: usize, count: u32| {
        format!("[agents.a]\nkind = 'claude'\ncount = {count}\nprompt = '{}'", "x".repeat(length))
    };
    assert_eq!(team(&with_prompt(super::MAX_PROMPT, 1)).agents.len(), 1);
    assert_eq!(team(&with_prompt(1, 1000)).agents.len(), 1000);
    refuses("team.toml", &with_prompt(super::MAX_PROMPT + 1, 1), "1 MiB");
    refuses("team.toml", &with_prompt(super::MAX_PROMPT, 1000), "32 MiB");
}

#[test]
fn a_manifest_is_resolved_for_a_run_from_its_inputs_alone() {
    let manifest = "hosts.box.ssh = 'me@box'\n[agents.far]\nkind = 'codex'\nhost = 'box'\n\
        [agents.a]\nkind = 'claude'\ncwd = 'src'\nworktree = true\nprompt_file = '~/p.md'\n\
        env_file = '.env'\nenv.B = '{{ env.KEY }}'";
    let files: [(&str, &[u8]); _] = [
        ("team.toml", manifest.as_bytes()),
        ("src/main.rs", b""),
        (".env", b"A=from-file"),
        ("/home/p.md", b"{{ branch }} in {{ tree }}"),
        ("/bin/claude", b""),
    ];
    let environment = [("KEY".into(), "from-shell".into())].into();
    let resolved = Memory(&files).resolve_with(Scrutiny::Run, &environment).unwrap();
    assert_eq!(resolved.env["a"].values().collect::<Vec<_>>(), ["from-file", "from-shell"]);
    let team = resolved.team("");
    assert_eq!(team.agents["a"].brief.as_deref(), Some("ensemble/app/a in /state/app/a"));
    assert_eq!(team.agents["far"].spec.host.as_deref(), Some("box"));
}

#[test]
fn a_run_is_refused_for_what_its_computer_lacks() {
    for (keys, cause) in [
        ("command = ['sh']", "the program `sh` was not found"),
        ("command = 'x'\ncwd = '/tmp'", "the folder /tmp does not exist"),
        ("command = 'x'\ncwd = '/'\nworktree = true", "/ is in no repository"),
        ("command = 'x'\nenv_file = '/dev/null'", "the env file /dev/null does not exist"),
    ] {
        let manifest = format!("[agents.a]\n{keys}");
        let resolved = Memory(&[("team.toml", manifest.as_bytes())]).resolve_with(Scrutiny::Run, &Default::default());
        assert!(resolved.is_err_and(|error| error.message.contains(cause)), "{keys}");
    }
}

#[test]
fn a_teams_name_comes_from_its_folder_and_file() {
    let name = |path: &str| super::find::default_name(Path::new(path)).to_string();
    assert_eq!((name("/x/my app/team.yml"), name("/x/app/review.toml")), ("my-app".into(), "app-review".into()));
}

fn mangled(sample: &'static str) -> impl Strategy<Value = Vec<u8>> {
    let pieces = [
        "{{",
        "}}",
        "[",
        "]",
        "{",
        "&a ",
        "*a",
        "<<: ",
        "\"",
        "'",
        "\n",
        "\t",
        "é",
        "\u{feff}",
        "-1",
        "0",
        "4294967295",
        ": ",
        "- ",
        "!t ",
        "~",
        ".",
        "\\",
        "? ",
    ];
    let insert = prop_oneof![
        prop::sample::select(pieces.to_vec()).prop_map(|piece| piece.as_bytes().to_vec()),
        prop::collection::vec(any::<u8>(), 0..3)
    ];
    prop::collection::vec((any::<prop::sample::Index>(), 0..6usize, insert), 1..5).prop_map(move |edits| {
        let mut bytes = sample.as_bytes().to_vec();
        for (at, cut, insert) in edits {
            let at = at.index(bytes.len());
            bytes.splice(at..(at + cut).min(bytes.len()), insert);
        }
        bytes
    })
}

proptest! {
    #![proptest_config(crate::testing::seeded(600))]

    #[test]
    fn no_input_panics(
        toml in prop_oneof![mangled(TOML), mangled(include_str!("../../examples/demo/team.toml")), any::<Vec<u8>>()],
        yaml in prop_oneof![mangled(YAML), any::<Vec<u8>>()],
        env in mangled("export A=1\nB=\"x\\n\" # c\nC='y'\nD=${A:-${B}}$C\n"),
    ) {
        for (name, bytes) in [("team.toml", &toml), ("team.yaml", &yaml)] {
            match Memory(&[(name, bytes)]).resolve() {
                Ok(resolved) => drop(resolved.team("")),
                Err(error) => prop_assert_eq!(error.exit, crate::base::error::Exit::Usage),
            }
        }
        let entries = super::env_file::parse(&String::from_utf8_lossy(&env)).unwrap_or_default();
        let _ = super::env_file::Variables::default().add(&entries, &Default::default());
    }
}
