//! Findings from the roofline's verdict.

use roofline::Bound;

use super::{Draft, Subject};
use crate::stalls;
use crate::units::whole_percent;

pub fn find<'a>(subject: &Subject<'a>) -> [Option<Draft<'a>>; 3] {
    // A collective's warps poll memory while they wait for other ranks, which is no bound of the kernel.
    let [memory, latency] =
        [memory_bound, latency_bound].map(|rule| rule(subject).filter(|_| !subject.is_of_class(&["communication"])));
    [memory, latency, missing_samples(subject)]
}

fn memory_bound<'a>(subject: &Subject<'a>) -> Option<Draft<'a>> {
    let roofline = subject.kernel.roofline.as_ref().filter(|roofline| roofline.bound == Some(Bound::Memory))?;
    let share = subject
        .stalled_on("memory")
        .filter(|&share| share >= subject.thresholds.get("memory_bound", "min_memory_stall_share"))?;
    let (evidence, _) = subject
        .weigh(|instruction| instruction.blamed.filter(|_| instruction.access.is_some()).map(|blamed| blamed as f64))
        .unwrap_or_default();
    let most =
        evidence.first().map_or(String::new(), |instruction| format!("; the largest cause is {}", instruction.label()));
    let reached = roofline.achieved.and_then(|achieved| achieved.memory_roof_share).map(|share| share.value);
    let requests = roofline.achieved.and_then(|achieved| achieved.requests_in_words());
    let requests = requests.map_or(String::new(), |words| format!(": its estimated memory traffic is {words}"));
    let (bound, advice) = match reached {
        Some(1.0..) => (
            "DRAM or cache bandwidth",
            subject.in_its_language("Request fewer bytes: keep reused data in registers or shared memory, use a smaller data type, or batch more work.", "Request fewer bytes: use larger block sizes, so that each value is loaded fewer times, use a smaller data type, or batch more work."),
        ),
        Some(reached) if reached < subject.thresholds.get("memory_bound", "min_useful_roof_share") => (
            "memory, but moves little useful data",
            subject.in_its_language("Look for scattered or narrow accesses, each of which moves a whole sector, and for register spills.", "Look for a tl.load whose offsets are not contiguous, and for register spills. Larger block sizes or a lower num_warps give each thread wider loads."),
        ),
        _ => (
            "memory bandwidth",
            "Only moving fewer bytes makes this kernel much faster: fuse it with adjacent kernels, use a smaller data type, or do more work per byte with a larger batch.",
        ),
    };
    Some(Draft {
        id: "memory_bound",
        fact: format!("{} of the samples are stalled on global memory{most}.", whole_percent(share)),
        inference: format!("The kernel is bound by {bound}{requests}."),
        advice,
        // What already runs at DRAM's speed is not there to be won.
        share: Some(share * (1.0 - reached.filter(|&reached| reached < 1.0).unwrap_or(0.0))),
        evidence,
    })
}

fn latency_bound<'a>(subject: &Subject<'a>) -> Option<Draft<'a>> {
    let (kernel, threshold) = (subject.kernel, |name| subject.thresholds.get("latency_bound", name));
    let roofline = kernel.roofline.as_ref().filter(|roofline| roofline.bound == Some(Bound::Latency))?;
    let stalled = kernel.warp_states?.stalled;
    if stalled < threshold("min_stalled_share")
        || kernel.mean_own_time_ns().is_some_and(|mean| (mean as f64) < threshold("min_duration_ns"))
    {
        return None;
    }
    let (reason, reason_share) = stalls::dominant_stall(kernel.stalls.as_ref()?)?;
    let (evidence, _) = subject.weigh(|instruction| instruction.blamed.map(|blamed| blamed as f64))?;
    let reached = roofline.achieved.and_then(|achieved| achieved.roof_share);
    let of_roof = reached.map_or(String::new(), |share| {
        format!(". It is estimated to reach {} of peak FLOP/s or bandwidth, whichever is closer", share.percent_range())
    });
    Some(Draft {
        id: "latency_bound",
        fact: format!(
            "{} of the samples are stalled, {} on {}; the largest single cause is {}.",
            whole_percent(stalled),
            whole_percent(reason_share),
            stalls::plain_words(reason),
            evidence[0].label()
        ),
        inference: format!("The kernel is bound by latency, with too little independent work in flight{of_roof}."),
        advice: subject.in_its_language("Issue loads earlier and more of them at once (more stages, unrolling, wider loads), or run more warps.", "Keep more loads in flight: raise num_stages (for a loop without tl.dot, in tl.range), use larger block sizes, or raise num_warps."),
        share: Some(stalled * (1.0 - reached.map_or(0.0, |share| share.value))),
        evidence,
    })
}

fn missing_samples<'a>(subject: &Subject<'a>) -> Option<Draft<'a>> {
    let coverage = subject.kernel.roofline.as_ref()?.coverage.filter(|coverage| coverage.samples_missing)?;
    Some(Draft {
        id: "missing_samples",
        fact: format!("The kernel has {} samples, but about {} are expected from its duration.", coverage.samples, coverage.expected_samples),
        inference: "Samples were lost without being reported, or some SMs finish long before others. The roofline's error ranges are therefore wider.".into(),
        advice: "If other kernels also have too few samples, raise --period. If not, look for blocks that do far more work than the others.",
        share: None,
        evidence: Vec::new(),
    })
}
