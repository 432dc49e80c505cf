//! What the soak measures, and how far each measure may grow. It reads `/proc`, in a lab that holds nothing else.

use std::fs;
use std::path::Path;
use std::time::Instant;

use crate::support::World;
use crate::support::backlog::TARGET;

pub enum Bound {
    /// A share of the early value, and this much besides.
    Flat(f64, f64),
    /// It grows with the work done, and by no more than this.
    ForEachTask(f64),
    Below(f64),
}

pub struct Measure {
    pub name: &'static str,
    pub bound: Bound,
}

/// The first is the work done. Memory is resident and private. `pass ms` is the processor time of a `status`, which
/// observes and plans as the supervisor does, and `cpu %` that of the supervisor with the programs that it runs.
pub const MEASURES: [Measure; 14] = [
    Measure { name: "landed", bound: Bound::Below(f64::INFINITY) },
    Measure { name: "supervisor MB", bound: Bound::Flat(0.25, 1.0) },
    Measure { name: "descriptors", bound: Bound::Flat(0.0, 8.0) },
    Measure { name: "threads", bound: Bound::Flat(0.0, 4.0) },
    Measure { name: "cpu %", bound: Bound::Flat(0.3, 1.0) },
    Measure { name: "pass ms", bound: Bound::Flat(0.3, 2.0) },
    // tmux 3.3a never frees the commands of an `if-shell`, by which every key is typed.
    Measure { name: "tmux MB", bound: Bound::ForEachTask(0.035) },
    Measure { name: "tmux descriptors", bound: Bound::Flat(0.0, 8.0) },
    Measure { name: "processes", bound: Bound::Flat(0.0, 15.0) },
    // A worker stays on the branch of its last task.
    Measure { name: "refs", bound: Bound::Flat(0.0, 26.0) },
    Measure { name: "log kB", bound: Bound::Below(70.0) },
    Measure { name: "ledger kB", bound: Bound::ForEachTask(12.0) },
    Measure { name: "records kB", bound: Bound::Below(900.0) },
    Measure { name: "other files", bound: Bound::Flat(0.25, 50.0) },
];

pub type Sample = [f64; MEASURES.len()];

impl Bound {
    /// `tasks` have landed since the `early` value.
    pub fn most(&self, early: f64, tasks: f64) -> f64 {
        match *self {
            Bound::Flat(share, slack) => early * (1.0 + share) + slack,
            Bound::ForEachTask(each) => early + each * tasks,
            Bound::Below(limit) => limit,
        }
    }
}

pub struct Sampler<'a> {
    world: &'a World,
    supervisor: i64,
    server: i64,
    /// When the last sample was taken, and the supervisor's processor time then.
    last: (Instant, f64),
}

fn read(pid: i64, file: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_else(|error| panic!("process {pid} has ended: {error}"))
}

fn status(pid: i64, field: &str) -> f64 {
    let status = read(pid, "status");
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    value.unwrap().parse().unwrap()
}

fn descriptors(pid: i64) -> f64 {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as f64
}

/// In hundredths of a second, with that of its children.
fn processor_time(pid: i64) -> f64 {
    let stat = read(pid, "stat");
    stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(4).map(|ticks| ticks.parse::<f64>().unwrap()).sum()
}

/// The processor time of this process's children that have ended.
fn children_ms() -> f64 {
    // SAFETY: all zeros is a valid `rusage`, and `getrusage` only writes to it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime].iter().map(|time| time.tv_sec as f64 * 1e3 + time.tv_usec as f64 / 1e3).sum()
}

fn kilobytes(file: &Path) -> f64 {
    file.metadata().map_or(0.0, |metadata| metadata.len() as f64 / 1000.0)
}

impl Sampler<'_> {
    pub fn new(world: &World, supervisor: i64) -> Sampler<'_> {
        let server = world.tmux("display-message -p '#{pid}'").parse().unwrap();
        Sampler { world, supervisor, server, last: (Instant::now(), processor_time(supervisor)) }
    }

    pub fn take(&mut self) -> Sample {
        let Sampler { world, supervisor, server, .. } = *self;
        let before = children_ms();
        world.ok("status");
        let pass = children_ms() - before;
        let (then, used) = std::mem::replace(&mut self.last, (Instant::now(), processor_time(supervisor)));
        let processes = fs::read_dir("/proc").unwrap().flatten().filter(|entry| entry.path().join("cmdline").exists());
        let team = world.state().join("teams/app");
        // The rest of the folder has the agents' own files, and the ledger's write-ahead log, which SQLite bounds.
        let others = ["launches", "transit", "output", "saved"]
            .iter()
            .flat_map(|folder| walkdir::WalkDir::new(team.join(folder)));
        let at_top = team.read_dir().unwrap().flatten().map(|entry| entry.path());
        let records = at_top.filter(|file| file.extension().is_some_and(|extension| extension == "json"));
        [
            world.in_checkout(&format!("git rev-list --count main..{TARGET} || echo 0")).parse().unwrap(),
            status(supervisor, "RssAnon:") / 1000.0,
            descriptors(supervisor),
            status(supervisor, "Threads:"),
            (self.last.1 - used) / then.elapsed().as_secs_f64(),
            pass,
            status(server, "RssAnon:") / 1000.0,
            descriptors(server),
            processes.count() as f64,
            world.in_checkout("git for-each-ref").lines().count() as f64,
            kilobytes(&team.join("supervisor.log")),
            kilobytes(&team.join("ledger.db")),
            records.map(|file| kilobytes(&file)).sum(),
            others.count() as f64,
        ]
    }
}
