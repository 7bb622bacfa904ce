//! The model: its modules with their operators and kernels, all operators, and the positions in its graphs.

use std::num::NonZeroUsize;

use analyze::OperatorBranch;
use serde_json::{Value, json};

use crate::parameters::Subject;
use crate::{Api, ApiError};

#[derive(clap::Args)]
pub struct Request {
    #[arg(long, default_value = "2000")]
    top: NonZeroUsize,
    #[command(flatten)]
    subject: Subject,
}

pub fn answer(api: &Api, Request { top, subject }: Request) -> Result<Vec<u8>, ApiError> {
    let (report, top) = (api.report_with(&subject, None, true)?, top.get());
    let (mut modules, mut operators) = (analyze::module_tree(&report), analyze::operator_tree(&report));
    let mut omitted = keep_first(&mut modules, top) + keep_first(&mut operators, top);
    // The modules share one allowance, so that the answer's size does not grow with the square of `top`.
    let weight = |branch: &OperatorBranch| branch.group.figures.rank();
    let mut weights = Vec::from_iter(modules.iter().flat_map(|module| &module.operators).map(weight));
    weights.sort_unstable();
    if let Some(first_left_out) = weights.get(top) {
        for module in &mut modules {
            let kept = module.operators.partition_point(|branch| weight(branch) < *first_left_out);
            omitted += keep_first(&mut module.operators, kept.max(1));
        }
    }
    // A graph is kept whole, because its totals are the sums of its rows.
    let graph_of = |index: usize| Some(report.positions.get(index)?.position.as_ref()?.graph);
    let last_graph = graph_of(top - 1).unwrap_or(usize::MAX);
    let mut positions = Vec::new();
    for group in &report.positions {
        match &group.position {
            Some(position) if position.graph > last_graph => omitted += 1,
            position => {
                let mut row = json!(group);
                row["name"] = json!(position.as_ref().map(|position| &position.kernel));
                positions.push(row);
            }
        }
    }
    let positions = Value::Array(positions);
    api.origin.answer(json!({"modules": modules, "operators": operators, "positions": positions, "omitted": omitted}))
}

/// Returns how many rows it left out.
fn keep_first<T>(rows: &mut Vec<T>, most: usize) -> usize {
    rows.drain(most.min(rows.len())..).count()
}
