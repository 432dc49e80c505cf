//! Makes salvaged rows agree with each other, so that what is missing leads to no restart and no repeated prompt.

use rusqlite::{Connection, params};

use super::records::{histories, newest_generation, write_phase_progress};
use super::salvage::Losses;
use super::to_json;
use crate::base::names::Token;
use crate::base::time::Time;
use crate::model::delivery::{Delivery, Progress, Stage, brief_hash};
use crate::model::message::MessageId;
use crate::model::phase_progress::PhaseProgress;
use crate::model::team::Team;
use crate::store::stored::StoredProgress;

/// The newest messages may be among the lost, and readers remember how far they have read. So this many ids are skipped.
const SKIPPED_IDS: MessageId = 1000;

/// `newest` is the last team that was stored, if that is known from elsewhere. Returns the id for the next message.
pub fn reconcile(db: &Connection, losses: &Losses, newest: Option<&Team>, now: Time) -> rusqlite::Result<MessageId> {
    // An earlier generation must not pass for the newest.
    if losses.contains("generations") {
        db.execute("DELETE FROM generations", [])?;
        if let Some(team) = newest {
            // A process that has the ledger open tells a new generation by its number.
            db.execute("INSERT INTO generations VALUES (?1, ?1, ?2)", params![now.0, to_json(team)])?;
        }
    }
    let next_message = last_known_message(db)? + if losses.contains("messages") { SKIPPED_IDS } else { 1 };
    if losses.contains("messages") {
        db.execute_batch(
            "DELETE FROM inbox WHERE message NOT IN (SELECT id FROM messages);
             UPDATE voices SET done = NULL WHERE done NOT IN (SELECT id FROM messages)",
        )?;
    }
    // Only its record tells whether an agent has had a new task since its `done`.
    if losses.contains("agents") {
        db.execute("UPDATE voices SET done = NULL WHERE agent NOT IN (SELECT name FROM agents)", [])?;
    }
    let team = newest_generation(db, None)?.map(|generation| generation.team);
    if losses.contains("deliveries") {
        replace_lost_briefs(db, team.as_deref(), now)?;
    }
    let Some(team) = team else { return Ok(next_message) };
    // That a phase's prompt was sent is known from the agent's record, or else from the message's key.
    let has_lost_prompts = losses.contains("messages") && (losses.contains("agents") || losses.contains("deliveries"));
    if !team.phases.is_empty() && (losses.contains("course") || has_lost_prompts) {
        // Each entry into a phase has added a message, so no prompt's key has a higher serial.
        let lost = PhaseProgress::lost(u32::try_from(next_message).unwrap_or_default());
        write_phase_progress(db, &lost)?;
    }
    Ok(next_message)
}

/// The highest id of a message that any row has.
fn last_known_message(db: &Connection) -> rusqlite::Result<MessageId> {
    let sql = "SELECT coalesce(max(id), 0) FROM (
        SELECT id FROM messages UNION ALL SELECT message FROM inbox UNION ALL SELECT done FROM voices)";
    let voided = histories(db)?.values().map(|history| history.record.voided).max().unwrap_or(0);
    db.query_row(sql, [], |row| row.get(0)).map(|last: MessageId| last.max(voided))
}

/// An agent that has a record and no brief would be sent its brief again. With no team, any agent may have had one.
fn replace_lost_briefs(db: &Connection, team: Option<&Team>, now: Time) -> rusqlite::Result<()> {
    for (name, history) in histories(db)? {
        let (record, brief) = (&history.record, team.and_then(|team| team.agents.get(&name)?.brief.as_ref()));
        if history.brief().is_some() || (team.is_some() && brief.is_none()) {
            continue;
        }
        if !record.is_stopped() && !record.is_retired() {
            // With no record, both are read from its pane's mark.
            db.execute("DELETE FROM agents WHERE name = ?", [&*name])?;
            db.execute("UPDATE voices SET done = NULL WHERE agent = ? AND done <= ?", params![&*name, record.voided])?;
        } else if let Some(brief) = brief
            && record.conversation.as_ref().is_some_and(|conversation| conversation.begun)
        {
            // It has no pane, so nothing tells which brief its conversation has had.
            let token = Token::of_parts(&[name.as_bytes(), &now.0.to_be_bytes()]);
            let progress = Progress { brief: brief_hash(brief), ..Progress::default() };
            let delivery = Delivery::restore(token, brief.clone(), Stage::Uncertain, progress);
            db.execute(
                "INSERT OR IGNORE INTO deliveries (token, time, agent, live, progress, text) VALUES (?, ?, ?, 1, ?, ?)",
                params![&*delivery.token, now.0, &*name, to_json(&StoredProgress::from(&delivery)), brief],
            )?;
        }
    }
    Ok(())
}
