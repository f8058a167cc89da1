//! The engine's work that may block, each on a thread of its own.
//!
//! Copies of the store go through the socket, since the daemon's user may not be able to write where the
//! client wants them. Meanwhile each is in a file with no name.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use foldhash::HashMap;

use super::forecast;
use crate::engine::{Background, BackgroundDone, ClientId, ReplyTo, StoreCopy};
use crate::job::Bytes;
use crate::problem::{Code, Problem};
use crate::protocol::{Chunk, Done, Line, Upload};
use crate::store::{Db, Import, Location, StoreError};
use crate::wake::{Inbox, Waker};

const CHUNK: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Direction {
    Down,
    Up,
}

/// What was done, and the file that the client's next request goes on with.
type Finished = (BackgroundDone, Option<(Direction, Arc<File>)>);

pub struct BackgroundWork {
    location: Arc<Location>,
    files: HashMap<(ClientId, Direction), Arc<File>>,
    finished: Inbox<(ReplyTo, Finished)>,
}

impl BackgroundWork {
    pub fn new(location: Location, waker: &Waker) -> Self {
        Self { location: Arc::new(location), files: HashMap::default(), finished: waker.inbox() }
    }

    pub fn start(&mut self, to: ReplyTo, work: Background) {
        let file = match &work {
            Background::Download { offset, .. } => {
                self.files.remove(&(to.client, Direction::Down)).filter(|_| *offset > 0)
            }
            Background::Upload(upload) => self.files.remove(&(to.client, Direction::Up)).filter(|_| upload.offset > 0),
            _ => None,
        };
        let location = Arc::clone(&self.location);
        let is_for_submit = matches!(work, Background::LoadScripts { .. });
        let refusal = move |problem| {
            let done = if is_for_submit {
                BackgroundDone::ScriptsLoaded(Err((0, problem)))
            } else {
                BackgroundDone::Reply(Line::refusal(problem))
            };
            (to, (done, None))
        };
        self.finished.sender().spawn(
            move || run(work, file, &location).map_or_else(refusal, |finished| (to, finished)),
            move |cause| refusal(Problem::new(Code::Internal, cause)),
        );
    }

    pub fn take_done(&mut self) -> Vec<(ReplyTo, BackgroundDone)> {
        let mut all = Vec::new();
        for (to, (done, file)) in self.finished.take() {
            self.files.extend(file.map(|(direction, file)| ((to.client, direction), file)));
            all.push((to, done));
        }
        all
    }

    pub fn forget(&mut self, client: ClientId) {
        self.files.remove(&(client, Direction::Down));
        self.files.remove(&(client, Direction::Up));
    }
}

fn run(work: Background, file: Option<Arc<File>>, location: &Location) -> Result<Finished, Problem> {
    let forecast = match work {
        Background::Policies(rules) => forecast::policies(&rules)?,
        Background::Schedules(rules, now) => forecast::schedules(&rules, now),
        Background::Tries { job, profile, rules, now } => forecast::tries(&job, profile.as_deref(), &rules, now),
        Background::LoadScripts { catalog, names } => {
            let loaded = names.iter().try_for_each(|(i, name)| catalog.load(name).map_err(|problem| (*i, problem)));
            return Ok((BackgroundDone::ScriptsLoaded(loaded), None));
        }
        Background::Download { offset: 1.., .. } if file.is_none() => {
            return Err(Problem::invalid("offset", "this connection has no copy under way; start with offset 0"));
        }
        Background::Download { copy, offset } => {
            let cannot = |error| Problem::new(Code::Internal, format!("cannot copy the store: {error}"));
            return download(copy, offset, file, location).map_err(cannot);
        }
        Background::Upload(piece) => return upload(&piece, file, location),
    };
    Ok((BackgroundDone::Reply(Line::reply(&forecast)), None))
}

fn download(
    copy: StoreCopy,
    offset: u64,
    made: Option<Arc<File>>,
    location: &Location,
) -> Result<Finished, StoreError> {
    let file = match (made, copy) {
        (Some(file), _) => file,
        (None, StoreCopy::Backup) => Arc::new(Db::snapshot(location)?),
        (None, StoreCopy::Export) => Arc::new(Db::export(location)?),
    };
    let size = file.metadata()?.len();
    let mut data = vec![0; size.saturating_sub(offset).min(CHUNK) as usize];
    file.read_exact_at(&mut data, offset.min(size))?;
    let rest = (offset.saturating_add(CHUNK) < size).then_some((Direction::Down, file));
    Ok((BackgroundDone::Reply(Line::reply(&Chunk { data: Bytes(data), size })), rest))
}

/// Gathers the pieces, and checks the whole once the last has come.
fn upload(piece: &Upload, begun: Option<Arc<File>>, location: &Location) -> Result<Finished, Problem> {
    let cannot = |error| Problem::new(Code::Internal, format!("cannot keep the export in the state folder: {error}"));
    let file = match begun {
        Some(file) => file,
        None if piece.offset == 0 => Arc::new(tempfile::tempfile_in(&location.folder).map_err(cannot)?),
        None => {
            let message =
                "this connection has no import under way, or its node has lost touch with the leader; start anew";
            return Err(Problem::invalid("offset", message));
        }
    };
    if file.metadata().map_err(cannot)?.len() != piece.offset {
        let message = "offset must be the number of bytes that this connection has sent so far";
        return Err(Problem::invalid("offset", message));
    }
    file.write_all_at(&piece.data.0, piece.offset).map_err(cannot)?;
    if piece.done != Some(true) {
        return Ok((BackgroundDone::Reply(Line::reply(&Done {})), Some((Direction::Up, file))));
    }
    let import = Box::new(Import::check(file)?);
    Ok((BackgroundDone::Uploaded { import, renumber: piece.renumber.unwrap_or(false) }, None))
}
