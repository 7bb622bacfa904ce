//! The library's own answers to CUPTI's hazards, at work in a profiled program.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Map, json};
use workloads::{Gpu, Known, ManyPcs};

use crate::lab::{Conclusion, Keep, Lab, found, judged};
use crate::observed::{Lenient, median};
use crate::task::{Attempt, Effort, Task, observe};

/// In each replay. They are long, so that the gaps between them do not count.
const KERNELS: u64 = 4;
const REPLAYS: u64 = 100;
const TIME_TOLERANCE: f64 = 0.1;

/// In a child: keeps the GPU busy for longer than the library's longest pause between drains.
pub fn run_many_pcs(effort: Effort) -> Attempt {
    let gpu = Gpu::open()?;
    let (kernel, began, mut launches) = (ManyPcs::load(gpu)?, Instant::now(), 0);
    while began.elapsed() < Duration::from_millis(effort.pick(10_000, 400)) {
        launches += kernel.keep_busy()?;
    }
    observe!("launches": launches);
    Ok(())
}

pub fn drains(lab: &mut Lab) -> Conclusion {
    let (stated, report) = lab.profile("many-pcs", "auto", &lab.task_line(&Task::RunManyPcs), Keep::Report)?;
    report.require_mode("sample")?;
    report.require_no_loss()?;
    let (kernel, overhead) = (report.kernel("long_chain")?, &report["overhead"]);
    if kernel["launches"] != stated["launches"] || kernel["samples"].count() == 0 {
        let (counted, due, samples) = (&kernel["launches"], &stated["launches"], &kernel["samples"]);
        return Err(format!("{counted} of {due} launches are counted, with {samples} samples{}", report.notes()));
    }
    let [drain_ms, pause_ms] = ["drain_ns", "pause_ns"].map(|key| overhead[key].count() as f64 / 1e6);
    let text = format!(
        "The program survives, and no records are dropped. {} drains took {drain_ms:.1} ms, and its launches \
         waited {pause_ms:.1} ms for them.",
        overhead["drains"]
    );
    found(text, overhead.clone())
}

/// In a child: replays a graph. With `asks_midway`, it has its collector change to whole graphs after half of that.
pub fn replay(asks_midway: bool) -> Attempt {
    let gpu = Gpu::open()?;
    let known = Known::load(gpu)?;
    let graph = gpu.capture(|| (0..KERNELS).try_for_each(|_| known.wait_at_barrier()))?.instantiate()?;
    let mut replay_ns = gpu.time_each(REPLAYS as usize / 2, || gpu.replay(&graph))?;
    if asks_midway {
        ask_for_whole_graphs()?;
    }
    replay_ns.extend(gpu.time_each(REPLAYS as usize / 2, || gpu.replay(&graph))?);
    observe!("replay_ns": median(replay_ns));
    Ok(())
}

fn ask_for_whole_graphs() -> Attempt {
    let socket = std::env::var_os("PPING_SOCKET").ok_or("`pping run` has not named its socket")?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["ctl", "graphs", "whole", "--socket"]).arg(socket).stdout(Stdio::null());
    // It is refused until the collector has accepted this process.
    for _ in 0..20 {
        std::thread::sleep(Duration::from_millis(250));
        if command.status()?.success() {
            return Ok(());
        }
    }
    Err("`pping ctl graphs whole` was refused".into())
}

pub fn whole_graphs(lab: &mut Lab) -> Conclusion {
    let (mut lines, mut facts, mut holds) = (Vec::new(), Map::new(), true);
    for (name, title, graphs, asks_midway) in [
        ("from_start", "With --graphs whole", "whole", false),
        ("midway", "After `pping ctl graphs whole`", "auto", true),
    ] {
        let (line, set_mode) = (lab.task_line(&Task::ReplayGraph { asks_midway }), |command: &mut Command| {
            command.env("PPING_GRAPHS", graphs);
        });
        let (stated, report) = lab.profile_with(&format!("whole-{name}"), "auto", &line, Keep::Capture, set_mode)?;
        report.require_mode("trace")?;
        let kernel = report.kernel("wait_at_barrier")?;
        let (launches, total_ns) = (kernel["launches"].count(), kernel["time_ns"]["total"].count() as f64);
        let ratio = total_ns / (stated["replay_ns"].as_f64().unwrap_or(0.0) * REPLAYS as f64);
        let estimated = kernel["estimated_time_ns"].count() as f64 / total_ns.max(1.0);
        let due = if asks_midway { 0.5 } else { 1.0 };
        let is_right = launches == KERNELS * REPLAYS
            && (ratio - 1.0).abs() <= TIME_TOLERANCE
            && (estimated - due).abs() <= TIME_TOLERANCE;
        lines.push(format!(
            "{title}, {launches} of {} launches are counted. Their time is {ratio:.2} times the time between \
             CUDA events, and {:.0}% of it is estimated, where {:.0}% is expected{}.",
            KERNELS * REPLAYS,
            100.0 * estimated,
            100.0 * due,
            if is_right { String::new() } else { report.notes() }
        ));
        facts.insert(name.into(), json!({"holds": is_right, "time_ratio": ratio, "estimated_share": estimated}));
        holds &= is_right;
    }
    judged(holds, lines.join("\n"), facts.into())
}
