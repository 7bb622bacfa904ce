//! What it costs to trace a long graph node by node and as a whole, and whether a running process can change over.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Mutex;
use std::time::Instant;

use cupti_sys::CuptiError;
use cupti_sys::bindings::CUPTI_ACTIVITY_KIND_GRAPH_TRACE;
use serde_json::{Map, Value, json};
use workloads::{Gpu, GraphExec, Known};

use crate::client::{Client, Event, Record, Sampler, Tracer, lock};
use crate::lab::{Answer, Conclusion, Lab, found};
use crate::observed::{Lenient, Run, Severity, count_or_error, median, spell_count};
use crate::task::{Attempt, Effort, Phase, Task, Trial, observe};

const KERNELS: usize = 2_000;
/// About 8 ms of them, in which the host launches the graph. The events around it then time the GPU alone.
const LEAD_KERNELS: usize = 16;
/// The change is made in the callback of the last, as the library makes it, while the others are still running.
const REPLAYS_IN_FLIGHT: usize = 3;

impl Phase {
    fn name(self) -> String {
        json!(self).text().into()
    }

    fn enter(self, tracer: Tracer) -> Result<(), CuptiError> {
        match self {
            Self::Nodes => Ok(()),
            Self::Whole | Self::Back => tracer.switch(&[CUPTI_ACTIVITY_KIND_GRAPH_TRACE], self == Self::Whole),
            Self::Afresh => tracer.switch(&Tracer::KINDS, false).and_then(|()| tracer.switch(&Tracer::KINDS, true)),
            Self::Paused | Self::Resumed => tracer.switch(&Tracer::KINDS, self == Self::Resumed),
        }
    }
}

/// The correlation ids that the callbacks gave.
#[derive(Default)]
struct Launches {
    replays: Vec<u32>,
    direct: Vec<u32>,
}

static LAUNCHES: Mutex<Launches> = Mutex::new(Launches { replays: Vec::new(), direct: Vec::new() });
static PENDING: Mutex<Option<(Phase, Tracer)>> = Mutex::new(None);
static REFUSAL: Mutex<Option<CuptiError>> = Mutex::new(None);

fn note(event: Event) {
    match event {
        Event::GraphLaunch { correlation } => lock(&LAUNCHES).replays.push(correlation),
        Event::KernelLaunch { correlation } => lock(&LAUNCHES).direct.push(correlation),
        Event::GraphLaunchEnded => {
            if let Some((phase, tracer)) = lock(&PENDING).take() {
                *lock(&REFUSAL) = phase.enter(tracer).err();
            }
        }
        _ => {}
    }
}

/// How the records since the last call join to the launches since then.
fn join_records(tracer: Tracer) -> Attempt<Value> {
    let (records, launches) = (tracer.take()?, std::mem::take(&mut *lock(&LAUNCHES)));
    let (wholes, kernels): (Vec<&Record>, Vec<&Record>) = records.iter().partition(|record| record.is_whole_graph);
    let (mut nodes, direct): (Vec<&Record>, Vec<&Record>) = kernels.iter().partition(|record| record.node != 0);
    // The driver may run a graph's memset or copy as a kernel of its own.
    nodes.retain(|record| record.is_of(c"increment"));
    // The launches that have exactly `due` of these records, each with a time.
    let complete = |ids: &[u32], records: &[&Record], due: usize| {
        let mut counts = HashMap::<u32, usize>::new();
        for record in records.iter().filter(|record| record.duration_ns().is_some()) {
            *counts.entry(record.correlation).or_default() += 1;
        }
        ids.iter().filter(|id| counts.get(id) == Some(&due)).count()
    };
    let node_ids = BTreeSet::from_iter(nodes.iter().map(|record| record.node));
    Ok(json!({
        "replays": launches.replays.len(),
        "replays_by_node": complete(&launches.replays, &nodes, KERNELS),
        "replays_whole": complete(&launches.replays, &wholes, 1),
        "direct": launches.direct.len(),
        "direct_timed": complete(&launches.direct, &direct, 1),
        "node_records": nodes.len(),
        "whole_records": wholes.len(),
        "whole_ns": median(wholes.iter().filter_map(|record| record.duration_ns()).collect()),
        "node_ids": format!("{:x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(node_ids)),
    }))
}

/// The host's time for a launch on an idle GPU, and the GPU's time for a replay.
fn time_replays(gpu: Gpu, known: &Known, graph: &GraphExec, effort: Effort) -> Attempt<Value> {
    let (mut launch_ns, mut gpu_ns) = (Vec::new(), Vec::new());
    for _ in 0..effort.pick(21, 3) {
        let began = Instant::now();
        gpu.replay(graph)?;
        launch_ns.push(began.elapsed().as_nanos() as f64);
        gpu.synchronize()?;
        (0..LEAD_KERNELS).try_for_each(|_| known.wait_at_barrier())?;
        gpu_ns.extend(gpu.time_each(1, || gpu.replay(graph))?);
    }
    Ok(json!({"first_launch_ns": launch_ns[0], "launch_ns": median(launch_ns), "gpu_ns": median(gpu_ns)}))
}

/// In a child.
pub fn replay(trial: &Trial, effort: Effort) -> Attempt {
    let Some(&first) = trial.phases.first() else {
        let (gpu, known) = Gpu::open().and_then(|gpu| Ok((gpu, Known::load(gpu)?)))?;
        observe!("untraced": time_replays(gpu, &known, &known.capture_chain(KERNELS)?.instantiate()?, effort)?);
        return Ok(());
    };
    let client = Client::start()?;
    client.listen(note)?;
    if trial.hardware {
        workloads::start_driver()?;
        client.enable_hardware_trace().inspect_err(|error| observe!("hardware_refused": error.code))?;
        observe!("stage": "tracing by hardware events", "hardware_enabled": true);
    }
    let gpu = Gpu::open()?;
    let sampler = trial.sampler.then(|| Sampler::enable(client, gpu)).transpose()?;
    let tracer = Tracer::enable(client)?;
    first.enter(tracer)?;
    let known = Known::load(gpu)?;
    let chain = known.capture_chain(KERNELS)?;
    let mut graph = chain.instantiate()?;
    // The capture has raised callbacks too.
    lock(&LAUNCHES).direct.clear();
    for &phase in &trial.phases {
        observe!("stage": format!("in the phase `{}`", phase.name()), "begun": [phase]);
        if phase != first {
            (1..REPLAYS_IN_FLIGHT).try_for_each(|_| gpu.replay(&graph))?;
            *lock(&PENDING) = Some((phase, tracer));
            gpu.replay(&graph).and_then(|()| gpu.synchronize())?;
            lock(&REFUSAL).take().map_or(Ok(()), Err)?;
            observe!(format!("before_{}", phase.name()): join_records(tracer)?);
        }
        if phase == Phase::Afresh {
            graph = chain.instantiate()?;
        }
        let mut observed = time_replays(gpu, &known, &graph, effort)?;
        observed["records"] = join_records(tracer)?;
        observe!(phase.name(): observed);
    }
    observe!("samples": sampler.map(|mut sampler| count_or_error(sampler.count(effort))));
    Ok(())
}

/// What one phase of a run has shown.
struct Outcome<'a> {
    run: &'a Run,
    phase: Phase,
    observed: &'a Value,
}

impl<'a> Outcome<'a> {
    fn of(run: &'a Run, phase: Phase) -> Self {
        Self { run, phase, observed: &run.observed[phase.name()] }
    }

    /// Whether the phase's records are what its name promises. Absent if an earlier phase ended the process.
    fn works(&self) -> Option<bool> {
        let count = |key: &str| self.observed["records"][key].count();
        let all_are = |key: &str| count("replays") > 0 && count(key) == count("replays");
        let times_direct_launches = count("direct_timed") == count("direct");
        self.run.observed["begun"].list().contains(&json!(self.phase)).then(|| match self.phase {
            Phase::Whole => all_are("replays_whole") && count("node_records") == 0 && times_direct_launches,
            Phase::Paused => count("replays") > 0 && count("node_records") == 0,
            _ => all_are("replays_by_node") && times_direct_launches,
        })
    }

    fn sentence(&self, title: &str) -> String {
        let records = &self.observed["records"];
        let verdict = match self.works() {
            _ if records.is_null() => {
                let verdict = if self.works().is_some() { "FAILS" } else { "not tried" };
                return format!("{title}: {verdict}: {}.", self.run.completed().err().unwrap_or_default());
            }
            Some(true) => "works".into(),
            _ => format!(
                "FAILS: {} replays gave {} records of nodes and {} of whole graphs. By correlation id, {} replays have \
                 every node's time and {} have a whole time. {} of {} direct launches are timed",
                records["replays"],
                records["node_records"],
                records["whole_records"],
                records["replays_by_node"],
                records["replays_whole"],
                records["direct_timed"],
                records["direct"]
            ),
        };
        format!("{title}: {}; {verdict}.", spell_times(self.observed))
    }

    fn facts(&self, untraced: &Value) -> Value {
        let records = &self.observed["records"];
        let added = |key: &str| Some((self.observed[key].as_f64()? - untraced[key].as_f64()?) / KERNELS as f64);
        let in_flight = &self.run.observed[format!("before_{}", self.phase.name())];
        let first_ids = &self.run.observed["nodes"]["records"]["node_ids"];
        json!({
            "works": self.works(),
            "launch_ns": self.observed["launch_ns"],
            "first_launch_ns": self.observed["first_launch_ns"],
            "gpu_ns": self.observed["gpu_ns"],
            "added_launch_ns_per_node": added("launch_ns"),
            "added_gpu_ns_per_node": added("gpu_ns"),
            "has_node_records": records["node_records"].as_u64().map(|count| count > 0),
            "same_node_ids": (records["node_records"].count() > 0).then(|| records["node_ids"] == *first_ids),
            "keeps_replays_in_flight": in_flight["replays"].as_u64().map(|replays| {
                in_flight["replays_by_node"].count() + in_flight["replays_whole"].count() >= replays
            }),
        })
    }
}

fn spell_times(observed: &Value) -> String {
    let [launch, gpu] = ["launch_ns", "gpu_ns"].map(|key| observed[key].as_f64().unwrap_or(0.0) / 1e3);
    format!("a launch takes {launch:.0} µs, and the GPU {gpu:.0} µs")
}

fn run_phases(lab: &mut Lab, name: &str, phases: &[Phase]) -> Run {
    lab.run(&format!("graph-{name}"), &Task::ReplayLongGraph(Trial { phases: phases.into(), ..Trial::default() }))
}

fn untraced(lab: &mut Lab) -> Result<Value, String> {
    Ok(run_phases(lab, "untraced", &[]).completed()?["untraced"].clone())
}

pub fn ask(lab: &mut Lab) -> Conclusion {
    use Phase::{Afresh, Back, Nodes, Paused, Resumed, Whole};
    let untraced = untraced(lab)?;
    let changed = run_phases(lab, "changing", &[Nodes, Whole, Back, Afresh]);
    if changed.observed["nodes"]["records"]["node_records"].count() == 0 {
        return Err(changed.problem_or("tracing gave no records"));
    }
    let (whole, paused) = (run_phases(lab, "whole", &[Whole]), run_phases(lab, "pausing", &[Nodes, Paused, Resumed]));
    let mut text = format!("Untraced: {}.", spell_times(&untraced));
    let mut facts = Map::from_iter([("untraced".into(), untraced.clone())]);
    for (key, title, run, phase) in [
        ("nodes", "Timing each node", &changed, Nodes),
        ("whole_from_start", "Timing whole graphs from the start", &whole, Whole),
        ("whole_after_nodes", "Switching from nodes to whole graphs, with replays in flight", &changed, Whole),
        ("back", "Switching back to nodes", &changed, Back),
        ("back_afresh", "Switching back, with tracing restarted and a new graph", &changed, Afresh),
        ("paused", "Switching from nodes to no tracing", &paused, Paused),
        ("resumed", "Switching from no tracing to nodes", &paused, Resumed),
    ] {
        let outcome = Outcome::of(run, phase);
        text += &format!("\n{}", outcome.sentence(title));
        facts.insert(key.into(), outcome.facts(&untraced));
    }
    found(text, facts.into())
}

pub fn ask_about_hardware(lab: &mut Lab) -> Conclusion {
    if lab.cupti_release().toolkit() < Some((12, 8)) {
        return Ok(Answer::NotApplicable("it needs CUPTI 12.8 or later".into()));
    }
    let trial = |sampler| Task::ReplayLongGraph(Trial { phases: vec![Phase::Nodes], hardware: true, sampler });
    let run = lab.run("graph-hardware", &trial(false));
    // CUPTI may accept the call, and say only later that it has gone back to adding code.
    let report = run.cupti_reports().into_iter().find(|report| report.severity != Severity::Warning);
    if let Some(code) = run.observed["hardware_refused"].as_u64().or(report.map(|report| report.code.into())) {
        let is_too_old = lab.machine.first_device().compute_capability() < (10, 0);
        let cause = if is_too_old { " It needs Blackwell or later." } else { "" };
        let text = format!("No: CUPTI refuses with error {code}.{cause}");
        return found(text, json!({"works": false, "refusal": code}));
    } else if run.observed["hardware_enabled"].is_null() {
        return Err(run.completed().err().unwrap_or_default());
    }
    let (untraced, outcome) = (untraced(lab)?, Outcome::of(&run, Phase::Nodes));
    let sampled = lab.run("graph-hardware-sampling", &trial(true));
    let (beside, samples) = (Outcome::of(&sampled, Phase::Nodes), &sampled.observed["samples"]);
    let mut facts = outcome.facts(&untraced);
    facts["works"] = json!(outcome.works() == Some(true));
    facts["works_with_sampler"] = json!(beside.works().map(|works| works && samples.count() > 0));
    let text = format!(
        "Untraced: {}.\n{}\n{} The sampler gives {}.",
        spell_times(&untraced),
        outcome.sentence("With hardware events"),
        beside.sentence("With hardware events and the sampler"),
        spell_count(samples, "samples")
    );
    found(text, facts)
}
