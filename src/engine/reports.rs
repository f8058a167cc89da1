//! `heartbeat`, `finish`, `finish_all` and `release`: what outside workers report of the leases that they hold.

use std::fmt::Write as _;

use super::context::{Context, EventMeta};
use super::messages::ReplyTo;
use super::turns::MAX_LEASES;
use crate::job::{Grant, JobId, MAX_BODY, Mark, Report, check_nesting, check_progress};
use crate::outcome::Outcome;
use crate::problem::{Code, Problem};
use crate::protocol::{Finish, FinishAll, FinishedAll, Happening, Heartbeat, HeartbeatReply, MAX_MESSAGE, Release};
use crate::store::Write;
use crate::text::shorten_middle;
use crate::time::Span;

pub fn check_duration(duration: Option<Span>) -> Result<Option<Span>, Problem> {
    if duration == Some(Span::ZERO) {
        return Err(Problem::invalid("duration", "a lease of no time would be lost at once; give a longer duration"));
    }
    Ok(duration)
}

pub fn lease_text(id: JobId, mark: Mark) -> String {
    // `format!` would grow the text three times.
    let mut text = String::with_capacity(48);
    _ = write!(text, "{id}-{mark}");
    text
}

/// A lease in a queue that the client may not work on is like none at all.
fn live_lease(cx: &Context, to: ReplyTo, lease: &str) -> Result<(JobId, Grant), Problem> {
    let parsed = lease.split_once('-').and_then(|(id, mark)| Some((id.parse().ok()?, mark.parse().ok()?)));
    let may_work = |id| cx.clients.principal(to.client).zip(cx.scheduler.profile(id));
    let parsed = parsed.filter(|(id, _)| may_work(*id).is_some_and(|(who, profile)| who.works(&profile.queue)));
    parsed.and_then(|(id, mark)| Some((id, cx.scheduler.live_lease(id, mark, cx.now)?))).ok_or_else(|| {
        let message = "this lease has run out, was finished already, or never existed; nothing was changed";
        Problem::new(Code::UnknownLease, message)
    })
}

pub fn heartbeat(cx: &mut Context, to: ReplyTo, request: Heartbeat) -> Result<(), Problem> {
    request.progress.as_ref().map_or(Ok(()), check_progress)?;
    let (id, grant) = live_lease(cx, to, &request.lease)?;
    cx.scheduler.heartbeat(id, check_duration(request.duration)?, cx.now);
    if let Some(progress) = request.progress {
        cx.write(Write::Progress(id, progress));
    }
    cx.reply(to, HeartbeatReply { cancelled: grant.cancelled });
    Ok(())
}

pub fn release(cx: &mut Context, to: ReplyTo, request: &Release) -> Result<(), Problem> {
    let (id, _) = live_lease(cx, to, &request.lease)?;
    let has_meta = cx.scheduler.profile(id).is_some_and(|profile| profile.has_meta);
    let meta = if has_meta { EventMeta::Stored(id) } else { EventMeta::Known(None) };
    cx.publish_with(Happening::Released { id, attempt: cx.scheduler.attempts(id) }, None, meta);
    cx.scheduler.withdraw(id, cx.now);
    cx.reply_done(to);
    Ok(())
}

pub fn finish(cx: &mut Context, to: ReplyTo, request: Finish) -> Result<(), Problem> {
    let Finish { lease, outcome, result, message, retry_after, count, stop, progress } = request;
    let stop = stop.unwrap_or(false);
    progress.as_ref().map_or(Ok(()), check_progress)?;
    if stop && outcome == Outcome::Ok {
        return Err(Problem::invalid("stop", "stop makes a failure final, and has no effect beside ok; remove it"));
    }
    if stop && (retry_after.is_some() || count == Some(false)) {
        return Err(Problem::invalid("stop", "stop ends the job, so retry_after and count have no effect; remove one"));
    }
    if let Some(result) = &result {
        if result.as_str().len() > MAX_BODY {
            return Err(Problem::too_large("result", "result is limited to 1 MiB"));
        }
        check_nesting("result", result.as_str())?;
    }
    if outcome == Outcome::Ok && (retry_after.is_some() || count == Some(false)) {
        let fix = "to put it off, give an outcome such as error:Later";
        let message = format!("ok ends the job, so retry_after and count have no effect; {fix}");
        return Err(Problem::invalid("outcome", message));
    }
    let (id, _) = live_lease(cx, to, &lease)?;
    let message = message.map(|message| shorten_middle(&message, MAX_MESSAGE).into_owned());
    let tail = message.clone().unwrap_or_default().into_bytes();
    let report =
        Report { message, tail, retry_after, count: count.unwrap_or(true), stop, result, ..Report::new(outcome) };
    cx.scheduler.report(id, report, cx.now);
    if let Some(progress) = progress {
        cx.write(Write::Progress(id, progress));
    }
    cx.reply_done(to);
    Ok(())
}

pub fn finish_all(cx: &mut Context, to: ReplyTo, FinishAll { leases, outcome }: FinishAll) -> Result<(), Problem> {
    if leases.len() > MAX_LEASES as usize {
        return Err(Problem::limit("leases", format!("one finish_all is limited to {MAX_LEASES} leases")));
    }
    let mut unknown = Vec::new();
    for lease in leases {
        match live_lease(cx, to, &lease) {
            Ok((id, _)) => cx.scheduler.report(id, Report::new(outcome.clone()), cx.now),
            Err(_) => unknown.push(lease),
        }
    }
    cx.reply(to, FinishedAll { unknown });
    Ok(())
}
