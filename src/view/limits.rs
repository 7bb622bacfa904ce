//! A kernel's roofline and occupancy, and what its code says by itself.

use std::collections::BTreeMap;

use analyze::report::{Bound, Kernel, Limiter, Occupancy, Roofline, line_label};

use super::figures::*;
use super::sheet::Column::{Figure, Text};
use super::sheet::Sheet;

pub fn bound(roofline: Option<&Roofline>) -> &'static str {
    match roofline.and_then(|roofline| roofline.bound) {
        Some(Bound::Memory) => "memory (est.)",
        Some(Bound::Compute) => "compute (est.)",
        Some(Bound::Latency) => "latency (est.)",
        None => "-",
    }
}

pub fn occupancy(occupancy: Option<Occupancy>) -> String {
    let Some(occupancy) = occupancy else { return "-".into() };
    let limiter = match occupancy.limited_by {
        _ if occupancy.theoretical >= 1.0 => "",
        Limiter::Registers => " (limit: registers)",
        Limiter::SharedMemory => " (limit: shared memory)",
        Limiter::Warps | Limiter::Blocks => " (limit: block size)",
    };
    let about = if occupancy.grid_estimated { "~" } else { "" };
    format!("{}{limiter}, {about}{:.2} waves", whole_percent(occupancy.theoretical), occupancy.waves)
}

pub fn roofline(sheet: &mut Sheet, kernel: &Kernel) {
    const LEAD: &str = "Roofline: ";
    let Some(roofline) = &kernel.roofline else {
        return kernel
            .roofline_missing
            .iter()
            .for_each(|reason| sheet.paragraph(LEAD, &format!("none, because {reason}.")));
    };
    let amount = |value: Option<u64>, range: Option<[u64; 2]>, at_least: u64, spell: fn(u64) -> String| match value
        .zip(range)
    {
        Some((value, [low, high])) if low != high => format!("~{} ({} to {})", spell(value), spell(low), spell(high)),
        Some((value, _)) => spell(value),
        None => format!("at least {}", spell(at_least)),
    };
    let flops = amount(roofline.flops, roofline.flops_range, roofline.flops_at_least, metric);
    let requested = amount(roofline.bytes, roofline.bytes_range, roofline.bytes_at_least, bytes);
    let intensity = roofline.intensity.map_or(String::new(), |intensity| format!(", {intensity:.2} FLOP per byte"));
    let verdict =
        if roofline.bound.is_some() { format!("bound by {}", bound(Some(roofline))) } else { "no verdict".into() };
    sheet.paragraph(LEAD, &format!("{verdict}. {}", roofline.bound_reason));
    let indent = " ".repeat(LEAD.len());
    sheet.paragraph(
        &indent,
        &format!("One launch performs {flops} FLOP and requests {requested} from memory{intensity}."),
    );
    if let Some(achieved) = roofline.achieved {
        let arithmetic = achieved.compute_roof_share.map(|share| format!("{} of peak FLOP/s", share.percent_range()));
        if let roofs @ [_, ..] = &arithmetic.into_iter().chain(achieved.requests_in_words()).collect::<Vec<_>>()[..] {
            sheet.paragraph(&indent, &format!("That is {}.", roofs.join(", and ")));
        }
    }
    if !roofline.unknown_opcodes.is_empty() {
        let unknown =
            roofline.unknown_opcodes.iter().map(|(opcode, share)| format!("{opcode} {}", percent(Some(*share))));
        sheet.paragraph(
            &indent,
            &format!("Unknown opcodes, counted as no work: {}.", unknown.collect::<Vec<_>>().join(", ")),
        );
    }
}

/// For a kernel without samples.
pub fn static_lines(sheet: &mut Sheet, kernel: &Kernel, top: usize) {
    let Some(code) = kernel.static_code.as_ref().filter(|_| kernel.lines.is_empty()) else { return };
    let spell = |by_space: &BTreeMap<&str, u32>| {
        by_space.iter().map(|(space, count)| format!("{count} {space}")).collect::<Vec<_>>().join(", ")
    };
    let rows = code.lines.iter().take(top).map(|line| {
        let excess =
            line.worst_excess.filter(|&excess| excess > 1.0).map_or(String::new(), |excess| format!("{excess:.1}x"));
        [
            line_label(&line.file, line.line),
            spell(&line.loads),
            spell(&line.stores),
            excess,
            line.text.as_deref().unwrap_or("").trim().into(),
        ]
    });
    sheet.blank();
    let local =
        format!("{} local loads and stores, {} of them in loops", code.local_accesses, code.local_accesses_in_loops);
    sheet.paragraph(
        "Static analysis: ",
        &format!("these are counts of instructions in the code, not of executions. The code has {local}."),
    );
    if !code.lines.is_empty() {
        sheet.table([Text("line"), Text("loads"), Text("stores"), Figure("excess"), Text("source")], rows.collect());
        sheet.more(code.lines.len(), top);
        sheet.define("excess", "the memory transactions of the line's worst access, divided by the ideal number.");
    }
}
