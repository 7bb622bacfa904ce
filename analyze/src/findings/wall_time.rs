//! What the findings about wall time share, and those about copies and memory.

use super::{Program, Thresholds, about_no_kernel};
use crate::report::{Finding, Memory, Place, Report, Timeline};
use crate::units::{bytes, duration, whole_percent};

/// A timeline, as the rules see it.
pub(super) struct Judge<'a> {
    pub report: &'a Report,
    pub timeline: &'a Timeline,
    pub program: &'a Program,
    pub thresholds: &'a Thresholds,
}

/// `of_steps` are the findings about steps, which may explain idle time already.
pub fn find(report: &Report, program: &Program, thresholds: &Thresholds, of_steps: &[Finding]) -> Vec<Finding> {
    let mut findings: Vec<_> = report.memory.iter().filter_map(|memory| memory_growth(memory, thresholds)).collect();
    if let Some(timeline) = &report.timeline {
        let judge = Judge { report, timeline, program, thresholds };
        findings.extend(judge.collectives());
        let has_late_ranks = findings.iter().any(|finding| finding.id == "late_ranks");
        findings.extend(judge.exposed_copies());
        findings.extend(judge.idle(of_steps, has_late_ranks));
        findings.extend(judge.pageable_copies());
    }
    findings
}

pub(super) fn placed(finding: Finding, place: Option<&Place>) -> Finding {
    Finding { file: place.and_then(|place| place.file.clone()), line: place.and_then(|place| place.line), ..finding }
}

pub(super) fn at(place: Option<&Place>) -> String {
    place.map_or(String::new(), |place| format!(" in {}", place.name))
}

impl Judge<'_> {
    pub fn matters(&self, id: &str, time_ns: u64) -> bool {
        time_ns > 0 && self.timeline.time.share(time_ns) >= self.thresholds.get(id, "min_wall_share")
    }

    pub fn is_often(&self, id: &str, count: u64) -> bool {
        count as f64 >= self.thresholds.get(id, "min_count")
    }

    /// Such as `12.0 ms over 2 GPUs, 8% of the wall time`.
    pub fn amount(&self, time_ns: u64) -> String {
        let gpus = self.timeline.devices.len();
        let over = if gpus > 1 { format!(" summed over {gpus} GPUs") } else { String::new() };
        format!("{}{over}, {} of wall time", duration(time_ns), whole_percent(self.timeline.time.share(time_ns)))
    }

    pub fn weighed(&self, mut finding: Finding, time_ns: u64) -> Finding {
        let Timeline { span, coverage, .. } = self.timeline;
        if *coverage < 1.0 {
            let latest = duration(span.to_ns - span.from_ns);
            finding.fact += &format!(
                " These figures cover the last {latest}; the estimated cost is scaled to the whole time window."
            );
        }
        Finding { at_stake_ns: Some(self.timeline.scaled(time_ns)), ..finding }
    }

    fn pageable_copies(&self) -> Option<Finding> {
        let (id, all) = ("pageable_copies", &self.timeline.pageable_copies);
        let totals = all.iter().map(|row| [row.count, row.bytes, row.time_ns]);
        let [count, size, time] =
            totals.reduce(|a, b| std::array::from_fn(|index| a[index].saturating_add(b[index])))?;
        let (exposed, site) = (time.min(self.timeline.time.copies_ns), all[0].site.as_ref());
        let most = site.map_or(String::new(), |site| format!("; the main call site is {}", site.name));
        let finding = about_no_kernel(
            id,
            format!("{count} copies of pageable host memory moved {} in {}{most}.", bytes(size), self.amount(time)),
            "Pageable copies go through the driver's staging buffer, which is slow, and they block the host.",
            "Pin the buffer (pin_memory=True, cudaHostAlloc), and copy without blocking on a separate stream.",
        );
        (self.matters(id, exposed) && self.is_often(id, count)).then(|| self.weighed(placed(finding, site), exposed))
    }

    /// Those that `pageable_copies` is not about.
    fn exposed_copies(&self) -> Option<Finding> {
        let (id, exposed, most) = ("exposed_copies", self.timeline.time.copies_ns, self.report.transfers.first()?);
        let rest = self.timeline.pageable_copies.iter().fold(exposed, |rest, row| rest.saturating_sub(row.time_ns));
        let fact = format!(
            "Copies ran without overlapping any kernel for {}. The most time goes to {} copies: {} in {} copies.",
            self.amount(exposed),
            most.kind,
            bytes(most.bytes),
            most.count
        );
        let finding = about_no_kernel(
            id,
            fact,
            "Compute waits for its data.",
            match self.timeline.time.compute_ns < rest / 4 {
                true => {
                    "Keep the data on the GPU, or send it in a smaller data type. There is too little compute to hide these copies."
                }
                false => {
                    "Keep the data on the GPU, send it in a smaller data type, or prefetch it on a separate stream."
                }
            },
        );
        (self.matters(id, rest) && self.is_often(id, most.count)).then(|| self.weighed(finding, rest))
    }
}

fn memory_growth(memory: &Memory, thresholds: &Thresholds) -> Option<Finding> {
    let threshold = |name| thresholds.get("memory_growth", name);
    let growing = memory.sites.iter().filter(|site| {
        site.allocations as f64 >= threshold("min_count")
            && site.freed_bytes as f64 <= threshold("max_freed_share") * site.allocated_bytes as f64
            && site.active_share.is_some_and(|share| share >= threshold("min_active_share"))
    });
    let kept = growing.map(|site| (site, site.allocated_bytes.saturating_sub(site.freed_bytes)));
    let (site, kept) = kept.max_by_key(|(_, kept)| *kept).filter(|(_, kept)| *kept as f64 >= threshold("min_bytes"))?;
    let fact = format!(
        "On GPU {}, {} allocations{} allocated {} while the workload ran, and {} of that memory was not freed.",
        memory.device,
        site.allocations,
        at(site.site.as_ref()),
        bytes(site.allocated_bytes),
        bytes(kept)
    );
    let finding = about_no_kernel(
        "memory_growth",
        fact,
        "This memory only grows. It is a leak, or a cache or allocator pool that has not yet reached its final size.",
        "Look for tensors kept from one iteration to the next. If sizes vary, try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
    );
    Some(placed(finding, site.site.as_ref()))
}
