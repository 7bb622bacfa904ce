//! Merges the branches of a call tree that differ only in the layer of the model that they run.

use std::collections::BTreeSet;

use analyze::report::{Figures, Totals, TreeNode};
use indexmap::IndexMap;
use serde::Serialize;
use sorting::SortRows;

/// torch.compile names each file that it generates by a hash of this length.
const INDUCTOR_HASH_LETTERS: usize = 52;

#[derive(Serialize)]
pub struct Node {
    pub kind: &'static str,
    pub label: String,
    /// How many different frames it stands for, if that is more than one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merged: Option<usize>,
    #[serde(flatten)]
    pub figures: Figures,
    pub children: Vec<Node>,
}

/// The same tree, with nothing merged.
pub fn unfolded(level: Vec<TreeNode>) -> Vec<Node> {
    let node = |TreeNode { kind, label, figures, children }| Node {
        kind,
        label,
        merged: None,
        figures,
        children: unfolded(children),
    };
    level.into_iter().map(node).collect()
}

pub fn folded(level: Vec<TreeNode>, totals: &Totals) -> Vec<Node> {
    let mut alike = IndexMap::<_, (BTreeSet<String>, Figures, Vec<TreeNode>)>::new();
    for TreeNode { kind, label, figures, children } in level {
        let common = (kind == "python").then(|| without_layer(&label)).flatten().unwrap_or_else(|| label.clone());
        let (labels, sum, all_children) = alike.entry((kind, common)).or_default();
        labels.insert(label);
        sum.add(&figures, totals);
        all_children.extend(children);
    }
    let mut nodes = Vec::new();
    for ((kind, common), (mut labels, figures, children)) in alike {
        let merged = Some(labels.len()).filter(|&count| count > 1);
        let label = labels.pop_first().filter(|_| merged.is_none()).unwrap_or(common);
        nodes.push(Node { kind, label, merged, figures, children: folded(children, totals) });
    }
    nodes.sort_rows_by_key(|node| node.figures.rank());
    nodes
}

/// What the frames of all layers have in common, if `label` is a frame that each layer has its own of.
///
/// torch.profiler numbers the instances of a module. Code that torch.fx, torch.compile or an engine generates has no
/// loop over the layers, so each layer has its own lines or its own file.
fn without_layer(label: &str) -> Option<String> {
    if label.starts_with("nn.Module: ") {
        let (class, number) = label.rsplit_once('_')?;
        return number.parse::<u64>().is_ok().then(|| class.to_owned());
    }
    let (function, place) = label.rsplit_once(", ")?;
    let (file, _line) = place.rsplit_once(':')?;
    let is_hash =
        |stem: &str| stem.len() == INDUCTOR_HASH_LETTERS && stem.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let is_generated =
        file == "<string>" || file.starts_with("<eval_with_key>") || file.strip_suffix(".py").is_some_and(is_hash);
    let unnumbered = function.trim_end_matches(|letter: char| letter.is_ascii_digit());
    is_generated.then(|| format!("{unnumbered}, in generated code"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(kind: &'static str, label: &str, time: u64, children: Vec<TreeNode>) -> TreeNode {
        TreeNode {
            kind,
            label: label.into(),
            figures: Figures { own_time_ns: Some(time), ..Figures::default() },
            children,
        }
    }

    /// The label, the merged frames, the share and the children of each node at the top.
    fn fold(labels: &[&str]) -> Vec<(String, usize, Option<f64>, usize)> {
        let layers = labels.iter().map(|label| node("python", label, 10, vec![node("kernel", "gemm", 10, Vec::new())]));
        let totals = Totals { own_time_ns: Some(40), ..Totals::default() };
        let row = |node: Node| (node.label, node.merged.unwrap_or(1), node.figures.share, node.children.len());
        folded(layers.collect(), &totals).into_iter().map(row).collect()
    }

    #[test]
    fn numbered_modules_and_generated_code_are_merged() {
        let compiled = ["a", "b"].map(|letter| format!("call, {}.py:7", letter.repeat(52)));
        for (first, second, label) in [
            ("nn.Module: Block_0", "nn.Module: Block_12", "nn.Module: Block"),
            ("forward, <eval_with_key>.22:4", "forward, <eval_with_key>.4:4", "forward, in generated code"),
            ("execution_fn, <string>:32", "execution_fn, <string>:42", "execution_fn, in generated code"),
            ("submod_1, <string>:6", "submod_3, <string>:9", "submod_, in generated code"),
            (&compiled[0], &compiled[1], "call, in generated code"),
        ] {
            assert_eq!(fold(&[first, second]), [(label.into(), 2, Some(0.5), 1)]);
        }
    }

    #[test]
    fn lines_of_written_code_and_single_frames_keep_their_labels() {
        let labels = ["forward, llama.py:92", "forward, llama.py:95", "nn.Module: Norm_3", "main, <string>:1"];
        assert_eq!(fold(&labels), labels.map(|label| (label.into(), 1, Some(0.25), 1)));
    }
}
