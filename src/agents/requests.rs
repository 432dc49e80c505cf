//! What a program's hook was told of each dialog that it opens. Each request is a private file in the launch's folder,
//! since it holds a whole command or diff. It is removed when its turn ends.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::files::{entries, read_json, write_atomically, write_private};
use crate::base::names::PaneId;
use crate::base::time::Time;
use crate::model::dialog::request::{Asks, Request};

const MAX_KEPT: usize = 16;
/// Of a larger request, only what the screen shows is known.
const MAX_BYTES: usize = 4 << 20;
const APPROVAL_CHECK: Duration = Duration::from_millis(25);

/// Who asks. A teammate has a pane of its own, and a subagent an id.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Asker {
    pub pane: Option<PaneId>,
    pub subagent: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    asker: Asker,
    request: Request,
}

/// The requests of one launch.
pub struct Requests(PathBuf);

impl Requests {
    pub fn beside(journal: &Path) -> Requests {
        Requests(journal.with_file_name("requests"))
    }

    fn file(&self, id: &str) -> PathBuf {
        self.0.join(format!("{id}.json"))
    }

    /// Newest first.
    fn all(&self) -> impl Iterator<Item = Stored> {
        let files = entries(&self.0).into_iter().filter(|file| file.extension().is_some_and(|own| own == "json"));
        files.filter_map(|file| read_json(&file))
    }

    /// Stores a request, and returns its id. With `is_awaited`, the hook waits for its approval.
    pub fn add(&self, asker: Asker, asks: Asks, is_awaited: bool) -> io::Result<String> {
        let at = Time::now();
        let id = format!("{}-{}", at.0, std::process::id());
        let mut stored = Stored { asker, request: Request { id: id.clone(), at, asks, is_awaited } };
        let mut text = serde_json::to_string(&stored)?;
        // An empty request still tells its dialog from the one before.
        if text.len() > MAX_BYTES {
            stored.request.asks = Asks::Tool { name: String::new(), input: String::new() };
            text = serde_json::to_string(&stored)?;
        }
        write_atomically(&self.file(&id), &text)?;
        for old in entries(&self.0).iter().skip(MAX_KEPT) {
            let _ = std::fs::remove_file(old);
        }
        Ok(id)
    }

    /// Removes the requests of this asker, whose dialogs have closed.
    pub fn close(&self, asker: &Asker) {
        self.close_if(|own| own == asker);
    }

    /// Removes all the requests from that pane, its subagents' too.
    pub fn close_pane(&self, pane: Option<PaneId>) {
        self.close_if(|own| own.pane == pane);
    }

    fn close_if(&self, has_closed: impl Fn(&Asker) -> bool) {
        for stored in self.all().filter(|stored| has_closed(&stored.asker)) {
            let _ = std::fs::remove_file(self.file(&stored.request.id));
        }
    }

    /// Those of the program in that pane, newest first.
    pub fn read(&self, pane: PaneId) -> Vec<Request> {
        let own = self.all().filter(|stored| stored.asker.pane.is_none_or(|own| own == pane));
        own.map(|Stored { request, .. }| Request { at: Time::of_milliseconds(request.at.0.unsigned_abs()), ..request })
            .collect()
    }

    fn approval(&self, id: &str) -> PathBuf {
        self.0.join(format!("{id}.approved"))
    }

    pub fn approve(&self, id: &str) -> io::Result<()> {
        write_private(&self.approval(id), "")
    }

    /// Waits for `approve`. Returns false if the request is closed first, as by an answer in the pane.
    pub fn await_approval(&self, id: &str) -> bool {
        while self.file(id).exists() {
            if std::fs::remove_file(self.approval(id)).is_ok() {
                return true;
            }
            std::thread::sleep(APPROVAL_CHECK);
        }
        false
    }
}
