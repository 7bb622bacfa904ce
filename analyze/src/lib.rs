//! Pure functions from events to a report. Only [`query`] reads anything, and it does so through `capture`'s reader.
//!
//! [`Digest`] works on events once, in their order, before they are stored. [`build_report`] makes a
//! [`report::Report`] of one or more [`Input`]s, and [`group`], [`call_tree`] and [`diff`] work on reports alone.
//!
//! A figure is measured, estimated or null, and says which. Zero never stands for unknown. The timeline and single
//! steps need single events, and cover only those that an input is given with.

#![forbid(unsafe_code)]

mod apportion;
mod budget;
mod build;
mod call_site_contexts;
mod code;
mod decimal;
mod dependency_wait;
pub mod diff;
mod digest;
mod divide;
mod energy;
mod facts;
mod findings;
mod group;
pub mod hangs;
mod host_causes;
mod host_profile;
mod identity;
mod input;
mod kernel_names;
mod key_tallies;
mod launches;
mod ledger;
mod model_work;
pub mod occupied;
pub mod operators;
mod own_time;
mod positions;
pub mod query;
pub mod report;
mod route;
mod search_hint;
mod selection;
mod stacks;
mod stalls;
mod step_meter;
pub mod threads;
mod timeline;
pub mod units;
mod whole_graphs;

pub use apportion::Apportioner;
pub use build::{Options, SiteOperator, SiteTotal, Sites, build_report, source_kind};
pub use call_site_contexts::CallSiteContexts;
pub use code::ModuleCode;
pub use decimal::Decimal;
pub use digest::Digest;
pub use divide::{divide, divide_by_counts};
pub use findings::{Thresholds, ThresholdsError};
pub use group::{Grouping, KernelPart, ModuleBranch, OperatorBranch, call_tree, group, module_tree, operator_tree};
pub use host_causes::HostCauses;
pub use host_profile::{sampled_frames, state_in_words};
pub use identity::Devices;
pub use input::Input;
pub use kernel_names::{KernelNames, NamedKernel, UNKNOWN_KERNEL};
pub use key_tallies::KeyTallies;
pub use launches::{HostLead, kernel_tallies};
pub use search_hint::SearchHint;
pub use selection::{Filter, Selection, SelectionError};
pub use stacks::{module_labels, shown_stack, telling_frame};
pub use stalls::{dominant_stall, is_not_issued, plain_words};
pub use step_meter::SimilarSteps;
pub use timeline::{ExplainedGap, GapAt};
