//! The stored forms of `team.json` and of a team's progress through its phases.

use std::collections::BTreeMap;

use super::stored;
use crate::base::names::{AgentName, HostName, TeamId, TeamName};
use crate::base::os_text::StoredPath;
use crate::base::time::Time;
use crate::model::message::MessageId;
use crate::model::phase_progress::{PhaseProgress, PhaseState, Rejection};
use crate::model::ports::Ports;
use crate::model::process::ProcessId;
use crate::model::team::Overrides;
use crate::model::team::layout::Size;
use crate::model::team_info::{HostInfo, LastSession, TeamInfo, TeamState};

stored! {
    StoredTeamInfo for TeamInfo {
        id: TeamId,
        name: TeamName,
        manifest: StoredPath,
        socket: StoredPath,
        server: Option<ProcessId>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        last_session: Option<LastSession>,
        size: Size,
        overrides: Overrides,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        last_overrides: Option<Overrides>,
        #[serde(default, skip_serializing_if = "Ports::is_empty")]
        ports: Ports,
        #[serde(default = "Time::now")]
        began: Time,
        #[serde(default)]
        is_run: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        started_by: Option<TeamId>,
        #[serde(default)]
        hosts: BTreeMap<HostName, HostInfo>,
    } with {
        format: u32,
        up: bool,
        closing: bool,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        awaits_hosts: bool,
    }
}

impl StoredTeamInfo {
    pub const FORMAT: u32 = 1;
}

impl From<&TeamInfo> for StoredTeamInfo {
    fn from(info: &TeamInfo) -> StoredTeamInfo {
        StoredTeamInfo {
            format: StoredTeamInfo::FORMAT,
            up: info.is_up(),
            closing: info.is_closing(),
            awaits_hosts: info.state() == TeamState::AwaitingHosts,
            ..StoredTeamInfo::copy_from(info)
        }
    }
}

impl From<StoredTeamInfo> for TeamInfo {
    fn from(stored: StoredTeamInfo) -> TeamInfo {
        let state = match stored {
            StoredTeamInfo { up: false, .. } => TeamState::Down,
            StoredTeamInfo { closing: false, .. } => TeamState::Up,
            StoredTeamInfo { awaits_hosts: true, .. } => TeamState::AwaitingHosts,
            _ => TeamState::Closing,
        };
        let info =
            TeamInfo::new(stored.id.clone(), stored.name.clone(), &stored.manifest, &stored.socket, stored.began);
        stored.copy_into(info.restore(state))
    }
}

stored! {
    #[derive(Default)]
    #[serde(default)]
    StoredPhaseProgress for PhaseProgress {
        life as team_id: String,
        phase: String,
        serial: u32,
        since: Time,
        after_message: MessageId,
        rounds: BTreeMap<String, u32>,
        failures: BTreeMap<String, u32>,
        rejections: BTreeMap<String, Rejection>,
        check_began: Time,
        results: BTreeMap<String, String>,
        previous: Option<String>,
        closing: Vec<AgentName>,
        resumes: bool,
        is_guessed: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        ended_task: Option<String>,
    } with {
        state: StoredPhaseState,
    }
}

#[derive(Default, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredPhaseState {
    #[default]
    Open,
    Checking(u32),
    Halted(String),
    Complete,
}

impl From<&PhaseProgress> for StoredPhaseProgress {
    fn from(progress: &PhaseProgress) -> StoredPhaseProgress {
        let state = match progress.state().clone() {
            PhaseState::Open => StoredPhaseState::Open,
            PhaseState::Checking(starts) => StoredPhaseState::Checking(starts),
            PhaseState::Halted(cause) => StoredPhaseState::Halted(cause),
            PhaseState::Complete => StoredPhaseState::Complete,
        };
        StoredPhaseProgress { state, ..StoredPhaseProgress::copy_from(progress) }
    }
}

impl From<StoredPhaseProgress> for PhaseProgress {
    fn from(mut stored: StoredPhaseProgress) -> PhaseProgress {
        let state = match std::mem::take(&mut stored.state) {
            StoredPhaseState::Open => PhaseState::Open,
            StoredPhaseState::Checking(starts) => PhaseState::Checking(starts),
            StoredPhaseState::Halted(cause) => PhaseState::Halted(cause),
            StoredPhaseState::Complete => PhaseState::Complete,
        };
        stored.copy_into(PhaseProgress::restore(state))
    }
}
