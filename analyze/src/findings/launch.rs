//! Findings about how a kernel is launched. They need no samples.

use capture::Extremes;
use roofline::{Bound, Limiter, Occupancy};

use super::{Draft, Subject};
use crate::report::Variant;
use crate::units::{duration, whole_percent};

/// These use few, fat warps on purpose.
const MATRIX_CLASSES: [&str; 3] = ["gemm", "attention", "moe"];

pub fn find<'a>(subject: &Subject<'a>) -> [Option<Draft<'a>>; 3] {
    // Collectives leave most SMs to other work on purpose.
    let is_judged = !subject.is_of_class(&["communication"]);
    [small_grid, tail_effect, low_occupancy].map(|rule| rule(subject).filter(|_| is_judged))
}

/// The variant that loses most, and the share of the kernel that all of them lose. `loss` is each one's own share.
fn losses<'a>(
    subject: &Subject<'a>,
    loss: impl Fn(&Variant, Occupancy) -> Option<f64>,
) -> Option<(&'a Variant, Occupancy, f64)> {
    let kernel = subject.kernel;
    let part = |variant: &Variant| match kernel.own_time_ns {
        Some(all) => Some(variant.sampled.own_time_ns? as f64 / all.max(1) as f64),
        None => Some(variant.sampled.samples? as f64 / subject.samples?),
    };
    let lost = kernel
        .variants
        .iter()
        .filter_map(|variant| Some((variant, variant.occupancy?, loss(variant, variant.occupancy?)? * part(variant)?)));
    let lost: Vec<_> = lost.collect();
    let (variant, occupancy, _) = *lost.iter().max_by(|a, b| a.2.total_cmp(&b.2))?;
    let share: f64 = lost.iter().map(|(.., share)| share).sum();
    (share * kernel.share? >= subject.thresholds.get("all", "min_kernel_share")).then_some((variant, occupancy, share))
}

/// True too where that is not known.
fn lasts(variant: &Variant, nanoseconds: f64) -> bool {
    variant.own.total as f64 >= nanoseconds * variant.own.count as f64
}

/// The launches and their mean own time, over all the variants that are launched like this one.
fn at_shape(subject: &Subject, like: &Variant) -> (u64, Option<u64>) {
    let alike = || subject.kernel.variants.iter().filter(|own| (own.grid, own.block) == (like.grid, like.block));
    let mut times = Extremes::default();
    alike().for_each(|variant| times.merge(variant.own));
    (alike().map(|own| own.launches).fold(0, u64::saturating_add), times.total.checked_div(times.count))
}

fn small_grid<'a>(subject: &Subject<'a>) -> Option<Draft<'a>> {
    let threshold = |name| subject.thresholds.get("small_grid", name);
    let (variant, occupancy, share) = losses(subject, |variant, occupancy| {
        (lasts(variant, threshold("min_duration_ns")) && occupancy.sm_share <= threshold("max_sm_share"))
            .then_some(1.0 - occupancy.sm_share)
    })?;
    let blocks: f64 = variant.grid?.map(f64::from).iter().product();
    let (launches, mean) = at_shape(subject, variant);
    let each = mean.map_or(String::new(), |mean| format!(", and take {} each", duration(mean)));
    // The same kernel with more blocks shows what may be had, though it need not have had the same work.
    let is_wider = |other: &&Variant| other.occupancy.is_some_and(|other| other.sm_share > occupancy.sm_share);
    let wider = subject.kernel.variants.iter().filter(is_wider).max_by_key(|other| other.launches);
    let faster = wider.and_then(|other| Some((other, at_shape(subject, other).1.filter(|&time| Some(time) < mean)?)));
    let faster = faster.map_or(String::new(), |(other, time)| {
        format!(" With {}, the kernel takes {}.", other.shape_label(), duration(time))
    });
    Some(Draft {
        id: "small_grid",
        fact: format!(
            "{launches} launches have {}{blocks} block{} for {:.0} SMs ({}){each}.{faster}",
            if variant.grid_estimated { "about " } else { "" },
            if blocks == 1.0 { "" } else { "s" },
            blocks / occupancy.sm_share,
            variant.shape_label()
        ),
        inference: format!(
            "There are fewer blocks than SMs, so {} of the SMs are idle unless another stream uses them.",
            whole_percent(1.0 - occupancy.sm_share)
        ),
        advice: more_blocks(subject, variant),
        share: Some(share),
        evidence: Vec::new(),
    })
}

/// How this kind of kernel can get more blocks, other than in the way that it already does.
fn more_blocks(subject: &Subject, variant: &Variant) -> &'static str {
    // Libraries put the parts of a split, or the matrices of a batch, along the grid's third axis.
    let is_split = subject.is_called(&["splitk", "streamk", "splitkv", "multictaskv"])
        || variant.grid.is_some_and(|grid| grid[2] > 1);
    match () {
        () if subject.kernel.is_triton() && subject.is_tiled_product() && !is_split => {
            "Use smaller block sizes, or split the sum over K among several programs, so that the grid is larger."
        }
        () if subject.kernel.is_triton() => {
            "Use smaller block sizes, so that the grid is larger. If it cannot grow, raise num_warps or use a larger batch."
        }
        () if subject.is_tiled_product() && is_split => {
            "The matrix multiplication is too small to fill this GPU. Use smaller tiles, or fuse it with another one that has the same input."
        }
        () if subject.is_tiled_product() => {
            "Split the matrix multiplication into more blocks, with split-K or smaller tiles."
        }
        () if subject.is_of_class(&["attention"]) && is_split => {
            "Give each block fewer queries or heads, or use a larger batch."
        }
        () if subject.is_of_class(&["attention"]) => "Split each sequence over several blocks, or use a larger batch.",
        () if subject.is_called(&["scan", "cumsum"]) => {
            "Use a scan that spreads each row over many blocks, or scan shorter rows."
        }
        () if subject.program.serves => {
            "Give each block less work, fuse the kernel with an adjacent kernel, or batch more requests."
        }
        () => "Give each block less work, fuse the kernel with an adjacent kernel, or use a larger batch.",
    }
}

fn tail_effect<'a>(subject: &Subject<'a>) -> Option<Draft<'a>> {
    let threshold = |name| subject.thresholds.get("tail_effect", name);
    let (variant, occupancy, share) = losses(subject, |variant, occupancy| {
        let idle = occupancy.tail_share * (1.0 - occupancy.waves.fract());
        // A few blocks more or fewer decide how full the last wave is.
        let is_judged = !variant.grid_estimated && lasts(variant, threshold("min_duration_ns"));
        (is_judged && idle >= threshold("min_tail_share")).then_some(idle)
    })?;
    Some(Draft {
        id: "tail_effect",
        fact: format!(
            "With {}, the grid runs in {:.2} waves. The number of resident blocks per SM is {}.",
            variant.shape_label(),
            occupancy.waves,
            occupancy.blocks_per_sm
        ),
        inference: format!(
            "If all blocks take equally long, the last (tail) wave fills only {} of the device.",
            whole_percent(occupancy.waves.fract())
        ),
        advice: match (subject.is_tiled_product(), subject.is_called(&["persistent", "streamk"])) {
            _ if subject.kernel.is_triton() => {
                "Choose block sizes whose grid fills whole waves. num_warps and num_stages decide how many programs an SM holds."
            }
            (true, false) => "Choose a tile size that fills whole waves, or use a persistent or stream-K kernel.",
            (true, true) => "Choose a tile size that fills whole waves.",
            (false, _) => "Choose the work per block so that the blocks fill whole waves.",
        },
        share: Some(share),
        evidence: Vec::new(),
    })
}

fn low_occupancy<'a>(subject: &Subject<'a>) -> Option<Draft<'a>> {
    let roofline = subject.kernel.roofline.as_ref();
    let (threshold, inference) = match roofline.and_then(|roofline| roofline.bound) {
        Some(Bound::Latency) => {
            ("max_theoretical", "Low occupancy leaves too few warps to hide latency, and no unit is saturated.")
        }
        None if !subject.is_of_class(&MATRIX_CLASSES) => (
            "max_theoretical_unsampled",
            "Low occupancy may leave too few warps to hide latency; there is no roofline to confirm it.",
        ),
        _ => return None,
    };
    let idle = subject.kernel.issue_slot_use.map_or(1.0, |used| 1.0 - used);
    let (variant, occupancy, share) = losses(subject, |_, occupancy| {
        // More room on an SM does nothing for a grid that does not fill the room that it has.
        let is_low =
            occupancy.theoretical <= subject.thresholds.get("low_occupancy", threshold) && occupancy.sm_share >= 1.0;
        is_low.then_some(idle * (1.0 - occupancy.theoretical))
    })?;
    let is_tiled = subject.is_of_class(&MATRIX_CLASSES);
    let (limit, in_cuda, in_triton) = match occupancy.limited_by {
        Limiter::Registers => (
            "registers",
            match is_tiled {
                true => "Use fewer registers per thread: a smaller tile, or launch bounds.",
                false => "Use fewer registers per thread: less unrolling, or launch bounds.",
            },
            "Use fewer registers per thread: smaller block sizes, a higher num_warps, or maxnreg.",
        ),
        Limiter::SharedMemory => (
            "shared memory",
            match is_tiled {
                true => "Use less shared memory per block: a smaller tile, or fewer stages.",
                false => "Use less shared memory per block.",
            },
            "Use less shared memory per program: a lower num_stages, or smaller block sizes.",
        ),
        Limiter::Warps | Limiter::Blocks => {
            ("the block size", "Use blocks of 128 threads or more.", "Set num_warps to 4 or more.")
        }
    };
    Some(Draft {
        id: "low_occupancy",
        fact: format!(
            "Theoretical occupancy is {} with {}, limited by {limit}.",
            whole_percent(occupancy.theoretical),
            variant.shape_label()
        ),
        inference: inference.into(),
        advice: subject.in_its_language(in_cuda, in_triton),
        share: Some(share),
        evidence: Vec::new(),
    })
}
