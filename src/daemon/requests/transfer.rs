//! Copies of the store. They go through the socket, since the daemon's user may not be able to
//! write where the client wants them.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::daemon::clients::Caller;
use crate::daemon::server::Server;
use crate::job::Bytes;
use crate::problem::{Code, Problem};
use crate::protocol::{Chunk, Download};
use crate::store::{Db, StoreError};

const CHUNK: u64 = 1 << 20;

impl Server {
    pub(super) fn backup(&mut self, caller: Caller, request: &Download) -> Result<(), Problem> {
        self.download(caller, request, Db::snapshot)
    }

    /// With no offset, `make` writes a new file for this connection. Each request reads a piece of it.
    fn download(
        &mut self,
        caller: Caller,
        request: &Download,
        make: fn(&std::path::Path) -> Result<File, StoreError>,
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
        let folder = self.options.state_dir.clone();
        let read = move || {
            let file = made.map_or_else(|| make(&folder).map(Arc::new), Ok)?;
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
}
