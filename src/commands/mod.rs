//! One file for each subcommand.

pub mod collect;
pub mod cubin;
pub mod demo;
pub mod doctor;
pub mod lib_path;
pub mod report;
pub mod run;
pub mod selftest;
