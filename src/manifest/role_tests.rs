//! Roles, included files, copies, servers, skills and ports, as far as the manifest alone decides them.

use std::collections::BTreeMap;

use super::{Resolved, Scrutiny};
use crate::model::team::role::{Effort, McpServer};
use crate::model::team::spec::Permissions;
use crate::model::team::{Overrides, Team};
use crate::testing::{Memory, team};

/// The first file is the manifest. Each error is given as `FILE:LINE message (help)`.
fn resolve(files: &[(&str, &str)], scrutiny: Scrutiny, overrides: &Overrides) -> Result<Resolved, Vec<String>> {
    let programs = [("claude", ""), ("codex", "")];
    let files: Vec<(&str, &[u8])> =
        files.iter().chain(&programs).map(|(name, text)| (*name, text.as_bytes())).collect();
    let environment = BTreeMap::from([("DB_TOKEN".into(), "from-the-shell".into())]);
    Memory(&files).resolve_overridden(scrutiny, &environment, overrides).map_err(|error| {
        let text = |value: &serde_json::Value| value.as_str().unwrap_or_default().to_owned();
        let errors = error.detail.unwrap().json.into_iter().filter(|problem| problem["level"] == "error");
        errors
            .map(|p| format!("{}:{} {} ({})", text(&p["file"]), p["line"], text(&p["message"]), text(&p["help"])))
            .collect()
    })
}

#[track_caller]
fn run(files: &[(&str, &str)]) -> Resolved {
    resolve(files, Scrutiny::Run, &Overrides::default()).unwrap()
}

#[track_caller]
pub fn refuses(files: &[(&str, &str)], cause: &str) {
    let problems = resolve(files, Scrutiny::Run, &Overrides::default()).err().unwrap_or_default();
    assert!(problems.len() == 1 && problems[0].contains(cause), "{cause:?} in {files:?}: {problems:#?}");
}

pub fn warnings(manifest: &str) -> String {
    let resolved = resolve(&[("team.toml", manifest)], Scrutiny::Review, &Overrides::default()).unwrap();
    resolved.warnings.map(|warnings| serde_json::json!(warnings.json).to_string()).unwrap_or_default()
}

fn instructions<'a>(team: &'a Team, agent: &str) -> Option<&'a str> {
    team.contents[team.agents[agent].spec.role.instructions.as_ref()?].text()
}

fn names(team: &Team) -> Vec<&str> {
    team.agents.keys().map(|name| &**name).collect()
}

#[test]
fn a_copy_outranks_its_group_which_outranks_its_role_and_the_defaults() {
    let team = team(
        "[defaults]\nmodel = 'default'\neffort = 'low'\nenv = { A = 1, B = 1 }\n\
         [roles.base]\nkind = 'claude'\nmodel = 'base'\nallow = ['git  diff', 'cargo test']\n\
         [roles.reviewer]\nrole = 'base'\nmodel = 'role'\neffort = 'high'\ninstructions = 'You are {{ agent }}.'\nenv.B = 2\n\
         [agents.a]\nrole = 'reviewer'\ncount = 2\neffort = 'medium'\n[agents.a-2]\neffort = 'max'\n[agents.b]\nrole = 'base'",
    );
    let keys =
        |name: &str| (team.agents[name].spec.model.as_deref().unwrap(), team.agents[name].spec.role.effort.unwrap());
    assert_eq!(names(&team), ["a-1", "a-2", "b"]);
    assert_eq!(["a-1", "a-2", "b"].map(keys), [("role", Effort::Medium), ("role", Effort::Max), ("base", Effort::Low)]);
    assert_eq!(team.agents["a-2"].spec.role.allow, ["cargo test", "git diff"]);
    assert_eq!(instructions(&team, "a-2"), Some("You are a-2."));
    let [a, b] = ["a-1", "b"].map(|name| &team.agents[name].spec.env);
    assert!(a["A"] == b["A"] && a["B"] != b["B"]);
}

#[test]
fn false_and_an_empty_value_unset_an_inherited_key() {
    let role = "[mcp.db]\ncommand = ['db']\n[roles.r]\nkind = 'claude'\npermissions = 'all'\nmodel = 'm'\ninstructions = 'i'\n\
                mcp = 'db'\nallow = 'ls'\ndeny = 'rm'\neffort = 'high'\nsandbox = true\nports = 'P'\nworktree = true\ncount = 2\n\
                prompt = 'p'\nenv_file = '.env'\nfiles = 'f'\nrestart = 'always'\n";
    let keys = "permissions model instructions_file mcp allow deny effort sandbox ports worktree count prompt env_file files restart";
    for value in ["false", "''", "[]"] {
        let unset: String = keys.split(' ').map(|key| format!("{key} = {value}\n")).collect();
        assert_eq!(
            team(&format!("{role}[agents.a]\nrole = 'r'\n{unset}")).agents,
            team("roles.r.kind = 'claude'\nagents.a.role = 'r'").agents,
            "{value}"
        );
    }
    assert!(team("defaults.env.A = 1\n[agents.a]\ncommand = 'x'\nenv = false").agents["a"].spec.env.is_empty());
}

#[test]
fn a_default_skips_what_a_role_or_an_agent_is_refused() {
    let team = team(
        "[roles.r]\nkind = 'claude'\npermissions = 'ask'\n[defaults]\nrole = 'r'\ninstructions = 'x'\nreports_to = 'lead'\n\
         [agents.lead]\n[agents.other]\nkind = 'agy'\n[agents.dev]\ncommand = 'serve'",
    );
    assert_eq!(["lead", "other", "dev"].map(|name| instructions(&team, name)), [Some("x"), None, None]);
    assert_eq!(["lead", "other"].map(|name| team.agents[name].spec.permissions), [Some(Permissions::Ask), None]);
    assert_eq!(["lead", "other", "dev"].map(|name| team.agents[name].conduct.reports_to.len()), [0, 1, 0]);
    assert_eq!(team.agents["dev"].spec.kind, None);
    assert!(
        warnings("defaults.deny = 'rm'\nagents.a.kind = 'agy'")
            .contains("the default `deny` skips agents of kind `agy`")
    );
    let by_role = "[roles.r]\nsandbox = true\n[agents.a]\nkind = 'agy'\nrole = 'r'";
    refuses(&[("team.toml", by_role), ("agy", "")], "team.toml:2 kind `agy` cannot honour `sandbox`");
}

#[test]
fn each_mistake_is_refused_by_its_cause() {
    for (keys, cause) in [
        ("role = 'reviwer'\n[roles.reviewer]", "unknown role `reviwer` (did you mean `reviewer`?)"),
        ("role = 'r'\n[roles.r]\nrole = 's'\n[roles.s]\nrole = 'r'", "`role` forms a cycle: r -> s -> r"),
        ("instructions = 'x'\ninstructions_file = 'y'", "both `instructions` and `instructions_file`"),
        ("instructions_file = 'y'", "the instructions file /app/y does not exist"),
        ("instructions = '{{ env.DB_TOKEN }}'", "can be used only in values under `env`"),
        ("allow = ['Bash(git *)']", "write the words alone"),
        ("allow = 'git diff, ls'", "an item of its own"),
        ("deny = ['a && b']", "no quotes, patterns or shell syntax"),
        ("deny = ['ls', ' ']", "remove the empty item"),
        ("effort = 'hihg'", "did you mean `high`?"),
        ("mcp = ['bd']\n[mcp.db]\ncommand = 'x'", "unknown MCP server `bd`"),
        ("[mcp.db]\ncommand = 'x'\nurl = 'http://a'", "exactly one of `command` and `url`"),
        ("[mcp.db]\ncommand = 'x'\nargs = ['y']", "as one list under `command`"),
        ("[mcp.db]\nurl = 'http://a'\nenv.A = 1", "`env` goes with `command`"),
        ("[mcp.ensemble]\ncommand = 'x'", "reserved name"),
        ("mcp = 'db'\n[mcp.db]\ncommand = ['x', '{{ env.DB_TOKEN }}']", "secrets reach no screen or argv"),
        ("mcp = 'db'\n[mcp.db]\nurl = 'http://a/{{ env.DB_TOKEN }}'", "secrets reach no screen or argv"),
        ("mcp = 'db'\n[mcp.db]\ncommand = 'x'\nenv.A = '{{ env.NONE }}'", "no variable `NONE`"),
        ("skills = 'none'", "the skill /app/none has no SKILL.md"),
        ("files = 'none'", "the file /app/none does not exist"),
        ("env_file = [{ required = false }]", "this file has no `path`"),
        ("ports = ['3000']", "no valid name for a port"),
        ("ports = 'PORT'\nprompt = '{{ ports.PROT }}'", "did you mean `PORT`?"),
        ("ports = 'P'\ncount = 2\nprompt = '{{ agents.a.ports.P }}'", "name one copy, such as a-1"),
        ("count = '{{ vars.n }}'", "unknown variable `vars.n`"),
        ("count = '{{ vars.n }}'\n[vars]\nn = 'two'", "`count` comes to `two`"),
        ("count = '{{ vars.n }}'\n[vars]\nn = 4000000000", "over the limit of 1,000 agents"),
        (
            "reports_to = 'b'\n[agents.b]\nkind = 'claude'\nworktree = true\n[queue]\nworkers = 'b'",
            "`b` works for the queue",
        ),
        ("reports_to = 'b'\n[agents.b]\ncommand = 'x'", "`b` is a plain process"),
        ("reports_to = 'b'\n[agents.b]\nkind = 'claude'\nreports_to = 'a'", "`reports_to` forms a cycle: a -> b -> a"),
        ("[agents.b]\ncommand = 'x'\ndeny = 'rm'", "`deny` needs a `kind`"),
    ] {
        refuses(&[("team.toml", &format!("[agents.a]\nkind = 'claude'\n{keys}"))], cause);
    }
}

#[test]
fn included_files_lie_beneath_the_manifest_and_have_paths_of_their_own() {
    let team = run(&[
        ("team.toml", "include = ['../shared/a.toml', 'b.yaml']\nroles.r.model = 'own'\n[agents.a]\nrole = 'r'"),
        ("b.yaml", "include: ../shared/more/c.toml\nvars: {who: b}\nroles:"),
        ("../shared/a.toml", "include = 'more/c.toml'\n[roles.r]\nmodel = 'a'\ninstructions_file = 'r.md'\nmcp = 'db'"),
        (
            "../shared/more/c.toml",
            "vars.who = 'c'\nroles.r.kind = 'claude'\nmcp.db.command = ['bin/db', './conf', 'a/b']",
        ),
        ("../shared/r.md", "For {{ vars.who }}.\r\n"),
    ])
    .team("");
    let spec = &team.agents["a"].spec;
    assert_eq!((spec.model.as_deref(), instructions(&team, "a")), (Some("own"), Some("For b.")));
    assert_eq!(spec.role.mcp["db"].to_string(), "[./../shared/more/bin/db ./../shared/more/conf a/b]");
}

#[test]
fn a_fault_in_an_included_file_names_that_file_and_line() {
    for (included, cause) in [
        ("[roles.r]\n\nkind = 'cluade'", "/app/r.toml:3 unknown kind `cluade`"),
        ("[roles.r]\nkind = 'claude'\nalow = []", "/app/r.toml:3 unknown key `alow`"),
        ("[roles.r]\nkind = claude", "/app/r.toml:2 "),
        ("roles.r.kind = 'claude'\n[agents.b]", "/app/r.toml:2 `agents` cannot be in an included file"),
        ("\ninclude = 'none.toml'", "/app/r.toml:2 the included file /app/none.toml does not exist"),
        ("include = 'x/../r.toml'", "/app/r.toml:1 `include` forms a cycle: /app/r.toml -> /app/r.toml"),
        ("include = 'team.toml'", "cycle: /app/team.toml -> /app/r.toml -> /app/team.toml"),
        ("include = 5", "/app/r.toml:1 `include` takes the path"),
    ] {
        refuses(&[("team.toml", "include = 'r.toml'\nagents.a.role = 'r'"), ("r.toml", included)], cause);
    }
}

#[test]
fn a_servers_values_are_only_in_variables_and_may_come_from_an_env_file() {
    let manifest = "[mcp.db]\ncommand = ['db']\nenv.TOKEN = '{{ env.DB_TOKEN }}'\n\
                    [mcp.web]\nurl = 'https://example.com'\nheaders.Authorization = 'Bearer {{ env.WEB }}'\n\
                    [agents.a]\nkind = 'claude'\nmcp = ['db', 'web']\nenv_file = '.env'";
    let resolved = run(&[("team.toml", manifest), (".env", "WEB=from-the-file")]);
    let team = resolved.team("salt");
    let value = |server: &McpServer| resolved.env["a"][server.variables().1.values().next().unwrap()].clone();
    let values: Vec<String> = team.agents["a"].spec.role.mcp.values().map(value).collect();
    assert_eq!(values, ["from-the-shell", "Bearer from-the-file"]);
    assert!(resolved.secret_values.iter().eq(["from-the-file", "from-the-shell"]));
    assert!(!serde_json::to_string(&team).unwrap().contains("from-the"));
}

#[test]
fn a_skill_gets_the_front_matter_that_it_lacks_and_leaves_litter_out() {
    for (text, name, expected) in [
        ("---\nname: n\ndescription: d\n---\nBody\n", "n", "---\nname: n\ndescription: d\n---\nBody\n"),
        ("\u{feff}---\r\ndescription: d\r\n---\r\nBody", "s", "---\nname: \"s\"\ndescription: d\n---\nBody\n"),
        ("# Title: x\nBody", "s", "---\nname: \"s\"\ndescription: \"Title: x\"\n---\n# Title: x\nBody\n"),
    ] {
        let manifest = ("team.toml", "[agents.a]\nkind = 'claude'\nskills = 's/'");
        let litter = ["s/.DS_Store", "s/SKILL.md~", "s/bin/__pycache__/x.pyc"].map(|name| (name, ""));
        let team = run(&[&[manifest, ("s/SKILL.md", text), ("s/bin/run", "a\r\n")], &litter[..]].concat()).team("");
        let files = team.agents["a"].spec.role.skills[name].files.iter();
        let files: Vec<_> = files.map(|(name, id)| (&**name, team.contents[id].text().unwrap())).collect();
        assert_eq!(files, [("SKILL.md", expected), ("bin/run", "a\n")]);
    }
}

#[test]
fn the_team_keeps_no_secret_of_a_file_that_an_agent_reads() {
    let manifest = "[agents.a]\ncommand = 'x'\nenv_file = 'vars'\nfiles = ['vars', '.env.local', 'mcp.json']";
    let files =
        [("vars", "A=in-the-vars"), (".env.local", "B=in-the-local"), ("mcp.json", "in-the-vars from-the-shell")];
    let resolved = run(&[&[("team.toml", manifest)], &files[..]].concat());
    let team = resolved.team("salt");
    assert_eq!(team.agents["a"].spec.role.files.len(), 3);
    assert!(team.contents.values().map(|content| content.text().unwrap()).eq(["[secret] [secret]"]));
    assert!(resolved.sources.iter().map(|(path, _)| path.to_str().unwrap()).eq(["/app/team.toml", "/app/mcp.json"]));
}

#[test]
fn a_table_beyond_the_count_is_an_agent_only_where_it_was_one_before() {
    let of = |count: &str| {
        format!("vars.n = 1\ndefaults.kind = 'claude'\n[agents.w]\ncount = {count}\n[agents.w-2]\nmodel = 'm'")
    };
    assert_eq!(names(&team(&of("1"))), ["w-1", "w-2"]);
    assert!(warnings(&of("1")).contains("is an agent of its own"));
    assert_eq!(names(&team(&of("'{{ vars.n }}'"))), ["w-1"]);
    assert_eq!(names(&team("[agents.w]\nkind = 'claude'\ncount = 1\n[agents.w-2]\nmodel = 'm'")), ["w-1"]);
}

#[test]
fn a_scaled_group_takes_its_servers_along_and_may_be_named_by_a_copy_that_is_gone() {
    let manifest = "[agents.w]\nkind = 'claude'\ncount = 2\nworktree = true\n\
                    [agents.dev]\ncommand = 'x'\ncount = 2\nworktree = 'w-{{ index }}'\nafter = 'w-1'\n\
                    [agents.other]\ncommand = 'x'\ncount = 2\n[windows.main]\npanes = ['w-1', 'dev-1', 'w-3']";
    let overrides = Overrides { scale: [("w".into(), [2, 3, 5].into())].into(), ..Overrides::default() };
    let team = resolve(&[("team.toml", manifest)], Scrutiny::Run, &overrides).unwrap().team("");
    assert_eq!(names(&team), ["w-2", "w-3", "w-5", "dev-2", "dev-3", "dev-5", "other-1", "other-2"]);
    assert_eq!(team.agents["dev-5"].spec.worktree.as_deref(), Some("w-5"));
}

#[test]
fn a_worktree_has_one_set_of_ports_and_any_other_agent_its_own() {
    let resolved = run(&[(
        "team.toml",
        "[agents.w]\nkind = 'claude'\ncount = 2\nworktree = true\nports = 'A'\n[agents.alone]\ncommand = 'x'\nports = 'A'\n\
         [agents.dev]\ncommand = 'x'\nworktree = 'w-2'\nports = 'B'\nready = 'on {{ ports.A }}'",
    )]);
    assert!(resolved.wanted_ports.iter().eq(["alone#1/A", "w-1/A", "w-2/A", "w-2/B"]));
    assert!(["w-2", "dev"].iter().all(|name| resolved.env[*name].keys().eq(["A", "B"])));
    assert!(warnings("[agents.a]\nkind = 'claude'\nprompt = '{{ ports.P }}'").contains("`a` has no ports"));
}
