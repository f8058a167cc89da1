//! The one thread on which the daemon makes all of its calls.

use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::Call;
use super::recorder::{ReplyRecorder, cut_off};
use crate::job::Report;
use crate::worker::{CannotStart, Done, OnDone, Setup, panicked};

type Inbox = UnboundedSender<Box<(Call, Arc<Setup>)>>;

pub struct CallThread {
    /// The thread starts with the first call, and ends when this is dropped.
    inbox: Option<Inbox>,
    on_done: OnDone,
}

impl CallThread {
    pub fn new(on_done: OnDone) -> Self {
        Self { inbox: None, on_done }
    }

    /// Queues a call. The channel needs no bound, since the scheduler grants no more than `workers.http`.
    pub fn send(&mut self, call: Call, setup: Arc<Setup>) -> Result<(), CannotStart> {
        let inbox = match self.inbox.take() {
            Some(inbox) => inbox,
            None => spawn(Arc::clone(&self.on_done))?,
        };
        inbox.send(Box::new((call, setup))).map_err(|_| CannotStart("the thread for calls has ended".to_owned()))?;
        self.inbox = Some(inbox);
        Ok(())
    }
}

pub fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_io().enable_time().build()
}

fn spawn(on_done: OnDone) -> io::Result<Inbox> {
    let runtime = runtime()?;
    let (inbox, mut calls): (Inbox, _) = unbounded_channel();
    let serve = async move {
        while let Some(work) = calls.recv().await {
            let on_done = Arc::clone(&on_done);
            tokio::spawn(async move {
                let (call, setup) = &*work;
                let result = AssertUnwindSafe(carry_out(call, setup)).catch_unwind().await;
                on_done(Done {
                    start: call.start,
                    result: result.unwrap_or_else(|_| Ok(cut_off(&setup.host.logs, &call.start, panicked()))),
                });
            });
        }
    };
    std::thread::Builder::new().name("http".to_owned()).spawn(move || runtime.block_on(serve))?;
    Ok(inbox)
}

async fn carry_out(call: &Call, setup: &Setup) -> Result<Report, CannotStart> {
    let mut recorder = ReplyRecorder::new(&setup.host.logs, &call.start, setup.http_client.max_reply);
    let report = setup.http_client.call(call, &mut recorder).await?;
    Ok(recorder.finish(report))
}
