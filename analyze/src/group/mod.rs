//! Other cuts through a report's kernels: by class, module, operator, call site, line, shape, phase or tokens.

mod figures;
mod modules;
mod operators;
mod tree;

use std::collections::BTreeMap;

use foldhash::HashSet;
use sorting::SortRows;

use self::figures::{by_samples, of_kernel, of_part};
pub(crate) use self::modules::ModuleRows;
pub use self::modules::{ModuleBranch, module_tree};
pub use self::operators::{KernelPart, OperatorBranch, operator_tree};
pub use self::tree::call_tree;
use crate::call_site_contexts::CallSiteContexts;
use crate::report::*;
use crate::stalls;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    Class,
    Module,
    Operator,
    CallSite,
    Line,
    Shape,
    Phase,
    Tokens,
    Position,
}

impl Grouping {
    pub const NAMES: [(Self, &str); 9] = [
        (Self::Class, "class"),
        (Self::Module, "module"),
        (Self::Operator, "operator"),
        (Self::CallSite, "call-site"),
        (Self::Line, "line"),
        (Self::Shape, "shape"),
        (Self::Phase, "phase"),
        (Self::Tokens, "tokens"),
        (Self::Position, "position"),
    ];
}

/// One kernel's contribution to a group.
struct Piece<'a> {
    /// Tells groups with the same label apart.
    identity: String,
    label: String,
    detail: Option<String>,
    figures: Figures,
    stalls: Option<&'a Stalls>,
}

pub fn group(report: &Report, grouping: Grouping) -> Vec<Group> {
    match grouping {
        Grouping::Position => return report.positions.clone(),
        Grouping::Operator => return operator_tree(report).into_iter().map(|branch| branch.group).collect(),
        _ => {}
    }
    let mut groups = BTreeMap::<(String, String), (Group, HashSet<&str>)>::new();
    let contexts = CallSiteContexts::among(report.kernels.iter().flat_map(|kernel| &kernel.call_sites));
    let modules = ModuleRows::among(&report.kernels);
    for kernel in &report.kernels {
        for piece in pieces(kernel, grouping, &contexts, &modules) {
            let (group, listed_kernels) = groups.entry((piece.label.clone(), piece.identity)).or_insert_with(|| {
                let (label, detail) = (piece.label, piece.detail);
                let group = Group { label, detail, ..Group::default() };
                (group, HashSet::default())
            });
            group.figures.add(&piece.figures, &report.totals);
            if let Some(own) = piece.stalls {
                stalls::merge(group.stalls.get_or_insert_default(), own);
            }
            if listed_kernels.insert(&kernel.label) {
                group.kernels.push(kernel.label.clone());
            }
        }
    }
    let mut groups: Vec<_> = groups.into_values().map(|(group, _)| group).collect();
    groups.sort_rows_by_key(|group| group.figures.rank());
    groups
}

fn pieces<'a>(
    kernel: &'a Kernel,
    grouping: Grouping,
    contexts: &CallSiteContexts,
    modules: &ModuleRows,
) -> Vec<Piece<'a>> {
    let whole = |label: &str| Piece {
        identity: String::new(),
        label: label.into(),
        detail: None,
        figures: of_kernel(kernel),
        stalls: kernel.stalls.as_ref(),
    };
    match grouping {
        Grouping::Class | Grouping::Operator => vec![whole(&kernel.class)],
        Grouping::Module if kernel.call_sites.is_empty() => vec![whole(&ModuleRow::default().label)],
        Grouping::Module => kernel.call_sites.iter().map(|site| module_piece(site, modules)).collect(),
        Grouping::CallSite if kernel.call_sites.is_empty() => vec![whole("(no stack)")],
        Grouping::CallSite => kernel.call_sites.iter().map(|site| call_site_piece(site, contexts)).collect(),
        Grouping::Phase if kernel.phases.is_empty() => vec![whole("(no steps)")],
        Grouping::Phase => (kernel.phases.iter())
            .map(|part| {
                let sampled = SampleShare {
                    own_time_ns: part.own_time_ns,
                    time_estimated: part.time_estimated,
                    samples: part.samples,
                    samples_estimated: part.samples_estimated,
                    stalls: None,
                };
                let stalls = kernel.stalls.as_ref().filter(|_| kernel.phases.len() == 1);
                Piece {
                    figures: of_part(part.launches, part.time_ns.map(|times| times.total), &sampled),
                    stalls,
                    ..whole(part.phase)
                }
            })
            .collect(),
        Grouping::Tokens => (kernel.variants.iter())
            .map(|variant| variant_piece(variant, variant.tokens.map_or("(no tokens)".into(), tokens_label)))
            .collect(),
        Grouping::Position => Vec::new(),
        Grouping::Line => line_pieces(kernel),
        Grouping::Shape => (kernel.variants.iter())
            .map(|variant| Piece {
                identity: format!("{} {:?} {:?}", kernel.name, variant.module, variant.dynamic_shared_bytes),
                detail: variant.module.as_ref().map(|hash| format!("cubin {hash:.6}")),
                ..variant_piece(variant, variant.shape_label())
            })
            .collect(),
    }
}

fn variant_piece(variant: &Variant, label: String) -> Piece<'_> {
    Piece {
        identity: String::new(),
        label,
        detail: None,
        figures: of_part(variant.launches, variant.time_ns.map(|times| times.total), &variant.sampled),
        stalls: variant.sampled.stalls.as_ref(),
    }
}

fn call_site_piece<'a>(site: &'a CallSite, contexts: &CallSiteContexts) -> Piece<'a> {
    Piece {
        identity: format!("{:?} {:?}", site.telling_frame().map(|frame| &frame.file), contexts.context(site)),
        label: site.label(),
        detail: contexts.context(site),
        figures: of_part(site.launches, site.time_ns, &site.sampled),
        stalls: site.sampled.stalls.as_ref(),
    }
}

fn module_piece<'a>(site: &'a CallSite, modules: &ModuleRows) -> Piece<'a> {
    let ModuleRow { label, detail } = modules.of(site);
    Piece {
        identity: detail.clone().unwrap_or_default(),
        label,
        detail,
        figures: of_part(site.launches, site.time_ns, &site.sampled),
        stalls: site.sampled.stalls.as_ref(),
    }
}

/// A line has no time of its own: it gets its kernel's in proportion to its samples.
fn line_pieces(kernel: &Kernel) -> Vec<Piece<'_>> {
    let mut samples: Vec<_> = kernel.lines.iter().map(|line| line.samples).collect();
    let without_line = kernel.samples.unwrap_or(0).saturating_sub(samples.iter().copied().fold(0, u64::saturating_add));
    if without_line > 0 || samples.is_empty() {
        samples.push(without_line);
    }
    let figures = by_samples(&of_kernel(kernel), samples);
    let lines = kernel.lines.iter().map(Some).chain([None]);
    (lines.zip(figures))
        .map(|(line, figures)| Piece {
            identity: line.map_or(String::new(), |line| line.file.clone()),
            label: line.map_or("(no line)".into(), |line| line_label(&line.file, line.line)),
            detail: line.and_then(|line| Some(line.text.as_ref()?.trim().to_owned())),
            figures: Figures { samples: figures.samples.filter(|_| kernel.samples.is_some()), ..figures },
            stalls: line.map(|line| &line.stalls),
        })
        .collect()
}
