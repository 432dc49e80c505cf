//! Finds and signals the processes of launches.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::base::error::Result;
use crate::machine::calls::{ListProcesses, SCREEN_LIFE, SignalProcesses};
use crate::machine::context::TeamContext;
use crate::machine::hosts::HostCall;
use crate::model::process::Family;
use crate::model::stop::StopSignal;
use crate::model::team::Team;
use crate::sys::process::{self, ProcessIdExt, family};

impl HostCall for ListProcesses {
    const NAME: &'static str = "processes";
    type Reply = Vec<Family>;

    fn run(mut self, _: &mut TeamContext, _: &Team) -> Result<Vec<Family>> {
        // Whoever runs this may sit in one of the panes, and must finish the job.
        process::ignore_hangups();
        family::list_members(&mut self.families, self.server).map(|()| self.families)
    }
}

impl HostCall for SignalProcesses {
    const NAME: &'static str = "signal";
    const ACTS_WITHIN: Option<Duration> = Some(SCREEN_LIFE);
    type Reply = Vec<Family>;

    fn run(mut self, ctx: &mut TeamContext, _: &Team) -> Result<Vec<Family>> {
        for id in &self.withdrawn {
            for file in [ctx.dir.order(id), ctx.dir.tools_listed(id), ctx.dir.ready_line(id)] {
                let _ = std::fs::remove_file(file);
            }
            let _ = std::fs::remove_dir_all(ctx.dir.opened_panes(id));
            super::launch_folders::mark_stopped(&ctx.dir, id);
        }
        for root in self.continued.iter().filter(|root| root.is_alive()) {
            // The program may be behind a wrapper. Its commands, in sessions of their own, stay as they are.
            let near = process::nearest_first(root.pid).filter_map(process::inspect);
            near.filter(|process| process.session == root.pid).for_each(|process| process.id.signal(Signal::SIGCONT));
        }
        for signal in [StopSignal::Term, StopSignal::Kill] {
            let mut families: Vec<Family> =
                self.families.iter().filter(|(_, own)| *own == signal).map(|(family, _)| family.clone()).collect();
            family::signal(&mut families, signal, self.server)?;
            for ((family, _), signalled) in self.families.iter_mut().filter(|(_, own)| *own == signal).zip(families) {
                *family = signalled;
            }
        }
        Ok(self.families.into_iter().map(|(family, _)| family).collect())
    }
}
