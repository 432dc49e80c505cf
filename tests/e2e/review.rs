//! Plans for review: formats, `--against`, `--check` and saved plans.

use crate::support::{ENSEMBLE, Ran, World};

const OLD: &str = "name = 'app'\n[defaults]\nenv_file = 'absent.env'\nenv.KEY = '{{ env.ABSENT }}'\n\
    [agents.lead]\nkind = 'claude'\nprompt_file = '../prompts/lead.md'\n[agents.builder]\nkind = 'codex'\nmodel = 'small'\n\
    [agents.scout]\ncommand = ['not-installed']\n";

fn git(world: &World, line: &str) {
    let identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"];
    Ran::from(world.command("git").args(identity).args(line.split(' ')).output().unwrap()).exits(0);
}

/// A repository whose working tree has an edit of every sort.
fn repository() -> World {
    let mut world = World::new();
    git(&world, "init -q");
    git(&world, "commit -q --allow-empty -m empty");
    let lines: String = (1..=12).map(|line| format!("Rule {line}.\n")).collect();
    world.write("prompts/lead.md", format!("{lines}Review the parser.\n"));
    world.write("sub/team.toml", OLD);
    git(&world, "add -A");
    git(&world, "commit -q -m team");
    world.write("prompts/lead.md", format!("{lines}Review the parser and the lexer.\n").replace('\n', "\r\n"));
    world.dir.push("sub");
    world.edit("'small'", "'large'\nstop_timeout = '5s'");
    world.edit("[agents.scout]\ncommand = ['not-installed']", "[agents.tester]\nkind = 'gemini'\nprompt = 'Test it.'");
    world
}

#[test]
fn a_plan_against_a_revision_in_each_format() {
    let world = repository();
    insta::assert_snapshot!(
        ["text", "markdown", "json"]
            .map(|format| world.ok(&format!("plan --against HEAD --format {format}")).out)
            .join("\n")
    );
    assert_eq!(
        world.ok("apply --dry-run --against HEAD --json").out,
        world.ok("plan --against HEAD --format json").out
    );
    world.run("apply --against HEAD").exits(2);
}

#[test]
fn a_review_is_the_same_whatever_the_machine() {
    let mut world = repository();
    let expected = world.ok("plan --against HEAD").out;
    crate::terminal::at_terminal(&world, "-x 100 -y 60", &format!("{ENSEMBLE} plan --against HEAD"));
    crate::support::wait_until("the plan shows", || crate::terminal::terminal(&world).contains("Plan:"));
    assert_eq!(world.tmux("-L terminal capture-pane -p -e"), expected.trim_end());

    world.write("team.local.toml", "[agents.lead]\ncount = 0");
    world.program("tmux", "touch \"$HOME/tmux-ran\"");
    for (key, value) in [
        ("ENSEMBLE_MIN_COLS", "150"),
        ("ENSEMBLE_MAX_COLUMNS", "0"),
        ("CLICOLOR_FORCE", "1"),
        ("ABSENT", "x"),
        ("LANG", "C"),
    ] {
        world.set(key, value);
    }
    assert_eq!(world.ok("plan --against HEAD").out, expected);
    assert!(!world.state().exists() && !world.home.join("tmux-ran").exists());
}

#[test]
fn against_a_file_a_revision_without_the_manifest_and_nonsense() {
    let world = repository();
    assert_eq!(
        world.ok("plan --against HEAD~1 --json").actions(),
        ["create lead", "deliver lead", "create builder", "create tester", "deliver tester"]
    );
    world.write("team.toml", world.read("team.toml").replace("name = 'app'", ""));
    world.write("old.toml", world.read("team.toml"));
    world.ok("plan --against old.toml --check").says("No changes");
    world.edit("'large'", "'huge'");
    assert_eq!(world.run("plan --against old.toml --check --json").exits(4).actions(), ["restart builder"]);
    world.run("plan --against no-such").exits(2).says("no file, and no revision");
    world.write("old.toml", "[agents.a]");
    world.run("plan --against old.toml").exits(2).says("in old.toml");
}

#[test]
fn text_from_the_manifest_stays_text_in_markdown() {
    let world = World::new();
    world.write("old.toml", "[agents.a]\nkind = 'claude'\nprompt = 'x'");
    let nasty = "````\\n# h <img src=x> `` [l](http://x) @all | \\u001b[31m";
    world.manifest(&format!("vars.\"<b>`\" = \"{nasty}\"\n[agents.a]\nkind = 'claude'\nmodel = \"{nasty}\"\nprompt = \"{nasty}\"\n[agents.b_c_]\ncommand = \"{nasty}\""));
    let markdown = world.ok("plan --against old.toml --format markdown").out;
    let mut in_fence = false;
    let mut outside_code = String::new();
    for event in pulldown_cmark::Parser::new_ext(&markdown, pulldown_cmark::Options::all()) {
        use pulldown_cmark::{Event, Tag, TagEnd};
        match event {
            Event::Start(Tag::CodeBlock(_)) | Event::End(TagEnd::CodeBlock) => in_fence = !in_fence,
            Event::Text(text) if !in_fence => outside_code += &text,
            Event::Html(_) | Event::InlineHtml(_) | Event::Start(Tag::Link { .. }) => panic!("{event:?} in {markdown}"),
            _ => {}
        }
    }
    assert!(
        markdown.matches("@all").count() >= 4
            && !outside_code.contains(['@', '<', '`', '_'])
            && !markdown.contains('\x1b'),
        "{markdown}"
    );
}

#[test]
fn a_saved_plan_is_carried_out_exactly_or_refused() {
    let mut world = World::new();
    world.set("SOURCE", "s3cr3t");
    world.write("brief.md", "{{ task }}");
    world.manifest("[agents.a]\nkind = 'bot'\nprompt_file = 'brief.md'\nenv.KEY = '{{ env.SOURCE }}'\n[agents.b]\ncommand = 'sleep 1000'");
    world.run("plan --task one --out saved.json --check").exits(4);
    assert!(!world.read("saved.json").contains("s3cr3t"));
    world.run("plan --task one --out team.toml").exits(2).says("no saved plan");

    for (file, text) in [("brief.md", "edited"), ("team.local.toml", "task = 'x'")] {
        let before = world.read(file);
        world.write(file, text);
        world.run("apply --plan saved.json").exits(2).says("manifest has changed").says(file);
        if before.is_empty() {
            std::fs::remove_file(world.dir.join(file)).unwrap()
        } else {
            drop(world.write(file, before))
        }
    }
    assert!(world.panes().is_empty());
    world.ok("apply --plan saved.json");
    assert_eq!(world.prompts("a"), ["one"]);
    world.ok("plan --check");
    world.run("apply --plan saved.json").exits(2).says("would no longer create a");

    world.ok("plan --task two --out saved.json");
    world.tmux(&format!("kill-pane -t {}", world.pane("b").id));
    world.run("apply --plan saved.json").exits(2).says("would also create b");
    world.run("apply --plan saved.json --task three").exits(2);
    world.run("apply --plan brief.md").exits(2).says("no saved plan");
    assert_eq!((world.prompts("a").len(), world.panes().len()), (1, 1));
}

#[test]
fn the_local_file_is_named_in_the_plan() {
    let world = World::new();
    world.manifest("[agents.a]\ncommand = 'true'\n[agents.b]\ncommand = 'true'");
    world.write("team.local.toml", "[agents.b]\ncount = 0");
    world.ok("plan").says("team.local.toml is merged over team.toml").says("1 to create");
}
