//! One file for each subcommand.

pub mod collect;
pub mod completions;
pub mod ctl;
pub mod cubin;
pub mod demo;
pub mod diff;
pub mod disassemble;
pub mod doctor;
pub mod export;
pub mod lib_path;
pub mod query;
pub mod report;
pub mod requests;
pub mod run;
pub mod selftest;
pub mod serve;
pub mod stats;
pub mod top;
pub mod vllm;
