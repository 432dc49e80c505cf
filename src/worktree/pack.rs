//! Commits on their way between this machine and a host, as git's packs.

use std::fs::File;
use std::path::Path;

use super::target::Repository;
use super::{files, repository_of};
use crate::base::error::{Context, Error, Result};
use crate::model::team::host::RECEIVED_REFS;
use crate::model::team::spec::{Spec, locate};
use crate::store::TeamDir;

/// How many of its newest tips a repository names, so that what it has is not sent again.
const MAX_TIPS: &str = "--count=200";

impl Repository {
    /// On a host: the clone that holds the agent's `cwd`, or without a `cwd` one of the team's own, made if need be.
    pub fn on_host(dir: &TeamDir, spec: &Spec, home: &Path) -> Result<Repository> {
        if !spec.cwd.is_empty() {
            let folder = locate(&spec.cwd, home, home);
            let missing = format!("its `cwd`, {}, is in no git repository", folder.display());
            let (top, _) = repository_of(&folder)
                .ok_or_else(|| Error::failed(format!("{missing}; without `cwd`, the host is sent one")))?;
            return Ok(Repository::at(top, Default::default()));
        }
        let own = Repository::of_team(dir);
        let _lock = dir.lock_worktrees()?;
        if !own.exists() {
            std::fs::create_dir_all(&own.top).context(|| format!("make {}", own.top.display()))?;
            own.git().call("init --quiet").run()?;
        }
        Ok(own)
    }

    fn of_team(dir: &TeamDir) -> Repository {
        Repository::at(dir.own_repository(), Default::default())
    }

    fn exists(&self) -> bool {
        self.top.join(".git/objects").is_dir()
    }

    /// `None` if it has that commit with all its history. Else the commits that a pack for it can build on.
    pub fn lacks(&self, commit: &str) -> Result<Option<Vec<String>>> {
        let git = self.git();
        if git.call("rev-list --quiet --objects").args([commit, "--not", "--all"]).output()?.status.success() {
            return Ok(None);
        }
        git.call("for-each-ref --sort=-committerdate --format=%(objectname)").arg(MAX_TIPS).lines().map(Some)
    }

    /// Writes a pack of `commit`, without what the `known` commits reach. Any that this repository lacks is ignored.
    pub fn pack(&self, commit: &str, known: &[String], to: &File) -> Result<()> {
        let git = self.git();
        let rows = git.call("cat-file --batch-check=%(objectname)").input(known, b'\n').lines()?;
        let known = rows.iter().filter(|row| !row.contains(' ')).map(|id| format!("^{id}"));
        let call = git.call("pack-objects --quiet --revs --stdout").input(known.chain([commit.to_owned()]), b'\n');
        call.run_with_files(None, Some(to))
    }

    /// Takes in a pack. git checks every object of it, and that none is missing.
    pub fn unpack(&self, pack: &File, commit: &str) -> Result<()> {
        self.git().call("index-pack --stdin").run_with_files(Some(pack), None)?;
        self.git().call("rev-list --quiet --objects").args([commit, "--not", "--all"]).run()
    }

    pub fn set_ref(&self, name: &str, commit: &str) -> Result<()> {
        self.git().call("-c core.filesRefLockTimeout=2000 update-ref").args([name, commit]).run()
    }

    /// On a host: whether the team's folder has work that exists nowhere else.
    pub fn has_work_in(dir: &TeamDir) -> Result<bool> {
        let own = Repository::of_team(dir);
        let refs = || own.git().call("for-each-ref --count=1 refs/heads refs/stash refs/ensemble/saved").text();
        // A task that has gone to another worker may have left a branch with nothing but what the host was sent.
        let sent = format!("--glob={RECEIVED_REFS}/*");
        let own_commits = || own.git().call("rev-list --max-count=1 --all --reflog --not").arg(&sent).text();
        Ok(!files::entries(&dir.saved())?.is_empty()
            || super::find::has_any_folder(dir)?
            || (own.exists() && !refs()?.is_empty() && !own_commits()?.is_empty()))
    }
}
