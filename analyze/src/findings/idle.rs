//! Findings about the time in which the GPU runs nothing.

use super::about_no_kernel;
use super::wall_time::{Judge, at, placed};
use crate::report::{Finding, GapCause, SourceKind};
use crate::units::{duration, whole_percent};

/// Host code with less of the time that the GPU waited for the host is not named.
pub const SMALLEST_PART: f64 = 0.05;
pub const PYTHON_TRACING: &str = " Python tracing was on and slows the host, so this time is an upper bound.";

impl Judge<'_> {
    pub fn idle(&self, of_steps: &[Finding], has_late_ranks: bool) -> Vec<Finding> {
        let mut findings: Vec<_> = self.launch_bound().into_iter().chain(self.hidden_synchronization()).collect();
        let stake = |all: &[Finding]| all.iter().filter_map(|own| own.at_stake_ns).fold(0, u64::saturating_add);
        // Findings about steps, causes and late ranks can be about the same gaps.
        let explained = stake(&findings).max(stake(of_steps)) as f64 * self.timeline.coverage;
        let while_late =
            self.timeline.collective_time.filter(|_| has_late_ranks).map_or(0, |time| time.idle_of_late_ranks_ns);
        findings.extend(self.gpu_idle(while_late.max(explained as u64)));
        findings
    }

    fn is_simulated(&self) -> bool {
        self.report.source.kind == SourceKind::Simulated
    }

    fn weighed_by_idle(&self, mut finding: Finding, time_ns: u64) -> Finding {
        if self.timeline.python_tracing {
            finding.inference += PYTHON_TRACING;
        }
        // The stand-in's kernels hold no one up, so its idle time is no measure of anything.
        if self.is_simulated() { finding } else { self.weighed(finding, time_ns) }
    }

    /// A sentence that begins with `lead`, or nothing if the host's code is unknown.
    pub fn host_code(&self, lead: &str) -> String {
        let idle = &self.timeline.idle;
        let least = SMALLEST_PART * idle.waiting_for_host_ns() as f64;
        let code = idle.host_code.iter().filter(|code| code.time_ns as f64 >= least).take(3);
        let code: Vec<_> = code.map(|code| code.with_time(&duration(code.time_ns))).collect();
        if code.is_empty() { String::new() } else { format!("{lead}: {}.", code.join(", ")) }
    }

    /// The idle time that no other finding is about. `explained` is what they are about.
    fn gpu_idle(&self, explained: u64) -> Option<Finding> {
        let (id, idle) = ("gpu_idle", &self.timeline.idle);
        let causes = || idle.causes.iter().filter(|row| row.cause != GapCause::BetweenSteps);
        let all = causes().map(|row| row.time_ns).fold(0, u64::saturating_add);
        let rest = all.saturating_sub(explained);
        let is_explained =
            rest == 0 || self.timeline.time.share(rest) < self.thresholds.get(id, "min_unexplained_share");
        if self.is_simulated() || !self.matters(id, all) || is_explained {
            return None;
        }
        let is_hosts = |cause| matches!(cause, GapCause::HostLate | GapCause::Synchronization);
        let of_others = causes().filter(|row| !is_hosts(row.cause)).map(|row| (row.time_ns, row.cause));
        let of_host = (idle.waiting_for_host_ns().saturating_sub(explained), GapCause::HostLate);
        let (_, cause) = of_others.chain([of_host]).max()?;
        let named = causes().filter(|row| row.time_ns as f64 >= SMALLEST_PART * all as f64).take(3);
        let named: Vec<_> = named.map(|row| format!("{} {}", row.cause.words(), duration(row.time_ns))).collect();
        let mut fact = format!("The GPU was idle for {} ({}).", self.amount(all), named.join(", "));
        if explained > 0 {
            fact += &format!(" Other findings explain {} of this idle time.", duration(explained));
        }
        let (inference, advice) = self.about_cause(cause);
        if !is_hosts(cause) {
            return Some(self.weighed(about_no_kernel(id, fact, inference, advice), rest));
        }
        fact += &self.host_code(" While the GPU waited, the host ran");
        let finding = about_no_kernel(id, fact, inference, advice);
        Some(self.weighed_by_idle(placed(finding, idle.host_code.first().map(|code| &code.place)), rest))
    }

    /// The inference and the advice.
    fn about_cause(&self, cause: GapCause) -> (&'static str, &'static str) {
        let inference = match self.report.steps {
            Some(_) => "The host does not launch the next GPU work in time.",
            None => "The host does not launch the next GPU work in time, or the program had no work for the GPU.",
        };
        match cause {
            GapCause::HostLate | GapCause::Synchronization | GapCause::BetweenSteps => match () {
                () if self.timeline.idle.host_code.is_empty() => (
                    inference,
                    "Find what the host does during the longest gaps, which --timeline lists. Record NVTX ranges or Python stacks to identify that code.",
                ),
                () if self.program.serves => (
                    inference,
                    "Speed up that host code, or move it off the thread that launches the kernels. --timeline lists the longest gaps.",
                ),
                () => (
                    inference,
                    "Speed up that host code, or run it on another thread or process while the GPU works. If it loads data, prefetch the next batch.",
                ),
            },
            GapCause::StreamWait => (
                "Queued work waits for an event on another stream.",
                "Look at the longest gaps in --timeline, and at what must run before that event is recorded.",
            ),
            GapCause::LaunchLatency | GapCause::GraphNodes => (
                "The kernels are so short that the gaps between them add up.",
                "Fuse small kernels, or give each kernel more work with a larger batch.",
            ),
            GapCause::OtherProcess => (
                "Several processes time-share one GPU, and each process waits while another one runs.",
                "Give each process a dedicated GPU, or let the processes run concurrently with MPS.",
            ),
            GapCause::Unexplained => (
                "The recording does not show the cause. Some launches or kernels may be missing from it, or another program may have used the GPU.",
                "Look at the longest gaps in --timeline, and check with nvidia-smi what else uses this GPU.",
            ),
        }
    }

    fn launch_bound(&self) -> Option<Finding> {
        let (id, idle) = ("launch_bound", &self.timeline.idle);
        if !self.matters(id, idle.launch_gaps_ns) || !self.is_often(id, idle.launch_gaps) {
            return None;
        }
        let mean = duration(idle.launch_gaps_ns / idle.launch_gaps.max(1));
        let mut fact = format!(
            "The GPU waited for {} individual kernel launches, {mean} each. The total is {}.",
            idle.launch_gaps,
            self.amount(idle.launch_gaps_ns)
        );
        // Graphs in one phase say nothing about the launches of another.
        let phase = self.timeline.phases.iter().find(|phase| phase.idle.launch_gaps_ns > idle.launch_gaps_ns / 2);
        let phase = phase.map(|phase| phase.phase);
        let has_graphs = self.program.replays_graphs(phase);
        if has_graphs {
            fact += " These kernels are launched outside the CUDA graphs that the loop already replays.";
        }
        fact += &self.host_code(" Host code that ran during all idle gaps");
        let launchers = self.timeline.threads.iter().filter(|thread| thread.launches && thread.watched_ns > 0);
        let queued = launchers.map(|thread| thread.run_queue_ns as f64 / thread.watched_ns as f64).fold(0.0, f64::max);
        let is_compiled = self.report.kernels.iter().any(|kernel| kernel.library.as_deref() == Some("Inductor"));
        let mut advice = String::from(match (has_graphs, is_compiled) {
            (true, _) => {
                "Fuse or remove the kernels that are still launched one by one, and speed up the host code between them."
            }
            (false, _) if self.program.engine.is_some() => self.program.graph_advice(phase),
            (false, true) => "Capture the loop in a CUDA graph, or use a larger batch.",
            (false, false) => {
                "Capture the loop in a CUDA graph, fuse small kernels (torch.compile), or use a larger batch."
            }
        });
        if queued > 0.0 && queued >= self.thresholds.get(id, "min_run_queue_share") {
            fact += &format!(
                " A thread that launches kernels waited for a CPU core {} of the time.",
                whole_percent(queued)
            );
            advice.insert_str(0, "First give the process dedicated CPU cores. ");
        }
        let inference =
            "Launch overhead is the bottleneck: the GPU finishes kernels faster than the host can launch them.";
        let finding =
            placed(about_no_kernel(id, fact, inference, &advice), idle.host_code.first().map(|code| &code.place));
        Some(self.weighed_by_idle(finding, idle.launch_gaps_ns))
    }

    fn hidden_synchronization(&self) -> Option<Finding> {
        let id = "hidden_synchronization";
        let all = &self.timeline.idle.synchronizations;
        let frequent: Vec<_> = all.iter().filter(|row| row.avoidable_ns > 0 && self.is_often(id, row.count)).collect();
        let avoidable = frequent.iter().map(|row| row.avoidable_ns).fold(0, u64::saturating_add);
        let worst = frequent.iter().max_by_key(|row| row.avoidable_ns).filter(|_| self.matters(id, avoidable))?;
        let more = match frequent.len() - 1 {
            0 => String::new(),
            others => format!(" The same happens at {others} more call site{}.", if others == 1 { "" } else { "s" }),
        };
        let fact = format!(
            "The host waited for the GPU {} times{} ({}), and the GPU was then idle for {}.{more}",
            worst.count,
            at(worst.site.as_ref()),
            worst.call,
            self.amount(worst.idle_ns)
        );
        let finding = about_no_kernel(
            id,
            fact,
            "Each synchronization empties the GPU's work queue, so the next host code no longer overlaps with GPU work.",
            "Keep the value on the GPU (look for .item(), .tolist(), .cpu(), nonzero or a tensor in an if), or copy it to pinned memory without blocking and read it a step later.",
        );
        Some(self.weighed_by_idle(placed(finding, worst.site.as_ref()), avoidable))
    }
}
