//! Energy by phase and for each token.

use analyze::report::{PhaseEnergy, Report};

use super::figures::marked;
use super::sheet::Column::{Figure, Text};
use super::sheet::Sheet;

pub fn table(sheet: &mut Sheet, report: &Report) {
    let Some(energy) = &report.energy else { return };
    let gpus = if energy.gpus == 1 { "1 GPU".into() } else { format!("{} GPUs", energy.gpus) };
    let ranks = report.processes.iter().filter_map(|process| process.world_size).max();
    let lacking =
        ranks.filter(|&ranks| ranks as usize > energy.gpus).map(|ranks| format!(" (the job has {ranks} ranks)"));
    sheet.blank();
    sheet.heading(&format!("Energy: {} on {gpus}{}", joules(energy.joules), lacking.unwrap_or_default()));
    let row = |name: &str, row: &PhaseEnergy| {
        let estimate = |amount: Option<f64>| amount.map_or("-".into(), |amount| marked(joules(amount), row.estimated));
        let power = marked(format!("{:.0} W", row.watts), row.estimated);
        [name.into(), estimate(Some(row.joules)), power, estimate(row.joules_per_step), estimate(row.joules_per_token)]
    };
    let rows =
        energy.phases.iter().map(|own| row(own.phase, own)).chain(energy.idle.iter().map(|own| row("idle", own)));
    let columns = [Text("phase"), Figure("energy"), Figure("power per GPU"), Figure("per step"), Figure("per token")];
    sheet.table(columns, rows.collect());
    sheet.paragraph(
        "~ ",
        "Energy by phase is an estimate: the GPU updates its energy counter much less often than once per step.",
    );
    if let Some(each) = energy.joules_per_token {
        let decode = energy.joules_per_decode_token.map(|each| format!(", or {} per decode token", joules(each)));
        sheet.paragraph("Overall: ", &format!("{} per token{}.", joules(each), decode.unwrap_or_default()));
    }
    energy.per_token_missing.iter().for_each(|reason| sheet.paragraph("No energy per token: ", &format!("{reason}.")));
}

fn joules(amount: f64) -> String {
    let units = [(1e6, "MJ"), (1e3, "kJ"), (1.0, "J")];
    let (size, unit) = units.into_iter().find(|(size, _)| amount >= *size).unwrap_or((1e-3, "mJ"));
    format!("{:.2} {unit}", amount / size)
}
