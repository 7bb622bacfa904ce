//! What is worth doing about a report's figures. Each finding keeps apart what was measured, what follows from it,
//! and what to try.

mod budget;
mod collectives;
mod device;
mod idle;
mod instructions;
mod launch;
mod limits;
mod program;
mod stakes;
mod steps;
mod thresholds;
mod titles;
mod triton;
mod wall_time;

pub(crate) use program::Program;
pub use thresholds::{Thresholds, ThresholdsError};

use sorting::SortRows;

use crate::report::{Explained, Finding, Instruction, Kernel, Report};

/// A finding about one kernel, before it is weighed against the rest.
struct Draft<'a> {
    id: &'static str,
    fact: String,
    inference: String,
    advice: &'static str,
    /// At most this share of the kernel's time is down to it, if that can be said.
    share: Option<f64>,
    /// Heaviest first.
    evidence: Vec<&'a Instruction>,
}

/// One kernel, as the rules see it.
struct Subject<'a> {
    kernel: &'a Kernel,
    program: &'a Program,
    thresholds: &'a Thresholds,
    /// Its samples, if there are enough to judge by.
    samples: Option<f64>,
}

const MAX_EVIDENCE: usize = 5;

pub(crate) fn find(report: &Report, program: &Program, thresholds: &Thresholds) -> (Vec<Finding>, Option<Explained>) {
    // Each of these is about the steps of one phase.
    let of_steps = steps::find(report, program, thresholds);
    let mut findings = device::find(report, thresholds);
    findings.extend(wall_time::find(report, program, thresholds, &of_steps));
    for kernel in &report.kernels {
        let Some(kernel_share) = kernel.share.filter(|&share| share >= thresholds.get("all", "min_kernel_share"))
        else {
            continue;
        };
        let samples = kernel
            .samples
            .map(|samples| samples as f64)
            .filter(|&samples| samples >= thresholds.get("all", "min_samples").max(1.0));
        let subject = Subject { kernel, program, thresholds, samples };
        let mut drafts: Vec<_> =
            instructions::find(&subject).into_iter().chain(launch::find(&subject)).flatten().collect();
        // A bound is what is left once the causes that can be named have had their part.
        let explained = drafts.iter().filter_map(|draft| draft.share).fold(0.0, f64::max);
        let bounds = limits::find(&subject).into_iter().flatten();
        let rest = |share: f64| if explained > 0.0 { (share - explained).clamp(0.0, explained) } else { share };
        drafts.extend(bounds.map(|draft| Draft { share: draft.share.map(rest), ..draft }));
        drafts.retain(|draft| explained == 0.0 || draft.share != Some(0.0));
        findings.extend(drafts.into_iter().map(|draft| draft.finish(kernel, kernel_share)));
    }
    for finding in &mut findings {
        spread_over_steps(finding, report);
    }
    findings.extend(of_steps);
    findings.extend(budget::find(report, program, thresholds));
    findings.extend(collectives::uneven_experts(report, program, thresholds));
    for finding in &mut findings {
        finding.title = titles::of(finding.id);
    }
    let explained = stakes::weigh(&mut findings, report);
    (findings, explained)
}

fn about_no_kernel(id: &'static str, fact: String, inference: &str, advice: &str) -> Finding {
    Finding { id, fact, inference: inference.into(), advice: advice.into(), ..Finding::default() }
}

/// Spreads what is at stake over the steps of the phases that it concerns. Work outside steps is left out.
fn spread_over_steps(finding: &mut Finding, report: &Report) -> Option<()> {
    let kernel = finding.kernel.as_ref().and_then(|name| report.kernel(name));
    let concerns = |phase| kernel.is_none_or(|kernel| kernel.phases.iter().any(|own| own.phase == phase));
    let groups: Vec<_> = report.steps.as_ref()?.by_rank.iter().filter(|group| concerns(group.phase)).collect();
    let steps: u64 = groups.iter().map(|group| group.count).sum();
    let in_steps = kernel.map_or(Some(1.0), |kernel| {
        let phases = kernel.phases.iter().filter(|own| groups.iter().any(|group| group.phase == own.phase));
        let time: f64 = phases.filter_map(|own| Some(own.own_time_ns? as f64)).sum();
        Some(time / kernel.own_time_ns? as f64)
    })?;
    finding.at_stake_per_step_ns = Some(((finding.at_stake_ns? as f64 * in_steps) as u64).checked_div(steps)?);
    finding.phase = Some(groups[0].phase).filter(|&phase| groups.iter().all(|group| group.phase == phase));
    Some(())
}

impl Draft<'_> {
    fn finish(self, kernel: &Kernel, kernel_share: f64) -> Finding {
        let share = self.share.map(|share| share.clamp(0.0, 1.0));
        let place = self.evidence.iter().find(|instruction| instruction.file.is_some());
        Finding {
            id: self.id,
            kernel: Some(kernel.name.clone()),
            fact: self.fact,
            inference: self.inference,
            advice: triton::with_configuration(self.advice, kernel),
            at_stake_ns: kernel.own_time_ns.zip(share).map(|(time, share)| (time as f64 * share) as u64),
            at_stake_share: share.map(|share| share * kernel_share),
            file: place.and_then(|instruction| instruction.file.clone()),
            line: place.and_then(|instruction| instruction.line),
            pcs: self.evidence.iter().take(MAX_EVIDENCE).map(|instruction| instruction.pc).collect(),
            ..Finding::default()
        }
    }
}

impl<'a> Subject<'a> {
    /// The share of the kernel's samples that is stalled for a reason of this family.
    fn stalled_on(&self, family: &str) -> Option<f64> {
        Some(self.kernel.stall_families.iter().find(|known| known.family == family)?.samples as f64 / self.samples?)
    }

    /// The instructions that `weight` gives samples to, heaviest first, and their share of the kernel's samples.
    fn weigh(&self, weight: impl Fn(&Instruction) -> Option<f64>) -> Option<(Vec<&'a Instruction>, f64)> {
        let weighed = self
            .kernel
            .instructions
            .iter()
            .filter_map(|instruction| Some((instruction, weight(instruction).filter(|&weight| weight > 0.0)?)));
        let mut weighed: Vec<_> = weighed.collect();
        weighed.sort_rows_by(|a, b| b.1.total_cmp(&a.1));
        let share = weighed.iter().map(|(_, weight)| weight).sum::<f64>() / self.samples?;
        (!weighed.is_empty()).then(|| (weighed.into_iter().map(|(instruction, _)| instruction).collect(), share))
    }

    fn is_of_class(&self, classes: &[&str]) -> bool {
        classes.contains(&self.kernel.class.as_str())
    }

    /// Whether its name or label has one of these words, in any case and with or without separators in it.
    fn is_called(&self, words: &[&str]) -> bool {
        let name = format!("{} {}", self.kernel.demangled, self.kernel.label).to_lowercase().replace(['_', '-'], "");
        words.iter().any(|word| name.contains(word))
    }

    /// Whether it multiplies matrices in tiles. Its class also holds the kernels around such a product.
    fn is_tiled_product(&self) -> bool {
        let is_named_so = self.kernel.tile.is_some() || self.is_called(&["gemm", "matmul", "marlin", "fusedmoekernel"]);
        let is_helper = self.is_called(&["splitkreduce", "gemv", "epilogue::impl"]);
        !is_helper && (self.is_of_class(&["gemm"]) || self.is_of_class(&["moe", "convolution"]) && is_named_so)
    }
}

/// The samples that an instruction accounts for: the stalls that it caused, and its own issues.
fn cost(instruction: &Instruction) -> Option<f64> {
    Some(instruction.blamed? as f64 + crate::stalls::issued(&instruction.stalls) as f64)
}
