//! Copies of the store. They go through the socket, since the daemon's user may not be able to
//! write where the client wants them.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::daemon::clients::Caller;
use crate::daemon::server::Server;
use crate::daemon::start::Restored;
use crate::job::Bytes;
use crate::problem::{Code, Problem};
use crate::protocol::{self, Chunk, Done, Download, Imported, Upload};
use crate::store::{Db, Entry, Import, Location, StoreError};
use crate::text::count;

const CHUNK: u64 = 1 << 20;

impl Server {
    /// With no offset, `make` writes a new file for this connection. Each request reads a piece of it.
    pub(super) fn download(
        &mut self,
        caller: Caller,
        request: &Download,
        make: fn(&Location) -> Result<File, StoreError>,
    ) -> Result<(), Problem> {
        let offset = request.offset.unwrap_or(0);
        let made = self
            .clients
            .connection(caller.client)
            .and_then(|connection| connection.download.take())
            .filter(|_| offset > 0);
        if offset > 0 && made.is_none() {
            return Err(Problem::invalid("offset", "this connection has no copy under way; start with offset 0"));
        }
        let location = Location { folder: self.options.state_dir.clone(), postgres: self.config.postgres.clone() };
        let read = move || {
            let file = made.map_or_else(|| make(&location).map(Arc::new), Ok)?;
            let size = file.metadata()?.len();
            let mut data = vec![0; size.saturating_sub(offset).min(CHUNK) as usize];
            file.read_exact_at(&mut data, offset.min(size))?;
            Ok::<_, StoreError>((
                Some(file).filter(|_| offset.saturating_add(CHUNK) < size),
                Chunk { data: Bytes(data), size },
            ))
        };
        self.clients.hold(caller);
        // The copy is made on another connection to the database, which sees only what is committed.
        self.ask(
            |_| Ok(()),
            move |server, ()| {
                let read =
                    || read().map_err(|error| Problem::new(Code::Internal, format!("cannot copy the store: {error}")));
                server.offload(read, move |server, read| {
                    if let (Ok((file, _)), Some(connection)) = (&read, server.clients.connection(caller.client)) {
                        connection.download = file.clone();
                    }
                    server.answer(caller, read.map(|(_, chunk)| chunk));
                });
            },
        );
        Ok(())
    }

    /// Gathers the pieces in a file with no name, and checks the whole once the last has come.
    pub(super) fn upload(
        &mut self,
        caller: Caller,
        Upload { offset, data, done, renumber }: Upload,
    ) -> Result<(), Problem> {
        let renumber = renumber.unwrap_or(false);
        self.check_import(renumber, 0)?;
        let begun = self
            .clients
            .connection(caller.client)
            .and_then(|connection| connection.upload.take())
            .filter(|_| offset > 0);
        if offset > 0 && begun.is_none() {
            let message =
                "this connection has no import under way, or its node has lost touch with the leader; start anew";
            return Err(Problem::invalid("offset", message));
        }
        let folder = self.options.state_dir.clone();
        let home = self.leader.as_ref().and_then(|leader| leader.home_of(caller.client)).map(str::to_owned);
        let write = move || {
            let cannot =
                |error| Problem::new(Code::Internal, format!("cannot keep the export in the state folder: {error}"));
            let file = begun.map_or_else(|| tempfile::tempfile_in(folder).map(Arc::new), Ok).map_err(cannot)?;
            if file.metadata().map_err(cannot)?.len() != offset {
                return Err(Problem::invalid(
                    "offset",
                    "offset must be the number of bytes that this connection has sent so far",
                ));
            }
            file.write_all_at(&data.0, offset).map_err(cannot)?;
            Ok((done.filter(|done| *done).map(|_| Import::check(Arc::clone(&file))).transpose()?, file))
        };
        self.clients.hold(caller);
        self.offload(write, move |server, written| match written {
            Ok((Some(mut import), _)) => {
                import.home = home;
                server.alone(move |server| server.import(caller, import, renumber));
            }
            Ok((None, file)) => {
                server
                    .clients
                    .connection(caller.client)
                    .into_iter()
                    .for_each(|connection| connection.upload = Some(Arc::clone(&file)));
                server.answer(caller, Ok(Done {}));
            }
            Err(problem) => server.answer(caller, Err::<Done, _>(problem)),
        });
        Ok(())
    }

    fn check_import(&self, renumber: bool, jobs: u64) -> Result<(), Problem> {
        self.space.check()?;
        let (last_id, limit) = (self.scheduler.last_id(), self.config.bounds.jobs);
        if last_id.0 > 0 && !renumber {
            let fix = "import into a new state folder, or give --renumber to add these jobs under new ids";
            Err(Problem::new(Code::WrongState, format!("this store has already used the ids up to {last_id}; {fix}")))
        } else if self.scheduler.unfinished() + self.given_up + jobs > limit {
            Err(Problem::new(
                Code::Limit,
                format!(
                    "the daemon is limited to {limit} jobs that are unfinished, failed or expired; raise limits.jobs"
                ),
            ))
        } else {
            Ok(())
        }
    }

    /// The scheduler stands still while the store takes the jobs, and is then read anew.
    fn import(&mut self, caller: Caller, import: Import, renumber: bool) {
        if let Err(problem) = self.check_import(renumber, import.held) {
            self.answer(caller, Err::<Done, _>(problem));
            return self.end_errand();
        }
        let imported = Imported { count: import.jobs, offset: self.scheduler.last_id().0 };
        let (config, anchor, now) = (self.config.clone(), self.scheduler.anchor(), self.clock.now());
        let entry = self.ledger.slip(caller).map(|slip| (slip, Entry::replied(&protocol::encode(&Ok(&imported)))));
        self.stand_still();
        let store = move |db: &mut Db| {
            if let Some(id) = db.rival(&import)? {
                let cause = "is running, and so was a job of the export with the same order key";
                let message = format!("job {id} {cause}; import once its attempt has ended");
                return Ok((Restored::read(db, &config, anchor, now)?, Err(Problem::new(Code::WrongState, message))));
            }
            let config = config.remembering(import.definitions());
            db.configure(&config)?;
            db.import(&import, now)?;
            entry.into_iter().for_each(|(slip, entry)| db.enter(slip, entry.into()));
            Ok((Restored::read(db, &config, anchor, now)?, Ok(config)))
        };
        self.ask(store, move |server, (restored, config)| {
            let reply = config.map(|config| {
                log::info!("imported {}", count(imported.count, "job"));
                server.config = config;
                imported
            });
            server.go_on_with(restored);
            server.reply(caller, reply);
            server.end_errand();
        });
    }
}
