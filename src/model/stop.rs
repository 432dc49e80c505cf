//! The stopping of one launch's processes. It is stored, so that no pass waits for it and any pass can go on with it.

use serde::{Deserialize, Serialize};

use super::process::ProcessId;
use crate::base::time::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stop {
    stage: StopStage,
    pub purpose: StopPurpose,
    /// When it entered its stage.
    pub since: Time,
    /// The processes that were last found. Once the root has ended, nothing else may tie them to the launch.
    pub members: Vec<ProcessId>,
    /// Whether the stage's signal has been sent to them.
    pub is_signalled: bool,
    /// When that was first sent, which a slow call or a cut link may have delayed. The stage's time limit counts from it.
    pub signalled_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StopStage {
    /// The polite exit has been pasted. Enter follows if the input box holds it and nothing else.
    ExitPasted,
    /// The agent is given its `stop_timeout` to exit.
    ExitEntered,
    /// Its processes are given `stop_timeout` to act on TERM.
    Terminating,
    Killing,
    /// No process is left, so its pane can be closed or used again.
    Over,
    /// Some process outlived KILL. Only a command tries again.
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StopPurpose {
    /// A launch follows, and counts as a restart.
    Restart,
    /// A launch follows that completes an earlier one.
    Relaunch,
    /// The agent stays in the team, with no pane.
    Close,
    /// The agent leaves the team.
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum StopSignal {
    Term,
    Kill,
}

impl Stop {
    pub fn begin(purpose: StopPurpose, members: Vec<ProcessId>, is_polite: bool, now: Time) -> Stop {
        let stage = match is_polite {
            _ if members.is_empty() => StopStage::Over,
            true => StopStage::ExitPasted,
            false => StopStage::Terminating,
        };
        Stop { stage, purpose, since: now, members, is_signalled: false, signalled_at: None }
    }

    /// A finished stop whose details are unknown.
    pub fn past(members: Vec<ProcessId>) -> Stop {
        Stop::restore(StopStage::Over, StopPurpose::Relaunch, Time(0), members, true, None)
    }

    pub fn restore(
        stage: StopStage,
        purpose: StopPurpose,
        since: Time,
        members: Vec<ProcessId>,
        is_signalled: bool,
        signalled_at: Option<Time>,
    ) -> Stop {
        Stop { stage, purpose, since, members, is_signalled, signalled_at }
    }

    pub fn stage(&self) -> StopStage {
        self.stage
    }

    pub fn is_under_way(&self) -> bool {
        !matches!(self.stage, StopStage::Over | StopStage::Failed)
    }

    /// The signal that belongs to its stage.
    pub fn signal(&self) -> Option<StopSignal> {
        match self.stage {
            StopStage::Terminating => Some(StopSignal::Term),
            StopStage::Killing => Some(StopSignal::Kill),
            _ => None,
        }
    }

    /// Takes in the processes that a scan has found, as not yet signalled. With none, the stop is over.
    pub fn found(&mut self, members: Vec<ProcessId>) {
        if members.is_empty() {
            self.stage = StopStage::Over;
        }
        (self.members, self.is_signalled) = (members, false);
    }

    pub fn press_enter(&mut self, now: Time) {
        self.enter(StopStage::ExitEntered, now);
    }

    /// Goes on to the stage of that signal. Its time limit is not renewed by sending the same signal again.
    pub fn escalate(&mut self, signal: StopSignal, now: Time) {
        if self.signal() != Some(signal) {
            self.enter(if signal == StopSignal::Term { StopStage::Terminating } else { StopStage::Killing }, now);
        }
    }

    pub fn signalled(&mut self, members: Vec<ProcessId>, now: Time) {
        self.found(members);
        self.is_signalled = true;
        self.signalled_at.get_or_insert(now);
    }

    pub fn fail(&mut self, now: Time) {
        self.enter(StopStage::Failed, now);
    }

    fn enter(&mut self, stage: StopStage, now: Time) {
        (self.stage, self.since, self.is_signalled, self.signalled_at) = (stage, now, false, None);
    }
}
