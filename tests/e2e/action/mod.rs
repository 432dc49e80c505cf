//! The GitHub Action in .github/actions/plan, run as a runner would, against a mock of GitHub's API.

mod github;

use std::path::PathBuf;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use serde_json::{Value, json};

use self::github::{BOT, Comment, GitHub, PERSONAL_TOKEN, READ_ONLY_TOKEN, WORKFLOW_TOKEN};
use crate::support::repository::{git, repository};
use crate::support::{ENSEMBLE, Ran, World};

const ACTION: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/.github/actions/plan");
const TEAM: &str = "name = 'app'\n[agents.lead]\nkind = 'claude'\nmodel = 'small'\n";

/// The world's folder is the repository on GitHub, with the pull request's branch checked out.
struct PullRequest {
    world: World,
    github: GitHub,
    head_repository: &'static str,
    /// The ref that a job checks out, to a depth of one commit.
    checkout: &'static str,
}

impl PullRequest {
    fn new() -> PullRequest {
        PullRequest::onto(TEAM)
    }

    fn onto(manifest: &str) -> PullRequest {
        let (mut world, github) = (repository(manifest), GitHub::start());
        std::os::unix::fs::symlink(ENSEMBLE, world.base().join("bin/ensemble")).unwrap();
        world.in_checkout("git checkout -qb change");
        let base = world.base().display().to_string();
        for (key, value) in [
            ("GITHUB_ACTION_PATH", ACTION),
            ("GITHUB_ACTOR", "person"),
            ("GITHUB_API_URL", &github.url),
            ("GITHUB_SERVER_URL", &github.url),
            ("GITHUB_EVENT_NAME", "pull_request"),
            ("GITHUB_EVENT_PATH", &format!("{base}/event")),
            ("GITHUB_OUTPUT", &format!("{base}/output")),
            ("GITHUB_PATH", &format!("{base}/path")),
            ("GITHUB_STEP_SUMMARY", &format!("{base}/summary")),
            ("GITHUB_REPOSITORY", "owner/app"),
            ("GITHUB_RUN_ID", "1"),
            ("RUNNER_TEMP", &format!("{base}/tmp")),
        ] {
            world.set(key, value);
        }
        PullRequest { world, github, head_repository: "owner/app", checkout: "refs/pull/7/merge" }
    }

    fn workspace(&self) -> PathBuf {
        self.world.base().join("workspace")
    }

    /// Commits the edits, and runs a job with these inputs.
    fn push(&self, inputs: &[(&str, &str)]) -> Ran {
        self.world.in_checkout(&format!(
            "git add -A; git commit -q --allow-empty -m edit
             git checkout -q --detach main; git merge -q --no-ff -m merge change
             git update-ref refs/pull/7/merge HEAD; git checkout -q change
             cd ..; rm -rf workspace summary output; git init -q workspace; cd workspace
             git remote add origin \"file://$PWD/../app\"; git fetch -q --depth 1 origin {}; git checkout -q FETCH_HEAD",
            self.checkout
        ));
        let [base, head] =
            ["main", "change"].map(|name| git(&self.world, &self.world.dir, &format!("rev-parse {name}")));
        let head = json!({"sha": head, "repo": {"full_name": self.head_repository}});
        self.world
            .write("../event", json!({"pull_request": {"number": 7, "base": {"sha": base}, "head": head}}).to_string());
        self.run_job(inputs)
    }

    /// Runs the steps of action.yml until one fails.
    fn run_job(&self, inputs: &[(&str, &str)]) -> Ran {
        let text = std::fs::read_to_string(format!("{ACTION}/action.yml")).unwrap();
        let action: Value = serde_yaml::from_str(&text).unwrap();
        let mut last: Option<Ran> = None;
        for step in action["runs"]["steps"].as_array().unwrap() {
            let mut shell = self.world.command("bash");
            shell.args(["-eo", "pipefail", "-c", step["run"].as_str().unwrap()]).current_dir(self.workspace());
            for (key, value) in step["env"].as_object().unwrap() {
                shell.env(key, evaluate(value, &action, inputs));
            }
            if last.insert(shell.output().unwrap().into()).code != 0 {
                break;
            }
        }
        last.unwrap()
    }

    fn summary(&self) -> String {
        self.world.read("../summary")
    }

    #[track_caller]
    fn only_comment(&self) -> String {
        let mut bodies = self.github.bodies();
        assert_eq!(bodies.len(), 1, "{bodies:#?}");
        bodies.remove(0)
    }
}

/// A value of action.yml, which may be one `${{ }}`.
fn evaluate(value: &Value, action: &Value, inputs: &[(&str, &str)]) -> String {
    let text = value.as_str().unwrap();
    match text.strip_prefix("${{ ").and_then(|rest| rest.strip_suffix(" }}")?.split_once('.')) {
        Some(("inputs", name)) => match inputs.iter().find(|(given, _)| *given == name) {
            Some((_, given)) => given.to_string(),
            None => evaluate(&action["inputs"][name]["default"], action, inputs),
        },
        Some(("github", "token")) => WORKFLOW_TOKEN.into(),
        Some(("github", "action_repository" | "action_ref")) => String::new(),
        Some(unknown) => panic!("{unknown:?}"),
        None => text.into(),
    }
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in\n{text}");
}

/// The lines of a log that the runner would obey.
fn workflow_commands(ran: &Ran) -> Vec<&str> {
    let (mut commands, mut resume) = (Vec::new(), None);
    for line in ran.out.split(['\n', '\r']).chain(ran.err.split(['\n', '\r'])) {
        if resume.is_some() {
            resume.take_if(|token| line == format!("::{token}::"));
        } else if let Some(token) = line.strip_prefix("::stop-commands::") {
            resume = Some(token);
        } else if line.trim_start().starts_with("::") || line.contains("##[") {
            commands.push(line);
        }
    }
    commands
}

/// All of a comment that is not code, apart from its marker and its last line.
fn outside_code(comment: &str) -> String {
    let (mut is_code, mut found) = (false, String::new());
    let plan = comment.split_once('\n').unwrap().1.trim_end().rsplit_once('\n').unwrap().0;
    for event in Parser::new_ext(plan, Options::all()) {
        match event {
            Event::Start(Tag::CodeBlock(_)) | Event::End(TagEnd::CodeBlock) => is_code = !is_code,
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) if !is_code => found += &text,
            _ => {}
        }
    }
    found
}

#[test]
fn one_comment_follows_the_pull_request_from_its_first_change_until_that_is_undone() {
    let pull = PullRequest::new();
    pull.push(&[]).exits(0);
    assert!(pull.github.bodies().is_empty());
    assert_has(&pull.summary(), "No changes");
    assert_has(&pull.world.read("../output"), "changes=false\n");

    pull.world.edit("small", "large");
    let ran = pull.push(&[]).exits(0).says("small -> large");
    assert_has(&pull.summary(), "small -> large");
    assert_has(&pull.only_comment(), &pull.summary());
    assert!(!ran.out.contains(WORKFLOW_TOKEN) && !ran.err.contains(WORKFLOW_TOKEN));
    let output = pull.world.read("../output");
    assert_eq!(pull.world.read(output.strip_prefix("changes=true\nfile=").unwrap().trim_end()), pull.summary());

    pull.world.edit("large", "small");
    pull.push(&[]).exits(0);
    assert_has(&pull.only_comment(), "No changes");
}

#[test]
fn it_finds_its_own_comment_behind_a_hundred_copies_by_someone_else() {
    for (token, author) in [(WORKFLOW_TOKEN, BOT), (PERSONAL_TOKEN, "person")] {
        let pull = PullRequest::new();
        pull.world.edit("small", "large");
        pull.push(&[("token", token)]).exits(0);
        let first = pull.only_comment();
        let copies = (0..100).map(|_| Comment { author: "other".into(), body: first.clone() });
        pull.github.comments().splice(..0, copies.chain([Comment { author: author.into(), body: "Unrelated".into() }]));
        pull.world.edit("large", "huge");
        pull.push(&[("token", token)]).exits(0);
        let bodies = pull.github.bodies();
        assert!(bodies.len() == 102 && bodies[..100].iter().all(|body| *body == first) && bodies[100] == "Unrelated");
        assert_has(&bodies[101], "small -> huge");
    }
}

#[test]
fn a_new_manifest_is_all_creates_in_a_comment_of_its_own() {
    let pull = PullRequest::new();
    pull.world.edit("small", "large");
    pull.world.write("-night shift/team.toml", "agents.owl.kind = 'codex'");
    pull.push(&[]).exits(0);
    pull.run_job(&[("manifest", "-night shift")]).exits(0);
    let bodies = pull.github.bodies();
    assert_has(&bodies[0], "**restart** `lead`");
    assert_has(&bodies[1], "**create** `owl`");
}

#[test]
fn a_shallow_checkout_of_the_merge_or_the_head_leaves_out_what_the_base_has_gained() {
    let mut pull = PullRequest::new();
    pull.world.in_checkout(
        "git checkout -q main; printf '[agents.later]\\nkind = \"codex\"\\n' >>team.toml; git commit -qam later
         git checkout -q change",
    );
    pull.world.edit("name = 'app'", "name = 'app'\nagents.early.kind = 'codex'");
    for checkout in ["refs/pull/7/merge", "change"] {
        pull.checkout = checkout;
        pull.push(&[]).exits(0);
        assert_has(&pull.summary(), "**create** `early`");
        assert!(!pull.summary().contains("** `later`"), "{}", pull.summary());
    }
    pull.push(&[("against", "main")]).exits(0);
    assert_has(&pull.summary(), "**kill** `later`");
}

#[test]
fn an_invalid_manifest_fails_the_job_and_its_error_replaces_the_plan() {
    let pull = PullRequest::new();
    pull.world.edit("small", "large");
    pull.push(&[]).exits(0);
    pull.world.edit("model", "modle");
    pull.push(&[]).exits(1).says("::error::There is no plan");
    assert_has(&pull.summary(), "modle");
    assert_has(&pull.only_comment(), &pull.summary());
}

#[test]
fn mending_an_invalid_manifest_passes_with_a_warning() {
    let pull = PullRequest::onto(&TEAM.replace("model", "modle"));
    pull.world.manifest(TEAM);
    pull.push(&[]).exits(0).says("::warning::");
    assert_has(&pull.only_comment(), "The manifest is valid");
}

#[test]
fn a_plan_or_an_error_that_is_too_long_is_cut_in_the_comment_and_whole_in_the_log() {
    let pull = PullRequest::new();
    let agent = |index| {
        format!("[agents.a{index}]\nkind = 'codex'\nprompt = '''{}'''\n", format!("Règle {index}.\n").repeat(1500))
    };
    pull.world.manifest(&(TEAM.to_owned() + &(0..8).map(agent).collect::<String>()));
    let ran = pull.push(&[]).exits(0).says("Règle 7.");
    assert!(ran.out.len() > 65_536);
    assert_has(&pull.only_comment(), "left out");

    pull.run_job(&[("manifest", &format!("{}end", "é ".repeat(35_000)))]).exits(1).says("é end");
    assert_has(&pull.github.bodies()[1], "[cut short]");
}

#[test]
fn a_read_only_token_is_expected_only_from_a_fork() {
    let mut pull = PullRequest::new();
    pull.world.edit("small", "large");
    pull.push(&[("token", READ_ONLY_TOKEN)]).exits(1).says("pull-requests: write");
    pull.run_job(&[("token", READ_ONLY_TOKEN), ("comment", "false")]).exits(0);
    pull.head_repository = "other/app";
    pull.push(&[("token", READ_ONLY_TOKEN)]).exits(0).says("::notice::A pull request from a fork");
    assert_has(&pull.summary(), "small -> large");
    pull.run_job(&[("token", "expired")]).exits(1).says("Bad credentials");
    assert!(pull.github.bodies().is_empty());
}

#[test]
fn text_from_the_manifest_or_an_input_stays_text() {
    let pull = PullRequest::new();
    let text = "$(touch ran) `touch ran` \" %s -->\n::warning::x\r@all <img src=x>\n````";
    pull.world.manifest(&format!("{TEAM}prompt = {}", json!(format!("{text} ##[warning]x"))));
    let ran = pull.push(&[]).exits(0).says("::warning::x");
    assert_eq!(workflow_commands(&ran), [""; 0]);
    for input in ["manifest", "against", "comment"] {
        let ran = pull.run_job(&[(input, text)]).exits(1);
        assert!(matches!(workflow_commands(&ran)[..], [only] if only.starts_with("::error::")), "{ran:?}");
    }
    let bodies = pull.github.bodies();
    assert_eq!(bodies.len(), 2);
    for body in bodies {
        assert_has(&body, "@all <img src=x>");
        assert!(!outside_code(&body).contains(['@', '<', '`']), "{body}");
    }
    assert!(!pull.workspace().join("ran").exists());
}

#[test]
fn a_job_that_would_give_a_false_plan_is_refused_with_a_next_step() {
    let mut pull = PullRequest::new();
    pull.world.edit("small", "large");
    pull.push(&[("against", "no-such")]).exits(1).says("fetch-depth: 0");
    pull.world.write(git(&pull.world, &pull.world.dir, "rev-parse --short=12 main"), pull.world.read("team.toml"));
    pull.push(&[]).exits(1).says("Rename the file");
    pull.checkout = "main";
    pull.push(&[]).exits(1).says("The checkout is not of this pull request");
    pull.world.set("GITHUB_EVENT_NAME", "pull_request_target");
    pull.run_job(&[]).exits(1).says("Use the event pull_request");
    assert!(pull.github.bodies().is_empty());
}

#[test]
fn without_a_pull_request_it_needs_a_revision_and_writes_only_the_summary() {
    let mut pull = PullRequest::new();
    pull.world.edit("small", "large");
    pull.push(&[("comment", "false")]).exits(0);
    pull.world.set("GITHUB_EVENT_NAME", "push");
    pull.world.write("../event", "{}");
    pull.world.write("../summary", "");
    pull.run_job(&[]).exits(1).says("Set the input 'against'");
    pull.run_job(&[("against", "main")]).exits(0);
    assert_has(&pull.summary(), "small -> large");
    assert!(pull.github.bodies().is_empty());
}
