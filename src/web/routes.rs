//! Takes an HTTP request through the guard to its answer.

use std::borrow::Cow;
use std::net::IpAddr;

use http::{Method, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Bytes, Incoming};
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::api::{self, Call};
use super::guard::Right;
use super::reply::{self, Refusal, Response, respond};
use super::{Dashboard, READ_TIMEOUT, assets};
use crate::time::{Span, Timestamp};

const MAX_BODY: usize = 64 << 10;

pub async fn answer(dashboard: &Dashboard, request: http::Request<Incoming>, local: IpAddr) -> Response {
    route(dashboard, request, local).await.unwrap_or_else(Refusal::into_response)
}

async fn route(dashboard: &Dashboard, request: http::Request<Incoming>, local: IpAddr) -> Result<Response, Refusal> {
    let Dashboard { guard, upstream, .. } = dashboard;
    let (head, body) = request.into_parts();
    // The body is read even for a refusal, since closing with unread bytes could reset the connection before the
    // answer.
    let body = read(body).await?;
    guard.check_site(&head.headers, local)?;
    let method = if head.method == Method::HEAD { Method::GET } else { head.method };
    let path = head.uri.path();
    if let Some(name) = path.strip_prefix("/api/") {
        guard.check_token(&head.headers, Right::Dashboard)?;
        if name == "history" && method == Method::GET {
            return history(dashboard, &head.uri);
        }
        let query = parameter(&head.uri, "fields").unwrap_or_default();
        let reply = match api::call(&method, name, if method == Method::GET { query.as_bytes() } else { &body })? {
            Call::Read(request) => upstream.read(request).await?,
            Call::Change(request) => upstream.change(request).await?,
        };
        return Ok(reply::json(reply));
    }
    match path {
        _ if method != Method::GET => Err(Refusal::wrong_method("GET")),
        "/metrics" => {
            guard.check_token(&head.headers, Right::Metrics)?;
            Ok(respond(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", upstream.metrics().await?))
        }
        // The page holds no data. Sent with a refusal, it goes on with the token that the browser
        // has kept, or says how to get one.
        "/" => {
            let right = parameter(&head.uri, "token").and_then(|token| guard.right_of(&token));
            let status = if right == Some(Right::Dashboard) { StatusCode::OK } else { StatusCode::UNAUTHORIZED };
            Ok(respond(status, "text/html; charset=utf-8", assets::PAGE))
        }
        _ => {
            let (media_type, text) = assets::find(path).ok_or_else(Refusal::not_found)?;
            Ok(respond(StatusCode::OK, media_type, text))
        }
    }
}

async fn read(body: Incoming) -> Result<Bytes, Refusal> {
    match tokio::time::timeout(READ_TIMEOUT, Limited::new(body, MAX_BODY).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<http_body_util::LengthLimitError>() => {
            Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "limit", "a request's body is limited to 64 KiB"))
        }
        Ok(Err(_)) => Err(Refusal::bad("the request's body is broken")),
        Err(_) => Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the request's body came too slowly")),
    }
}

fn parameter<'a>(uri: &'a Uri, name: &str) -> Option<Cow<'a, str>> {
    let value = uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
    Some(percent_decode_str(value).decode_utf8_lossy())
}

fn history(dashboard: &Dashboard, uri: &Uri) -> Result<Response, Refusal> {
    let range = parameter(uri, "range").map(|range| range.parse::<Span>()).transpose().map_err(Refusal::bad)?;
    Ok(reply::json(json!(dashboard.history().series(range, Timestamp::now())).to_string()))
}
