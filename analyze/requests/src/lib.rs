//! Requests as a capture knows them: their milestones, their steps, their GPU time, and why they were slow.
//!
//! [`EngineEvents`] reads a stream of events, and [`Engines`] explains them. All times are whole nanoseconds.
//! `docs/reference/requests.md` has the rules.

#![forbid(unsafe_code)]

mod blackouts;
mod causes;
mod document;
mod engines;
mod events;
mod gpu;
pub mod ids;
mod lives;
mod pace;
mod stats;
mod story;
pub mod ticks;
mod timeline;
mod turns;

pub use document::*;
pub use engines::Engines;
pub use events::EngineEvents;
pub use ids::find;
pub use stats::{Distribution, Latencies};
pub use story::counted;
pub use timeline::TimelineRequest;
