//! Files are written in worktrees while `merge`, `sync`, `discard` and `down` are killed. None is lost.

use super::Team;
use super::rig::{Rig, apply, scripted};

const NAME: &str = "trees";
const AGENTS: [&str; 2] = ["one", "two"];

#[derive(Default)]
pub struct Worktrees {
    written: usize,
    /// The files of this storm, by their names.
    unchecked: Vec<String>,
    /// Those that nothing but a merge has been asked to take from their tree, each with its agent.
    to_land: Vec<(&'static str, String)>,
}

impl Worktrees {
    /// The file is left committed, untracked or ignored. Its content is its name.
    fn write(&mut self, rig: &mut Rig, agent: &'static str) {
        let (file, how) = (format!("work-{}", self.written), rig.random.u8(..3));
        let script = match how {
            0 => format!("echo {file} >{file}; git add {file} && git commit -qm {file} || true"),
            1 => format!("echo {file} >{file}"),
            _ => format!("mkdir -p out; echo {file} >out/{file}"),
        };
        let tree = rig.world.state().join("teams/trees/worktrees").join(agent);
        if tree.join(".git").exists() {
            rig.world.shell(&tree, &script);
            self.written += 1;
            self.to_land.extend((how < 2).then(|| (agent, file.clone())));
            self.unchecked.push(file);
        }
    }

    fn say_done(rig: &Rig, agent: &str) {
        let mut done = rig.world.command(&rig.world.ensemble);
        done.arg("done").envs([("ENSEMBLE_TEAM", NAME), ("ENSEMBLE_AGENT", agent)]).output().unwrap();
    }
}

impl Team for Worktrees {
    fn name(&self) -> &'static str {
        NAME
    }

    fn manifest(&self, _: &Rig) -> String {
        scripted("bot", "always") + "worktree = true\n[agents.one]\n[agents.two]\n[merge]\ncheck = 'test -e shared'\n"
    }

    fn work(&mut self, rig: &mut Rig) {
        let agent = AGENTS[rig.random.usize(..2)];
        self.write(rig, agent);
        Worktrees::say_done(rig, agent);
        let verb = ["merge", "merge", "merge", "sync", "discard", "down"][rig.random.usize(..6)];
        let line = if verb == "down" { format!("down {NAME}") } else { format!("{verb} {agent} --team {NAME}") };
        // As the docs advise, a command that was killed is run again.
        if rig.cut_short(&line).is_none() {
            let again = rig.world.run(&line);
            eprintln!("again, exit {}: {}{}", again.code, again.out, again.err);
        }
        match verb {
            "discard" => self.to_land.retain(|(owner, _)| *owner != agent),
            "down" => _ = rig.world.ok(&apply(NAME, "--resume")),
            _ => {}
        }
    }

    fn check(&mut self, rig: &mut Rig) {
        AGENTS.iter().for_each(|agent| Worktrees::say_done(rig, agent));
        rig.world.ok(&format!("merge --team {NAME}"));
        assert_eq!(rig.world.in_checkout("git status --porcelain"), "");
        for (_, file) in self.to_land.drain(..) {
            assert_eq!(rig.world.read(&file), format!("{file}\n"), "it has not landed");
        }
        let found = rig.world.in_checkout(
            "find ../state/teams/trees -path '*/out/work-*' -exec cat {} +
             git rev-list --objects main --glob=refs/ensemble/saved/trees | cut -s -d ' ' -f 2",
        );
        self.unchecked.retain(|file| !found.lines().any(|line| line == file));
        assert_eq!(self.unchecked, [""; 0], "these are lost");
    }
}
