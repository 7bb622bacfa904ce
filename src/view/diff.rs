//! What changed: the verdict and its largest causes first, then the evidence.

mod tables;
mod words;

use analyze::diff::{Basis, Diff, Side, Status, Unmatched, Verdict};
use analyze::report::SourceKind;
use sorting::SortRows;

pub use self::words::gate_in_words;
use self::words::{amount, signed};
use super::SIMULATED;
use super::figures::{count, duration};
use super::sheet::Sheet;
use crate::output::quoted;

/// Each pair is the old side's and the new side's.
pub struct Page {
    /// As typed.
    pub inputs: [Vec<String>; 2],
    pub own_selectors: [Vec<String>; 2],
    /// All of the command's, to build the next one on.
    pub arguments: Vec<String>,
    /// Some kernels were asked for by name.
    pub has_kernel: bool,
    /// The most rows in a list.
    pub top: usize,
    pub width: usize,
}

impl Page {
    pub fn show(&self, diff: &Diff) -> String {
        let mut sheet = Sheet::new(self.width);
        if [&diff.old, &diff.new].iter().all(|side| side.kind == SourceKind::Simulated) {
            sheet.warning(&format!("{SIMULATED}."));
        }
        sheet.heading(&words::verdict(&diff.headline, diff.any_change));
        words::phases(diff).iter().for_each(|(lead, text)| sheet.paragraph(lead, text));
        causes(&mut sheet, diff);
        diff.gate.iter().for_each(|gate| sheet.paragraph("", &format!("{}.", gate_in_words(gate))));
        diff.warnings.iter().for_each(|warning| sheet.warning(&format!("Warning: {}.", warning.text)));

        sheet.blank();
        for (index, (lead, side)) in [("old  ", &diff.old), ("new  ", &diff.new)].into_iter().enumerate() {
            let typed = [self.inputs[index].join(", "), self.own_selectors[index].join(" ")].join(" ");
            sheet.paragraph(lead, &format!("{}   {}   {}", typed.trim_end(), side.gpus, extent(side)));
        }
        tables::settings(&mut sheet, &diff.settings, self.top);
        diff.steps.iter().for_each(|steps| tables::steps(&mut sheet, steps, self.top));
        tables::budgets(&mut sheet, diff, self.top);
        tables::kernels(&mut sheet, diff, self.top);
        tables::groups(&mut sheet, diff, self.top, self.has_kernel);
        tables::stalls(&mut sheet, &diff.stalls, self.top, self.has_kernel);

        sheet.blank();
        left_out(&mut sheet, diff);
        sheet.legend();
        sheet.paragraph("Method: ", &format!("{}.", diff.test));
        let suspect = diff.kernels.iter().find(|kernel| words::main(&kernel.costs).is_some_and(words::is_change));
        if let Some(kernel) = suspect.filter(|_| !self.has_kernel) {
            let typed: Vec<_> = self.arguments.iter().map(|word| quoted(word)).collect();
            sheet.line(&format!("Next: pping {} --kernel {}", typed.join(" "), quoted(&kernel.label)));
        }
        sheet.into_text()
    }
}

/// The largest of the differences that are more than noise.
fn causes(sheet: &mut Sheet, diff: &Diff) {
    let mut parts: Vec<_> = diff.steps.iter().flat_map(|steps| steps.all.split).flat_map(words::parts).collect();
    parts.retain(|(_, change)| change.verdict == Verdict::Change);
    parts.sort_rows_by(|a, b| b.1.delta.abs().total_cmp(&a.1.delta.abs()));
    let parts: Vec<_> = parts.iter().map(|(name, change)| format!("{name} {}", signed(change.delta, true))).collect();
    if !parts.is_empty() {
        sheet.paragraph("In the mean step: ", &format!("{}.", parts.join(", ")));
    }
    if let Some((phase, parts)) = tables::changed_budget(diff).next() {
        let parts = parts.iter().take(3).map(|part| format!("{} {}", part.name, signed(part.delta_ns, true)));
        let lead = if phase == "other" { "In a step: ".into() } else { format!("In a {phase} step: ") };
        sheet.paragraph(&lead, &format!("{}.", parts.collect::<Vec<_>>().join("; ")));
    }
    let changed = diff.kernels.iter().filter_map(|kernel| {
        let time = kernel.costs.time_ns.filter(|&time| words::is_change(time))?;
        let why = match (kernel.status, kernel.costs.mean_ns.filter(|&mean| words::is_change(mean))) {
            (Status::New, _) => "new".into(),
            (Status::Gone, _) => "removed".into(),
            (_, Some(mean)) => format!("time per launch {}", words::from_to(mean, true)),
            (_, None) => format!("launches {}", words::from_to(kernel.costs.launches?, false)),
        };
        Some(format!("{} {} ({why})", kernel.label, signed(time.delta, true)))
    });
    if let leading @ [_, ..] = &changed.take(3).collect::<Vec<_>>()[..] {
        let lead = if diff.basis == Basis::PerStep { "Kernels, per step: " } else { "Kernels: " };
        sheet.paragraph(lead, &format!("{}.", leading.join("; ")));
    }
}

fn extent(side: &Side) -> String {
    match side.matched_steps {
        Some(matched) => format!("{} of {} steps matched", count(Some(matched)), count(side.steps)),
        None => {
            let time = side.kernel_time_ns.map(|time| format!(", {} of kernel time", amount(time as f64, true)));
            format!("{} launches{}", count(Some(side.launches)), time.unwrap_or_default())
        }
    }
}

fn left_out(sheet: &mut Sheet, diff: &Diff) {
    let Some(steps) = &diff.steps else { return };
    for (name, side) in [("old", &diff.old), ("new", &diff.new)] {
        let between =
            side.between_steps_ns.map(|time| format!("{} of kernel time outside steps", duration(Some(time))));
        let unmatched = Some(Unmatched::in_words(&steps.unmatched, name)).filter(|words| !words.is_empty());
        if let parts @ [_, ..] = &unmatched.into_iter().chain(between).collect::<Vec<_>>()[..] {
            sheet.paragraph(&format!("Excluded from {name}: "), &format!("{}.", parts.join("; ")));
        }
    }
}
