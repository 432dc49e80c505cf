//! How a call reaches a simulated computer, and how that can go wrong.

use std::rc::Rc;
use std::time::Duration;

use ensemble::base::error::{Class, Error, Exit, Result};
use ensemble::base::names::Location;
use ensemble::model::fencing::FencingToken;

use crate::tasks::{sleep, step};
use crate::world::{FAR, Fault, HERE, World, trace, with};

/// How long a cut link takes to fail.
const SILENCE: i64 = 6000;

pub fn computer_of(location: &Location) -> usize {
    if location.is_some() { FAR } else { HERE }
}

fn failure(computer: usize) -> Error {
    match computer {
        HERE => Error::failed("tmux did not answer"),
        _ => Error::failed("host far: the link broke").of(Class::Unreachable).with_exit(Exit::Unproven),
    }
}

/// Fails if the link is cut: slowly the first time, and then at once.
pub fn reach_host() -> Result<()> {
    let (is_cut, is_known) = with(|world| {
        let is_cut = world.cut_since.is_some();
        (is_cut, std::mem::replace(&mut world.task().knows_of_cut, is_cut))
    });
    if is_cut && !is_known {
        with(|world| {
            if Some(world.task().woke_at) > world.cut_since && world.task().may_know_host {
                world.check_unlocked("waits for a dead host");
            }
        });
        sleep(SILENCE);
    }
    if is_cut { Err(failure(FAR)) } else { Ok(()) }
}

/// Gives way to other tasks, and returns the fault that the call meets, once any hang is over.
fn begin(computer: usize, name: &str) -> Result<Fault> {
    step();
    if computer == FAR {
        reach_host()?;
    }
    let fault = with(World::fault);
    if fault != Fault::None {
        with(|world| trace!(world, "fault in {name} on computer {computer}: {fault:?}"));
    }
    if let Fault::Hangs(milliseconds) = fault {
        with(|world| world.task().hangs += 1);
        sleep(milliseconds);
    }
    Ok(fault)
}

/// A call that needs no fencing token.
pub fn call<T>(computer: usize, name: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    match begin(computer, name)? {
        Fault::Fails => Err(failure(computer)),
        Fault::LosesReply => work().and(Err(failure(computer))),
        Fault::None | Fault::Hangs(_) => work(),
    }
}

/// A call that changes the host. One whose link broke may still arrive, late.
pub fn act_on_host<T>(
    name: &'static str,
    token: FencingToken,
    limit: Duration,
    work: impl Fn(&mut World) -> Result<T> + 'static,
) -> Result<(T, FencingToken)> {
    let fenced = Rc::new(move |world: &mut World| {
        token.check(FencingToken { acts: world.computers[FAR].acts, at: world.time() }, limit)?;
        world.computers[FAR].acts += 1;
        Ok((work(world)?, FencingToken { acts: world.computers[FAR].acts, at: token.at }))
    });
    match begin(FAR, name)? {
        Fault::Fails => with(|world| {
            let delay = world.delay(8000);
            world.after(delay, move |world| {
                let is_done = fenced(world).is_ok();
                trace!(world, "the late {name} reaches the host, which carries it out: {is_done}");
            });
            Err(failure(FAR))
        }),
        Fault::LosesReply => with(|world| fenced(world)).and(Err(failure(FAR))),
        Fault::None | Fault::Hangs(_) => with(|world| fenced(world)),
    }
}
