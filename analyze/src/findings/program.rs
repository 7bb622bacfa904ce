//! What kind of program was recorded and what it already does, so that advice fits it.

use capture::{Definitions, Phase, Step};
use foldhash::{HashMap, HashSet};

use crate::Input;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Engine {
    Sglang,
    Vllm,
}

pub(crate) struct Program {
    pub(super) engine: Option<Engine>,
    /// It serves a model. Otherwise it may be a training job, or any other program.
    pub(super) serves: bool,
    /// Whether it prepares a step while the last one runs; `None` if the recording does not show it.
    pub(super) overlaps_steps: Option<bool>,
    /// The phases that replay CUDA graphs.
    graphs: HashSet<Phase>,
}

/// Parts of the names that show each thing: of Python functions, annotations, processes and flags.
const SGLANG: &[&str] =
    &["sglang/srt/", "sglang::", "sglang.launch_server", "step[EXTEND", "step[DECODE", "step[MIXED"];
const VLLM: &[&str] = &["vllm/v1/", "vllm/engine/", "vllm/worker/", "VLLM::", "execute_new_", ")_generation_"];
const OVERLAP: &[&str] = &[
    "event_loop_overlap",
    "step_with_batch_queue",
    "async_scheduler.py",
    "AsyncGPUModelRunnerOutput",
    "--async-scheduling",
];
const NO_OVERLAP: &[&str] = &["event_loop_normal", "--disable-overlap-schedule", "--no-async-scheduling"];
/// From this release on, vLLM schedules asynchronously unless it is told not to.
const VLLM_OVERLAPS_FROM: (u32, u32) = (0, 14);

impl Program {
    pub fn of(inputs: &[Input]) -> Self {
        let shows = |signs: &[&str]| {
            inputs
                .iter()
                .flat_map(|input| names(input.definitions))
                .any(|name| signs.iter().any(|sign| name.contains(sign)))
        };
        let processes = || inputs.iter().flat_map(|input| input.definitions.processes.values());
        let step_phases = || inputs.iter().flat_map(|input| input.selected.summary.steps.keys());
        let serves = step_phases().any(|key| key.scope.phase != Phase::OTHER || key.is_inferred);
        // A training job may run an engine too, or only have it installed, so its steps must be an engine's.
        let may_be_engine = serves || step_phases().next().is_none();
        let engine = [(Engine::Sglang, SGLANG, "sglang"), (Engine::Vllm, VLLM, "vllm")];
        let installed =
            |package: &str| processes().find_map(|process| process.packages.get(package)).filter(|_| serves);
        let engine = (engine.iter().find(|(_, signs, _)| may_be_engine && shows(signs)))
            .or_else(|| engine.iter().find(|(.., package)| installed(package).is_some()))
            .map(|(engine, ..)| *engine);
        let overlaps_by_default = match engine {
            Some(Engine::Sglang) => true,
            Some(Engine::Vllm) => installed("vllm").and_then(|version| release(version)) >= Some(VLLM_OVERLAPS_FROM),
            None => false,
        };
        let overlaps_steps = match () {
            () if engine.is_some() && shows(NO_OVERLAP) => Some(false),
            () if overlaps_by_default || inputs.iter().any(|input| runs_ahead(&input.events.steps)) => Some(true),
            () => (engine.is_some() && shows(OVERLAP)).then_some(true),
        };
        Self {
            engine,
            serves: serves || engine.is_some(),
            overlaps_steps,
            graphs: inputs.iter().flat_map(phases_with_graphs).collect(),
        }
    }

    /// In the phase of this name, or anywhere.
    pub(super) fn replays_graphs(&self, phase: Option<&str>) -> bool {
        self.graphs.iter().any(|own| phase.is_none_or(|phase| phase == own.name()))
    }

    /// How to launch the steps of a phase as graphs.
    pub(super) fn graph_advice(&self, phase: Option<&str>) -> &'static str {
        // The flags that turn graphs off do so for all phases.
        match (self.engine, self.replays_graphs(None), phase) {
            (Some(Engine::Vllm), false, Some("prefill" | "mixed")) => {
                "Launch these steps as CUDA graphs: check that --enforce-eager is not set, and that \
                 --max-cudagraph-capture-size is at least their number of tokens."
            }
            (Some(Engine::Vllm), true, Some("prefill" | "mixed")) => {
                "Launch these steps as CUDA graphs: check that --max-cudagraph-capture-size is at least their number \
                 of tokens."
            }
            (Some(Engine::Vllm), false, _) => "Launch the step as a CUDA graph: check that --enforce-eager is not set.",
            (Some(Engine::Sglang), _, Some("prefill" | "mixed")) => {
                "Launch these steps as CUDA graphs: check that SGLang's graphs for prefill are on, and cover their \
                 number of tokens."
            }
            (Some(Engine::Sglang), false, _) => {
                "Launch the step as a CUDA graph: check that --disable-cuda-graph is not set."
            }
            _ => "Launch these steps as CUDA graphs.",
        }
    }
}

fn names(definitions: &Definitions) -> impl Iterator<Item = &str> {
    // A capture's stacks say as much as its texts, which can be very many.
    let texts = definitions.imported_from().into_iter().flat_map(|_| definitions.texts.values());
    let frames = definitions.frames.values().flat_map(|frame| frame.file.iter().chain(&frame.function));
    let processes = definitions.processes.values().flat_map(|process| process.command.iter().chain([&process.name]));
    let commands = definitions.sessions.values().flat_map(|session| &session.command);
    processes.chain(commands).chain(frames).chain(texts).map(String::as_str)
}

fn release(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

/// Whether most decode steps begin on the host before the GPU has finished the step before them.
fn runs_ahead(steps: &[Step]) -> bool {
    let decoding = || steps.iter().filter(|step| step.phase == Phase::DECODE);
    2 * decoding().filter(|step| step.time < step.from).count() > decoding().count()
}

fn phases_with_graphs(Input { selected, events, .. }: &Input) -> HashSet<Phase> {
    let replays = selected.summary.replays.keys().map(|key| key.scope.phase);
    let nodes = selected.summary.sites.keys().filter(|key| key.site.via_graph).map(|key| key.scope.phase);
    let phases: HashMap<_, _> = events.steps.iter().map(|step| ((step.process, step.number), step.phase)).collect();
    let wholes = events.graph_runs.iter().map(|run| phases.get(&(run.process, run.step)).copied().unwrap_or_default());
    replays.chain(nodes).chain(wholes).collect()
}
