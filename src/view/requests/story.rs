//! One request in full.

use analyze::query::precise_local_time;
use request_logs::Lookup;
use requests::{State, Story, counted};
use sorting::SortRows;

use super::{SIMULATED, estimate, rounded, table};
use crate::view::Page;
use crate::view::figures::{count, duration, marked, percent, share};
use crate::view::sheet::Column::{Figure, Text};
use crate::view::sheet::Sheet;

pub fn story(page: &Page, lookup: &Lookup) -> String {
    let mut sheet = Sheet::new(page.width);
    let text = |column: &str| lookup.row.get(column).and_then(|value| value.as_str());
    let number = |column: &str| lookup.row.get(column).and_then(|value| value.as_f64());
    if text("marks").is_some_and(|marks| marks.contains("simulated"))
        || lookup.capture.as_ref().is_some_and(|story| story.simulated)
    {
        sheet.warning(SIMULATED);
    }
    sheet.heading(&format!("Request {}", lookup.request_id));
    let tokens = |column: &str, what: &str| number(column).map(|tokens| format!("{tokens} {what} tokens"));
    let facts = [
        text("status").map(String::from),
        text("address").map(|address| format!("on {address}")),
        tokens("prompt_len", "prompt"),
        tokens("output_len", "output"),
        text("marks").map(|marks| format!("marked {marks}")),
    ];
    let facts: Vec<_> = facts.into_iter().flatten().collect();
    sheet.paragraph(
        "",
        &if facts.is_empty() { "This request has no row in the table.".into() } else { facts.join(", ") },
    );
    sheet.blank();
    let router = number("duration_ms").filter(|_| text("source") == Some("router"));
    let own = [
        "add_to_schedule_ms",
        "schedule_to_prefill_ms",
        "prefill_to_finish_ms",
        "total_execution_ms",
        "ttft_ms",
        "tpot_ms",
    ];
    let [router, queue, prefill, decode, total, ttft, tpot] = std::array::from_fn(|at| {
        rounded(at.checked_sub(1).map_or(router, |at| number(own[at])).map(|time| time * 1e6))
    });
    let columns = ["at the router", "queue", "prefill", "decode", "total", "TTFT", "TPOT"].map(Figure);
    let figures = [router, queue, prefill, decode, total, ttft, tpot];
    table(&mut sheet, columns, [figures].into_iter().filter(|figures| figures.iter().any(|figure| figure != "-")), 0);

    let first = lookup.worker_steps.first().map_or(0, |step| step.from);
    let steps = longest(&lookup.worker_steps, page.top, |step| step.wall_ns);
    let rows = steps.map(|step| {
        [step.label.clone(), duration(Some(step.from.saturating_sub(first))), duration(Some(step.wall_ns))]
    });
    table(
        &mut sheet,
        [Text("longest steps"), Figure("start, after the first step"), Figure("duration")],
        rows,
        lookup.worker_steps.len(),
    );
    match &lookup.capture {
        Some(story) => captured(&mut sheet, story, page.top),
        None => {
            sheet.paragraph("", "Pass a capture that contains this request to see its GPU time and why it was slow.")
        }
    }
    sheet.legend();
    sheet.into_text()
}

/// In their own order.
fn longest<T>(all: &[T], top: usize, length: fn(&T) -> u64) -> impl Iterator<Item = &T> {
    let mut chosen: Vec<_> = (0..all.len()).collect();
    chosen.sort_rows_by_key(|&at| std::cmp::Reverse(length(&all[at])));
    chosen.truncate(top);
    chosen.sort_unstable();
    chosen.into_iter().map(|at| &all[at])
}

fn captured(sheet: &mut Sheet, story: &Story, top: usize) {
    let request = &story.request;
    let so_far =
        if request.cut || request.state == State::Unfinished { " that the capture shows" } else { " in the engine" };
    sheet.heading(&format!("Breakdown of the request's {}{so_far}", duration(Some(request.seen_ns))));
    for part in &story.causes {
        let lead =
            format!("{:>10} {:>7}  ", marked(duration(Some(part.time_ns)), part.estimated), percent(Some(part.share)));
        sheet.paragraph(&lead, &format!("{}: {}", part.label, part.evidence));
    }
    sheet.blank();
    let after = |time: u64| format!("+{}", duration(Some(time.saturating_sub(request.seen_from))));
    let moments: Vec<_> = story
        .milestones
        .iter()
        .map(|moment| format!("{} {}", moment.event.replace('_', " "), after(moment.time)))
        .collect();
    sheet.paragraph(
        "",
        &format!(
            "{} on {}, from {}: {}",
            request.id,
            request.engine,
            precise_local_time(request.seen_from),
            moments.join(", ")
        ),
    );
    sheet.blank();
    let rows = longest(&story.steps, top, |step| step.wall_ns.unwrap_or(0)).map(|step| {
        [
            step.number.to_string(),
            count(step.rank.map(u64::from)),
            step.phase.into(),
            after(step.from),
            duration(step.wall_ns),
            duration(step.idle_ns),
            step.batch_requests.to_string(),
            format!("{}+{}", step.batch_prefill_tokens, step.batch_decode_tokens),
            format!("{}+{}", step.prefill_tokens, step.decode_tokens),
            estimate(step.gpu_ns),
        ]
    });
    let mut columns = [
        "longest steps",
        "rank",
        "phase",
        "start",
        "wall time",
        "GPU idle",
        "requests",
        "batch tokens",
        "request's tokens",
        "request's GPU time",
    ]
    .map(Figure);
    columns[2] = Text("phase");
    table(sheet, columns, rows, story.steps.len());
    if sheet.define("batch tokens", "prefill tokens + decode tokens.") {
        sheet.blank();
    }
    if request.gpu_ns.is_some() {
        let of_gpu = |time| percent(share(time, request.gpu_ns));
        let classes: Vec<_> =
            request.gpu_by_class.iter().map(|part| format!("{} {}", part.class, of_gpu(part.gpu_ns))).collect();
        sheet.heading(&format!("GPU time {} in {}", estimate(request.gpu_ns), counted(request.steps, "step")));
        sheet.paragraph("", &classes.join(", "));
        let rows = story.kernels.iter().take(top).map(|kernel| {
            [
                estimate(Some(kernel.gpu_ns)),
                of_gpu(kernel.gpu_ns),
                count(Some(kernel.launches)),
                kernel.class.clone(),
                kernel.label.clone(),
            ]
        });
        table(
            sheet,
            [Figure("GPU time"), Figure("% of request's GPU time"), Figure("launches"), Text("class"), Text("kernel")],
            rows,
            story.kernels.len(),
        );
        sheet.paragraph("", story.gpu_method);
    }
    story.notes.iter().for_each(|note| sheet.paragraph("Note: ", note));
}
