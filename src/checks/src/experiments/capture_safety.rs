//! Whether draining samples or flushing records spoils a stream capture in global mode.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use serde_json::{Map, json};
use workloads::{Gpu, Known};

use crate::client::{Client, Event, Sampler, Tracer, lock};
use crate::lab::{Conclusion, Lab, found};
use crate::observed::Lenient;
use crate::task::{Attempt, Disturbance, Effort, Task, observe};

const CAPTURES_PER_LOAD: usize = 20;

static SAMPLER: Mutex<Option<Sampler>> = Mutex::new(None);
static TRACER: OnceLock<Tracer> = OnceLock::new();
static IS_CAPTURING: AtomicBool = AtomicBool::new(false);
static DURING_CAPTURE: AtomicU32 = AtomicU32::new(0);
static FAILED: AtomicU32 = AtomicU32::new(0);

/// Drains or flushes, whichever is enabled.
fn disturb() {
    DURING_CAPTURE.fetch_add(IS_CAPTURING.load(Relaxed).into(), Relaxed);
    let drain_failed = lock(&SAMPLER).as_mut().is_some_and(|sampler| sampler.drain().is_err());
    FAILED.fetch_add((drain_failed || TRACER.get().is_some_and(|tracer| tracer.take().is_err())).into(), Relaxed);
}

/// In a child.
pub fn capture(disturbance: Disturbance, effort: Effort) -> Attempt {
    let client = Client::start()?;
    client.listen(move |event| match event {
        Event::ModuleLoaded(_) if disturbance == Disturbance::DrainFromLoad && IS_CAPTURING.load(Relaxed) => disturb(),
        _ => {}
    })?;
    let gpu = Gpu::open()?;
    match disturbance {
        Disturbance::FlushFromThread => _ = TRACER.set(Tracer::enable(client)?),
        Disturbance::Load => {}
        _ => *lock(&SAMPLER) = Some(Sampler::enable(client, gpu)?),
    }
    let (known, is_done) = (Known::load(gpu)?, AtomicBool::new(false));
    let loads = matches!(disturbance, Disturbance::Load | Disturbance::DrainFromLoad);
    let capture_all = || -> Attempt {
        let (mut captures, mut spoiled) = (0, Vec::new());
        for round in effort.rounds(1_000, 10.0) {
            // Leaves something to drain and flush.
            known.wait_at_barrier()?;
            let graph = gpu.capture(|| {
                IS_CAPTURING.store(true, Relaxed);
                known.increment()?;
                std::thread::sleep(Duration::from_millis(1));
                if loads && round % CAPTURES_PER_LOAD == 0 {
                    known.load_again(None)?.increment()
                } else {
                    known.increment()
                }
            });
            IS_CAPTURING.store(false, Relaxed);
            spoiled.extend(graph.and_then(|graph| gpu.replay(&graph.instantiate()?)).err());
            gpu.synchronize()?;
            captures += 1;
        }
        let first_error = spoiled.first().map(ToString::to_string);
        observe!("captures": captures, "spoiled": spoiled.len(), "first_error": first_error);
        Ok(())
    };
    observe!("capturing": true, "stage": "capturing");
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !loads && !is_done.load(Relaxed) {
                std::thread::sleep(Duration::from_millis(1));
                disturb();
            }
        });
        let outcome = capture_all();
        is_done.store(true, Relaxed);
        outcome
    });
    observe!("calls_during_capture": DURING_CAPTURE.load(Relaxed), "failed_calls": FAILED.load(Relaxed));
    lock(&SAMPLER).take();
    outcome
}

pub fn ask(lab: &mut Lab) -> Conclusion {
    let cases = [
        ("drain_from_thread", Disturbance::DrainFromThread),
        ("flush_from_thread", Disturbance::FlushFromThread),
        ("load_without_drain", Disturbance::Load),
        ("drain_from_load_callback", Disturbance::DrainFromLoad),
    ];
    let (mut lines, mut facts) = (Vec::new(), Map::new());
    for (name, disturbance) in cases {
        let run = lab.run(&format!("capture-{name}"), &Task::Capture(disturbance));
        let (outcome, safe) = match run.completed() {
            Ok(seen) => {
                let (spoiled, calls) = (seen["spoiled"].count(), seen["calls_during_capture"].count());
                let (captures, failed) = (&seen["captures"], seen["failed_calls"].count());
                let outcome = format!(
                    "{spoiled} of {captures} graph captures were invalidated, with {calls} calls made during a capture; {failed} calls failed"
                );
                let was_tried = failed == 0 && (calls > 0 || disturbance == Disturbance::Load);
                (outcome, was_tried.then_some(spoiled == 0))
            }
            Err(problem) => (problem, run.observed["capturing"].as_bool().map(|_| false)),
        };
        // The load alone may be what spoils a capture.
        let control_is_spoiled =
            disturbance == Disturbance::DrainFromLoad && facts["load_without_drain"]["safe"] == false;
        let safe = safe.filter(|&safe| safe || !control_is_spoiled);
        lines.push(format!("{}: {outcome}.", name.replace('_', " ")));
        facts.insert(name.into(), json!({"safe": safe, "failed_calls": run.observed["failed_calls"]}));
    }
    if facts.values().all(|fact| fact["safe"].is_null()) {
        Err(lines.swap_remove(0))
    } else {
        found(lines.join("\n"), facts.into())
    }
}
