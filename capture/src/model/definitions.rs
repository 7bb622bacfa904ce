//! What the ids in events mean, and where the capture came from. Stored as JSON, so that fields can be added.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::events::{Key, ReplayKey, Resources, Shape, Site};
use super::hang::{Hang, keep_hang};
use super::id_set::{AnyId, IdSet};
use super::ids::*;
use super::operator::OperatorLaunch;
use super::scope::Scope;
use super::served_model::{LoadedModules, Model};

/// One run of a collector on this capture.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Session {
    pub started: u64,
    /// `None` while it runs, and for ever if it was killed or failed.
    pub ended: Option<u64>,
    /// Why it could not complete the capture.
    pub failure: Option<String>,
    /// It ended before all SASS was listed, and nobody has listed the rest since.
    pub has_unlisted_sass: bool,
    /// By how much the wall clock is ahead of the capture's times, which do not follow its steps.
    pub wall_lead: i64,
    pub version: String,
    pub host: String,
    /// The command that `pping run` ran, without secrets.
    pub command: Vec<String>,
    pub settings: BTreeMap<String, String>,
    pub simulated: bool,
    /// The profiler whose file this is, if it is not ours, such as `torch.profiler` or `Nsight Systems`.
    pub imported_from: Option<String>,
}

impl Session {
    /// This setting is present if the collector dropped what lay in no capture range.
    pub const ONLY_CAPTURE_RANGES: &str = "only_capture_ranges";
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    pub name: String,
    pub uuid: Option<String>,
    /// Its number in its machine, where an imported file states that. Each process may have another ordinal for it.
    pub slot: Option<u32>,
    pub attributes: BTreeMap<String, u64>,
    /// Why it has no readings.
    pub metrics_missing: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    /// Recognizes the process when a later collector meets it again.
    pub token: String,
    pub pid: u32,
    pub started: u64,
    pub name: String,
    pub host: String,
    /// Without secrets.
    pub command: Vec<String>,
    /// Versions and settings in force.
    pub facts: BTreeMap<String, String>,
    /// Versions of the engine's Python packages.
    pub packages: BTreeMap<String, String>,
    /// By CUDA ordinal.
    pub devices: BTreeMap<u32, Device>,
    pub sampled: bool,
    pub traced: bool,
    /// It has begun a step, so that what it launched before was its start-up.
    pub stepped: bool,
    /// Its job in the engine, such as `worker`.
    pub role: Option<String>,
    /// Among all the GPU processes of its engine or job, and their number.
    pub rank: Option<u32>,
    pub world_size: Option<u32>,
    /// Its rank in each kind of parallelism: `tp`, `pp`, `dp`, `ep`.
    pub parallel: BTreeMap<String, u32>,
    pub model: Option<Model>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modules: Option<LoadedModules>,
    /// Names by thread id.
    pub threads: BTreeMap<u32, String>,
    /// It was still running when a collector completed the capture, so the next one expects it.
    pub outlived_collector: bool,
    /// What is added to the times of its own clock. Every collector must add the same.
    pub clock_shift: i64,
}

/// An annotated range, as opposed to one occurrence of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct RangePath {
    /// A lower id than its own.
    pub parent: RangeId,
    pub name: TextId,
    pub domain: TextId,
}

/// An interval that the user asked to have recorded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CaptureRange {
    /// Such as `cudaProfilerApi`, `ctl` or `steps 10-20`.
    pub opened_by: String,
    /// Which of the engine's calls of `cudaProfilerStart` it was, counted from 1.
    pub start: u32,
    pub from: u64,
    /// `None` while it is open.
    pub to: Option<u64>,
}

/// Something that was switched off or went wrong, with its cause and its fix.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Note {
    pub process: ProcessId,
    pub time: u64,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Module {
    /// Of all the cubin's bytes: XXH3-128, in hexadecimal.
    pub hash: String,
    pub bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub triton: Option<TritonConfiguration>,
}

/// What Triton compiled a cubin with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TritonConfiguration {
    pub num_warps: Option<u32>,
    pub num_stages: Option<u32>,
    /// The arguments that were compiled in, such as block sizes. A truth value is 0 or 1.
    pub constants: BTreeMap<String, i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    pub python: bool,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// A native frame's library or program.
    pub image: Option<String>,
    /// The return address in the image, where the frame has no line to tell it from its neighbours.
    pub address: Option<u64>,
    /// For a line of torch.compile's output, the operators that it came from.
    pub operators: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stack {
    /// Recognizes the same stack in another process.
    pub fingerprint: String,
    /// Innermost first. `None` until the collector has symbolized them.
    pub frames: Option<Vec<FrameId>>,
    pub truncated: bool,
    /// The torch modules whose work it launches: one, or for a fused kernel several, the one with the most work first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owners: Vec<TorchModule>,
    /// Its collector stopped before it could read the files that name its native frames.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_provisional: bool,
    /// Only imports have it. Stacks that differ in nothing else have one fingerprint, and are one call site.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<OperatorLaunch>,
}

impl Stack {
    pub fn needs_symbols(&self) -> bool {
        self.frames.is_none() || self.is_provisional
    }
}

/// An instance of `torch.nn.Module`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct TorchModule {
    /// Its name in `named_modules()` of its model.
    pub path: Option<String>,
    pub class: String,
    /// The class of that model. A process can run several, such as a draft model beside the served one.
    pub model: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct GraphKernel {
    pub name: TextId,
    pub module: ModuleId,
    pub shape: Shape,
    pub stack: StackId,
    /// The innermost range that was open when it was captured.
    pub range: RangeId,
    pub disabled: bool,
}

/// A process that is no longer connected.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Departure {
    pub time: u64,
    /// The definitions that its events may refer to. Frames belong to their stacks, and are not listed.
    pub used: IdSet,
}

/// A later definition with the same id replaces an earlier one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(clippy::large_enum_variant, reason = "processes are few, and definitions are only queued briefly")]
pub enum Definition {
    Session(u32, Session),
    /// Sets a session's `failure`, in the few bytes that a full disk leaves.
    Failure(u32, String),
    Process(ProcessId, Process),
    Note(Note),
    Text(TextId, String),
    Module(ModuleId, Module),
    Frame(FrameId, Frame),
    Stack(StackId, Stack),
    Graph(GraphId, Vec<GraphKernel>),
    Range(RangeId, RangePath),
    CaptureRange(u32, CaptureRange),
    Hang(u32, Hang),
    /// Sets a hang's `until`, without repeating its evidence.
    HangLasts(u32, u64),
    /// The process has ended and retention has taken all that it did, so it and its notes are forgotten.
    Expired(ProcessId),
    /// `None` when the process connects again.
    Departure(ProcessId, Option<Departure>),
    /// Only expired processes used these.
    Dropped(IdSet),
}

#[derive(Clone, Debug, Default)]
pub struct Definitions {
    pub sessions: BTreeMap<u32, Session>,
    pub processes: BTreeMap<ProcessId, Process>,
    /// Those that have expired and were the first to show a GPU. The other GPUs' indices depend on them.
    pub first_on_device: BTreeMap<ProcessId, Process>,
    pub departures: BTreeMap<ProcessId, Departure>,
    pub notes: Vec<Note>,
    pub texts: HashMap<TextId, String>,
    pub modules: HashMap<ModuleId, Module>,
    pub frames: HashMap<FrameId, Frame>,
    pub stacks: HashMap<StackId, Stack>,
    pub graphs: HashMap<GraphId, Vec<GraphKernel>>,
    pub ranges: HashMap<RangeId, RangePath>,
    /// The other direction of `ranges`, for those that came through [`Definitions::insert`].
    pub range_ids: HashMap<RangePath, RangeId>,
    pub capture_ranges: BTreeMap<u32, CaptureRange>,
    pub hangs: BTreeMap<u32, Hang>,
}

impl Definitions {
    pub fn insert(&mut self, mut definition: Definition) {
        crate::secrets::clean_definition(&mut definition);
        match definition {
            Definition::Session(id, session) => drop(self.sessions.insert(id, session)),
            Definition::Failure(id, cause) => {
                if let Some(session) = self.sessions.get_mut(&id) {
                    session.failure = Some(cause);
                }
            }
            Definition::Process(id, process) => drop(self.processes.insert(id, process)),
            Definition::Note(note) => self.notes.push(note),
            Definition::Text(id, text) => drop(self.texts.insert(id, text)),
            Definition::Module(id, module) => drop(self.modules.insert(id, module)),
            Definition::Frame(id, frame) => drop(self.frames.insert(id, frame)),
            Definition::Stack(id, stack) => drop(self.stacks.insert(id, stack)),
            Definition::Graph(id, kernels) => drop(self.graphs.insert(id, kernels)),
            Definition::Range(id, path) => {
                self.ranges.insert(id, path);
                self.range_ids.insert(path, id);
            }
            Definition::CaptureRange(number, range) => drop(self.capture_ranges.insert(number, range)),
            Definition::Hang(number, hang) => keep_hang(&mut self.hangs, number, hang),
            Definition::HangLasts(number, time) => _ = self.hangs.entry(number).and_modify(|hang| hang.until = time),
            Definition::Expired(id) => {
                let expired = self.processes.remove(&id);
                let first = expired.filter(|own| self.shows_new_device(id, own));
                self.first_on_device.extend(first.map(|own| (id, own)));
                self.notes.retain(|note| note.process != id);
                self.departures.remove(&id);
            }
            Definition::Departure(id, Some(departure)) => drop(self.departures.insert(id, departure)),
            Definition::Departure(id, None) => drop(self.departures.remove(&id)),
            Definition::Dropped(ids) => {
                // A damaged set can name billions of ids, and a collector's names only those that exist.
                ids.iter().take(self.count()).for_each(|id| self.remove(id));
            }
        }
    }

    fn remove(&mut self, id: AnyId) {
        match id {
            AnyId::Text(id) => drop(self.texts.remove(&id)),
            AnyId::Module(id) => drop(self.modules.remove(&id)),
            AnyId::Frame(id) => drop(self.frames.remove(&id)),
            AnyId::Stack(id) => drop(self.stacks.remove(&id)),
            AnyId::Graph(id) => drop(self.graphs.remove(&id)),
            AnyId::Range(id) => drop(self.ranges.remove(&id).map(|path| self.range_ids.remove(&path))),
        }
    }

    /// About how many there are.
    pub fn count(&self) -> usize {
        let Self { processes, notes, texts, modules, frames, stacks, graphs, ranges, .. } = self;
        processes.len()
            + notes.len()
            + texts.len()
            + modules.len()
            + frames.len()
            + stacks.len()
            + graphs.len()
            + ranges.len()
            + self.hangs.len()
    }

    /// The fewest definitions that give these again.
    pub(crate) fn all(&self) -> impl Iterator<Item = Definition> {
        fn each<'a, I: Copy + 'a, V: Clone + 'a>(
            map: impl IntoIterator<Item = (&'a I, &'a V)>,
            define: fn(I, V) -> Definition,
        ) -> impl Iterator<Item = Definition> {
            map.into_iter().map(move |(id, value)| define(*id, value.clone()))
        }
        each(&self.sessions, Definition::Session)
            .chain(each(&self.first_on_device, Definition::Process))
            .chain(self.first_on_device.keys().map(|id| Definition::Expired(*id)))
            .chain(each(&self.processes, Definition::Process))
            .chain(each(&self.departures, |id, departure| Definition::Departure(id, Some(departure))))
            .chain(self.notes.iter().cloned().map(Definition::Note))
            .chain(each(&self.texts, Definition::Text))
            .chain(each(&self.modules, Definition::Module))
            .chain(each(&self.frames, Definition::Frame))
            .chain(each(&self.stacks, Definition::Stack))
            .chain(each(&self.graphs, Definition::Graph))
            .chain(each(&self.ranges, Definition::Range))
            .chain(each(&self.capture_ranges, Definition::CaptureRange))
            .chain(each(&self.hangs, Definition::Hang))
    }

    fn shows_new_device(&self, id: ProcessId, process: &Process) -> bool {
        let earlier = || self.first_on_device.range(..id).map(|(_, earlier)| earlier);
        process.devices.iter().any(|(ordinal, device)| {
            let is_same = |(at, other): (&u32, &Device)| {
                (&other.uuid, &other.name) == (&device.uuid, &device.name) && (device.uuid.is_some() || at == ordinal)
            };
            !earlier().any(|earlier| earlier.host == process.host && earlier.devices.iter().any(is_same))
        })
    }

    /// The keys of the kernels that one replay runs.
    pub fn kernels_of(&self, replay: &ReplayKey) -> impl Iterator<Item = Key> {
        let kernels = self.graphs.get(&replay.graph).into_iter().flatten().filter(|kernel| !kernel.disabled);
        kernels.map(|kernel| Key {
            process: replay.process,
            device: replay.device,
            name: kernel.name,
            module: kernel.module,
            shape: kernel.shape,
            resources: Resources::default(),
            site: Site { stack: kernel.stack, via_graph: true, replay_stack: replay.stack },
            scope: Scope { range: self.replayed_range(replay.scope.range, kernel.range), ..replay.scope },
        })
    }

    /// The range of a kernel that was captured within `captured` and is replayed within `replayed`. It is as deep as
    /// the collector has defined it.
    pub fn replayed_range(&self, replayed: RangeId, captured: RangeId) -> RangeId {
        let mut range = replayed;
        for path in self.ranges_to_carry(replayed, captured) {
            let Some(&inner) = self.range_ids.get(&RangePath { parent: range, ..path }) else { break };
            range = inner;
        }
        range
    }

    /// The ranges of a kernel's capture that go inside those of its replay, outermost first. A range of a name that is
    /// open at the replay too is left out.
    pub fn ranges_to_carry(&self, replayed: RangeId, captured: RangeId) -> Vec<RangePath> {
        let is_open = |path: &RangePath| {
            self.ranges_around(replayed).any(|(_, open)| (open.name, open.domain) == (path.name, path.domain))
        };
        let mut paths: Vec<_> =
            self.ranges_around(captured).map(|(_, path)| *path).filter(|path| !is_open(path)).collect();
        paths.reverse();
        paths
    }

    /// A range and those around it, innermost first, and no more than a collector or an import ever nests.
    pub fn ranges_around(&self, innermost: RangeId) -> impl Iterator<Item = (RangeId, &RangePath)> {
        const MAX_DEPTH: usize = 1024;
        let find = |id| Some((id, self.ranges.get(&id)?));
        std::iter::successors(find(innermost), move |&(id, path)| find(path.parent).filter(|_| path.parent < id))
            .take(MAX_DEPTH)
    }

    pub fn imported_from(&self) -> Option<&str> {
        self.sessions.values().find_map(|session| session.imported_from.as_deref())
    }

    /// Whether any of it was made up by the stand-in driver.
    pub fn is_simulated(&self) -> bool {
        let mut devices = self.processes.values().flat_map(|process| process.devices.values());
        self.sessions.values().any(|session| session.simulated)
            || devices.any(|device| device.name.ends_with(" (simulated)"))
    }

    pub fn text(&self, id: TextId) -> Option<&str> {
        self.texts.get(&id).map(String::as_str)
    }
}
