//! The commands that go deeper, those for the leading findings first.

use analyze::hangs::STUCK_STEP;
use analyze::report::{Finding, Report};

use super::Command;
use crate::output::flag_with;
use crate::view::overview::other_views;

/// So many of the findings get commands of their own, if each has this share of the time at stake or an unknown one.
const FOLLOWED_FINDINGS: usize = 3;
const LEAST_FOLLOWED_SHARE: f64 = 0.01;
/// `--kernel` takes any part of a label.
const MOST_LABEL_CHARACTERS: usize = 80;
/// Longer inputs and selectors are not repeated in each command.
const MOST_ARGUMENT_BYTES: usize = 2000;
const VIEWS: [(&str, &str); 7] = [
    ("--timeline", "Idle gaps and their causes, late ranks, memory"),
    ("--host", "What the threads that launch GPU work were doing"),
    ("--steps", "Steps by phase, tokens and rank; slow and stuck steps"),
    ("--by operator", "Operators and shapes, with their share of the hardware's peak"),
    ("--by module", "GPU time by module of the model"),
    ("--by position", "The kernels of one layer, in order"),
    ("--by call-site", "GPU time by line of host code"),
];
const SQL: &str = "SELECT phase, class, sum(own_time_ns) AS ns FROM kernel_totals GROUP BY 1, 2 ORDER BY ns DESC";

pub fn commands(report: &Report, arguments: &str) -> Vec<Command> {
    let mut available = other_views(report);
    available.extend(report.overhead.torn_host_samples.map(|_| "--host".into()));
    available.extend(report.hangs.first().map(|_| "--steps".into()));
    let view = |flags: &str| {
        let (flags, shows) =
            VIEWS.into_iter().find(|(own, _)| *own == flags && available.iter().any(|one| one == own))?;
        Some((shows, flags.to_owned()))
    };
    let kernel = |name: &str| {
        let label: String =
            report.kernel(name)?.label.chars().take_while(|&own| own != '\0').take(MOST_LABEL_CHARACTERS).collect();
        Some(("One kernel: shapes, call sites, source lines and findings", flag_with("kernel", label.as_ref())))
    };
    let mut wanted = Vec::new();
    let matters = |finding: &&Finding| finding.at_stake_share.is_none_or(|share| share >= LEAST_FOLLOWED_SHARE);
    for finding in report.findings.iter().filter(matters).take(FOLLOWED_FINDINGS) {
        wanted.extend(finding.kernel.as_deref().and_then(kernel));
        wanted.extend(views_for(finding).iter().copied().filter_map(view));
    }
    wanted.extend(report.kernels.first().and_then(|hottest| kernel(&hottest.name)));
    wanted.extend(VIEWS.iter().filter_map(|(flags, _)| view(flags)));
    let mut seen = std::collections::HashSet::new();
    wanted.retain(|(_, flags)| seen.insert(flags.clone()));

    let guide = Command { shows: "How to go from this report to a confirmed fix", command: "pping guide".into() };
    if arguments.len() > MOST_ARGUMENT_BYTES {
        let shows = "The inputs are too many to repeat here. In place of --brief, use one of the views that this lists";
        return vec![Command { shows, command: "pping report --help".into() }, guide];
    }
    let in_full = |(shows, flags)| Command { shows, command: format!("pping report {arguments} {flags}") };
    let mut commands: Vec<_> = wanted.into_iter().map(in_full).collect();
    if !report.kernels.is_empty() {
        let shows = "Your own question in SQL; `pping query --help` lists the tables";
        let query = Command { shows, command: format!("pping query {arguments} --sql '{SQL}'") };
        commands.insert(commands.len().min(4), query);
    }
    commands.insert(commands.len().min(1), guide);
    commands
}

pub fn after_a_pipe() -> Vec<Command> {
    let shows = "A pipe can be read only once, so save the trace to a file before you go deeper";
    vec![Command { shows, command: "pping guide".into() }]
}

fn views_for(finding: &Finding) -> &'static [&'static str] {
    match finding.id {
        STUCK_STEP => &["--steps", "--host"],
        "host_bound_steps" | "launch_bound" | "gpu_idle" | "hidden_synchronization" => &["--timeline", "--host"],
        "late_ranks" | "straggler" | "expert_imbalance" | "exposed_communication" => &["--timeline"],
        "exposed_copies" | "pageable_copies" | "memory_growth" => &["--timeline"],
        "small_batches" | "graph_padding" => &["--steps"],
        "product_below_roof" => &["--by operator"],
        "unfused_kernels" => &["--by position"],
        "sampler_sorts" => &["--by call-site"],
        _ => &[],
    }
}
