//! From HTTP to the API and back.

use std::sync::Arc;
use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::{Path, RawQuery, Request, State};
use axum::http::header::*;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Extension, Router};
use metrics::{Format, Metrics};
use tokio::sync::Semaphore;

use super::guard::{Admission, Guard};
use super::peer::{Asker, Peer};
use crate::Api;

const MAX_ADDRESS_BYTES: usize = 16 << 10;
const TURN_TIMEOUT: Duration = Duration::from_secs(60);
/// Of each kind of work.
const TURNS: usize = 2;
const BUG: &str = "a bug in pping; its standard error says where";
/// The health check, and what the form for the token needs. They tell nothing of a capture.
const OPEN_PATHS: [&str; 5] = ["/healthz", "/sign-in.js", "/style.css", "/live.css", "/icon.svg"];
const JSON: &str = "application/json";
const POLICY: &str = "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'";
const SAFETY_HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

struct Served {
    api: Api,
    metrics: Metrics,
    guard: Guard,
    /// Differs from one server to the next, so that an open page notices a restart in any answer.
    instance: HeaderValue,
    /// Each kind queues by itself, so that zooming and scraping go on while a report is made.
    analyses: Arc<Semaphore>,
    slices: Arc<Semaphore>,
    scrapes: Arc<Semaphore>,
}

pub fn router(api: Api, metrics: Metrics, guard: Guard) -> Router {
    let turns = || Arc::new(Semaphore::new(TURNS));
    let instance = HeaderValue::from(analyze::query::now());
    let served =
        Arc::new(Served { api, metrics, guard, instance, analyses: turns(), slices: turns(), scrapes: turns() });
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/sign-in", get(sign_in))
        .route("/metrics", get(scrape))
        .route("/api/v1/{*route}", get(answer))
        .fallback(page)
        .layer(middleware::from_fn_with_state(served.clone(), screen))
        .with_state(served)
}

/// The message of an error, for a reader who is not a program.
#[derive(Clone)]
struct Refusal(String);

fn error(status: StatusCode, message: &str) -> Response {
    let refusal = Extension(Refusal(message.into()));
    (status, [(CONTENT_TYPE, JSON)], refusal, serde_json::json!({"error": message}).to_string()).into_response()
}

async fn screen(State(served): State<Arc<Served>>, request: Request, next: Next) -> Response {
    let accepted = request.headers().get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let wants_page = request.uri().path() == "/" && accepted.contains("text/html");
    let mut response = admit(&served.guard, request, next).await;
    if let Some(Refusal(message)) = response.extensions_mut().remove().filter(|_| wants_page) {
        // Where a token is set, a browser gets the form for it. Any other refusal is a sentence to read.
        let (content_type, body) = match crate::page::asset("/sign-in.html").filter(|_| served.guard.cookie().is_some())
        {
            Some((content_type, form)) if response.status() == StatusCode::UNAUTHORIZED => (content_type, form.into()),
            _ => ("text/plain; charset=utf-8", format!("pping: {message}\n").into()),
        };
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        *response.body_mut() = body;
    }
    response.headers_mut().insert("pping-instance", served.instance.clone());
    let headers = SAFETY_HEADERS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

async fn admit(guard: &Guard, request: Request, next: Next) -> Response {
    let (path, query) = (request.uri().path(), request.uri().query().unwrap_or_default());
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        return ([(ALLOW, "GET, HEAD")], error(StatusCode::METHOD_NOT_ALLOWED, "use GET")).into_response();
    } else if path.len() + query.len() > MAX_ADDRESS_BYTES {
        return error(StatusCode::URI_TOO_LONG, "the address is longer than 16 KB");
    } else if !request.body().is_end_stream() {
        return error(StatusCode::PAYLOAD_TOO_LARGE, "a request has no body; put its parameters in the address");
    } else if OPEN_PATHS.contains(&path) {
        return next.run(request).await;
    }
    let (token, rest) = split_off_token(query);
    match guard.judge(request.headers(), token.as_deref()) {
        Admission::Admitted => next.run(request).await,
        // They hold no source, and a Prometheus runs as a user of its own.
        Admission::IfSameUser if path == "/metrics" => next.run(request).await,
        Admission::IfSameUser => admit_same_user(request, next).await,
        Admission::InAddress if path == "/" => {
            let clean = if rest.is_empty() { "./".into() } else { format!("./?{rest}") };
            (cookie(guard), Redirect::to(&clean)).into_response()
        }
        Admission::InAddress => (cookie(guard), next.run(request).await).into_response(),
        Admission::ForeignHost => error(
            StatusCode::FORBIDDEN,
            "this server listens on loopback, and answers only to localhost or its address. Behind a proxy, set PPING_TOKEN",
        ),
        Admission::NoToken => {
            needs_token("the token is missing or wrong. Open /?token=TOKEN, or send Authorization: Bearer TOKEN")
        }
    }
}

fn cookie(guard: &Guard) -> Option<[(HeaderName, String); 1]> {
    guard.cookie().map(|cookie| [(SET_COOKIE, cookie)])
}

/// The form sends the token here in a header, so that it stays out of the browser's history and of a proxy's log.
async fn sign_in(State(served): State<Arc<Served>>) -> Response {
    (StatusCode::NO_CONTENT, cookie(&served.guard), ()).into_response()
}

fn needs_token(message: &str) -> Response {
    ([(WWW_AUTHENTICATE, "Bearer")], error(StatusCode::UNAUTHORIZED, message)).into_response()
}

async fn admit_same_user(request: Request, next: Next) -> Response {
    let peer = request.extensions().get::<Peer>().copied();
    match tokio::task::spawn_blocking(move || peer.map_or(Asker::Unknown, Peer::asker)).await {
        Ok(Asker::Owner) => next.run(request).await,
        Ok(Asker::Unknown) => needs_token(
            "this system does not say which user you are, so a token is needed. Start pping with --token-file FILE or \
             PPING_TOKEN, and open /?token=TOKEN",
        ),
        Ok(Asker::Stranger(user)) => error(
            StatusCode::FORBIDDEN,
            &format!(
                "this capture is another user's, and you are user {user}. To share it, its owner starts pping with \
                 --token-file FILE or PPING_TOKEN, and you open /?token=TOKEN"
            ),
        ),
        Err(_) => error(StatusCode::INTERNAL_SERVER_ERROR, BUG),
    }
}

/// The token, and the query without it.
fn split_off_token(query: &str) -> (Option<String>, String) {
    let (tokens, rest): (Vec<_>, Vec<_>) = query.split('&').partition(|pair| pair.starts_with("token="));
    let token = tokens.first().and_then(|pair| form_urlencoded::parse(pair.as_bytes()).next());
    (token.map(|(_, token)| token.into_owned()), rest.join("&"))
}

async fn answer(State(served): State<Arc<Served>>, Path(route): Path<String>, RawQuery(query): RawQuery) -> Response {
    let turns = if route == "timeline" { &served.slices } else { &served.analyses };
    in_turn(turns.clone(), move || match served.api.get(&route, &split_off_token(&query.unwrap_or_default()).1) {
        Ok(json) => ([(CONTENT_TYPE, JSON)], json).into_response(),
        Err(cause) => error(StatusCode::from_u16(cause.status()).unwrap_or_default(), &cause.to_string()),
    })
    .await
}

async fn scrape(State(served): State<Arc<Served>>, headers: HeaderMap) -> Response {
    let format = Format::accepted(headers.get_all(ACCEPT).into_iter().filter_map(|value| value.to_str().ok()));
    let headers = [(CONTENT_TYPE, format.content_type()), (VARY, "Accept")];
    in_turn(served.scrapes.clone(), move || (headers, served.metrics.render(format)).into_response()).await
}

/// On another thread. The turn lasts as long as the work, even if the client has gone.
async fn in_turn(turns: Arc<Semaphore>, work: impl FnOnce() -> Response + Send + 'static) -> Response {
    let Ok(Ok(turn)) = tokio::time::timeout(TURN_TIMEOUT, turns.acquire_owned()).await else {
        return error(StatusCode::SERVICE_UNAVAILABLE, "the server is busy with other requests. Ask again");
    };
    let worked = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        work()
    });
    let bug = |_| error(StatusCode::INTERNAL_SERVER_ERROR, BUG);
    worked.await.unwrap_or_else(bug)
}

async fn page(uri: Uri) -> Response {
    match crate::page::asset(uri.path()) {
        Some((content_type, bytes)) => ([(CONTENT_TYPE, content_type)], bytes).into_response(),
        None => error(StatusCode::NOT_FOUND, &format!("there is nothing at {}. The API is under /api/v1/", uri.path())),
    }
}
