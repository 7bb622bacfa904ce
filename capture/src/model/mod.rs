//! What a capture says, whatever it was made from.

pub mod definitions;
pub mod durations;
pub mod events;
pub mod ids;
pub mod metrics;
pub mod summary;
