//! CUPTI's decoder thread and `GetData`: whether the two race, whether rare drains lose samples, and whether a drain
//! holds up launches.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};
use workloads::{Gpu, ManyPcs};

use crate::client::{Batch, Client, Sampler, lock};
use crate::lab::{Conclusion, Lab, found, judged};
use crate::observed::{Lenient, median, median_of};
use crate::task::{Attempt, Effort, SamplerOptions, Task, observe};

/// Several of the decoder's sleeps, which last 100 ms.
const PASS_LIMIT: Duration = Duration::from_millis(400);
/// The decoder's sleep in the one tool that is known to have crashed.
const SHORT_SLEEP_MS: u32 = 5;
/// Two runs of the same kernel differ by less.
const LEAST_KEPT_SHARE: f64 = 0.9;
/// A shorter pause is lost in the noise of a busy host, and costs an engine nothing that it could notice.
const NOTICEABLE_NS: f64 = 1e6;

struct Workload {
    gpu: Gpu,
    kernel: ManyPcs,
}

impl Workload {
    fn start(options: SamplerOptions) -> Attempt<(Self, Sampler)> {
        let (client, gpu) = (Client::start()?, Gpu::open()?);
        let sampler = Sampler::enable_with(client, gpu, options)?;
        let kernel = ManyPcs::load(gpu)?;
        kernel.launch()?;
        Ok((Self { gpu, kernel }, sampler))
    }

    /// Keeps the GPU busy while another thread does `watch`. Returns the number of launches too.
    fn under<T: Send>(&self, watch: impl FnOnce() -> Attempt<T> + Send) -> Attempt<(T, u64)> {
        let mut launches = 0;
        let burst = || Ok(self.kernel.keep_busy().map(|count| launches += count)?);
        Ok((self.repeat_during(burst, watch)?, launches))
    }

    fn repeat_during<T: Send>(
        &self,
        mut work: impl FnMut() -> Attempt,
        watch: impl FnOnce() -> Attempt<T> + Send,
    ) -> Attempt<T> {
        let gpu = self.gpu;
        std::thread::scope(|scope| {
            let watcher = scope.spawn(move || gpu.bind().map_err(Into::into).and_then(|()| watch()));
            while !watcher.is_finished() {
                work()?;
            }
            watcher.join().map_err(|_| "the second thread failed")?
        })
    }
}

/// In a child: calls `GetData` without a pause.
pub fn race(decoder_sleep_ms: Option<u32>, effort: Effort) -> Attempt {
    let (workload, mut sampler) = Workload::start(SamplerOptions { decoder_sleep_ms, ..Default::default() })?;
    observe!("stage": "draining in a tight loop", "seconds": 0);
    let drain_all_the_time = || {
        let (began, mut calls, mut records, mut failed) = (Instant::now(), 0u64, 0, 0u64);
        for tenth in 1..=effort.pick(40, 4) {
            while began.elapsed() < tenth * Duration::from_millis(100) {
                match sampler.fetch_unread(usize::MAX) {
                    Ok((count, _)) => records += count,
                    Err(_) => failed += 1,
                }
                calls += 1;
            }
            observe!("seconds": f64::from(tenth) / 10.0, "calls": calls, "records": records, "failed_calls": failed);
        }
        Ok(())
    };
    workload.under(drain_all_the_time)?;
    observe!("stage": "ending");
    Ok(())
}

pub fn what_races(lab: &mut Lab) -> Conclusion {
    let (mut lines, mut facts) = (Vec::new(), Map::new());
    for (name, sleep, decoder_sleep_ms) in [
        ("default_sleep", "its default time".into(), None),
        ("short_sleep", format!("{SHORT_SLEEP_MS} ms"), Some(SHORT_SLEEP_MS)),
    ] {
        let run = lab.run(&format!("decoder-race-{name}"), &Task::RaceDecoder { decoder_sleep_ms });
        let [seconds, calls, records] = ["seconds", "calls", "records"].map(|key| &run.observed[key]);
        let was_draining = run.observed["stage"] == "draining in a tight loop";
        let (crashes, outcome) = match run.completed() {
            Err(problem) if was_draining && run.crashed_or_hung() => {
                (Some(true), format!("YES: after {seconds} s {problem}"))
            }
            Err(problem) => (None, format!("inconclusive: {problem}")),
            Ok(_) if records.count() == 0 => (None, "inconclusive: there were no samples".into()),
            Ok(_) => (Some(false), format!("no: {calls} calls in {seconds} s took {records} records")),
        };
        lines.push(format!("When the decoder sleeps for {sleep}, {outcome}."));
        facts.insert(name.into(), json!({"crashes": crashes, "seconds": seconds, "calls": calls}));
    }
    let is_open = facts.values().all(|fact| fact["crashes"].is_null());
    judged(!is_open, lines.join("\n"), facts.into())
}

/// In a child: drains after each pass of the decoder, and then not at all for a long time.
pub fn drain_rarely(effort: Effort) -> Attempt {
    let (workload, mut sampler) = Workload::start(SamplerOptions::default())?;
    sampler.count(effort)?;
    observe!("stage": "draining while the decoder sleeps");
    let (samples, launches) = workload.under(|| {
        let (mut samples, mut previous) = (0, None::<Instant>);
        for _ in 0..effort.pick(12, 3) {
            let pass = sampler.await_decoder(effort.pick(PASS_LIMIT, PASS_LIMIT / 2));
            let began = pass.as_ref().map(|pass| pass.start);
            if let Some(pass) = pass {
                let interval_ns = previous.map(|previous| (pass.start - previous).as_nanos());
                observe!("passes": [{"busy_ns": (pass.end - pass.start).as_nanos(), "interval_ns": interval_ns}]);
            }
            previous = began;
            samples += sampler.drain()?.iter().map(Batch::samples).sum::<u64>();
        }
        Ok(samples)
    })?;
    let settled_count = |sampler: &mut Sampler| {
        // A brief effort does not wait for the decoder by itself.
        sampler.await_decoder(effort.pick(Duration::ZERO, PASS_LIMIT / 2));
        sampler.count(effort)
    };
    observe!("frequent": (samples + settled_count(&mut sampler)?) as f64 / launches as f64);

    let pause = Duration::from_millis(effort.pick(10_000, 200));
    observe!("stage": "leaving the samples with CUPTI", "pause_s": pause.as_secs_f64());
    let ((), launches) = workload.under(|| {
        std::thread::sleep(pause);
        Ok(())
    })?;
    observe!("rare": settled_count(&mut sampler)? as f64 / launches as f64);
    Ok(())
}

pub fn what_rare_drains_lose(lab: &mut Lab) -> Conclusion {
    let run = lab.run("rare-drains", &Task::DrainRarely);
    let (observed, problem) = (&run.observed, run.completed().err());
    if run.crashed_or_hung() && observed["stage"] == "draining while the decoder sleeps" {
        let text = format!("Even these drains are NOT safe: {}.", problem.unwrap_or_default());
        return found(text, json!({"survived": false, "shows_passes": null, "keeps_samples": null}));
    }
    let Some(frequent) = observed["frequent"].as_f64().filter(|&samples| samples > 0.0) else {
        return Err(problem.unwrap_or("there were no samples".into()));
    };
    let [busy_ns, interval_ns] = ["busy_ns", "interval_ns"].map(|key| median_of(&observed["passes"], key));
    let passes = match busy_ns.zip(interval_ns) {
        Some((busy, interval)) => format!(
            "The configuration buffer shows the decoder's passes: one every {:.0} ms, which adds PCs for {:.1} ms",
            interval / 1e6,
            busy / 1e6
        ),
        None => "The configuration buffer does NOT show when the decoder works".into(),
    };
    let share = observed["rare"].as_f64().map(|rare| rare / frequent);
    let kept = share.map_or(problem.unwrap_or_default(), |share| format!("a launch has {share:.2} times the samples"));
    found(
        format!("{passes}.\nAfter {} s without a drain, {kept}.", observed["pause_s"]),
        json!({
            "survived": !run.crashed_or_hung(), "shows_passes": interval_ns.is_some(),
            "pass_interval_ns": interval_ns, "pass_busy_ns": busy_ns,
            "keeps_samples": share.is_some_and(|share| share >= LEAST_KEPT_SHARE), "kept_share": share,
        }),
    )
}

/// The most time that one of `launches` spent inside `window`.
fn longest_within(launches: &[Range<Instant>], window: &Range<Instant>) -> Duration {
    let inside =
        |launch: &Range<Instant>| launch.end.min(window.end).saturating_duration_since(launch.start.max(window.start));
    launches.iter().map(inside).max().unwrap_or_default()
}

/// In a child: times every launch while another thread drains now and then.
pub fn time_launches(effort: Effort) -> Attempt {
    /// Longer than the kernel, so that no launch waits for room in the GPU's queue.
    const LAUNCH_GAP: Duration = Duration::from_micros(250);
    /// Enough for a launch that was held up to return.
    const AFTERMATH: Duration = Duration::from_millis(20);
    let (workload, mut sampler) = Workload::start(SamplerOptions::default())?;
    let (launches, count) = (Mutex::new(Vec::new()), AtomicU64::new(0));
    let launch = || {
        let began = Instant::now();
        workload.kernel.launch()?;
        let ended = Instant::now();
        lock(&launches).push(began..ended);
        std::thread::sleep(LAUNCH_GAP);
        // Seldom, because a synchronization might wait for the drain in the place of a launch.
        if count.fetch_add(1, Relaxed) % 512 == 511 {
            workload.gpu.synchronize()?;
        }
        Ok(())
    };
    observe!("stage": "draining beside launches");
    workload.repeat_during(launch, || {
        for _ in 0..effort.pick(15, 7) {
            sampler.await_decoder(effort.pick(PASS_LIMIT, AFTERMATH) / 2);
            let (records, drain) = sampler.fetch_unread(usize::MAX)?;
            std::thread::sleep(AFTERMATH);
            let (launches, length) = (lock(&launches), drain.end - drain.start);
            observe!("drains": [{
                "records": records,
                "drain_ns": length.as_nanos(),
                "launch_ns": longest_within(&launches, &drain).as_nanos(),
                "launch_before_ns": longest_within(&launches, &(drain.start - length..drain.start)).as_nanos(),
            }]);
        }
        Ok(())
    })
}

pub fn what_a_drain_blocks(lab: &mut Lab) -> Conclusion {
    let run = lab.run("launches-during-drains", &Task::TimeLaunchesDuringDrains);
    let drains: Vec<&Value> = run.observed["drains"].list().iter().filter(|it| it["records"].count() > 0).collect();
    if drains.len() < 3 {
        return Err(run.problem_or("fewer than three drains gave samples"));
    }
    let all = |key: &str| Vec::from_iter(drains.iter().map(|drain| drain[key].count() as f64));
    let [records, drain, during, before] =
        ["records", "drain_ns", "launch_ns", "launch_before_ns"].map(|key| median(all(key)).unwrap_or(0.0));
    let (longest, blocks) = (all("launch_ns").into_iter().fold(0.0, f64::max), during - before >= NOTICEABLE_NS);
    let text = format!(
        "{}. The median of {} drains takes {:.2} ms for {records:.0} records. The longest launch during a drain \
         takes {:.2} ms, compared with {:.2} ms just before the drain. The longest launch overall took {:.2} ms.",
        if blocks { "YES" } else { "Not by 1 ms or more" },
        drains.len(),
        drain / 1e6,
        during / 1e6,
        before / 1e6,
        longest / 1e6
    );
    found(
        text,
        json!({
            "blocks": blocks, "drain_ns": drain, "records": records,
            "launch_during_ns": during, "launch_before_ns": before, "longest_launch_ns": longest,
        }),
    )
}
