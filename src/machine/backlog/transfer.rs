//! Carries commits to and from a host, as a pack in pieces over the link that the host already has.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::fs::FileExt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::base::error::{Context, Error, Result};
use crate::base::names::{AgentName, Token};
use crate::machine::context::TeamContext;
use crate::machine::hosts::{self, HostCall};
use crate::model::team::Team;
use crate::model::team::host::received_ref;
use crate::store::write_private;
use crate::worktree::target::Repository;

const PIECE_BYTES: u64 = 2 << 20;

#[derive(Serialize, Deserialize)]
pub struct Transfer {
    agent: AgentName,
    /// It names the pack's file on the host.
    id: Token,
    commit: String,
    step: Step,
}

/// Each can be repeated.
#[derive(Serialize, Deserialize)]
enum Step {
    /// The first step of `send`: asks whether the host lacks the commit.
    Offer,
    Write {
        offset: u64,
        piece: String,
    },
    Unpack,
    /// The first step of `fetch`: has the host make a pack, without what `known` reaches.
    Pack {
        known: String,
    },
    Read {
        offset: u64,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// It lacks the commit, and has these.
    Lacks(Vec<String>),
    /// A part of the pack, in base64. After the last one comes `Done`.
    Piece(String),
}

/// Checks a commit's id that a host has sent, since it becomes an argument of git here.
pub fn commit_id(text: String) -> Result<String> {
    let is_id = [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_id { Ok(text) } else { Err(Error::failed("the host has answered with something that is no commit")) }
}

/// Gives the agent's host the commit, unless it has that.
pub fn send(ctx: &mut TeamContext, team: &Team, from: &Repository, agent: &AgentName, commit: &str) -> Result<()> {
    let mut ask = step_sender(ctx, team, agent, commit)?;
    let Reply::Lacks(known) = ask(Step::Offer)? else { return Ok(()) };
    let mut pack = tempfile::tempfile().context(|| "make a temporary file".into())?;
    from.pack(commit, &known.into_iter().map(commit_id).collect::<Result<Vec<_>>>()?, &pack)?;
    pack.rewind().context(|| "read a pack".into())?;
    for offset in (0..).step_by(PIECE_BYTES as usize) {
        let Some(piece) = next_piece(&pack)? else { break };
        ask(Step::Write { offset, piece })?;
    }
    ask(Step::Unpack).map(drop)
}

/// Brings the commit from the agent's host, without what `known` reaches.
pub fn fetch(
    ctx: &mut TeamContext,
    team: &Team,
    to: &Repository,
    agent: &AgentName,
    commit: &str,
    known: &str,
) -> Result<()> {
    if to.lacks(commit)?.is_none() {
        return Ok(());
    }
    let mut ask = step_sender(ctx, team, agent, commit)?;
    ask(Step::Pack { known: known.to_owned() })?;
    let (mut pack, mut offset) = (tempfile::tempfile().context(|| "make a temporary file".into())?, 0);
    while let Reply::Piece(piece) = ask(Step::Read { offset })? {
        let bytes = STANDARD.decode(piece).context(|| "read a pack".into())?;
        pack.write_all(&bytes).context(|| "keep a pack".into())?;
        offset += bytes.len() as u64;
    }
    to.unpack(&pack, commit)
}

fn step_sender(
    ctx: &mut TeamContext,
    team: &Team,
    agent: &AgentName,
    commit: &str,
) -> Result<impl FnMut(Step) -> Result<Reply>> {
    let (id, location) = (Token::random(ctx.dir.disk)?, team.location_of(agent));
    Ok(move |step| {
        hosts::ask(
            ctx,
            team,
            &location,
            Transfer { agent: agent.clone(), id: id.clone(), commit: commit.to_owned(), step },
        )
    })
}

fn next_piece(pack: &File) -> Result<Option<String>> {
    let mut bytes = Vec::new();
    pack.take(PIECE_BYTES).read_to_end(&mut bytes).context(|| "read a pack".into())?;
    Ok((!bytes.is_empty()).then(|| STANDARD.encode(bytes)))
}

impl HostCall for Transfer {
    const NAME: &'static str = "transfer";
    type Reply = Reply;

    fn run(self, ctx: &mut TeamContext, team: &Team) -> Result<Reply> {
        let spec = &team.agents.get(&self.agent).ok_or_else(|| Error::failed("it is not in the team"))?.spec;
        let repository = Repository::on_host(&ctx.dir, spec, team.folder())?;
        let path = ctx.dir.transit().join(format!("{}.pack", self.id));
        let open = || File::options().read(true).write(true).open(&path).context(|| format!("open {}", path.display()));
        let received = || repository.set_ref(&received_ref(&team.name), &self.commit).map(|()| Reply::Done);
        match self.step {
            Step::Offer => match repository.lacks(&self.commit)? {
                Some(known) => write_private(&path, b"").map(|()| Reply::Lacks(known)),
                None => received(),
            },
            Step::Write { offset, piece } => {
                let bytes = STANDARD.decode(piece).context(|| "read a pack".into())?;
                open()?.write_all_at(&bytes, offset).context(|| "keep a pack".into()).map(|()| Reply::Done)
            }
            Step::Unpack => {
                let unpacked = repository.unpack(&open()?, &self.commit);
                let _ = std::fs::remove_file(&path);
                unpacked.and_then(|()| received())
            }
            Step::Pack { known } => {
                write_private(&path, b"")?;
                repository.pack(&self.commit, &[known, received_ref(&team.name)], &open()?).map(|()| Reply::Done)
            }
            Step::Read { offset } => {
                let mut pack = open()?;
                pack.seek(std::io::SeekFrom::Start(offset)).context(|| "read a pack".into())?;
                let piece = next_piece(&pack)?;
                if piece.is_none() {
                    let _ = std::fs::remove_file(&path);
                }
                Ok(piece.map_or(Reply::Done, Reply::Piece))
            }
        }
    }
}
