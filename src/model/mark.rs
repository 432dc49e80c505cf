//! Ownership: what ensemble writes on its panes, windows and session.
//!
//! Each mark holds the id of the thing that it is on, because tmux looks an option up in wider scopes too.
//! Marks outlive upgrades: fields may be added at the end, and none may change its meaning.

use serde::{Deserialize, Serialize};

use super::dialog::keyed::Keyed;
use super::team::layout::Size;
use super::window_layout::Frame;
use crate::base::names::{AgentName, LaunchId, PaneId, SessionId, TeamId, TeamName, Token, WindowId, WindowName};
use crate::base::os_text::{StoredPath, decode, encode};

pub const PANE: &str = "@ensemble";
pub const WINDOW: &str = "@ensemble_window";
pub const SESSION: &str = "@ensemble_session";
/// A copy of the team's `TeamInfo`, for when the state folder is lost.
pub const TEAM_INFO: &str = "@ensemble_card";
/// The launcher's first argument. The claim follows it.
pub const LAUNCH_COMMAND: &str = "__launch";
/// The same for the launcher in a pane that an agent has opened.
pub const OPENED_PANE_COMMAND: &str = "__pane";

/// What stands for the manifest's path in the `TeamInfo` and marks on a host. The host's name follows.
pub const HOST_PREFIX: &str = "host:";

pub fn is_on_host(manifest: &std::path::Path) -> bool {
    manifest.as_os_str().as_encoded_bytes().starts_with(HOST_PREFIX.as_bytes())
}

/// Whose pane this is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub team: TeamName,
    pub team_id: TeamId,
    pub agent: AgentName,
    pub launch: LaunchId,
}

impl Claim {
    pub fn word(&self) -> String {
        format!("{}:{}:{}:{}", self.team, self.team_id, self.agent, self.launch)
    }

    pub fn parse(word: &str) -> Option<Claim> {
        let mut parts = word.split(':');
        Some(Claim {
            team: TeamName::parse(parts.next()?)?,
            team_id: TeamId::parse(parts.next()?)?,
            agent: AgentName::parse(parts.next()?)?,
            launch: LaunchId::parse(parts.next()?)?,
        })
    }

    /// A pane is claimed from its first moment, before any mark can be set on it. `launcher` is the launcher's first
    /// argument.
    pub fn in_command(command: &str, launcher: &str) -> Option<Claim> {
        // A command of one quoted word is a user's shell line that merely mentions the launcher.
        let is_one_word = command.starts_with('"') && command.ends_with('"') && command.matches('"').count() == 2;
        let (_, rest) = command.split_once(&format!(" {launcher} ")).filter(|_| !is_one_word)?;
        Claim::parse(rest.split(' ').next()?)
    }
}

/// A pane's mark. If the ledger is lost, it has enough to go on with no restart and no second brief.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub claim: Claim,
    pub manifest: StoredPath,
    pub fingerprint: String,
    pub kind: Option<String>,
    pub conversation: Option<String>,
    pub brief: Option<BriefMark>,
    /// The last delivery that was pasted, and how often Enter followed. Set in the same step as the keys.
    pub sent: Option<(Token, u8)>,
    pub keyed: Option<Keyed>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BriefMark {
    pub token: Token,
    pub hash: String,
    pub proven: bool,
}

impl Mark {
    /// The mark as tmux stores it. It includes the pid, so a pane that the user has respawned with another command is
    /// no longer the team's.
    pub fn text(&self, pane: PaneId, pid: i32) -> String {
        let or_dash = |field: Option<String>| field.unwrap_or_else(|| "-".to_owned());
        format!(
            "1 {pane} {pid} {} {} {} {} {} {} {}{}",
            self.claim.word(),
            encode(&*self.manifest),
            self.fingerprint,
            or_dash(self.kind.clone()),
            or_dash(self.conversation.as_ref().map(encode)),
            or_dash(self.brief.as_ref().map(|brief| format!(
                "{}:{}:{}",
                brief.token,
                brief.hash,
                u8::from(brief.proven)
            ))),
            or_dash(self.sent.as_ref().map(|(token, enters)| format!("{token}:{enters}"))),
            self.keyed.as_ref().map(|keyed| format!(" {keyed}")).unwrap_or_default(),
        )
    }

    pub fn parse(text: &str, pane: PaneId, pid: i32) -> Option<Mark> {
        let fields: Vec<&str> = text.split(' ').collect();
        let &["1", own_pane, own_pid, claim, manifest, fingerprint, kind, conversation, brief, sent, ..] = &fields[..]
        else {
            return None;
        };
        if PaneId::parse(own_pane) != Some(pane) || own_pid.parse() != Ok(pid) {
            return None;
        }
        let given = |field: &str| (field != "-").then(|| field.to_owned());
        let brief = match brief.split(':').collect::<Vec<_>>()[..] {
            [token, hash, proven] => {
                Some(BriefMark { token: Token::parse(token)?, hash: hash.to_owned(), proven: proven == "1" })
            }
            _ => None,
        };
        Some(Mark {
            claim: Claim::parse(claim)?,
            manifest: StoredPath(decode(manifest).into()),
            fingerprint: fingerprint.to_owned(),
            kind: given(kind),
            conversation: given(conversation).map(|id| decode(&id).to_string_lossy().into_owned()),
            brief,
            sent: sent.split_once(':').and_then(|(token, enters)| Some((Token::parse(token)?, enters.parse().ok()?))),
            keyed: fields.get(10).and_then(|word| Keyed::parse(word)),
        })
    }
}

/// Which of the team's windows this is, and a hash of the shape that it was last tiled to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Label {
    pub name: WindowName,
    pub stamp: String,
    /// `None` if it has not been tiled, or was by a release that did not note this.
    pub tiled: Option<Tiled>,
}

/// How a window was when it was last tiled. A small terminal can crush a sidebar, and this still has its size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tiled {
    pub size: Size,
    pub frame: Frame,
}

impl Label {
    pub fn text(&self, window: WindowId, team: &TeamId) -> String {
        let tiled = self.tiled.as_ref().map(|Tiled { size, frame }| format!(" {size} {frame}"));
        format!("{window} {team} {} {}{}", self.name, self.stamp, tiled.unwrap_or_default())
    }

    pub fn parse(text: &str, window: WindowId, team: &TeamId) -> Option<Label> {
        let mut fields = text.split(' ');
        if WindowId::parse(fields.next()?) != Some(window) || fields.next()? != &**team {
            return None;
        }
        let (name, stamp) = (WindowName::parse(fields.next()?)?, fields.next().unwrap_or_default().to_owned());
        let mut tiled = || Some(Tiled { size: fields.next()?.parse().ok()?, frame: Frame::parse(fields.next()?)? });
        Some(Label { name, stamp, tiled: tiled() })
    }
}

/// Without the `$`, which some versions of tmux escape on the way out.
pub fn session_mark(session: SessionId, team: &TeamId) -> String {
    format!("{} {team}", session.0)
}

/// Whether some team has marked this session.
pub fn is_session_mark(text: &str, session: SessionId) -> bool {
    text.split_once(' ').is_some_and(|(id, team)| id.parse() == Ok(session.0) && TeamId::parse(team).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = "1 %3 77 web:aa:lead:bb /my%20app/team.toml cc-dd claude ee 01:ff:1 01:2";

    #[test]
    fn a_stored_mark_reads_and_writes_the_same() {
        let mark = Mark::parse(STORED, PaneId(3), 77).unwrap();
        assert_eq!(mark.manifest, StoredPath("/my app/team.toml".into()));
        assert_eq!(mark.text(PaneId(3), 77), STORED);
        assert_eq!(Mark::parse(&format!("{STORED} later fields"), PaneId(3), 77), Some(mark));
    }

    #[test]
    fn a_mark_is_void_on_another_pane_or_process() {
        assert_eq!(Mark::parse(STORED, PaneId(4), 77), None);
        assert_eq!(Mark::parse(STORED, PaneId(3), 78), None);
    }

    #[test]
    fn only_a_launcher_claims_a_pane() {
        assert!(
            Claim::in_command("\"/my bin/ensemble\" __launch web:aa:lead:bb \"/my state\"", LAUNCH_COMMAND).is_some()
        );
        assert!(Claim::in_command("\"watch pgrep -f __launch web:aa:lead:bb x\"", LAUNCH_COMMAND).is_none());
    }
}
