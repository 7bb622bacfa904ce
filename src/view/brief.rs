//! The report in at most 8,000 characters, for a coding agent or a bug report.
//!
//! Markdown and JSON are written from one value. It takes whole items in the order of their importance, for as long as
//! both forms fit.

mod content;
mod markdown;
mod next;

use std::path::PathBuf;

use analyze::report::{BudgetKind, Report, ShareBase, SourceKind};
use serde::Serialize;

use super::query::printable_json;

/// In bytes, so that it holds however characters are counted.
const LIMIT: usize = 8000;

#[derive(Clone, Serialize)]
pub struct Brief {
    schema: &'static str,
    source: SourceKind,
    /// What was profiled, and how busy the GPUs were.
    summary: Vec<String>,
    budgets: Vec<Budget>,
    findings: Vec<Finding>,
    kernels: Vec<Kernel>,
    /// What is unknown, missing or estimated.
    unknown: Vec<String>,
    next: Vec<Command>,
    left_out: LeftOut,
}

/// The mean step of one phase.
#[derive(Clone, Serialize)]
struct Budget {
    phase: &'static str,
    steps: u64,
    mean_ns: u64,
    median_ns: u64,
    summary: String,
    parts: Vec<Part>,
    /// The parts that are not listed. With their time, the parts add up to the mean.
    other_parts: usize,
    other_time_ns: u64,
}

#[derive(Clone, Serialize)]
struct Part {
    name: String,
    kind: BudgetKind,
    time_ns: u64,
    estimated: bool,
    floor_ns: Option<u64>,
    work_estimated: bool,
    /// Its shapes or its kernels; for idle time, its causes.
    work: Option<String>,
}

#[derive(Clone, Serialize)]
struct Finding {
    id: &'static str,
    title: &'static str,
    /// Its label.
    kernel: Option<String>,
    at_stake_share: Option<f64>,
    at_stake_of: Option<ShareBase>,
    at_stake_per_step_ns: Option<u64>,
    phase: Option<&'static str>,
    /// The last four in words.
    #[serde(skip)]
    cost: Option<String>,
    fact: String,
    inference: String,
    advice: String,
    /// The file and the line.
    place: Option<String>,
}

#[derive(Clone, Serialize)]
struct Kernel {
    label: String,
    share: Option<f64>,
    own_time_ns: Option<u64>,
    time_estimated: bool,
    launches: u64,
    call_site: Option<String>,
}

#[derive(Clone, Serialize)]
struct Command {
    shows: &'static str,
    command: String,
}

/// How many items of each list are not shown.
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
struct LeftOut {
    summary: usize,
    budgets: usize,
    findings: usize,
    kernels: usize,
    unknown: usize,
    next: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum List {
    Summary,
    Budgets,
    /// Those of the budget with this index.
    Parts(usize),
    Findings,
    Kernels,
    Unknown,
    Next,
}

/// Each list grows to this length in its turn, so the most important items come first.
const TURNS: [(List, usize); 24] = {
    use List::*;
    [
        (Summary, 3),
        (Findings, 1),
        (Budgets, 1),
        (Parts(0), 4),
        (Unknown, 3),
        (Next, 2),
        (Findings, 3),
        (Kernels, 3),
        (Budgets, 2),
        (Parts(1), 3),
        (Unknown, 8),
        (Next, 4),
        (Summary, 8),
        (Parts(0), 7),
        (Next, 6),
        (Budgets, 4),
        (Findings, 5),
        (Kernels, 5),
        (Parts(1), 6),
        (Unknown, 20),
        (Summary, 12),
        (Next, 12),
        (Findings, 8),
        (Kernels, 10),
    ]
};

type Lengths = std::collections::HashMap<List, usize>;

impl Brief {
    /// `arguments` are the inputs and selectors, quoted for a shell. `top` limits the findings, parts and kernels.
    pub fn of(report: &Report, inputs: &[PathBuf], arguments: &str, top: Option<usize>) -> Self {
        let (whole, mut lengths) = (content::whole(report, inputs, arguments), Lengths::new());
        for (list, most) in TURNS {
            let is_ranked = matches!(list, List::Parts(_) | List::Findings | List::Kernels);
            for length in lengths.get(&list).unwrap_or(&0) + 1..=top.filter(|_| is_ranked).unwrap_or(most).min(most) {
                lengths.insert(list, length);
                let trial = whole.shortened(&lengths);
                if trial.json().len().max(trial.markdown().len()) > LIMIT {
                    lengths.insert(list, length - 1);
                    break;
                }
            }
        }
        whole.shortened(&lengths)
    }

    fn shortened(&self, lengths: &Lengths) -> Self {
        fn first<T: Clone>(all: &[T], lengths: &Lengths, list: List) -> (Vec<T>, usize) {
            let (shown, rest) = all.split_at(lengths.get(&list).map_or(0, |&length| length.min(all.len())));
            (shown.to_vec(), rest.len())
        }
        let (mut brief, mut left_out) = (Self::empty(self.source), LeftOut::default());
        (brief.summary, left_out.summary) = first(&self.summary, lengths, List::Summary);
        (brief.budgets, left_out.budgets) = first(&self.budgets, lengths, List::Budgets);
        (brief.findings, left_out.findings) = first(&self.findings, lengths, List::Findings);
        (brief.kernels, left_out.kernels) = first(&self.kernels, lengths, List::Kernels);
        (brief.unknown, left_out.unknown) = first(&self.unknown, lengths, List::Unknown);
        (brief.next, left_out.next) = first(&self.next, lengths, List::Next);
        for (index, budget) in brief.budgets.iter_mut().enumerate() {
            (budget.parts, budget.other_parts) = first(&budget.parts, lengths, List::Parts(index));
            budget.other_time_ns =
                budget.parts.iter().map(|part| part.time_ns).fold(budget.mean_ns, u64::saturating_sub);
        }
        Self { left_out, ..brief }
    }

    fn empty(source: SourceKind) -> Self {
        let (summary, budgets, findings, kernels, unknown, next, left_out) = Default::default();
        Self { schema: "pping.brief/1", source, summary, budgets, findings, kernels, unknown, next, left_out }
    }

    pub fn json(&self) -> String {
        // The value has no map and no type of its own that could fail.
        printable_json(&serde_json::to_string(self).unwrap_or_default()) + "\n"
    }
}
