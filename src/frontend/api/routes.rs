//! From one HTTP request to its response.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use http::header::CONNECTION;
use http::{HeaderValue, Method, StatusCode};
use hyper::body::{Body, Incoming};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::body;
use super::client::Client;
use super::reply::{self, Pieces, Refusal, Response};
use crate::frontend::session::{Exchange, FromServer, Unparsed};
use crate::problem::{Code, Problem};
use crate::protocol::{Follow, Followed, Line, Request, openapi};
use crate::text::shorten;

/// The header that names a backup, export or import, so that its pieces may come over several connections.
const TRANSFER: &str = "retryd-transfer";
const KEEP_ALIVE: Duration = Duration::from_secs(15);

static DOCUMENT: LazyLock<String> = LazyLock::new(|| format!("{}\n", openapi::document()));

pub async fn answer(client: &Client, request: http::Request<Incoming>) -> Response {
    // Until the body has been read, any answer cuts it short.
    client.was_cut_short.set(!request.body().is_end_stream());
    let mut response = route(client, request).await.unwrap_or_else(Refusal::into_response);
    if client.was_cut_short.get() || !client.has_seat() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

async fn route(client: &Client, request: http::Request<Incoming>) -> Result<Response, Refusal> {
    let path = request.uri().path();
    if let "/healthz" | "/v1/openapi.json" = path {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return Err(Refusal::wrong_method("GET, HEAD"));
        }
        return Ok(reply::ok(if path == "/healthz" { "{\"ok\":true}\n" } else { DOCUMENT.as_str() }));
    }
    let mut names = Request::NAMES.iter().copied().chain(["batch"]);
    let Some(name) = names.find(|name| path.strip_prefix("/v1/") == Some(name)) else {
        let message = format!("nothing is at {}; /v1/openapi.json lists the paths", shorten(path, 64));
        return Err(Refusal::new(StatusCode::NOT_FOUND, Problem::new(Code::BadRequest, message)));
    };
    if request.method() != Method::POST {
        return Err(Refusal::wrong_method("POST"));
    }
    ask(client, name, request).await
}

async fn ask(client: &Client, name: &'static str, request: http::Request<Incoming>) -> Result<Response, Refusal> {
    let shared = &client.shared;
    let who = client.sign_in(request.headers()).await?;
    let settings = shared.settings();
    let session = match (name, request.headers().get(TRANSFER)) {
        ("backup" | "export" | "import", Some(transfer)) if who.is_admin => {
            shared.transfer(&who.token, transfer.as_bytes())
        }
        _ => Rc::clone(&client.session),
    };
    let (body, room) =
        body::read(request.into_body(), who.max_request, settings.client_timeout(), &who.large_bodies).await?;
    client.was_cut_short.set(false);
    let requests = match name {
        "batch" => body::batched(&body)?,
        _ => VecDeque::from([Unparsed::Named(name, body.clone())]),
    };
    let max_poll = Duration::from(settings.api.max_poll);
    let (replies, from_loop) = mpsc::unbounded_channel();
    let pieces = Pieces { session: session.id, to_loop: session.to_loop.clone(), from_loop, lines: requests.len() };
    let exchange = Exchange { requests, deadline: Instant::now() + max_poll, replies, room };
    session.to_loop.send(FromServer::Exchange { session: session.id, token: who.token, seat: who.seat, exchange });
    // The loop has the body now, and a poll should keep neither that nor an old config in memory.
    let follow = (name == "follow").then(|| serde_json::from_slice::<Follow>(&body).ok()).flatten();
    drop((body, settings));
    match name {
        "batch" => pieces.batch().await,
        "events" => pieces.events(KEEP_ALIVE.min(max_poll)).await,
        // The request has no timeout of its own, but it may always be answered with nothing new.
        "follow" => timeout(max_poll, pieces.single()).await.unwrap_or_else(|_| {
            let written = follow.and_then(|follow| follow.written).unwrap_or(0);
            Ok(reply::ok(Line::reply(&Followed { written }).bytes().to_vec()))
        }),
        _ => pieces.single().await,
    }
}
