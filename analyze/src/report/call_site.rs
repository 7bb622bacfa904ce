//! Where a kernel was launched from: the stack, and the torch module that it works for.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Frame, SampleShare};

/// The launches of a kernel that have the same host stack and the same torch module.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CallSite {
    /// The number of launches, including those in graph replays.
    pub launches: u64,
    /// The sum of their durations. Null if none was timed.
    pub time_ns: Option<u64>,
    /// The kernel ran in a CUDA graph, and `frames` is the stack that captured it.
    pub via_graph: bool,
    /// The host stack, innermost frame first. Empty if the launch or its stack was not recorded. Under torch.compile it
    /// includes the model's calls that were traced.
    pub frames: Vec<Arc<Frame>>,
    /// The stack was deeper than the limit, and its outer frames are missing.
    pub truncated: bool,
    /// The innermost frame outside framework code. For a graph whose capture was not recorded, that frame of its
    /// replay. Null if there is no such frame.
    pub headline: Option<Arc<Frame>>,
    /// The classes of the torch modules that enclose the `headline` frame, outermost first.
    pub modules: Vec<String>,
    #[serde(flatten)]
    pub owner: ModuleName,
    /// The other modules that a fused kernel belongs to, ordered by their share of its work.
    pub fused_with: Vec<ModuleName>,
    /// For a kernel that torch.compile generated, the operators that it came from.
    pub operators: Vec<String>,
    /// For a graph, the stacks that launched it.
    pub replayed_from: Vec<ReplaySite>,
    #[serde(flatten)]
    pub sampled: SampleShare,
    #[serde(skip)]
    pub id: SiteId,
}

/// The torch module that a launch belongs to.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
pub struct ModuleName {
    /// The module's name in `named_modules()` of its model, such as `model.layers.1.mlp.down_proj`. Null if unknown.
    pub module_path: Option<String>,
    /// The module's class, or null if unknown. It can be known even if the path is not.
    pub module_class: Option<String>,
    /// The class of the module's model, or null if unknown. A process can run several, such as a draft model beside the
    /// served one. A second model of the same class has ` #2` after it.
    pub model_class: Option<String>,
}

impl ModuleName {
    /// The path with `*` for each number, such as `model.layers.*.mlp.down_proj`. `None` for the model itself too.
    pub fn folded_path(&self) -> Option<String> {
        let names = self.module_path.as_deref().filter(|path| !path.is_empty())?.split('.');
        let is_number = |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_digit());
        Some(names.map(|name| if is_number(name) { "*" } else { name }).collect::<Vec<_>>().join("."))
    }

    /// Its folded path. Where that is not known, the classes of the modules `around` it, such as `LlamaMLP > Linear`.
    pub(crate) fn label(&self, around: &[String]) -> Option<String> {
        if self.module_path.is_some() {
            return self.folded_path().or_else(|| self.module_class.clone());
        }
        let innermost = self.module_class.iter().filter(|&class| around.last() != Some(class));
        let classes: Vec<_> = around.iter().chain(innermost).map(String::as_str).collect();
        (!classes.is_empty()).then(|| classes.join(" > "))
    }
}

/// Ties a [`super::KernelCell`] to its row in `call_sites`: a hash of the stack and its modules.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(pub(crate) u64);

impl CallSite {
    /// The headline, or the innermost frame if all of them are framework code.
    pub fn telling_frame(&self) -> Option<&Frame> {
        self.headline.as_ref().or(self.shown_frames().first()).map(|frame| &**frame)
    }

    /// `frames`, or for a graph whose capture was not recorded, those of its replay.
    pub fn shown_frames(&self) -> &[Arc<Frame>] {
        match &self.replayed_from[..] {
            [replay] if self.frames.is_empty() => &replay.frames,
            _ => &self.frames,
        }
    }

    /// Such as `LlamaMLP.forward, llama.py:92 (graph)`.
    pub fn label(&self) -> String {
        match self.telling_frame() {
            Some(frame) if self.via_graph && self.frames.is_empty() => frame.label() + " (graph replay)",
            Some(frame) => frame.label() + if self.via_graph { " (graph)" } else { "" },
            None => if self.via_graph { "(graph)" } else { "(no stack)" }.into(),
        }
    }

    pub fn module_label(&self) -> Option<String> {
        self.owner.label(&self.modules)
    }
}

/// A kernel's call site with the most time. Call sites count as one if they have the same `headline` frame, and their
/// module paths differ only in numbers, as those of a model's layers do.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct MainCallSite {
    /// The `headline` frame and the module, for people to read.
    pub label: String,
    /// The innermost frame outside framework code, or else the innermost frame. Null without a stack.
    pub headline: Option<Frame>,
    /// The torch module's path with `*` for each number, such as `model.layers.*.mlp.down_proj`. Null if unknown.
    pub module: Option<String>,
    /// The number of the kernel's launches from this call site.
    pub launches: u64,
    /// The exclusive time of those launches. Null if none was timed.
    pub own_time_ns: Option<u64>,
    /// How many other such call sites the kernel has.
    pub others: usize,
}

/// A host stack that launched a CUDA graph, with the figures of one call site's kernel in those replays.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ReplaySite {
    /// How often the kernel ran in those replays.
    pub launches: u64,
    /// The sum of the kernel's durations in those replays. Null if none was timed.
    pub time_ns: Option<u64>,
    /// The stack of the graph launch, innermost frame first. Empty if it was not recorded.
    pub frames: Vec<Arc<Frame>>,
    /// The stack was deeper than the limit, and its outer frames are missing.
    pub truncated: bool,
    /// The innermost frame outside framework code. Null if there is no such frame.
    pub headline: Option<Arc<Frame>>,
}
