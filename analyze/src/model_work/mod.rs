//! The FLOPs and bytes of a model's modules in one step on one GPU, from their sizes.
//!
//! - A projection does 2 x weights x tokens FLOPs. It reads its weights once, and each token's inputs and outputs. The
//!   output layer runs only for the sampled positions.
//! - Routed experts do the same for the experts of this rank. If each token takes k of E experts evenly, a step reads
//!   the share 1 - (1 - k/E)^tokens of them.
//! - Attention does 2 x heads x (key size + value size) FLOPs for each query and each key that the query may see. It
//!   reads those entries of the cache once. Latent attention prefills on whole heads, and decodes on the latent itself.
//! - The indexer of sparse attention does 2 x heads x key size FLOPs for each such pair, and reads its own cache.
//! - State-space layers and linear attention do 4 FLOPs for each value of the state and each token. They read and write
//!   each request's state.
//! - Norms, activations and rotary embeddings do one FLOP for each value that they write.
//! - Any other module only reads its weights once.
//!
//! The bytes of weights include their scales and zero points. The peak is that of the type in which the kernel
//! multiplies, so Marlin with FP8 weights has the peak of BF16. Data-parallel replicas that share experts are assumed
//! to bring equally many tokens, which overstates the experts' work if some replicas are idle.

mod whole_sizes;

use std::borrow::Cow;
use std::collections::BTreeSet;

use capture::{Attention, Experts, Load, Model, ModuleGroup, ModuleKind, Process};
use roofline::Precision;

/// The load of an average step.
#[derive(Clone, Copy, Default)]
pub struct MeanLoad {
    pub tokens: f64,
    /// As many as `tokens` if the engine did not say.
    padded_tokens: f64,
    pub requests: f64,
    /// The positions that logits are computed for.
    sampled: f64,
    pub context: f64,
    /// Of a query and a key of the same request.
    attended: f64,
    /// Of a query and a key that it may see.
    pairs: f64,
    /// The share of those pairs whose request decodes.
    decode_share: f64,
}

impl MeanLoad {
    pub fn of(sum: &Load, steps: u64) -> Self {
        let mean = |total: u64| total as f64 / steps as f64;
        let tokens = mean(sum.tokens());
        // A request's new tokens do not see those after them.
        let masked = (mean(sum.squared) - tokens).max(0.0) / 2.0;
        let pairs = (mean(sum.attended) - masked).max(0.0);
        let decode_pairs = match (sum.prefill_tokens, sum.decode_tokens) {
            (0, _) => pairs,
            (_, 0) => 0.0,
            // A decoding request adds as much to `attended` as to `context`, so their difference is the prefills'.
            (prefill_tokens, decode_tokens) => {
                let chunk = mean(prefill_tokens) / (mean(sum.requests) - mean(decode_tokens)).max(1.0);
                mean(sum.context) - (mean(sum.attended) - mean(sum.context)) / (chunk - 1.0).max(1.0)
            }
        };
        Self {
            tokens,
            padded_tokens: sum.known_padded_tokens().map_or(tokens, mean),
            requests: mean(sum.requests).max(1.0),
            sampled: mean(sum.requests.max(sum.decode_tokens)).max(1.0),
            context: mean(sum.context),
            attended: mean(sum.attended),
            pairs,
            decode_share: (decode_pairs / pairs.max(1.0)).clamp(0.0, 1.0),
        }
    }

    /// What the kernels of a module run with. Those that work request by request skip the padding.
    pub fn padded_for(self, module: &ModuleGroup) -> Self {
        match module.kind {
            ModuleKind::Attention(_) | ModuleKind::State { .. } => self,
            _ => Self { tokens: self.padded_tokens, ..self },
        }
    }

    /// The mean tokens, requests and context of loads with their shares. It only describes them: work is not linear in it.
    pub fn mean<'a>(loads: impl Iterator<Item = (&'a Self, f64)>) -> Option<Self> {
        loads.fold(None, |sum, (load, share)| {
            let sum: Self = sum.unwrap_or_default();
            Some(Self {
                tokens: sum.tokens + share * load.tokens,
                padded_tokens: sum.padded_tokens + share * load.padded_tokens,
                requests: sum.requests + share * load.requests,
                sampled: sum.sampled + share * load.sampled,
                context: sum.context + share * load.context,
                ..sum
            })
        })
    }
}

#[derive(Clone, Copy, Default)]
pub struct StepWork {
    pub flops: f64,
    pub bytes: f64,
}

/// The rows of a module's input in a step.
pub fn rows(module: &ModuleGroup, load: &MeanLoad) -> f64 {
    const MOST_ROWS_PER_TOKEN: f64 = 65_536.0;
    let is_output = matches!(module.kind, ModuleKind::Product { is_output: true, .. });
    let rows_per_token = module.rows_per_token.map_or(1.0, f64::from).clamp(0.0, MOST_ROWS_PER_TOKEN);
    rows_per_token * if is_output { load.sampled } else { load.tokens }
}

pub fn calls_per_step(module: &ModuleGroup) -> f64 {
    if let ModuleKind::Elementwise { calls, .. } = module.kind { calls.max(1).into() } else { 1.0 }
}

/// Whether its work rests on an assumption, such as even routing, or on the mean of the requests' lengths.
pub fn is_estimate(module: &ModuleGroup) -> bool {
    match module.kind {
        ModuleKind::Attention(Attention { window, chunk, top_k, .. }) => window > 0 || chunk > 0 || top_k > 0,
        ModuleKind::Experts(_) | ModuleKind::State { .. } => true,
        _ => module.rows_per_token.is_some(),
    }
}

/// The work of one call of one module of the group.
pub fn call_work(module: &ModuleGroup, load: &MeanLoad) -> StepWork {
    let (rows, weights) = (rows(module, load), module.weight_bytes as f64);
    let moved = |values: f64| f64::from(module.value_bytes) * values;
    let (flops, bytes) = match module.kind {
        ModuleKind::Product { inputs, outputs, .. } => {
            let [inputs, outputs] = [inputs, outputs].map(f64::from);
            (2.0 * rows * inputs * outputs, weights + moved(rows * (inputs + outputs)))
        }
        ModuleKind::Experts(experts) => {
            let [hidden, width] = [experts.hidden, experts.width].map(f64::from);
            let matrices = if experts.is_gated { 3.0 } else { 2.0 };
            // Tokens are taken to choose their experts evenly. An expert that any token needs is read once.
            let visits = rows * chosen_share(&experts) * f64::from(experts.local);
            let share_read = 1.0 - (1.0 - chosen_share(&experts)).powf(rows);
            let values = visits * (2.0 * hidden + matrices * width);
            (2.0 * visits * matrices * hidden * width, share_read * weights + moved(values))
        }
        ModuleKind::Attention(attention) => {
            let work = attention_work(&attention, load);
            let head = f64::from(attention.key_size) + f64::from(attention.value_size);
            (work.flops, work.bytes + moved(rows * f64::from(attention.heads) * head))
        }
        // Each token needs one multiply-add to update a value of the state, and one to read it out.
        ModuleKind::State { state_values, state_bytes, width } => (
            4.0 * rows * f64::from(state_values),
            weights + 2.0 * load.requests * state_bytes as f64 + moved(2.0 * rows * f64::from(width)),
        ),
        ModuleKind::Elementwise { inputs, outputs, .. } => {
            (rows * f64::from(outputs), weights + moved(rows * (f64::from(inputs) + f64::from(outputs))))
        }
        ModuleKind::Embedding { width } => (0.0, moved(2.0 * rows * f64::from(width))),
        ModuleKind::Unknown => (0.0, weights),
    };
    StepWork { flops, bytes }
}

fn chosen_share(experts: &Experts) -> f64 {
    (f64::from(experts.chosen) / f64::from(experts.experts.max(1))).min(1.0)
}

/// Its bytes are only those of the cache.
fn attention_work(attention: &Attention, load: &MeanLoad) -> StepWork {
    let limit = |tokens: u32| if tokens == 0 { f64::MAX } else { f64::from(tokens) };
    let mut window = limit(attention.window);
    if load.context > load.requests * limit(attention.chunk) {
        // On average, a query is in the middle of its chunk.
        window = window.min(limit(attention.chunk) / 2.0);
    }
    let top_k = limit(attention.top_k);
    let pairs = if attention.is_bidirectional { load.attended } else { load.pairs };
    let pairs = pairs.min(load.tokens * window.min(top_k)) / f64::from(attention.tokens_per_entry.max(1));
    let read = load.context.min(load.requests * window + load.tokens).min(load.tokens * top_k);
    let written = if attention.shares_cache { 0.0 } else { load.tokens };
    let whole_head = f64::from(attention.key_size) + f64::from(attention.value_size);
    let head = match attention.latent_size {
        0 => whole_head,
        // Decode attends to the latent itself, with the projections folded into the query and the output.
        latent => whole_head + load.decode_share * (f64::from(latent) - whole_head),
    };
    StepWork {
        flops: 2.0 * f64::from(attention.heads) * head * pairs,
        bytes: (read + written) * attention.token_bytes as f64,
    }
}

/// The first that the device has is what the arithmetic runs in.
pub fn precisions(arithmetic: &str) -> &'static [Precision] {
    use Precision::*;
    match arithmetic {
        "fp64" => &[TensorFp64, Fp64],
        "fp32" => &[Fp32],
        "tf32" => &[TensorTf32],
        "fp16" => &[TensorFp16, Fp16],
        "fp8" => &[TensorFp8, TensorBf16, TensorFp16],
        "fp4" => &[TensorFp4, TensorBf16, TensorFp16],
        "int8" => &[TensorInt8],
        "bf16" | "" => &[TensorBf16, TensorFp16],
        _ => &[],
    }
}

/// What one process runs of the served model.
pub struct RankModel<'a> {
    groups: Cow<'a, [ModuleGroup]>,
    /// The groups are those of the whole model, and not of this process's part.
    pub is_whole: bool,
    /// How many GPUs share a step.
    pub gpus: u32,
}

impl<'a> RankModel<'a> {
    /// The error says why its work is not known.
    pub fn of(process: &'a Process) -> Result<Self, String> {
        let model: &Model = process.model.as_ref().ok_or(
            "the engine did not report its model's sizes; the pping-cupti plugins for vLLM and SGLang report them",
        )?;
        if let Some(reason) = &model.unsupported {
            return Err(format!("the formulas do not fit this model: {reason}"));
        }
        let gpus = model.tensor_parallel.max(1).saturating_mul(model.pipeline_parallel.max(1));
        match &process.modules {
            Some(modules) if model.layers == 0 => {
                Ok(Self { groups: Cow::from(&modules.groups), is_whole: false, gpus })
            }
            _ => whole_sizes::modules(model)
                .map(|groups| Self { groups: groups.into(), is_whole: true, gpus })
                .ok_or_else(|| "the engine reported only some of its model's sizes".into()),
        }
    }

    /// Adds up a figure of one module over all modules.
    fn sum(&self, figure: impl Fn(&ModuleGroup) -> f64) -> f64 {
        self.groups.iter().map(|group| f64::from(group.count) * figure(group)).sum()
    }

    pub fn work(&self, load: &MeanLoad) -> StepWork {
        let sharing = if self.is_whole { self.gpus.into() } else { 1.0 };
        self.groups.iter().fold(StepWork::default(), |sum, group| {
            let (work, calls) = (call_work(group, load), f64::from(group.count) * calls_per_step(group) / sharing);
            StepWork { flops: sum.flops + calls * work.flops, bytes: sum.bytes + calls * work.bytes }
        })
    }

    /// Of its pipeline stage on all ranks, unless it [is whole](Self::is_whole).
    pub fn parameters(&self) -> f64 {
        self.sum(|group| group.parameters as f64)
    }

    /// Those of them that one token passes through.
    pub fn active_parameters(&self) -> f64 {
        self.sum(|group| match &group.kind {
            ModuleKind::Experts(experts) => group.parameters as f64 * chosen_share(experts),
            _ => group.parameters as f64,
        })
    }

    pub fn weight_bytes(&self) -> f64 {
        self.sum(|group| group.weight_bytes as f64)
    }

    pub fn weight_bytes_without_formula(&self) -> f64 {
        self.sum(|group| if group.kind == ModuleKind::Unknown { group.weight_bytes as f64 } else { 0.0 })
    }

    /// Of the products with the weights, among the modules that `takes` accepts.
    fn flops_per_token(&self, takes: impl Fn(&ModuleGroup) -> bool) -> f64 {
        let one_token = MeanLoad::of(&Load { decode_tokens: 1, ..Load::default() }, 1);
        self.sum(|group| match group.kind {
            ModuleKind::Product { .. } | ModuleKind::Experts(_) if takes(group) => call_work(group, &one_token).flops,
            _ => 0.0,
        })
    }

    /// The type that most of the products' FLOPs run in.
    pub fn arithmetic(&self) -> &str {
        let types = BTreeSet::from_iter(self.groups.iter().map(|group| &*group.arithmetic));
        let known = types.into_iter().filter(|name| !precisions(name).is_empty());
        let flops = known.map(|name| (self.flops_per_token(|group| group.arithmetic == name), name));
        flops.max_by(|a, b| a.0.total_cmp(&b.0)).map_or("unknown", |(_, name)| name)
    }

    /// The tokens at which the products with the weights reach `ridge` FLOPs for each byte of weights.
    pub fn ridge_tokens(&self, ridge: f64) -> Option<u64> {
        let tokens = ridge * self.weight_bytes() / self.flops_per_token(|_| true);
        tokens.is_finite().then(|| tokens.ceil() as u64)
    }
}
