//! The title of each kind of finding.

/// The title of the rule `id`.
pub fn of(id: &'static str) -> &'static str {
    match id {
        "bank_conflicts" => "Shared memory bank conflicts",
        "barrier_imbalance" => "Warps wait at a barrier",
        "clock_throttling" => "The GPU clock is throttled",
        "expert_imbalance" => "Expert load is uneven across ranks",
        "exposed_communication" => "Communication does not overlap with compute",
        "exposed_copies" => "Copies do not overlap with compute",
        "fp64" => "Double-precision arithmetic",
        "gemm_off_tensor_cores" => "A matrix multiplication does not use tensor cores",
        "gpu_idle" => "The GPU is idle",
        "graph_padding" => "Padding to CUDA graph sizes wastes work",
        "hidden_synchronization" => "Synchronizations leave the GPU idle",
        "host_bound_steps" => "Steps wait for the host",
        "late_ranks" => "Collectives wait for late ranks",
        "latency_bound" => "Latency-bound kernel",
        "launch_bound" => "The GPU waits for kernel launches",
        "lost_samples" => "PC samples were lost",
        "low_occupancy" => "Low occupancy",
        "memory_bound" => "Memory-bound kernel",
        "memory_growth" => "GPU memory keeps growing",
        "missing_samples" => "Fewer PC samples than expected",
        "pageable_copies" => "Copies use pageable host memory",
        "product_below_roof" => "A matrix multiplication runs far below the peak rate",
        "register_spills" => "Register spills to local memory",
        "sampler_sorts" => "The sampler sorts the whole vocabulary",
        "small_batches" => "Decode batches are small",
        "small_grid" => "The grid is too small for the GPU",
        "straggler" => "One rank delays the others",
        "tail_effect" => "The last wave of blocks is partly empty",
        "uncoalesced_access" => "Uncoalesced global memory access",
        "unfused_kernels" => "Small kernels could be fused",
        _ => id,
    }
}

#[cfg(test)]
mod tests {
    use crate::findings::Thresholds;
    use crate::hangs::STUCK_STEP;

    #[test]
    fn each_rule_that_has_thresholds_has_a_title() {
        let sections = Thresholds::DOCUMENTED.lines().filter_map(|line| line.strip_prefix('[')?.strip_suffix(']'));
        let rules: Vec<_> = sections.filter(|id| !["all", STUCK_STEP].contains(id)).collect();
        assert!(rules.len() > 20);
        for id in rules {
            assert_ne!(super::of(id), id);
        }
    }
}
