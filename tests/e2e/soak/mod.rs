//! 50 scripted agents and a backlog that refills, for `SOAK_SECONDS`. `scripts/stress soak` runs it.

mod sample;

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::backlog::{TARGET, THEN};
use crate::support::http::Receiver;
use crate::support::repository::repository;
use crate::support::{World, counted_kind, setting};
use sample::{MEASURES, Sample};

const SAMPLES: u32 = 60;
/// How many rows its table has. The second is compared with the last, since the first has the start.
const WINDOWS: usize = 6;
const TALKERS: u32 = 20;
/// One task in ten fails its first attempt, and one worker in fifty crashes.
const CASES: &str = "t*3:1) ensemble done --fail 'Not yet';;
    t*[05]7:1) kill -9 $PPID;;
    t*) echo $task >notes.$((${task#t} % 100)); ensemble done \"Did $task\";;";

/// The command lists the 30 newest tasks, as a tracker lists what is open. There is a new one every `pace` seconds.
fn team(webhook: &str, pace: u64) -> World {
    let world = repository(&format!(
        "[defaults]\nkind = 'claude'\nstop_timeout = '500ms'\n\
         [agents.worker]\ncount = 26\nworktree = true\n{THEN}\n[agents.critic]\ncount = 4\nworktree = true\n{THEN}\n\
         [agents.talker]\nkind = 'bot'\ncount = {TALKERS}\n\
         [queue]\nworkers = 'worker'\nreviewer = 'critic'\ncommand = 'sh $HOME/list.sh'\nevery = '{pace}s'\n\
         [merge]\ncheck = 'test -e shared'\n[[webhooks]]\nurl = '{webhook}'\n[budget]\ntokens = 1_000_000_000\nper = '5m'\n{}",
        counted_kind()
    ));
    world.work_like(CASES);
    let list = format!(
        r#"now=$(date +%s); test -e $HOME/began || echo $now >$HOME/began
           last=$(((now - $(cat $HOME/began)) / {pace}))
           seq $((last > 29 ? last - 29 : 0)) $last | sed 's/.*/{{"id": "t&", "title": "Do t&"}}/'"#
    );
    world.write(world.home.join("list.sh"), list);
    world
}

fn median(samples: &[Sample], measure: usize) -> f64 {
    let mut values: Vec<f64> = samples.iter().map(|sample| sample[measure]).collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// A line for each measure that has grown beyond its bound.
fn growth(early: &[Sample], late: &[Sample]) -> Vec<String> {
    let grown = MEASURES.iter().enumerate().filter_map(|(index, measure)| {
        let (then, now) = (median(early, index), median(late, index));
        let most = measure.bound.most(then, median(late, 0) - median(early, 0));
        (now > most).then(|| format!("{} went from {then:.1} to {now:.1}, and may be {most:.1}", measure.name))
    });
    grown.collect()
}

#[test]
fn a_leak_is_told_from_a_peak() {
    let descriptors = MEASURES.iter().position(|measure| measure.name == "descriptors").unwrap();
    let window = |counts: [f64; 3]| {
        counts.map(|count| std::array::from_fn(|index| if index == descriptors { count } else { 0.0 }))
    };
    assert_eq!(growth(&window([9.0; 3]), &window([9.0, 90.0, 9.0])), [""; 0]);
    assert_eq!(growth(&window([9.0; 3]), &window([20.0, 21.0, 22.0])).len(), 1);
}

#[test]
#[ignore = "takes an hour: scripts/stress soak"]
fn memory_descriptors_processes_passes_and_files_stay_flat() {
    let (seconds, pace) = (setting("SOAK_SECONDS", 3600), setting("SOAK_PACE", 3));
    let receiver = Receiver::start(|_| Some("204 No Content"));
    let world = team(&receiver.url, pace);
    world.ok("apply --timeout 10m");
    let supervisor = world.ok("status --json").json()["supervisor"]["pid"].as_i64().unwrap();
    let (mut sampler, started) = (sample::Sampler::new(&world, supervisor), Instant::now());
    let mut samples = Vec::new();
    println!("{:>7}{}", "seconds", MEASURES.map(|measure| format!("  {}", measure.name)).concat());
    for number in 1..=SAMPLES {
        world.ok(&format!("send talker-{} note-{number} --timeout 2m", number % TALKERS + 1));
        std::thread::sleep((Duration::from_secs(seconds) * number / SAMPLES).saturating_sub(started.elapsed()));
        samples.push(sampler.take());
        if let Some(window) = samples.chunks_exact(SAMPLES as usize / WINDOWS).last()
            && samples.len().is_multiple_of(window.len())
        {
            let cell = |index: usize| format!("  {:>1$.1}", median(window, index), MEASURES[index].name.len());
            println!("{:>7}{}", started.elapsed().as_secs(), (0..MEASURES.len()).map(cell).collect::<String>());
        }
    }
    let (landed, listed) = (world.landed_on(TARGET), started.elapsed().as_secs() / pace);
    let failed: Vec<Value> = world.tasks().into_iter().filter(|task| task["state"] == "failed").collect();
    println!("{} of {listed} tasks have landed, and {} events were posted", landed.len(), receiver.posts().len());
    print!("{}", world.shell(&world.state(), "cd teams/app; du -sk * | sort -rn | head; echo"));
    assert!(landed.len() as u64 + 30 >= listed && failed.is_empty(), "the work has not kept up: {failed:?}");
    assert_eq!(landed.iter().collect::<std::collections::BTreeSet<_>>().len(), landed.len(), "a task landed twice");
    let windows: Vec<&[Sample]> = samples.chunks(SAMPLES as usize / WINDOWS).collect();
    assert_eq!(growth(windows[1], windows[WINDOWS - 1]), [""; 0]);
    world.ok("down --force");
    assert_eq!(world.panes(), []);
}
