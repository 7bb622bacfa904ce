//! The call tree, small enough to draw.

use serde::Serialize;
use sorting::SortRows;

use crate::layers::{Node, folded, unfolded};
use crate::origin::Origin;
use crate::parameters::Subject;
use crate::{Api, ApiError};

#[derive(clap::Args)]
pub struct Request {
    #[arg(long)]
    kernel: Option<String>,
    #[arg(long, conflicts_with = "kernel")]
    host: bool,
    #[arg(long, conflicts_with = "host")]
    fold_layers: bool,
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u32).range(1..=50_000))]
    nodes: u32,
    #[command(flatten)]
    subject: Subject,
}

#[derive(Serialize)]
struct Answer {
    origin: Origin,
    shares_are_of_samples: bool,
    omitted: usize,
    roots: Vec<Node>,
}

pub fn answer(api: &Api, request: Request) -> Result<Vec<u8>, ApiError> {
    let report =
        if request.host { api.host_report(&request.subject) } else { api.report(&request.subject, request.kernel) }?;
    let roots = analyze::call_tree(&report);
    let mut roots = if request.fold_layers { folded(roots, &report.totals) } else { unfolded(roots) };
    let omitted = keep_largest(&mut roots, request.nodes as usize);
    let shares_are_of_samples = report.totals.shares_are_of_samples && !request.host;
    Ok(serde_json::to_vec(&Answer { origin: api.origin, shares_are_of_samples, omitted, roots })?)
}

/// Returns how many nodes it left out.
fn keep_largest(roots: &mut Vec<Node>, most: usize) -> usize {
    let mut weights = Vec::new();
    weigh(roots, &mut weights);
    if weights.len() <= most {
        return 0;
    }
    weights.sort_rows_by(|a, b| b.total_cmp(a));
    let least = weights[most - 1];
    let mut ties = weights[..most].iter().filter(|&&weight| weight == least).count();
    weights.len() - prune(roots, least, &mut ties)
}

/// Never more than its parent's.
fn weight(node: &Node) -> f64 {
    node.figures.share.unwrap_or(0.0)
}

fn weigh(level: &[Node], weights: &mut Vec<f64>) {
    for node in level {
        weights.push(weight(node));
        weigh(&node.children, weights);
    }
}

/// Keeps the nodes above `least` and the first `ties` of those at it, and counts them.
fn prune(level: &mut Vec<Node>, least: f64, ties: &mut usize) -> usize {
    let mut kept = 0;
    level.retain_mut(|node| {
        let is_tie = weight(node) == least && *ties > 0;
        *ties -= usize::from(is_tie);
        let stays = is_tie || weight(node) > least;
        kept += if stays { 1 + prune(&mut node.children, least, ties) } else { 0 };
        stays
    });
    kept
}
