//! Host stacks as a report shows them. Those that read the same are one, in any process or capture.

use std::cell::OnceCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use capture::{Definitions, FrameId, Site, StackId};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use names::{FrameView, Rules};

use crate::report::{Frame, ModuleName, SiteId, file_name};

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stack {
    pub frames: Vec<Arc<Frame>>,
    pub truncated: bool,
    pub operators: Vec<String>,
    /// The main one first.
    pub owners: Vec<ModuleName>,
    /// In place of frames, for a graph whose capture was not recorded.
    pub replayed_by: Option<StackIndex>,
    pub id: SiteId,
}

/// An index into [`Stacks`].
pub type StackIndex = usize;

impl Stack {
    /// The module that it works for. Where the recorder named none, `module_class` is all that is known.
    pub fn owner(&self, module_class: Option<String>) -> ModuleName {
        self.owners.first().cloned().unwrap_or(ModuleName { module_class, ..ModuleName::default() })
    }
}

#[derive(Clone)]
pub struct Headline {
    pub frame: Option<Arc<Frame>>,
    /// The classes of the torch modules above that frame.
    pub modules: Vec<String>,
    /// The class of the innermost one in the whole stack.
    pub module_class: Option<String>,
}

#[derive(Default)]
pub struct Stacks {
    distinct: IndexSet<Stack, RandomState>,
    /// For each distinct stack.
    headlines: Vec<OnceCell<Headline>>,
    /// Ids are those of the input being read.
    by_id: HashMap<StackId, StackIndex>,
    frames: HashMap<FrameId, Arc<Frame>>,
    /// An import has a copy of a stack for each operator and set of shapes, and they all read the same.
    by_fingerprint: HashMap<String, StackIndex>,
}

impl Stacks {
    pub fn begin_input(&mut self) {
        self.by_id.clear();
        self.frames.clear();
        self.by_fingerprint.clear();
    }

    pub fn site(&mut self, definitions: &Definitions, site: Site) -> (StackIndex, bool) {
        let shown = self.index(definitions, shown_stack(site));
        if shown_stack(site) == site.stack {
            return (shown, site.via_graph);
        }
        (self.intern(Stack { replayed_by: Some(shown), id: self.get(shown).id, ..Stack::default() }), site.via_graph)
    }

    pub fn index(&mut self, definitions: &Definitions, id: StackId) -> StackIndex {
        if let Some(&index) = self.by_id.get(&id) {
            return index;
        }
        let stored = definitions.stacks.get(&id);
        let fingerprint = stored.filter(|stack| stack.operator.is_some()).map(|stack| &stack.fingerprint);
        if let Some(&index) = fingerprint.and_then(|fingerprint| self.by_fingerprint.get(fingerprint)) {
            self.by_id.insert(id, index);
            return index;
        }
        let owners = stored.iter().flat_map(|stack| &stack.owners).map(|module| ModuleName {
            module_path: module.path.clone(),
            module_class: Some(module.class.clone()),
            model_class: module.model.clone(),
        });
        let mut stack = Stack {
            truncated: stored.is_some_and(|stack| stack.truncated),
            owners: owners.collect(),
            id: site_id(definitions, id),
            ..Stack::default()
        };
        for id in stored.iter().flat_map(|stack| &stack.frames).flatten() {
            let Some(frame) = definitions.frames.get(id) else { continue };
            stack.frames.push(self.frames.entry(*id).or_insert_with(|| Arc::new(present(frame))).clone());
            if stack.operators.is_empty() {
                stack.operators.clone_from(&frame.operators);
            }
        }
        let index = self.intern(stack);
        self.by_id.insert(id, index);
        self.by_fingerprint.extend(fingerprint.map(|fingerprint| (fingerprint.clone(), index)));
        index
    }

    fn intern(&mut self, stack: Stack) -> StackIndex {
        let (index, _) = self.distinct.insert_full(stack);
        self.headlines.resize_with(self.distinct.len(), OnceCell::new);
        index
    }

    pub fn get(&self, index: StackIndex) -> &Stack {
        &self.distinct[index]
    }

    /// Found once for each stack, so `rules` must always be the same.
    pub fn headline(&self, index: StackIndex, rules: &Rules) -> Headline {
        let frames = &self.distinct[index].frames;
        let find = || {
            let views: Vec<_> = frames.iter().map(|frame| view(frame)).collect();
            let names::Headline { frame, modules, module_class } = rules.headline(&views);
            Headline { frame: frame.map(|index| frames[index].clone()), modules, module_class }
        };
        self.headlines[index].get_or_init(find).clone()
    }

    /// The headline, or the innermost frame if all of them are framework code.
    pub fn telling_frame(&self, index: StackIndex, rules: &Rules) -> Option<Arc<Frame>> {
        self.headline(index, rules).frame.or_else(|| self.get(index).frames.first().cloned())
    }
}

/// The stack that a launch is shown with. A graph whose capture was not recorded, as in any import, has its replay's.
pub fn shown_stack(site: Site) -> StackId {
    if site.stack == StackId::NONE { site.replay_stack } else { site.stack }
}

/// The path of the module that a stack works for, with `*` for each number.
pub fn folded_module(definitions: &Definitions, stack: StackId) -> Option<String> {
    let module_path = definitions.stacks.get(&stack)?.owners.first()?.path.clone();
    ModuleName { module_path, ..ModuleName::default() }.folded_path()
}

/// For each stack that works for a module, the label of its row in `--by module`.
pub fn module_labels(definitions: &Definitions, rules: &Rules) -> HashMap<StackId, String> {
    let mut stacks = Stacks::default();
    let label = |&id: &StackId| {
        let index = stacks.index(definitions, id);
        let Headline { modules, module_class, .. } = stacks.headline(index, rules);
        Some((id, stacks.get(index).owner(module_class).label(&modules)?))
    };
    definitions.stacks.keys().filter_map(label).collect()
}

pub fn site_id(definitions: &Definitions, stack: StackId) -> SiteId {
    let mut hasher = DefaultHasher::new();
    if let Some(stack) = definitions.stacks.get(&stack) {
        for frame in stack.frames.iter().flatten().filter_map(|id| definitions.frames.get(id)) {
            (frame.function.as_ref().filter(|_| frame.python), &frame.file, frame.line, frame.address)
                .hash(&mut hasher);
        }
        stack.owners.iter().for_each(|owner| owner.hash(&mut hasher));
    }
    SiteId(hasher.finish())
}

pub(crate) fn present(frame: &capture::Frame) -> Frame {
    let by_address = || format!("{}+{:#x}", frame.image.as_deref().map_or("?", file_name), frame.address.unwrap_or(0));
    Frame {
        kind: if frame.python { "python" } else { "native" },
        function: frame.function.clone().unwrap_or_else(by_address),
        file: frame.file.clone(),
        line: frame.line,
        image: frame.image.clone(),
        address: frame.address,
    }
}

/// The frame that a report names `stack` by, as it is stored.
pub fn telling_frame<'a>(
    definitions: &'a Definitions,
    stack: &capture::Stack,
    rules: &Rules,
) -> Option<&'a capture::Frame> {
    let stored: Vec<_> = stack.frames.as_ref()?.iter().filter_map(|id| definitions.frames.get(id)).collect();
    let frames: Vec<_> = stored.iter().copied().map(present).collect();
    stored.get(rules.headline(&frames.iter().map(view).collect::<Vec<_>>()).frame.unwrap_or(0)).copied()
}

pub(crate) fn view(frame: &Frame) -> FrameView<'_> {
    let [file, image] = [&frame.file, &frame.image].map(|text| text.as_deref().unwrap_or(""));
    FrameView { python: frame.kind == "python", function: &frame.function, file, image }
}
