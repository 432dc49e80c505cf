//! `report`.

use serde_json::json;

use crate::support::World;

#[test]
fn a_report_tells_the_same_during_a_run_and_after_it_and_holds_no_secret_or_markup() {
    const SECRET: &str = "sk-made-up-<0123456789>";
    let world = World::new();
    world.write(".env", format!("API_KEY='{SECRET}'"));
    world.manifest(
        "task = 'Mend the <i>parser</i>'\n[agents.a]\nkind = 'bot'\nenv_file = '.env'\n[agents.b]\nkind = 'bot'\n\
         [agents.job]\ncommand = 'until test -e die; do sleep 0.05; done; exit 3'\n[[phases]]\nname = 'build'\nagents = ['a', 'b']",
    );
    world.run("report").exits(2);
    world.ok("apply");
    world.run_as("a", &format!("send b 'use {SECRET} ``` <script>alert(1)</script>\n# heading'")).exits(0);
    world.run_as("a", &format!("done '{SECRET} at https://chatgpt.com/c/12-34'")).exits(0);
    world.write("die", "");
    world.await_state("job", "exited");

    let check = |up: bool| {
        let report = world.ok("report --json").json();
        assert_eq!((&report["up"], &report["phases"][0]["rounds"]), (&json!(up), &json!(1)));
        assert_eq!(report["agents"][0]["result"], "[secret] at [private link]");
        assert_eq!([0, 1, 2].map(|at| report["agents"][at]["outcome"].clone()), ["done", "unfinished", "failed"]);
        assert_eq!(report["failures"], json!(["job: it exited with status 3"]));
        let (markdown, html) = (world.ok("report").out, world.ok("report --format html").out);
        for text in [&report.to_string(), &markdown, &html] {
            assert!(text.contains("use [secret]") && !text.contains("0123456789") && !text.contains("12-34"), "{text}");
        }
        assert!(html.contains("&lt;script&gt;") && !html.contains("<script") && !html.contains("<i>"));
        use pulldown_cmark::{Event, HeadingLevel, Parser, Tag};
        let is_markup = |event: &Event| {
            matches!(
                event,
                Event::Html(_) | Event::InlineHtml(_) | Event::Start(Tag::Heading { level: HeadingLevel::H1, .. })
            )
        };
        assert_eq!(Parser::new(&markdown).filter(is_markup).count(), 1, "{markdown}");
    };
    check(true);
    world.ok("down");
    std::fs::remove_file(world.dir.join(".env")).unwrap();
    check(false);

    world.manifest("[agents.a]\nkind = 'bot'");
    world.ok("apply");
    assert_eq!(world.ok("report --json").json()["messages"], json!([]));
}

#[test]
fn after_down_a_report_shows_nothing_as_running() {
    let world = World::new();
    world.manifest(
        "[agents.a]\nkind = 'bot'\n[agents.server]\ncommand = 'cat'\n[[phases]]\nname = 'build'\nagents = ['a']",
    );
    let states = || {
        let report = world.ok("report --json").json();
        [report["agents"][1]["outcome"].clone(), report["phases"][0]["state"].clone()]
    };
    world.ok("apply");
    assert_eq!(states(), ["running", "running"]);
    world.ok("down");
    assert_eq!(states(), ["stopped", "stopped"]);
    assert!(!world.ok("report").out.contains("running"));
}
