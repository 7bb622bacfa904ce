//! Findings about the time in collectives: waiting for one rank, waiting for any rank, uneven experts, and the rest.

use super::idle::PYTHON_TRACING;
use super::program::Engine;
use super::wall_time::Judge;
use super::{Program, Thresholds, about_no_kernel};
use crate::report::{CollectiveTime, Collectives, ExpertBalance, Finding, Report};
use crate::units::{duration, precise_duration, whole_percent};

/// One finding for each phase, or for a program without steps.
pub fn uneven_experts(report: &Report, program: &Program, thresholds: &Thresholds) -> Vec<Finding> {
    let Some(timeline) = &report.timeline else { return Vec::new() };
    let judge = Judge { report, timeline, program, thresholds };
    timeline.expert_balance.iter().filter_map(|balance| judge.expert_imbalance(balance)).collect()
}

impl Judge<'_> {
    pub fn collectives(&self) -> Vec<Finding> {
        let Some(time) = self.timeline.collective_time else { return Vec::new() };
        let (mut findings, explained): (Vec<_>, Vec<_>) =
            self.timeline.collectives.iter().filter_map(|group| self.straggler(group)).unzip();
        findings.extend(self.late_ranks(time, explained.into_iter().fold(0, u64::saturating_add)));
        findings.extend(self.exposed_communication(time));
        findings
    }

    /// With the time that it accounts for.
    fn straggler(&self, group: &Collectives) -> Option<(Finding, u64)> {
        let (id, slow) = ("straggler", group.ranks.first()?);
        let is_other = |owner| owner != slow.owner && group.ranks.iter().any(|rank| rank.owner == owner);
        let others = self.timeline.devices.iter().filter(|row| is_other(row.owner));
        let lost =
            others.map(|row| row.time.waiting_for_ranks_ns).fold(0, u64::saturating_add).min(slow.kept_waiting_ns);
        let is_culprit = slow.kept_waiting_ns as f64
            >= self.thresholds.get(id, "min_waiting_share") * group.waiting_ns as f64
            && slow.arrived_last as f64 >= self.thresholds.get(id, "min_last_share") * slow.instances as f64;
        let fact = format!(
            "In {} of {} collectives, {} arrived last (it had the shortest kernel). The other ranks waited, with no compute to run, for {}.",
            slow.arrived_last,
            slow.instances,
            slow.owner.label(),
            self.amount(lost)
        );
        let finding = about_no_kernel(
            id,
            fact,
            &format!("The other ranks wait for {}, a straggler that arrives last.", slow.owner.label()),
            "Compare this rank with the others in --timeline. More compute time means uneven work or a slower GPU. More idle time means a slower host.",
        );
        (is_culprit && self.matters(id, lost) && self.is_often(id, slow.instances))
            .then(|| (self.weighed(finding, lost), lost))
    }

    /// `explained` is the waiting that stragglers account for.
    fn late_ranks(&self, time: CollectiveTime, explained: u64) -> Option<Finding> {
        let (id, wall) = ("late_ranks", self.timeline.time);
        let rest = wall.waiting_for_ranks_ns.saturating_sub(explained);
        let late = self.timeline.collectives.first()?.ranks.iter().filter(|rank| rank.kept_waiting_ns > 0).take(3);
        let late: Vec<_> =
            late.map(|rank| format!("{} ({})", rank.owner.label(), duration(rank.kept_waiting_ns))).collect();
        let mut fact = format!(
            "Of {} in collectives, {} is waiting for a late rank and {}{} is the transfer.",
            precise_duration(time.waiting_ns.saturating_add(time.transfer_ns)),
            precise_duration(time.waiting_ns),
            if time.lacks_ranks { "at most " } else { "" },
            precise_duration(time.transfer_ns)
        );
        if !late.is_empty() {
            fact += &format!(" The ranks that caused the most waiting: {}.", late.join(", "));
        }
        let idle_share = time.waiting_for_idle_ranks_ns as f64 / time.waiting_ns.max(1) as f64;
        let mut inference = String::from(
            "The ranks reach their collectives at different times, so faster links would not remove this waiting.",
        );
        fact +=
            &format!(" Extra idle time on the late rank accounts for {} of the waiting.", whole_percent(idle_share));
        let advice = if idle_share >= 0.5 {
            fact += &self.host_code(" Host code that ran during all idle gaps");
            inference += " Ranks are late mainly because their host code is slow.";
            inference += if self.timeline.python_tracing { PYTHON_TRACING } else { "" };
            "Remove the delays on the host: --timeline --rank N shows the host code that a rank ran. Give each rank dedicated CPU cores."
        } else {
            "Compare the ranks in --timeline. More compute time means uneven work or a slower GPU. More idle time means a slower host."
        };
        self.matters(id, rest).then(|| self.weighed(about_no_kernel(id, fact, &inference, advice), rest))
    }

    fn expert_imbalance(&self, balance: &ExpertBalance) -> Option<Finding> {
        let (id, first, last) = ("expert_imbalance", balance.ranks.first()?, balance.ranks.last()?);
        let steps = balance.steps.unwrap_or(1);
        let of_phase =
            self.report.steps.iter().flat_map(|steps| &steps.phases).find(|own| Some(own.phase) == balance.phase);
        let length = of_phase.map_or(self.timeline.span.to_ns - self.timeline.span.from_ns, |own| own.wall_ns.mean);
        let share = (balance.imbalance_ns / steps) as f64 / length.max(1) as f64;
        let [most, least, cost] =
            [first.time_ns, last.time_ns, balance.imbalance_ns].map(|time| precise_duration(time / steps));
        let fact = format!(
            "{}xpert kernels take {most} on {} and {least} on {}. The slowest rank of each layer takes {cost} more than the mean over all ranks, which is {} of the {}.",
            balance.phase.map_or("E".into(), |phase| format!("In a {phase} step, e")),
            first.owner.label(),
            last.owner.label(),
            whole_percent(share),
            if of_phase.is_some() { "step" } else { "wall time" },
        );
        let inference = match balance.ranks.iter().find(|rank| 4 * rank.slowest_in >= 3 * balance.layers) {
            Some(rank) => format!(
                "{} is the slowest in {} of {} layers: it holds the busiest experts, or its GPU is slower. The other ranks wait for it in the next collective.",
                rank.owner.label().replacen("rank", "Rank", 1),
                rank.slowest_in,
                balance.layers
            ),
            None => "Tokens are routed unevenly to the ranks' experts. The other ranks wait for the slowest rank in the next collective.".into(),
        };
        let advice = match self.program.engine {
            Some(Engine::Vllm) => {
                "Balance the experts with --enable-eplb, and replicate busy experts with num_redundant_experts in --eplb-config. Or split every expert over all ranks: remove --enable-expert-parallel."
            }
            Some(Engine::Sglang) => {
                "Balance the experts with --enable-eplb, and replicate busy experts with --ep-num-redundant-experts. Or split every expert over more ranks, with a lower --ep-size."
            }
            None => "Move or replicate the busiest experts to other ranks, or split every expert over all ranks.",
        };
        let finding = about_no_kernel(id, fact, &inference, advice);
        let finding = Finding { at_stake_per_step_ns: balance.imbalance_per_step_ns, phase: balance.phase, ..finding };
        let lost = balance.imbalance_ns.saturating_mul(balance.ranks.len() as u64);
        (lost > 0 && share >= self.thresholds.get(id, "min_step_share") && self.is_often(id, balance.layers))
            .then(|| self.weighed(finding, lost))
    }

    fn exposed_communication(&self, time: CollectiveTime) -> Option<Finding> {
        let (id, wall) = ("exposed_communication", self.timeline.time);
        let rest = wall.communication_ns.saturating_sub(wall.waiting_for_ranks_ns);
        let all = wall.communication_ns.saturating_add(wall.overlapped_communication_ns);
        let fact = format!(
            "{} without overlapping compute for {}. Compute overlapped {} of all communication time.",
            if wall.waiting_for_ranks_ns > 0 {
                "Apart from the known waits for late ranks, communication ran"
            } else {
                "Communication ran"
            },
            self.amount(rest),
            whole_percent(wall.overlapped_communication_ns as f64 / all.max(1) as f64)
        );
        let lacks_ranks = time.lacks_ranks || time.transfer_ns == 0 && self.report.devices.len() == 1;
        let (inference, advice) = match lacks_ranks {
            false if time.unmatched_ns > time.transfer_ns => (
                "Compute waits for the data transfer or for other ranks. Most of these kernels could not be matched to a kernel of another rank, so the recording does not show which cause applies.",
                "Compare the ranks in --timeline. If their compute and idle times are similar, overlap more of the communication with compute.",
            ),
            true => (
                "Compute waits for the data transfer, or for ranks that are missing from these inputs. The inputs do not show which cause applies.",
                "Pass the recordings of all ranks to one report, so that waiting time can be separated from transfer time.",
            ),
            false if self.program.serves => (
                "Compute waits for the transfer itself.",
                "Overlap more of the communication with compute, send smaller messages, or use fewer ranks for one model. Check with nvidia-smi topo -m that the ranks are connected by fast links.",
            ),
            false => (
                "Compute waits for the transfer itself.",
                "Overlap more of the communication with compute, or send fewer or smaller messages. Check with nvidia-smi topo -m that the ranks are connected by fast links.",
            ),
        };
        self.matters(id, rest).then(|| self.weighed(about_no_kernel(id, fact, inference, advice), rest))
    }
}
