//! Accepts connections, and sees to it that slow ones cannot keep others out.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::body::HttpBody;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::peer::Peer;

const MAX_CONNECTIONS: usize = 128;
const MAX_UNREAD_BYTES: usize = 256 << 20;
const MAX_HEAD_BYTES: usize = 64 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
const LIFETIME: Duration = Duration::from_secs(300);

/// Each carries one request, so that none is idle.
struct Connection {
    task: JoinHandle<()>,
    progress: Arc<Progress>,
}

/// Only the runtime's one thread touches these, so no ordering is needed.
#[derive(Default)]
struct Progress {
    has_asked: AtomicBool,
    answer_bytes: AtomicUsize,
}

pub async fn accept_for_ever(listener: TcpListener, router: Router) -> ! {
    // Oldest first.
    let mut open = VecDeque::<Connection>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Descriptors have run out, most likely.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        make_room(&mut open);
        let progress = Arc::<Progress>::default();
        open.push_back(Connection { task: tokio::spawn(serve(stream, router.clone(), progress.clone())), progress });
        // Lets it read its request before a crowd behind it is accepted.
        tokio::task::yield_now().await;
    }
}

fn make_room(open: &mut VecDeque<Connection>) {
    open.retain(|connection| !connection.task.is_finished());
    let unread = |connection: &Connection| connection.progress.answer_bytes.load(Relaxed);
    loop {
        let dropped = if open.len() >= MAX_CONNECTIONS {
            open.iter().position(|connection| !connection.progress.has_asked.load(Relaxed)).or(Some(0))
        } else if open.iter().map(unread).sum::<usize>() > MAX_UNREAD_BYTES {
            // One answer alone may be larger.
            open.iter().position(|own| unread(own) > 0).filter(|&at| open.range(at + 1..).any(|own| unread(own) > 0))
        } else {
            None
        };
        let Some(connection) = dropped.and_then(|at| open.remove(at)) else { return };
        connection.task.abort();
    }
}

async fn serve(stream: TcpStream, router: Router, progress: Arc<Progress>) {
    let (Ok(client), Ok(server)) = (stream.peer_addr(), stream.local_addr()) else { return };
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: hyper::Request<_>| {
        request.extensions_mut().insert(Peer { client, server });
        progress.has_asked.store(true, Relaxed);
        let (response, progress) = (router.call(request), progress.clone());
        async move {
            let bytes = |response: &axum::response::Response| response.body().size_hint().lower() as usize;
            response.await.inspect(|response| progress.answer_bytes.store(bytes(response), Relaxed))
        }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service);
    // hyper has answered a malformed request by itself, and any other error is the client's going away.
    let _ = timeout(LIFETIME, connection).await;
}
