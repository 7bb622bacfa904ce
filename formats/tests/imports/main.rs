//! What the report concludes from small files of other profilers, whose right answers can be worked out by hand.

mod files;
mod graph_captures;
mod long_files;
mod missing;
mod operators;
mod other_tools;
mod owners;
mod steps;
mod whole_graphs;
