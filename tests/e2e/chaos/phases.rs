//! A review loop that never ends. Each `done` moves it one phase on, and each phase's prompt is sent once.

use serde_json::json;

use super::Team;
use super::rig::{Rig, scripted};

const NAME: &str = "phases";
/// Each phase's name and agent, and how that ends it.
const PHASES: [(&str, &str, &str); 2] = [("build", "writer", "done"), ("review", "critic", "failed")];

#[derive(Default)]
pub struct Phases {
    /// How many phases have ended. Each prompt has the `done` that began it, which has this number.
    turn: usize,
}

fn turn_of(prompt: &str) -> Option<usize> {
    let results = prompt.trim_end().strip_prefix("after <")?.strip_suffix('>')?;
    Some(results.rsplit_once("turn-").map_or(0, |(_, number)| number.parse().unwrap()))
}

impl Phases {
    fn turns_of(rig: &Rig, agent: &str) -> Vec<usize> {
        rig.prompts(NAME, agent).iter().filter_map(|prompt| turn_of(prompt)).collect()
    }

    /// What the feed says of the current phase's prompt.
    fn delivery(&self, rig: &Rig) -> Option<String> {
        let mut prompts = rig.feed(NAME).into_iter().filter(|message| message["kind"] == "phase");
        let prompt = prompts.rfind(|message| turn_of(message["text"].as_str().unwrap()) == Some(self.turn))?;
        prompt["delivery"].as_str().map(str::to_owned)
    }
}

impl Team for Phases {
    fn name(&self) -> &'static str {
        NAME
    }

    fn manifest(&self, rig: &Rig) -> String {
        format!(
            "{}[agents.writer]\n[agents.critic]\n\
             [[phases]]\nname = 'build'\nagents = 'writer'\nprompt = 'after <{{{{ results }}}}>'\ncheck = 'test -e shared'\n\
             [[phases]]\nname = 'review'\nagents = 'critic'\nprompt = 'after <{{{{ results }}}}>'\non_fail = 'build'\n\
             max_rounds = 1000000\n{}",
            scripted("bot", "always"),
            rig.webhooks.table()
        )
    }

    fn work(&mut self, rig: &mut Rig) {
        let (_, agent, outcome) = PHASES[self.turn % 2];
        if !matches!(self.delivery(rig).as_deref(), Some("confirmed" | "uncertain")) {
            return;
        }
        let result = format!("turn-{}", self.turn + 1);
        let line = format!("done {result}{}", if outcome == "failed" { " --fail" } else { "" });
        let mut done = rig.world.command(&rig.world.ensemble);
        done.args(line.split(' ')).envs([("ENSEMBLE_TEAM", NAME), ("ENSEMBLE_AGENT", agent)]);
        let code = rig.kill_soon(done.stdout(std::process::Stdio::null()).spawn().unwrap(), &line);
        if rig.feed(NAME).iter().any(|message| message["text"] == *result) {
            rig.webhooks.expected.push(json!({"team": NAME, "event": outcome, "result": result}));
            self.turn += 1;
            let (phase, round) = (PHASES[self.turn % 2].0, self.turn / 2 + 1);
            let entered = json!({"team": NAME, "event": "phase", "phase": phase, "round": round, "state": "running"});
            rig.webhooks.expected.push(entered);
        } else {
            assert_ne!(code, Some(0), "{result} is lost");
        }
    }

    fn check(&mut self, rig: &mut Rig) {
        let (phase, agent, _) = PHASES[self.turn % 2];
        rig.wait_until(&format!("{agent} alone runs, with the prompt of turn {}", self.turn), |rig| {
            let agents = rig.list(NAME, "status", "agents");
            agents.iter().all(|own| own["pane"].is_string() == (own["name"] == agent))
                && matches!(self.delivery(rig).as_deref(), Some("confirmed" | "uncertain"))
        });
        let now = rig.ask(NAME, "phase");
        assert_eq!(json!([now["phase"], now["round"], now["state"]]), json!([phase, self.turn / 2 + 1, "running"]));
        if self.delivery(rig).as_deref() == Some("confirmed") {
            assert_eq!(Phases::turns_of(rig, agent).last(), Some(&self.turn));
        }
        for (index, (_, agent, _)) in PHASES.into_iter().enumerate() {
            let turns = Phases::turns_of(rig, agent);
            assert!(
                turns.is_sorted_by(|a, b| a < b) && turns.iter().all(|turn| turn % 2 == index),
                "{agent}: {turns:?}"
            );
        }
    }

    fn excuses(&self, detail: &str) -> bool {
        // A phase's prompt is no brief, and cannot be sent again.
        detail.starts_with("uncertain")
    }
}
