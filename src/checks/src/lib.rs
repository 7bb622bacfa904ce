//! What this machine can do: the logic of `pping doctor`, `pping demo`, `pping selftest` and the launchers' trial.
//!
//! The calling process never loads libcuda or libcupti, which can crash or hang. That happens in children of the same
//! program, each with a time limit; the program passes their one argument to [`perform`]. Only the first visible GPU
//! is tried.

mod child;
mod client;
mod demo;
mod doctor;
mod error;
mod experiments;
mod lab;
mod machine;
mod observed;
mod python;
mod report;
mod runner;
mod selftest;
mod task;
mod trial;

pub use child::perform;
pub use cupti_sys::permission;
pub use demo::record_demo;
pub use doctor::{Check, Diagnosis, Status, Surroundings, diagnose};
pub use error::Error;
pub use lab::{Plan, Verdict};
pub use machine::{Host, Machine};
pub use runner::Variables;
pub use selftest::{Progress, experiment_titles, self_test};
pub use trial::{SamplerTrial, TrialOutcome, try_sampler};
