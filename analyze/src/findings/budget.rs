//! Findings that the step budget shows. Each is about the steps of one phase.

use super::program::Engine;
use super::{Program, Thresholds};
use crate::report::{Bound, BudgetPart, Finding, Kernel, Report, StepGroup};
use crate::units::{duration, precise_duration, whole_percent};

/// Of each phase, those with the most at stake.
const MOST_PRODUCTS: usize = 3;
/// Experts' routing sorts too, but once in each layer. One sort of a vocabulary has at most this many launches.
const MOST_SORT_LAUNCHES: f64 = 16.0;
const MIN_PADDING_OVER_FLOOR: f64 = 0.05;

struct Judge<'a> {
    report: &'a Report,
    program: &'a Program,
    thresholds: &'a Thresholds,
    group: &'a StepGroup,
}

pub fn find(report: &Report, program: &Program, thresholds: &Thresholds) -> Vec<Finding> {
    let phases = report.steps.iter().flat_map(|steps| &steps.phases).filter(|group| group.timed_steps > 0);
    let judges = phases.map(|group| Judge { report, program, thresholds, group });
    let found = judges.flat_map(|judge| {
        let products = judge.group.budget.iter().filter_map(|part| judge.product_below_roof(part));
        let others = [judge.unfused_kernels(), judge.sampler_sorts(), judge.graph_padding()];
        products.take(MOST_PRODUCTS).chain(others.into_iter().flatten()).collect::<Vec<_>>()
    });
    found.collect()
}

fn padded_floor(part: &BudgetPart) -> Option<u64> {
    Some((part.floor_ns? as f64 * (1.0 + part.padding_over_floor)) as u64)
}

impl Judge<'_> {
    /// `None` if `per_step` is too small a part of the step.
    fn finding(&self, id: &'static str, per_step: f64, fact: String, inference: &str, advice: &str) -> Option<Finding> {
        let wall = self.group.wall_ns;
        let share = per_step / wall.mean.max(1) as f64;
        (share > 0.0 && share >= self.thresholds.get(id, "min_step_share")).then(|| Finding {
            phase: Some(self.group.phase),
            at_stake_ns: Some((share * wall.total as f64) as u64),
            at_stake_per_step_ns: Some(per_step as u64),
            ..super::about_no_kernel(id, fact, inference, advice)
        })
    }

    fn kernels<'p>(&'p self, part: &'p BudgetPart) -> impl Iterator<Item = &'p Kernel> {
        part.kernels.iter().filter_map(|name| self.report.kernel(name))
    }

    /// Whether starting and finishing its launches outweighs their work.
    fn is_short(&self, part: &BudgetPart) -> Option<bool> {
        Some(padded_floor(part)? as f64 / part.launches? < self.thresholds.get("product_below_roof", "min_floor_ns"))
    }

    fn product_below_roof(&self, part: &BudgetPart) -> Option<Finding> {
        let (id, class) =
            ("product_below_roof", part.class.as_deref().filter(|class| ["gemm", "moe"].contains(class))?);
        // The kernel is judged by all the rows that it runs. Padding has its own finding.
        let floor = padded_floor(part)?;
        let reached = floor as f64 / part.time_ns as f64;
        if reached > self.thresholds.get(id, "max_roof_share") {
            return None;
        }
        // A phase can mix small steps with a few large ones, whose padding then says little of the whole.
        let is_padded = part.padding_over_floor >= MIN_PADDING_OVER_FLOOR;
        let is_compute_bound = part.bound == Some(Bound::Compute) || is_padded;
        let fact = format!(
            "{}{} takes {} per step, and reaches {}{} of {}{}. At that peak rate it would take {}.",
            part.name,
            part.detail.as_ref().map_or(String::new(), |size| format!(" ({size})")),
            precise_duration(part.time_ns),
            if part.work_estimated { "about " } else { "" },
            whole_percent(reached),
            if is_compute_bound { "peak FLOP/s" } else { "peak DRAM bandwidth" },
            if is_padded { ", including padding" } else { "" },
            precise_duration(floor),
        );
        let is_short = self.is_short(part)?;
        let (inference, advice) = match (is_short, class, self.program.engine) {
            (true, ..) => (
                "Each launch has so little work that the fixed cost of starting and finishing a kernel dominates.",
                "No kernel reaches the peak rate at this size. Merge this matrix multiplication with another one that has the same input, or put more tokens in each step.",
            ),
            (_, "moe", engine) => (
                "The MoE kernel is not tuned for this shape on this GPU.",
                match engine {
                    Some(Engine::Vllm) => {
                        "Try another --moe-backend. For the Triton kernel, make a tuned configuration with vLLM's benchmarks/kernels/benchmark_moe.py, and set VLLM_TUNED_CONFIG_FOLDER to its folder."
                    }
                    Some(Engine::Sglang) => {
                        "Try another --moe-runner-backend. For the Triton kernel, make a tuned configuration with SGLang's tuning_fused_moe_triton.py, and set SGLANG_MOE_CONFIG_DIR."
                    }
                    None => "Tune the kernel's tile sizes for this shape, or use a grouped GEMM from a library.",
                },
            ),
            (.., engine) => (
                "The selected kernel is not efficient for this shape.",
                match engine {
                    Some(Engine::Vllm) => {
                        "For quantized weights, try another --linear-backend. Otherwise let torch.compile benchmark several kernels for this size: add the size to compile_sizes in --compilation-config."
                    }
                    Some(Engine::Sglang) => {
                        "For quantized weights, try another --fp8-gemm-backend or --fp4-gemm-backend. Otherwise let torch.compile benchmark several kernels: --enable-torch-compile."
                    }
                    None => {
                        "Make each dimension a multiple of 16, and let torch.compile benchmark several kernels: mode=\"max-autotune\"."
                    }
                },
            ),
        };
        // Only a long launch can come close to the limit, so a short one is at most half wasted.
        let excess = part.time_ns.saturating_sub(floor).min(if is_short { part.time_ns / 2 } else { u64::MAX });
        Some(Finding { kernel: part.kernel.clone(), ..self.finding(id, excess as f64, fact, inference, advice)? })
    }

    fn unfused_kernels(&self) -> Option<Finding> {
        const MOST_NAMED: usize = 6;
        let (chains, longest) = (&self.group.chains, self.group.chains.first()?);
        let members = || longest.kernels.iter().map(|&row| &self.report.kernels[row]);
        let (time, excess): (f64, f64) =
            (chains.iter().map(|own| own.time_ns).sum(), chains.iter().map(|own| own.excess_ns).sum());
        let fact = format!(
            "Sequences of small unfused kernels take {} per step. The main sequence{} has {} kernels, takes {} and runs {:.0} times per step: {}{}.",
            precise_duration(time as u64),
            longest.module.as_ref().map_or(String::new(), |module| format!(", in {module},")),
            longest.kernels.len(),
            duration((longest.time_ns / longest.repeats) as u64),
            longest.repeats,
            Vec::from_iter(members().take(MOST_NAMED).map(|kernel| kernel.label.as_str())).join("; "),
            if longest.kernels.len() > MOST_NAMED { "; and more" } else { "" },
        );
        let has = |class: &str| members().any(|kernel| kernel.class == class);
        let is_compiled = self.report.kernels.iter().any(|kernel| kernel.name.starts_with("triton_"));
        let advice = match self.program.engine {
            Some(Engine::Vllm) if !is_compiled => "Let vLLM compile the model: remove --enforce-eager and -O0.",
            Some(Engine::Vllm) if has("norm") && has("rope") => {
                "Set enable_qk_norm_rope_fusion in the pass_config of --compilation-config."
            }
            Some(Engine::Vllm) if has("quantize") => {
                "Set fuse_norm_quant and fuse_act_quant in the pass_config of --compilation-config."
            }
            Some(Engine::Vllm) => {
                "Check whether these kernels belong to a custom operator, which torch.compile cannot fuse. You can disable custom operators with custom_ops in --compilation-config."
            }
            Some(Engine::Sglang) if has("norm") && has("rope") => {
                "Try --enable-fused-qk-norm-rope, if this model and GPU support it, or --enable-torch-compile."
            }
            Some(Engine::Sglang) => "Try --enable-torch-compile, or write one kernel for these operators.",
            None => "Compile this part with torch.compile, or write one kernel for these operators.",
        };
        let inference = "Each kernel is launched separately and passes its data through global memory. One fused kernel would pay these costs only once.";
        let covers = chains.iter().flat_map(|own| &own.kernels).map(|&row| self.report.kernels[row].name.clone());
        Some(Finding { covers: covers.collect(), ..self.finding("unfused_kernels", excess, fact, inference, advice)? })
    }

    fn sampler_sorts(&self) -> Option<Finding> {
        let sorts = |kernel: &Kernel| kernel.class != "moe" && kernel.demangled.to_lowercase().contains("sort");
        let budget = || self.group.budget.iter().filter(|_| self.program.serves);
        let named = budget().find(|part| part.name == "sampler");
        // Without stacks the sampler is known by its kernels, which run about once in a step.
        let is_samplers = |part: &&BudgetPart| match named {
            Some(sampler) => part.name == sampler.name,
            None => {
                part.launches.is_some_and(|launches| launches <= MOST_SORT_LAUNCHES)
                    && part.class.as_deref().is_some_and(|class| ["reduction", "sampling"].contains(&class))
            }
        };
        let parts = || budget().filter(is_samplers);
        let sort = parts().flat_map(|part| self.kernels(part)).find(|kernel| sorts(kernel))?;
        let (time, site) = (parts().map(|part| part.time_ns).sum(), sort.main_call_site.as_ref());
        let frame = site.and_then(|site| site.headline.as_ref()).filter(|_| named.is_some());
        let kernel_time = self.group.per_step?.kernel_ns.max(1);
        let fact = format!(
            "The sampler takes {} per step, {} of the kernel time, and runs sort kernels{}.",
            precise_duration(time),
            whole_percent(time as f64 / kernel_time as f64),
            frame.map_or(String::new(), |frame| format!(" in {}", frame.label())),
        );
        let advice = match self.program.engine {
            Some(Engine::Vllm) => {
                "Use FlashInfer's sampler, which does not sort: install flashinfer-python and set VLLM_USE_FLASHINFER_SAMPLER=1. Or send requests without top_p and top_k."
            }
            Some(Engine::Sglang) => {
                "Use --sampling-backend flashinfer, which does not sort. Or send requests without top_p and top_k."
            }
            None => "Use a sampler that does not sort, such as FlashInfer's, or apply top-k before top-p.",
        };
        let inference = "Top-p or top-k sampling sorts the whole vocabulary for each request.";
        let finding = self.finding("sampler_sorts", time as f64, fact, inference, advice)?;
        let (file, line) = (frame.and_then(|own| own.file.clone()), frame.and_then(|own| own.line));
        Some(Finding { file, line, covers: parts().flat_map(|part| part.kernels.clone()).collect(), ..finding })
    }

    /// Rows that are only padding cost time where arithmetic is the limit. Reading the weights takes as long without them.
    fn graph_padding(&self) -> Option<Finding> {
        let is_product = |part: &&BudgetPart| matches!(part.class.as_deref(), Some("gemm" | "moe"));
        let products = || self.group.budget.iter().filter(is_product).filter(|part| self.is_short(part) == Some(false));
        let wasted =
            |part: &BudgetPart| part.time_ns as f64 * part.padding_over_floor / (1.0 + part.padding_over_floor);
        let worst = products().max_by(|a, b| wasted(a).total_cmp(&wasted(b)))?;
        let tokens = (self.group.prefill_tokens? as f64 + self.group.decode_tokens? as f64) / self.group.count as f64;
        let fact = format!(
            "Steps have {tokens:.0} tokens on average and are padded to {:.0} tokens, so {} of the rows of {} are padding.",
            tokens / (1.0 - worst.padding_share),
            whole_percent(worst.padding_share),
            worst.name,
        );
        let advice = match self.program.engine {
            Some(Engine::Vllm) => {
                "Capture CUDA graphs for the batch sizes that --steps shows: --cudagraph-capture-sizes."
            }
            Some(Engine::Sglang) => {
                "Capture CUDA graphs for the batch sizes that --steps shows: --cuda-graph-bs, and --piecewise-cuda-graph-tokens for prefill."
            }
            None => "Capture CUDA graphs for the batch sizes that --steps shows.",
        };
        let inference = "Each step is padded to the next larger captured graph. At this size, the time of the matrix multiplications grows with the number of rows.";
        self.finding("graph_padding", products().map(wasted).sum(), fact, inference, advice)
    }
}
