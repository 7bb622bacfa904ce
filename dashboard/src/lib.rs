//! The HTTP API, and the page that reads it. `docs/reference/api.md` describes the routes.
//!
//! [`Api`] answers in process and knows nothing of HTTP; [`Listener`] puts it on a port.
//!
//! Limits: it only reads, speaks plain HTTP/1 without TLS, and makes one report at a time.

#![forbid(unsafe_code)]

mod api;
mod cache;
mod error;
mod layers;
mod namesakes;
mod origin;
pub mod page;
mod parameters;
mod routes;
mod server;
mod timeline;

pub use api::Api;
pub use error::ApiError;
pub use namesakes::distinctions;
pub use server::{ListenError, Listener, Token};

/// A request that panicked leaves at worst a cache that lacks an entry, so the next may go on.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
