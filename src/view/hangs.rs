//! Engines that are stuck, or were.

use analyze::hangs::{STUCK_STEP, finding};
use analyze::query::local_time;
use analyze::report::{Hang, HangLaunch, HangProcess, HangState, Report};
use analyze::units::whole_percent;
use sorting::SortRows;

use super::figures::*;
use super::sheet::Column::{Figure, Text};
use super::sheet::Sheet;

/// Of a stack, and of a step's requests.
const SHOWN_FRAMES: usize = 12;
const SHOWN_REQUESTS: usize = 4;
const SHOWN_PROCESSES: usize = 16;

/// The first screen's part: in full the hangs that lead the findings, and a line about the latest other one.
pub fn leading(sheet: &mut Sheet, report: &Report) {
    let leaders = report.findings.iter().take_while(|finding| finding.id == STUCK_STEP).count();
    let (mut in_full, mut others): (Vec<_>, Vec<_>) =
        report.hangs.iter().partition(|hang| hang.state != HangState::Recovered);
    others.extend(in_full.split_off(leaders.min(in_full.len())));
    in_full.iter().for_each(|hang| show(sheet, hang, false));
    if let Some(latest) = others.iter().max_by_key(|hang| hang.to_ns) {
        let finding = finding(latest);
        let more = if others.len() > 1 { format!("all {}", others.len()) } else { "the evidence".into() };
        sheet.blank();
        sheet.paragraph("Stuck step: ", &format!("{} {} --steps shows {more}.", finding.fact, finding.inference));
    }
    if !report.hangs.is_empty() {
        sheet.blank();
    }
}

pub fn all(sheet: &mut Sheet, report: &Report, most: usize) {
    report.hangs.iter().take(most).for_each(|hang| show(sheet, hang, true));
    sheet.more(report.hangs.len(), most);
}

/// For a screen that has no room for more.
pub fn warning(sheet: &mut Sheet, report: &Report) {
    if let Some(hang) = report.hangs.first().filter(|hang| hang.state == HangState::Ongoing) {
        let (time, inference) = (duration(Some(hang.duration_ns())), finding(hang).inference);
        sheet.warning(&format!("A step has been stuck for {time}. {inference} `pping report` shows the details."));
    }
}

fn show(sheet: &mut Sheet, hang: &Hang, has_all_stacks: bool) {
    let finding = finding(hang);
    let state = match hang.state {
        HangState::Ongoing => "still stuck",
        HangState::Recovered => "recovered",
        HangState::ProcessEnded | HangState::RecordingEnded => "not seen to recover",
    };
    sheet.blank();
    sheet.warning(&format!(
        "Stuck step at {}, for {}, {state}",
        local_time(hang.from_ns),
        duration(Some(hang.duration_ns()))
    ));
    sheet.paragraph("   fact       ", &finding.fact);
    sheet.paragraph("   inference  ", &finding.inference);
    sheet.paragraph("   advice     ", &finding.advice);
    sheet.blank();
    let mut processes: Vec<_> = hang.processes.iter().collect();
    processes.sort_rows_by_key(|process| !process.is_suspect);
    let columns = [
        Text("process"),
        Figure("pid"),
        Text("state"),
        Text("step"),
        Figure("requests"),
        Figure("collectives"),
        Figure("GPU busy"),
        Text("oldest unfinished launch"),
        Text("thread"),
    ];
    sheet.table(columns, processes.iter().take(SHOWN_PROCESSES).map(|process| row(process)).collect());
    sheet.more(processes.len(), SHOWN_PROCESSES);
    let ids = processes.iter().filter_map(|process| process.step.as_ref()).find(|step| !step.request_ids.is_empty());
    if let Some(ids) = ids.map(|step| &step.request_ids) {
        let more = if ids.len() > SHOWN_REQUESTS { " and more" } else { "" };
        sheet.paragraph("Requests: ", &format!("{}{more}", ids[..ids.len().min(SHOWN_REQUESTS)].join(", ")));
    }
    let with_stacks = processes.iter().filter_map(|process| Some((process, process.thread.as_ref()?)));
    for (process, thread) in
        with_stacks.filter(|(_, own)| !own.stack.is_empty()).take(if has_all_stacks { SHOWN_PROCESSES } else { 1 })
    {
        let source = if thread.source == "last_launch" { "its last launch" } else { "a host sample" };
        let time = local_time(thread.seen_at_ns);
        sheet.paragraph(
            "",
            &format!("The stack of {}, thread {}, from {source} at {time}:", process.label(), thread.id),
        );
        let has_python = thread.stack.iter().any(|frame| frame.kind == "python");
        let frames =
            thread.stack.iter().enumerate().filter(|(depth, frame)| {
                frame.kind == "python" || !has_python || (*depth == 0 && thread.state.is_some())
            });
        frames.take(SHOWN_FRAMES).for_each(|(_, frame)| sheet.paragraph("   ", &frame.label()));
    }
}

fn row(process: &HangProcess) -> [String; 9] {
    let step = process.step.as_ref();
    let oldest = match process.unfinished_launches {
        Some(0) => Some("none".into()),
        _ => process.oldest_unfinished.as_ref().map(HangLaunch::label),
    };
    let thread = process.thread.as_ref().and_then(|thread| {
        let source = if thread.source == "last_launch" { "last launch: " } else { "" };
        Some(format!("{source}{}", thread.headline.as_ref()?.label()))
    });
    let or_dash = |text: Option<String>| text.unwrap_or("-".into());
    [
        process.label(),
        process.pid.to_string(),
        if process.waits_for_gpu && process.state == "running" { "waits for GPU" } else { process.state }.into(),
        or_dash(step.map(|step| format!("{} {}", step.number, if step.is_open { "running" } else { "ended" }))),
        count(step.and_then(|step| step.requests).or(process.runnable_requests)),
        count(
            step.and_then(|step| step.collectives).filter(|_| process.world_size != Some(1) && process.rank.is_some()),
        ),
        or_dash(process.gpu_busy.map(whole_percent)),
        or_dash(oldest),
        or_dash(thread),
    ]
}
