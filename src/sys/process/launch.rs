//! What a launch is made of: the order for the launcher, the variables that identify it, and this program's path.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::SystemTime;

/// `TEAM-ID/LAUNCH-ID`, in every process of a launch that keeps its environment.
pub const LAUNCH_VARIABLE: &str = "ENSEMBLE_LAUNCH";
/// These describe the pane, so the agent gets tmux's values and not those of the `apply`.
pub const PANE_VARIABLES: [&str; 6] =
    ["TMUX", "TMUX_PANE", "TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "COLORTERM"];

/// What the launcher runs: the agent's folder, command line and environment. It is passed in a private file.
#[derive(Debug, PartialEq)]
pub struct Order {
    pub cwd: PathBuf,
    pub argv: Vec<OsString>,
    pub env: BTreeMap<OsString, OsString>,
}

impl Order {
    /// NUL-separated: the format's number, the folder, the number of arguments, those, then keys and values.
    pub fn to_bytes(&self) -> Vec<u8> {
        let count = self.argv.len().to_string();
        let head = [OsStr::new("1"), self.cwd.as_os_str(), OsStr::new(&count)];
        let rest = self.argv.iter().chain(self.env.iter().flat_map(|(key, value)| [key, value]));
        head.into_iter().chain(rest.map(OsString::as_os_str)).map(OsStr::as_bytes).collect::<Vec<_>>().join(&0)
    }

    pub fn set_environment(&self, command: &mut Command) {
        let of_pane = PANE_VARIABLES.into_iter().filter_map(|key| Some((key, std::env::var_os(key)?)));
        command.env_clear().envs(of_pane).envs(&self.env);
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Order> {
        let mut words = bytes.split(|&byte| byte == 0).map(|word| OsStr::from_bytes(word).to_owned());
        let (_, cwd) = (words.next().filter(|format| format == "1")?, words.next()?.into());
        let count = words.next()?.to_str()?.parse().ok()?;
        let argv = words.by_ref().take(count).collect();
        Some(Order { cwd, argv, env: std::iter::from_fn(|| words.next().zip(words.next())).collect() })
    }
}

/// Where this program was when the process started.
struct Origin {
    /// The file itself. A package manager may remove its folder in an upgrade.
    real: PathBuf,
    /// The link by which it was found, which an upgrade points at the new version. Without one, the same as `real`.
    stable: PathBuf,
    file: Option<FileId>,
    started: SystemTime,
}

/// A device and an inode.
type FileId = (u64, u64);

static ORIGIN: LazyLock<Option<Origin>> = LazyLock::new(Origin::find);

impl Origin {
    fn find() -> Option<Origin> {
        let exe = std::env::current_exe().ok()?;
        let real = match exe.as_os_str().as_bytes().strip_suffix(b" (deleted)") {
            // That is how Linux names a program whose file has been removed or replaced.
            Some(path) if !exe.exists() => OsStr::from_bytes(path).into(),
            // macOS gives the path by which it was called, which may be a link.
            _ => exe.canonicalize().unwrap_or_else(|_| past_team_links(exe)),
        };
        let file = file_id(Path::new("/proc/self/exe")).or_else(|| file_id(&real));
        let called = PathBuf::from(std::env::args_os().next().unwrap_or_default());
        let name = called.file_name().unwrap_or(OsStr::new("ensemble")).to_owned();
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        let on_path = std::env::split_paths(&search_path).map(|folder| folder.join(&name));
        let stable = (called.components().count() > 1)
            .then_some(called)
            .into_iter()
            .chain(on_path)
            .filter(|path| file.is_some() && file_id(path) == file)
            .filter_map(|path| std::path::absolute(path).ok().map(past_team_links))
            // A path through `..` or /proc lasts only as long as some other folder or process.
            .filter(|path| !path.starts_with("/proc") && !path.iter().any(|part| part == ".."))
            .find(|path| *path != real);
        Some(Origin { stable: stable.unwrap_or_else(|| real.clone()), real, file, started: SystemTime::now() })
    }

    fn is_at(&self, path: &Path) -> bool {
        self.file.is_some() && file_id(path) == self.file
    }
}

fn file_id(path: &Path) -> Option<FileId> {
    path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// `path`, and each place that its links lead to in turn.
fn hops(path: &Path) -> impl Iterator<Item = PathBuf> {
    const MOST_LINKS: usize = 40;
    let next = |path: &PathBuf| Some(path.parent()?.join(path.read_link().ok()?));
    std::iter::successors(Some(path.to_owned()), next).take(MOST_LINKS)
}

/// Whether `path` is a team's link, `teams/NAME/bin/ensemble`, under whatever name its folder is reached.
fn is_team_link(path: &Path) -> bool {
    let is_team_folder =
        |folder: &Path| folder.ends_with("bin") && folder.ancestors().nth(2).is_some_and(|up| up.ends_with("teams"));
    path.ends_with("ensemble")
        && path.is_symlink()
        && path.parent().is_some_and(|folder| {
            is_team_folder(folder) || folder.canonicalize().is_ok_and(|real| is_team_folder(&real))
        })
}

/// Where `path` leads after the last team's link on its way. Such a link is removed with its team, and one that
/// pointed at this path would point at itself.
fn past_team_links(path: PathBuf) -> PathBuf {
    let last = hops(&path).filter(|hop| is_team_link(hop)).last();
    last.and_then(|link| hops(&link).nth(1)).unwrap_or(path)
}

/// Notes where this program is. It must be called early: after an upgrade, the links no longer lead to it.
pub fn note_origin() {
    LazyLock::force(&ORIGIN);
}

/// A path that runs this very program, for use at once. Where the system has none left, that of its replacement.
pub fn own_path() -> std::io::Result<PathBuf> {
    let Some(origin) = &*ORIGIN else { return std::env::current_exe() };
    let in_proc = PathBuf::from(format!("/proc/{}/exe", std::process::id()));
    let own = [&origin.stable, &origin.real, &in_proc].into_iter().find(|path| origin.is_at(path)).cloned();
    own.or_else(lasting_path).ok_or_else(|| std::io::ErrorKind::NotFound.into())
}

/// The path that is most likely to run some version of ensemble for a long time.
fn lasting_path() -> Option<PathBuf> {
    let origin = ORIGIN.as_ref()?;
    [&origin.stable, &origin.real].into_iter().find(|path| path.exists()).cloned()
}

/// What a team's link should point at, if that is to change. The ensemble that was started last sets it, so one that
/// has run since before an upgrade does not point it back.
pub fn new_link_target(link: &Path) -> Option<PathBuf> {
    let (origin, target) = (ORIGIN.as_ref()?, past_team_links(lasting_path()?));
    if !link.exists() {
        return Some(target);
    }
    let is_set_since = link.symlink_metadata().and_then(|link| link.modified()).is_ok_and(|set| set > origin.started);
    // The link may lead to this same file by a more stable path than this process knows.
    let is_as_good = target == origin.real && file_id(link) == file_id(&target);
    (!is_set_since && !is_as_good).then_some(target)
}

/// The program that has taken this one's place since it started. `team_link` is the team's link to ensemble.
pub fn replacement(team_link: &Path) -> Option<PathBuf> {
    let origin = ORIGIN.as_ref()?;
    match lasting_path() {
        Some(path) => (!origin.is_at(&path)).then_some(path),
        None => (team_link.exists() && !origin.is_at(team_link)).then(|| team_link.to_owned()),
    }
}
