//! The README and the guides, followed as written with the real agents. tests/lab/mock_guides.py plays the models.
//!
//! | A code block | What is done |
//! |---|---|
//! | After `<!-- not run: REASON -->` | Nothing. |
//! | `sh` | Each line is run, and must exit 0 or as its comment `# exits N` says. |
//! | `text` | The block before it must have printed these lines, in this order. |
//! | `diff`, after "`FILE`:" | The file is edited. |
//! | Any other, after "`FILE`:" | The file is written. |

use std::fs;
use std::path::Path;

use crate::support::lab::{lab, set_up_codex_home};
use crate::support::{ENSEMBLE, Ran, World, files_under, wait_until};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const PAGES: [&str; 4] =
    ["README.md", "docs/guides/first-team.md", "docs/guides/overnight.md", "docs/guides/pull-request.md"];
/// A reader repeats this until the agents have got that far.
const LOOK: &str = "ensemble inbox";

#[derive(Debug, PartialEq)]
enum Step {
    Run(String),
    Output(String),
    Write { file: String, text: String },
    Edit { file: String, diff: String },
}

fn steps(page: &str) -> Result<Vec<Step>, String> {
    let mut steps = Vec::new();
    let (mut lines, mut before) = (page.lines(), "");
    while let Some(line) = lines.next() {
        let Some(language) = line.trim_start().strip_prefix("```") else {
            before = if line.is_empty() { before } else { line };
            continue;
        };
        let text: String =
            lines.by_ref().take_while(|line| line.trim_start() != "```").flat_map(|line| [line, "\n"]).collect();
        let lead_in = std::mem::take(&mut before);
        if lead_in.starts_with("<!-- not run: ") {
            continue;
        }
        let file = lead_in.strip_suffix("`:").and_then(|start| start.rsplit('`').next()).map(str::to_owned);
        steps.push(match (language, file) {
            ("sh", _) => Step::Run(text),
            ("text", _) if matches!(steps.last(), Some(Step::Run(_))) => Step::Output(text),
            ("diff", Some(file)) => Step::Edit { file, diff: text },
            (_, Some(file)) if language != "text" => Step::Write { file, text },
            _ => return Err(format!("this block is neither run nor marked `<!-- not run: REASON -->`:\n{text}")),
        });
    }
    Ok(steps)
}

fn steps_of(page: &str) -> Vec<Step> {
    steps(&fs::read_to_string(Path::new(ROOT).join(page)).unwrap()).unwrap_or_else(|error| panic!("{page}: {error}"))
}

/// Times, ids and which worker took a task differ from run to run. Each has a digit, and is no plain number.
fn varies(word: &str) -> bool {
    word.contains(|letter: char| letter.is_ascii_digit()) && word.parse::<u32>().is_err()
}

/// If `output` has the lines that are shown, each word that varies with the word in its place. `...` ends a line early.
fn compare(shown: &str, output: &str) -> Option<Vec<(String, String)>> {
    let mut printed = output.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let mut varied = Vec::new();
    for line in shown.lines().filter(|line| !line.trim().is_empty()) {
        let words: Vec<&str> = line.trim_end_matches("...").split_whitespace().collect();
        let found = printed.find(|own| {
            (own.len() == words.len() || (line.ends_with("...") && own.len() > words.len()))
                && words.iter().zip(own).all(|(word, own)| word == own || varies(word))
        })?;
        let pairs = words.into_iter().zip(found).filter(|(word, _)| varies(word));
        varied.extend(pairs.map(|(word, own)| (word.to_owned(), own.to_owned())));
    }
    Some(varied)
}

/// Someone who follows a page, starting in a checkout of ensemble.
struct Reader {
    world: World,
    /// The ids in the last output that was shown, with the real ones that a reader would type in their place.
    ids: Vec<(String, String)>,
}

impl Reader {
    fn new() -> Reader {
        let world = lab();
        set_up_codex_home(&world);
        std::os::unix::fs::symlink(ENSEMBLE, world.base().join("bin/ensemble")).unwrap();
        world.in_checkout(&format!("mkdir examples; cp -R '{ROOT}/examples/wordcount' examples"));
        Reader { world, ids: Vec::new() }
    }

    fn follow(mut self, page: &str) -> World {
        let (mut script, mut output) = (String::new(), String::new());
        for step in steps_of(page) {
            match step {
                Step::Run(text) => {
                    output = self.run(&text);
                    script = text;
                }
                Step::Output(shown) => {
                    if script.trim() == LOOK {
                        wait_until(&format!("{script} prints\n{shown}"), || {
                            output = self.run(&script);
                            compare(&shown, &output).is_some()
                        });
                    }
                    self.ids = compare(&shown, &output)
                        .unwrap_or_else(|| panic!("{page} shows\n{shown}but\n{script}printed\n{output}"));
                }
                Step::Write { file, text } => drop(self.world.write(file, text)),
                Step::Edit { file, diff } => self.edit(&file, &diff),
            }
        }
        self.world
    }

    /// Returns all that it printed. A `cd` holds for what follows.
    fn run(&mut self, script: &str) -> String {
        let folder_file = self.world.base().join("folder");
        let mut output = String::new();
        for line in script.lines() {
            let code = line.split_once("# exits ").map_or(0, |(_, code)| code[..1].parse().unwrap());
            let real = |word| self.ids.iter().find(|(shown, _)| shown == word).map_or(word, |(_, id)| id.as_str());
            let line = line.split(' ').map(real).collect::<Vec<_>>().join(" ");
            let mut shell = self.world.command("timeout");
            shell.args([
                "180",
                "bash",
                "-o",
                "pipefail",
                "-ec",
                &format!("exec 2>&1; trap 'pwd >\"$0\"' EXIT\n{line}"),
            ]);
            let ran = Ran::from(shell.arg(&folder_file).output().unwrap());
            println!("$ {line}\n{}", ran.out);
            output += &ran.exits(code).out;
            self.world.dir = fs::read_to_string(&folder_file).unwrap().trim_end().into();
        }
        output
    }

    fn edit(&self, file: &str, diff: &str) {
        let without = |sign: char| -> String {
            let lines = diff.lines().filter(|line| !line.starts_with(sign));
            lines.flat_map(|line| [line.get(1..).unwrap_or_default(), "\n"]).collect()
        };
        let (text, old) = (self.world.read(file), without('+'));
        assert_eq!(text.matches(&old).count(), 1, "this must fit {file} in one place:\n{diff}\n{text}");
        self.world.write(file, text.replace(&old, &without('-')));
    }
}

#[track_caller]
fn assert_lines_option_is_committed(world: &World) {
    assert_eq!(world.in_checkout("git diff HEAD; echo one two | python3 wordcount.py --lines"), "1");
}

#[test]
fn every_block_of_every_guide_is_run_or_marked() {
    let guides = files_under(&Path::new(ROOT).join("docs/guides"));
    assert_eq!(guides, PAGES[1..].iter().map(|page| Path::new(ROOT).join(page)).collect::<Vec<_>>());
    for page in PAGES {
        assert!(steps_of(page).iter().any(|step| matches!(step, Step::Run(_))), "{page} runs nothing");
    }
    assert!(steps("Type:\n\n```console\nensemble plan\n```\n").is_err());
    assert_eq!(steps("<!-- not run: slow -->\n```sh\na\n```\n\n```sh\nb\n```\n"), Ok(vec![Step::Run("b\n".into())]));
}

#[test]
fn shown_output_may_differ_only_in_times_ids_and_what_it_leaves_out() {
    let output = "first\n3 landed in 12s at 0a1b\nlast line\n";
    for shown in ["3 landed in 4m2s at 9f9f", "first\nlast ..."] {
        assert!(compare(shown, output).is_some(), "{shown}");
    }
    for shown in ["2 landed in 12s at 0a1b", "3 failed ...", "last", "last line\nfirst"] {
        assert!(compare(shown, output).is_none(), "{shown}");
    }
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn the_readme_lands_a_change() {
    let reader = Reader::new();
    reader.world.in_checkout(
        "cp -R examples/wordcount ~/your-project; cd ~/your-project; git init -q; git add .; git commit -qm first",
    );
    let world = reader.follow(PAGES[0]);
    assert_lines_option_is_committed(&world);
    assert_eq!(world.panes(), []);
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_first_team_lands_both_workers_parts() {
    let world = Reader::new().follow(PAGES[1]);
    assert_lines_option_is_committed(&world);
    assert!(world.read("README.md").contains("`--lines`"));
    assert_eq!(world.panes(), []);
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_backlog_lands_overnight() {
    let world = Reader::new().follow(PAGES[2]);
    assert_lines_option_is_committed(&world);
    assert_eq!(world.landed_on("main"), ["lines", "usage"]);
    assert_eq!(world.feed().iter().filter(|message| message["from"] == "critic").count(), 2);
    assert_eq!(world.panes(), []);
}

#[test]
#[ignore = "needs the lab: scripts/test --real"]
fn a_team_is_changed_by_a_pull_request() {
    let world = Reader::new().follow(PAGES[3]);
    assert_eq!(world.in_checkout("git status --porcelain; git branch --show-current"), "main");
    assert_eq!(world.ok("plan --against main~1 --json").json()["widens"][0]["key"], "allow");
    assert_eq!(world.panes(), []);
}
