//! Findings whose evidence is particular instructions.

use roofline::{Bound, Pipe};

use super::{Draft, Subject, cost};
use crate::report::{Access, Instruction};
use crate::units::whole_percent;

pub fn find<'a>(subject: &Subject<'a>) -> [Option<Draft<'a>>; 6] {
    [uncoalesced_access, bank_conflicts, register_spills, fp64, barrier_imbalance, gemm_off_tensor_cores]
        .map(|rule| rule(subject))
}

/// An instruction's access to `space`, and the samples that the access accounts for.
fn access_to<'a>(instruction: &'a Instruction, space: &str) -> Option<(&'a Access, f64)> {
    match (&instruction.access, &instruction.copy_store) {
        (Some(access), _) if access.space == space => Some((access, cost(instruction)?)),
        // The waits that a copy causes are for its load. Its store shows only in the copy's own samples.
        (_, Some(store)) if store.space == space => Some((store, instruction.samples as f64)),
        _ => None,
    }
}

/// Accesses to `space` that take too many transactions, and the share of samples that the needless ones account for.
fn wasteful<'a>(subject: &Subject<'a>, id: &str, space: &str) -> Option<(Vec<&'a Instruction>, f64)> {
    let waste = |instruction: &Instruction| {
        let (access, cost) = access_to(instruction, space)?;
        let excess = access.excess().filter(|&excess| excess >= subject.thresholds.get(id, "min_excess"))?;
        Some(cost * (1.0 - 1.0 / excess))
    };
    subject.weigh(waste).filter(|&(_, share)| share >= subject.thresholds.get(id, "min_sample_share"))
}

fn uncoalesced_access<'a>(subject: &Subject<'a>) -> Option<Draft<'a>> {
    let Some((evidence, share)) = wasteful(subject, "uncoalesced_access", "global") else {
        return runtime_stride(subject);
    };
    let access = evidence[0].access.as_ref()?;
    let apart = access
        .lane_stride
        .map_or(String::new(), |stride| format!(", with a stride of {} bytes between threads", stride.unsigned_abs()));
    Some(Draft {
        id: "uncoalesced_access",
        fact: format!(
            "The address calculation shows that {} accesses {} sectors of 32 bytes, but its data would fit in {}{apart}.",
            evidence[0].label(),
            access.transactions?,
            access.ideal_transactions?
        ),
        inference: format!(
            "Global memory access is uncoalesced; the extra sectors account for {} of the samples.",
            whole_percent(share)
        ),
        advice: coalesce(subject),
        share: Some(share),
        evidence,
    })
}

fn coalesce(subject: &Subject) -> &'static str {
    subject.in_its_language(
        "Make adjacent threads access adjacent addresses: use a structure of arrays, use wider loads, or stage the data through shared memory.",
        "Let the block's last tl.arange run along the tensor's contiguous dimension. Make that stride a tl.constexpr, or state it with tl.max_contiguous and tl.multiple_of.",
    )
}

/// The stride may well be 1, so only a kernel that waits on such accesses and yet moves little is suspected.
fn runtime_stride<'a>(subject: &Subject<'a>) -> Option<Draft<'a>> {
    let threshold = |name| subject.thresholds.get("uncoalesced_access", name);
    let achieved = subject.kernel.roofline.as_ref()?.achieved?;
    let is_strided = |instruction: &Instruction| {
        instruction.access.as_ref().is_some_and(|access| access.space == "global" && access.has_runtime_stride)
    };
    let (evidence, share) = subject.weigh(|instruction| cost(instruction).filter(|_| is_strided(instruction)))?;
    let (reached, requests) = (achieved.memory_roof_share?.value, achieved.requests_in_words()?);
    (share >= threshold("min_runtime_stride_share") && reached <= threshold("max_runtime_stride_roof_share")).then(|| Draft {
        id: "uncoalesced_access",
        fact: format!("The stride between threads in {} is known only at run time; such accesses account for {} of the samples.", evidence[0].label(), whole_percent(share)),
        inference: format!("Unless that stride is 1, global memory access is uncoalesced. The kernel's estimated memory traffic is only {requests}."),
        advice: coalesce(subject),
        share: Some(share * (1.0 - reached)),
        evidence,
    })
}

fn bank_conflicts<'a>(subject: &Subject<'a>) -> Option<Draft<'a>> {
    let (evidence, share) = wasteful(subject, "bank_conflicts", "shared")?;
    let (access, _) = access_to(evidence[0], "shared")?;
    Some(Draft {
        id: "bank_conflicts",
        fact: format!(
            "The address calculation shows that {} needs {} shared memory transactions, where {} would be enough.",
            evidence[0].label(),
            access.transactions?,
            access.ideal_transactions?
        ),
        inference: format!(
            "Threads of a warp have shared memory bank conflicts; the extra transactions account for {} of the samples.",
            whole_percent(share)
        ),
        advice: subject.in_its_language("Pad each row by one element, or swizzle the index, so that the threads of a warp access different banks.", "Triton chooses the layout of shared memory. Try other block sizes or another num_warps, and avoid tl.trans and reshapes inside loops."),
        share: Some(share),
        evidence,
    })
}

fn register_spills<'a>(subject: &Subject<'a>) -> Option<Draft<'a>> {
    let code = subject.kernel.static_code.as_ref()?;
    let stack = code
        .stack_bytes
        .filter(|&bytes| bytes > 0)
        .map_or(String::new(), |bytes| format!(" Each thread uses {bytes} bytes of local memory."));
    let local = subject.weigh(|instruction| {
        cost(instruction).filter(|_| instruction.access.as_ref().is_some_and(|access| access.space == "local"))
    });
    let (fact, share, evidence) = match local {
        Some((evidence, share)) if share >= subject.thresholds.get("register_spills", "min_sample_share") => (
            format!(
                "Local memory accesses account for {} of the samples; the largest contributor is {}.{stack}",
                whole_percent(share),
                evidence[0].label()
            ),
            Some(share),
            evidence,
        ),
        None if subject.samples.is_none() && code.local_accesses_in_loops > 0 => (
            format!(
                "The code has {} local loads and stores inside loops (from static analysis; their cost was not measured).{stack}",
                code.local_accesses_in_loops
            ),
            None,
            Vec::new(),
        ),
        _ => return None,
    };
    Some(Draft {
        id: "register_spills",
        fact,
        inference: "Registers spill to local memory, or an array that is indexed at run time is stored in local memory.".into(),
        advice: subject.in_its_language("Use a smaller tile or more warps per tile, raise the register limit, or index such arrays with constants only.", "Give each thread fewer elements: use smaller block sizes or a higher num_warps. Lower num_stages, and raise maxnreg if it is set."),
        share,
        evidence,
    })
}

fn fp64<'a>(subject: &Subject<'a>) -> Option<Draft<'a>> {
    let (evidence, share) =
        subject.weigh(|instruction| cost(instruction).filter(|_| instruction.pipe == Some(Pipe::Fp64)))?;
    (share >= subject.thresholds.get("fp64", "min_sample_share")).then(|| Draft {
        id: "fp64",
        fact: format!("FP64 instructions account for {} of the samples; the largest contributor is {}.", whole_percent(share), evidence[0].label()),
        inference: "Double precision is in use. It runs at half the rate of single precision at best, and at 1/64 on most GPUs.".into(),
        advice: subject.in_its_language("If single precision is enough, look for literals without the f suffix, double-precision math functions, and float64 tensors.", "If single precision is enough, look for float64 tensors and for tl.float64, and convert with .to(tl.float32)."),
        share: Some(share),
        evidence,
    })
}

fn barrier_imbalance<'a>(subject: &Subject<'a>) -> Option<Draft<'a>> {
    let (evidence, share) =
        subject.weigh(|instruction| instruction.stalls.get("barrier").map(|&count| count as f64))?;
    // A kernel that saturates something loses nothing by warps that wait, as specialized ones do by design.
    let bound = subject.kernel.roofline.as_ref().and_then(|roofline| roofline.bound);
    let is_saturated = matches!(bound, Some(Bound::Compute | Bound::Memory));
    // A collective waits there for other ranks.
    let is_excused = is_saturated || subject.is_of_class(&["communication"]);
    (share >= subject.thresholds.get("barrier_imbalance", "min_sample_share") && !is_excused).then(|| Draft {
        id: "barrier_imbalance",
        fact: format!("{} of the samples are stalled at a barrier; the largest share is before {}.", whole_percent(share), evidence[0].label()),
        inference: "A block's warps reach the barrier at different times, so most warps are idle while a few still work or wait for data.".into(),
        advice: subject.in_its_language("Spread the work before the barrier evenly, use warp shuffles for the last steps of a reduction, or use smaller blocks.", "Reductions and layout conversions synchronize a block's warps. Lower num_warps, or accumulate elementwise in the loop and reduce once after the loop."),
        share: Some(share),
        evidence,
    })
}

fn gemm_off_tensor_cores<'a>(subject: &Subject<'a>) -> Option<Draft<'a>> {
    let kernel = subject.kernel;
    let code = kernel.static_code.as_ref()?;
    // A product with a vector is bound by memory, and gains nothing from them.
    if !subject.is_of_class(&["gemm"])
        || kernel.demangled.to_lowercase().contains("gemv")
        || code.instructions_by_pipe.contains_key(&Pipe::Tensor)
    {
        return None;
    }
    let arithmetic = [Pipe::Fma, Pipe::Fp16];
    let (share, of) = match &kernel.roofline {
        Some(roofline) => (
            arithmetic.iter().filter_map(|pipe| roofline.instruction_mix.get(pipe)).sum::<f64>(),
            "the issued instructions",
        ),
        None => {
            let count = arithmetic.iter().filter_map(|pipe| code.instructions_by_pipe.get(pipe)).sum::<usize>();
            (
                count as f64 / code.instructions_by_pipe.values().sum::<usize>() as f64,
                "the instructions in its code (static count)",
            )
        }
    };
    let multiplies = subject.weigh(|instruction| {
        cost(instruction).filter(|_| instruction.pipe.is_some_and(|pipe| arithmetic.contains(&pipe)))
    });
    (share >= subject.thresholds.get("gemm_off_tensor_cores", "min_fma_share")).then(|| Draft {
        id: "gemm_off_tensor_cores",
        fact: format!(
            "The kernel has no tensor core instruction; {} of {of} run on the ordinary multiply-add units.",
            whole_percent(share)
        ),
        inference:
            "Its name shows that the kernel is a matrix multiplication, which tensor cores run several times faster."
                .into(),
        advice: match kernel.data_type.as_deref() {
            _ if kernel.is_triton() => {
                "Use tl.dot, with block sizes of 16 or more. For float32 inputs, pass input_precision=\"tf32\"."
            }
            Some("bf16" | "fp16") => {
                "Keep the dimensions multiples of 8, or use a kernel that is written for tensor cores."
            }
            _ => "Use bf16 or fp16 inputs or allow TF32, and keep the dimensions multiples of 8.",
        },
        share: Some(1.0),
        evidence: multiplies.map(|(evidence, _)| evidence).unwrap_or_default(),
    })
}
