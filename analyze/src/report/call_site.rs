//! Where a kernel was launched from: the stack, and the torch module that it works for.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Frame, SampleShare};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CallSite {
    pub launches: u64,
    pub time_ns: Option<u64>,
    /// The kernel ran in a CUDA graph, and `frames` is the stack that captured it.
    pub via_graph: bool,
    /// Innermost first. Empty if the launch or its stack was not recorded. Under torch.compile they include the model's
    /// calls that were traced.
    pub frames: Vec<Arc<Frame>>,
    /// The stack was deeper than the limit, and its outer frames are missing.
    pub truncated: bool,
    /// The first frame outside framework code. For a graph whose capture was not recorded, the first such frame of its
    /// replay.
    pub headline: Option<Arc<Frame>>,
    /// The classes of the torch modules above the headline, outermost first.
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
    /// The module's name in `named_modules()` of its model, such as `model.layers.1.mlp.down_proj`.
    pub module_path: Option<String>,
    /// The module's class. It can be known even if the path is not.
    pub module_class: Option<String>,
    /// The class of that model. A process can run several, such as a draft model beside the served one. A second model
    /// of the same class has ` #2` after it.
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

/// The call sites with the same headline and the same folded module count as one. This is the one with the most time.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct MainCallSite {
    /// For people: the headline, and the folded module if that is known.
    pub label: String,
    pub headline: Option<Frame>,
    /// With `*` for each number: `model.layers.*.mlp.down_proj`.
    pub module: Option<String>,
    pub launches: u64,
    pub own_time_ns: Option<u64>,
    /// How many other such call sites the kernel has.
    pub others: usize,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ReplaySite {
    pub launches: u64,
    pub time_ns: Option<u64>,
    pub frames: Vec<Arc<Frame>>,
    pub truncated: bool,
    pub headline: Option<Arc<Frame>>,
}
