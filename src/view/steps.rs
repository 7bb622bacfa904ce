//! Steps, and the model's roofline.

use analyze::query::local_time;
use analyze::report::{CauseKind, ModelRoofline, Report, Step, StepGroup, Steps, Work, tokens_label};

use super::figures::*;
use super::sheet::Column::{Figure, Text};
use super::sheet::Sheet;
use super::{Page, budget};

/// For each slow step.
const SHOWN_CAUSES: usize = 3;

/// The overview's part.
pub fn headline(sheet: &mut Sheet, report: &Report) {
    if let Some(steps) = &report.steps {
        sheet.blank();
        groups(sheet, "phase", &steps.phases, usize::MAX);
        asides(sheet, steps);
        steps.model.iter().for_each(|model| model_line(sheet, model));
        if let Some(worst) = steps.slow.first() {
            let (wall, when) = (precise(Some(worst.wall_ns)), local_time(worst.from_ns));
            let usual = worst
                .usual_wall_ns
                .map_or(String::new(), |usual| format!(" (a similar step usually takes {})", precise(Some(usual))));
            let cause = worst.causes.iter().flatten().next().filter(|cause| cause.kind != CauseKind::Unknown);
            let cause = cause.map_or(String::new(), |cause| format!(", including {}", cause.words()));
            // The first steps of a kind have nothing to be compared with, and can be longer still.
            let mut longest = steps.phases.iter().filter(|phase| phase.phase == worst.phase).map(|phase| phase.wall_ns);
            sheet.paragraph(
                if longest.any(|times| times.max > worst.wall_ns) { "Slow step: " } else { "Slowest step: " },
                &format!("step {} took {wall}{usual}, at {when}{cause} (--steps).", worst.number),
            );
        }
    }
    let ranges = report.capture_ranges.iter().map(|range| {
        format!("{} ({}{})", range.number, range.opened_by, if range.to_ns.is_none() { ", open" } else { "" })
    });
    if let shown @ [_, ..] = &ranges.take(8).collect::<Vec<_>>()[..] {
        let more = if report.capture_ranges.len() > shown.len() { " and more" } else { "" };
        sheet.paragraph("Capture ranges: ", &format!("{}{more}; --range N selects one range.", shown.join(", ")));
    }
}

impl Page {
    pub fn steps(&self, report: &Report) -> String {
        let mut sheet = self.begin(report);
        super::hangs::all(&mut sheet, report, self.top);
        let Some(steps) = &report.steps else {
            sheet.paragraph("", "There are no steps. Record with pping-vllm, or mark steps with pping_cupti.step.");
            return self.end(sheet, report, &[]);
        };
        sheet.blank();
        groups(&mut sheet, "phase", &steps.phases, usize::MAX);
        asides(&mut sheet, steps);
        if !steps.by_tokens.is_empty() {
            sheet.blank();
            groups(&mut sheet, "tokens", &steps.by_tokens, self.top);
        }
        if steps.by_rank.len() > steps.phases.len() {
            sheet.blank();
            groups(&mut sheet, "rank", &steps.by_rank, self.top);
        }
        super::energy::table(&mut sheet, report);
        let timed: Vec<_> = steps.phases.iter().filter(|group| group.timed_steps > 0).collect();
        budget::tables(&mut sheet, report, &timed, self.top);
        sheet.blank();
        match &steps.model {
            Some(model) => model_table(&mut sheet, model),
            None => sheet
                .paragraph("No model roofline: ", &format!("{}.", steps.model_missing.as_deref().unwrap_or_default())),
        }
        let latest = &steps.each[steps.each.len().saturating_sub(self.top)..];
        let slow = &steps.slow[..steps.slow.len().min(self.top)];
        for (title, list) in [("Unusually slow steps", slow), ("The latest steps", latest)] {
            if !list.is_empty() {
                sheet.blank();
                sheet.heading(title);
                singles(&mut sheet, list);
                causes(&mut sheet, list);
            }
        }
        let around = steps.slow.first().map(|step| {
            let unit = if capture::is_dated(step.from_ns) { "" } else { "ns" };
            format!(
                "--timeline --from {}{unit} --to {}{unit}",
                step.from_ns.min(step.host.from_ns),
                step.from_ns.saturating_add(step.wall_ns)
            )
        });
        let hottest = steps.phases.first().map(|group| format!("--phase {}", group.phase));
        self.end(sheet, report, &hottest.into_iter().chain(around).collect::<Vec<_>>())
    }
}

fn groups(sheet: &mut Sheet, title: &str, groups: &[StepGroup], most: usize) {
    let row = |group: &StepGroup| {
        let rank = group.rank.map(|rank| format!("{rank} ")).or(group.pid.map(|pid| format!("pid {pid} ")));
        let tokens = group.tokens.map(|tokens| format!("{} ", tokens_label(tokens)));
        let all_tokens =
            group.prefill_tokens.zip(group.decode_tokens).map(|(prefill, decode)| prefill as f64 + decode as f64);
        let mean = |figure: Option<f64>| figure.map_or("-".into(), |figure| format!("{figure:.1}"));
        let times = group.per_step;
        [
            format!("{}{}{}", rank.or(tokens).unwrap_or_default(), group.phase, if group.inferred { "*" } else { "" }),
            count(Some(group.count)),
            mean(group.requests),
            mean(all_tokens.filter(|_| group.tokens.is_none()).map(|tokens| tokens / group.count as f64)),
            precise(Some(group.wall_ns.p50)),
            precise(Some(group.wall_ns.max)),
            precise(times.map(|times| times.kernel_ns)),
            precise(times.map(|times| times.communication_ns).filter(|&time| time > 0)),
            precise(times.map(|times| times.idle_ns)),
        ]
    };
    let columns = [
        Text(title),
        Figure("steps"),
        Figure("requests"),
        Figure("tokens"),
        Figure("median step"),
        Figure("longest"),
        Figure("kernel time"),
        Figure("in collectives"),
        Figure("GPU idle"),
    ];
    match groups {
        [] => sheet.paragraph("", "No step has been measured in this time window."),
        _ => sheet.table(columns, groups.iter().take(most).map(row).collect()),
    }
    sheet.more(groups.len(), most);
}

fn asides(sheet: &mut Sheet, steps: &Steps) {
    if sheet.has_tables() && !steps.phases.is_empty() {
        sheet.paragraph("", "Requests, tokens and GPU times are means per step.");
    }
    if sheet.has_tables() && steps.phases.iter().any(|group| group.inferred) {
        sheet.paragraph("* ", "The phase is inferred from request counts, because the steps have no token counts.");
    }
    if steps.unfinished > 0 {
        let lost = Some(steps.lost).filter(|&lost| lost > 0);
        let lost = lost
            .map_or(String::new(), |lost| format!(" Of these, {lost} were lost completely, and are not in the table."));
        sheet.paragraph(
            "Unfinished: ",
            &format!("{} of the steps, which are counted but have no times.{lost}", steps.unfinished),
        );
    }
    let words = |work: Work| {
        let time = work.own_time_ns.map_or(String::new(), |time| format!(", {} of kernel time", duration(Some(time))));
        counted(work.launches, "launch", "launches") + &time
    };
    steps.between.into_iter().for_each(|work| sheet.paragraph("Outside steps: ", &format!("{}.", words(work))));
    if let Some(work) = steps.startup {
        sheet.paragraph("Start-up: ", &format!("{}, excluded (--include-startup includes them).", words(work)));
    }
}

fn model_line(sheet: &mut Sheet, model: &ModelRoofline) {
    let known = model.phases.iter().filter(|phase| phase.mfu.or(phase.bandwidth_use).is_some());
    let phases = known.map(|phase| {
        let [mfu, bandwidth] = [phase.mfu, phase.bandwidth_use].map(|share| marked(percent(share), true));
        format!("{} {mfu} of peak FLOP/s (MFU), {bandwidth} of DRAM bandwidth", phase.phase)
    });
    if let phases @ [_, ..] = &phases.collect::<Vec<_>>()[..] {
        sheet.paragraph("Model utilization: ", &phases.join("; "));
    }
    beyond_peak(sheet, model);
}

fn beyond_peak(sheet: &mut Sheet, model: &ModelRoofline) {
    for (phase, reason) in model.phases.iter().filter_map(|row| Some((row.phase, row.missing?))) {
        sheet.paragraph("", &format!("Utilization is not shown for {phase}: {reason}."));
    }
}

fn model_table(sheet: &mut Sheet, model: &ModelRoofline) {
    let active = match model.active_parameters < model.parameters {
        true => format!(", {} active", metric(model.active_parameters)),
        false => String::new(),
    };
    sheet.heading(&format!(
        "{} ({} parameters{active}): work per step on one GPU, calculated from the model's sizes",
        model.name,
        marked(metric(model.parameters), model.parameters_estimated)
    ));
    let rows = model.phases.iter().map(|phase| {
        [
            phase.phase.into(),
            metric(phase.flops),
            bytes(phase.bytes),
            format!("{:.1}", phase.intensity),
            marked(percent(phase.mfu), true),
            marked(percent(phase.bandwidth_use), true),
            phase.bound.map_or(String::new(), |bound| format!("{bound:?}").to_lowercase()),
        ]
    });
    let columns = [
        Text("phase"),
        Figure("FLOPs"),
        Figure("bytes"),
        Figure("FLOPs/byte"),
        Figure("MFU"),
        Figure("% of DRAM bandwidth"),
        Text("bound by"),
    ];
    sheet.table(columns, rows.collect());
    sheet.define("MFU", "model FLOPs utilization, the share of the GPU's peak FLOP/s that the model's FLOPs reach.");
    beyond_peak(sheet, model);
    if model.weights_without_formula >= 0.001 {
        let share = percent(Some(model.weights_without_formula));
        sheet
            .paragraph("", &format!("{share} of the weights have no formula. They count as read once, without FLOPs."));
    }
    if !model.includes_attention {
        sheet.paragraph(
            "",
            "Attention and reads of the KV cache are not counted: the engine did not report the requests' lengths.",
        );
    }
}

fn causes(sheet: &mut Sheet, steps: &[Step]) {
    let causes = || {
        steps.iter().flat_map(|step| step.causes.iter().flatten().take(SHOWN_CAUSES).map(move |cause| (step, cause)))
    };
    if causes().next().is_none() {
        return;
    }
    let rows = causes().map(|(step, cause)| {
        let time = marked(precise(Some(cause.time_ns)), cause.estimated);
        [step.number.to_string(), count(step.rank.map(u64::from)), time, cause.name.clone()]
    });
    sheet.blank();
    sheet.table([Figure("step"), Figure("rank"), Figure("time"), Text("cause")], rows.collect());
}

fn singles(sheet: &mut Sheet, steps: &[Step]) {
    let row = |step: &Step| {
        [
            step.number.to_string(),
            count(step.rank.map(u64::from)),
            local_time(step.from_ns),
            step.phase.into(),
            count(step.prefill_tokens.zip(step.decode_tokens).map(|(prefill, decode)| prefill.saturating_add(decode))),
            precise(Some(step.wall_ns)),
            precise(step.usual_wall_ns),
            precise(step.gpu.map(|times| times.kernel_ns)),
            precise(step.gpu.map(|times| times.idle_ns)),
            precise(Some(step.held_by_profiler_ns).filter(|&time| time > 0)),
            count(Some(step.launches)),
        ]
    };
    let columns = [
        Figure("step"),
        Figure("rank"),
        Text("start"),
        Text("phase"),
        Figure("tokens"),
        Figure("wall time"),
        Figure("similar steps"),
        Figure("kernel time"),
        Figure("GPU idle"),
        Figure("profiler pause"),
        Figure("launches"),
    ];
    sheet.table(columns, steps.iter().map(row).collect());
    sheet.define("similar steps", "the median wall time of earlier steps that are similar to this one.");
}
