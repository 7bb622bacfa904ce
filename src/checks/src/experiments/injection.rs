//! How the driver treats `CUDA_INJECTION64_PATH`, seen through a library that only logs.

use std::sync::Barrier;
use std::time::SystemTime;

use rustix::process::{Pid, Signal, WaitOptions};
use serde_json::{Value, json};
use workloads::{Gpu, GpuError, Known};

use crate::lab::{Conclusion, Lab, found};
use crate::observed::{Lenient, Run};
use crate::task::{Attempt, Scenario, Task, observe};

const RACERS: usize = 8;

/// Calls `cuInit`, and notes who did, what it gave and when.
fn start(caller: &str) {
    let code = match workloads::start_driver() {
        Err(GpuError::Call { code, .. }) => code,
        _ => 0,
    };
    let (thread, left_ns) =
        (rustix::thread::gettid().as_raw_pid(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    observe!("starts": [{"caller": caller, "thread": thread, "code": code, "left_ns": left_ns.as_nanos() as u64}]);
}

fn start_in_fork() -> Attempt {
    // SAFETY: the child only calls the driver, prints and leaves. Our one thread holds no lock at this point.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        start("fork");
        // SAFETY: skips the parent's exit handlers, as Python's forked workers do.
        unsafe { libc::_exit(0) };
    }
    let child = Pid::from_raw(pid.max(0)).ok_or_else(std::io::Error::last_os_error)?;
    let status = rustix::process::waitpid(Some(child), WaitOptions::empty())?;
    observe!("fork_signal": status.and_then(|(_, status)| status.terminating_signal()));
    Ok(())
}

/// In a child.
pub fn enact(scenario: Scenario) -> Attempt {
    workloads::load_driver()?;
    match scenario {
        Scenario::Race => {
            let barrier = Barrier::new(RACERS);
            let race = || {
                barrier.wait();
                start("racer");
            };
            std::thread::scope(|scope| (0..RACERS).for_each(|_| _ = scope.spawn(race)));
        }
        Scenario::Plain => start("main"),
        Scenario::ForkBefore => start_in_fork().map(|()| start("main"))?,
        Scenario::ForkAfter => {
            start("main");
            start_in_fork()?;
        }
        Scenario::Exit | Scenario::ExitAtOnce | Scenario::Terminate => {
            let gpu = Gpu::open()?;
            Known::load(gpu)?.increment().and_then(|()| gpu.synchronize())?;
            observe!("has_run": true);
        }
    }
    match scenario {
        // SAFETY: nothing is left to do.
        Scenario::ExitAtOnce => unsafe { libc::_exit(0) },
        Scenario::Terminate => Ok(rustix::process::kill_process(rustix::process::getpid(), Signal::TERM)?),
        _ => Ok(()),
    }
}

fn run(lab: &mut Lab, name: &str, scenario: Scenario, library: &std::path::Path, behaviour: &str) -> Run {
    let mut command = lab.machine.runner.task(&Task::Inject(scenario), lab.effort());
    command.env("CUDA_INJECTION64_PATH", library).env("PPING_PROBE", behaviour);
    lab.run_command(name, command)
}

pub fn how_it_is_called(lab: &mut Lab) -> Conclusion {
    let probe = lab.plan.probe.clone();
    let race = run(lab, "injection-race", Scenario::Race, &probe, "");
    let (entries, starts) = (race.completed()?["entries"].list(), race.observed["starts"].list());
    let first = entries.first().ok_or("the driver never called the library")?;
    let on_caller = starts.iter().any(|start| start["thread"] == first["thread"]);
    let overtaking = starts.iter().filter(|start| start["left_ns"].count() < first["left_ns"].count()).count();
    let mut text = format!(
        "Of {RACERS} racing threads, {overtaking} returned from cuInit before the library's initialization ended. The library is called {} time(s), first on {}.",
        entries.len(),
        if on_caller { "a thread that called cuInit" } else { "another thread" }
    );
    let mut facts = json!({"calls": entries.len(), "on_calling_thread": on_caller, "threads_not_held": overtaking});

    let absent = lab.scratch().join("absent.so");
    let cases = [
        ("returns_zero", Scenario::Plain, probe.as_path(), "refuse", "main"),
        ("missing_file", Scenario::Plain, &absent, "", "main"),
        ("missing_symbol", Scenario::Plain, "libm.so.6".as_ref(), "", "main"),
        ("fork_before_init", Scenario::ForkBefore, &probe, "", "fork"),
        ("fork_after_init", Scenario::ForkAfter, &probe, "", "fork"),
    ];
    for (name, scenario, library, behaviour, caller) in cases {
        let run = run(lab, &format!("injection-{name}"), scenario, library, behaviour);
        let start = run.observed["starts"].list().iter().find(|start| start["caller"] == caller);
        let (code, calls) = (start.map_or(&Value::Null, |start| &start["code"]), run.observed["entries"].list().len());
        let outcome = match run.completed() {
            Err(problem) => problem,
            Ok(_) if code.is_null() => "cuInit never returns".into(),
            Ok(_) => format!("cuInit gives {code} in the {caller} process, after {calls} call(s) in total"),
        };
        text += &format!("\n{}: {outcome}.", name.replace('_', " "));
        facts[name] = json!({"init_code": code, "calls": calls});
    }
    found(text, facts)
}

pub fn what_is_alive_at_exit(lab: &mut Lab) -> Conclusion {
    let probe = lab.plan.probe.clone();
    let (mut lines, mut facts) = (Vec::new(), json!({}));
    for (name, scenario) in
        [("exit", Scenario::Exit), ("_exit", Scenario::ExitAtOnce), ("SIGTERM", Scenario::Terminate)]
    {
        let run = run(lab, &format!("ending-{name}"), scenario, &probe, "exit");
        if run.observed["has_run"].is_null() || run.observed["entries"].is_null() {
            return Err(run.problem_or("the driver never called the library"));
        }
        let handler = &run.observed["exit_handler"];
        let (code, context) =
            (&handler["driver_code"], if handler["context_active"] == true { "alive" } else { "gone" });
        lines.push(match code {
            Value::Null => format!("{name}: the library's exit handler does not run."),
            _ => {
                format!("{name}: in the library's exit handler, the driver gives {code} and the context is {context}.")
            }
        });
        facts[name] = handler.clone();
    }
    found(lines.join("\n"), facts)
}
