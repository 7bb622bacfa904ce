//! Whose work it is: which GPUs and processes of several inputs are the same, and which ranks run the same steps.
//!
//! Two files are of one process if host, pid, rank and GPU agree, and the files do not overlap in time. Two GPUs are
//! the same if their UUIDs agree. Without UUIDs, the rank or the pid must agree too, because each rank may see its own
//! GPU as ordinal 0.

mod devices;
mod replicas;

pub use self::devices::Devices;
pub(crate) use self::devices::User;
pub(crate) use self::replicas::step_leaders;
