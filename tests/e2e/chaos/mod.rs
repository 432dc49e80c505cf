//! Seven teams on two machines, beside foreign panes, under storms of random faults. Each team has one feature at work.
//!
//! `CHAOS_FAULTS` and `CHAOS_SEED` choose a longer or another run, and `CHAOS_TEAMS` some of the teams. A seed does not
//! fix the timing, so it makes a failure likely again, and not certain.

mod budget;
mod dialogs;
mod edits;
mod faults;
mod leftovers;
mod mail;
mod phases;
mod rig;
mod tasks;
mod webhooks;
mod worktrees;

use std::time::Instant;

use crate::support::{Ran, setting};
use rig::Rig;

/// The faults between two checks.
const STORM: u64 = 50;

trait Team {
    fn name(&self) -> &'static str;

    fn manifest(&self, rig: &Rig) -> String;

    /// Gives it work, mostly by a command that is killed on the way.
    fn work(&mut self, rig: &mut Rig);

    /// The storm is over, and it has had one `apply`. Waits for its work to end, and checks that.
    fn check(&mut self, rig: &mut Rig);

    /// Whether that `apply` may leave an agent unproven for this reason.
    fn excuses(&self, _detail: &str) -> bool {
        false
    }
}

fn teams() -> Vec<Box<dyn Team>> {
    let mut teams: Vec<Box<dyn Team>> = vec![
        Box::new(edits::Edits::new("near", "")),
        Box::new(edits::Edits::new("split", "far")),
        Box::<dialogs::Dialogs>::default(),
        Box::<phases::Phases>::default(),
        Box::<worktrees::Worktrees>::default(),
        Box::<tasks::Tasks>::default(),
        Box::<budget::Budget>::default(),
    ];
    if let Ok(names) = std::env::var("CHAOS_TEAMS") {
        teams.retain(|team| names.split(',').any(|name| name == team.name()));
        assert!(!teams.is_empty(), "CHAOS_TEAMS names no team: {names}");
    }
    teams
}

fn storm(rig: &mut Rig, teams: &mut [Box<dyn Team>], until: u64) {
    teams.iter_mut().for_each(|team| team.work(rig));
    while rig.faults() < until {
        // Faults that follow each other closely in one team meet what the first has left.
        let team = &mut teams[rig.random.usize(..teams.len())];
        for _ in 0..rig.random.u8(1..4) {
            team.work(rig);
            faults::strike(rig, team.name());
        }
    }
}

fn settle(rig: &mut Rig, teams: &mut [Box<dyn Team>]) {
    faults::end(rig);
    let applies: Vec<_> = teams.iter().map(|team| rig.world.spawn(&rig::apply(team.name(), "--json"))).collect();
    for (team, apply) in teams.iter_mut().zip(applies) {
        let (name, applied) = (team.name(), Ran::from(apply.wait_with_output().unwrap()));
        assert!([0, 3].contains(&applied.code), "{name}: {applied:#?}");
        let result = applied.json();
        let unproven = result["agents"].as_array().unwrap().iter().filter(|agent| agent["result"] != "proven");
        for agent in unproven {
            let (agent, detail) = (agent["name"].as_str().unwrap(), agent["detail"].as_str().unwrap());
            if team.excuses(detail) {
                continue;
            }
            // A brief whose agent was killed before the evidence is rightly uncertain.
            assert!(detail.starts_with("uncertain"), "{name}: {result:#}");
            rig.world.ok(&format!("redeliver {agent} --team {name}"));
        }
    }
    for team in teams.iter_mut() {
        let name = team.name();
        team.check(rig);
        assert_eq!(rig.world.ok(&format!("plan {name}.toml --name {name} --json")).actions(), [""; 0], "{name}");
    }
    webhooks::check(rig);
    leftovers::check(rig);
    rig.hit.clear();
}

#[test]
fn after_each_storm_one_apply_converges_and_nothing_is_touched_lost_doubled_or_left() {
    let (faults, seed, started) = (setting("CHAOS_FAULTS", 50), setting("CHAOS_SEED", 1), Instant::now());
    let mut teams = teams();
    let mut rig = Rig::new(seed, teams.iter().map(|team| team.name()).collect());
    teams.iter().for_each(|team| rig.write_manifest(team.as_ref()));
    leftovers::add_foreign_pane(&mut rig, "new-session -s mine");
    settle(&mut rig, &mut teams);
    while rig.faults() < faults {
        let until = faults.min(rig.faults() + STORM);
        storm(&mut rig, &mut teams, until);
        settle(&mut rig, &mut teams);
        println!("seed {seed}: {} faults passed in {} s", rig.faults(), started.elapsed().as_secs());
    }
    leftovers::check_down(&mut rig);
    webhooks::check_down(&rig);
    rig.tally.iter().for_each(|(fault, count)| println!("{count:6}  {fault}"));
}
