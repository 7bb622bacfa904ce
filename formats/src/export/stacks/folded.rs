//! One line for each stack, as flamegraph.pl, inferno and speedscope read them: `frame;frame;frame weight`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use analyze::report::Report;

use super::{HOST_ESTIMATE, Node, TIME_ESTIMATE, Weight, sites};

pub fn write_folded(report: &Report, weight: Weight, out: &mut dyn Write) -> io::Result<()> {
    let applies = |node: &&Node| weight == Weight::Time || !matches!(node, Node::Remark(TIME_ESTIMATE | HOST_ESTIMATE));
    let spell = |nodes: &[Node]| -> String { nodes.iter().filter(applies).map(|node| frame(&node.label())).collect() };
    // Keeping a stack's two halves apart stores the long one once.
    let mut stacks = BTreeMap::<String, BTreeMap<String, u64>>::new();
    for site in sites(report) {
        let tails = stacks.entry(spell(&site.path)).or_default();
        for (nodes, weights) in site.branches().into_iter().filter(|(_, weights)| weights[weight as usize] > 0) {
            let total = tails.entry(spell(&nodes)).or_default();
            *total = total.saturating_add(weights[weight as usize]);
        }
    }
    for (head, tails) in &stacks {
        tails.iter().try_for_each(|(tail, total)| writeln!(out, "{}{tail} {total}", &head[1..]))?;
    }
    Ok(())
}

/// With the semicolon before it. The format has no escapes, so what would end a frame or a line is replaced.
fn frame(label: &str) -> String {
    let is_gap = |character: char| character.is_whitespace() || names::is_unprintable(character);
    let words: Vec<_> = label.split(is_gap).filter(|word| !word.is_empty()).collect();
    let mut text = words.join(" ").replace(';', ",");
    // Readers take a number before the weight for a second weight, and a line that starts with `#` for a comment.
    let is_number = |word: &str| word.chars().all(|character| character.is_ascii_digit() || character == '.');
    if let Some(space) = text.rfind(' ').filter(|&space| is_number(&text[space + 1..])) {
        text.replace_range(space..=space, "_");
    }
    format!(";{}{text}", if text.is_empty() || text.starts_with('#') { "_" } else { "" })
}
