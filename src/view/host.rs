//! The view of `--host`: what the threads that launch GPU work were doing.

use analyze::report::{HostTime, Report};

use super::Page;
use super::figures::*;
use super::sheet::Column::{Figure, Text};

pub const NO_HOST_SAMPLES: &str = "There are no host samples in this selection. pping records them by default \
    (--record host); they are not available for other profilers' files, or when you select by tokens or by range name";

impl Page {
    pub fn host(&self, report: &Report) -> String {
        let mut sheet = self.begin(report);
        let Some(host) = report.host.as_ref().filter(|host| host.samples > 0) else {
            sheet.paragraph("", &format!("{NO_HOST_SAMPLES}."));
            return self.end(sheet, report, &[]);
        };
        let threads = host.threads.iter().take(self.top).map(|row| {
            [
                row.label(),
                marked(duration(Some(row.time.time_ns)), true),
                count(Some(row.time.samples)),
                states(&row.time),
            ]
        });
        sheet.blank();
        sheet.table([Text("thread"), Figure("time"), Figure("samples"), Text("state")], threads.collect());
        sheet.more(host.threads.len(), self.top);
        if let Some(torn @ 1..) = report.overhead.torn_host_samples {
            sheet.paragraph("", &format!("Samples dropped because the stack changed while it was read: {torn}."));
        }

        let functions = host.functions.iter().take(self.top).map(|row| {
            [
                marked(percent(share(row.time.time_ns, Some(host.time_ns))), true),
                marked(duration(Some(row.time.time_ns)), true),
                row.frame.as_ref().map_or("(no frames)".into(), |frame| frame.label()),
                states(&row.time),
                row.caller.as_ref().map(|frame| frame.label()).unwrap_or_default(),
            ]
        });
        let columns = [
            Figure("% of thread time"),
            Figure("time"),
            Text("innermost function"),
            Text("state"),
            Text("called from"),
        ];
        sheet.blank();
        sheet.table(columns, functions.collect());
        sheet.more(host.functions.len(), self.top);
        sheet.paragraph("~ ", "An estimate from CPU samples. These times are wall time, so they include waiting.");
        let phase = report.steps.as_ref().filter(|steps| steps.phases.len() > 1).map(|steps| steps.phases[0].phase);
        let next = ["--host --tree".into()].into_iter().chain(phase.map(|phase| format!("--host --phase {phase}")));
        self.end(sheet, report, &next.collect::<Vec<_>>())
    }
}

/// Such as `running 80%, waiting for the GIL 15%`.
fn states(time: &HostTime) -> String {
    let shares = time.states.iter().filter_map(|row| Some((&row.state, share(row.time_ns, Some(time.time_ns))?)));
    let words =
        shares.filter(|(_, share)| *share >= 0.01).map(|(state, share)| format!("{state} {}", whole_percent(share)));
    words.take(3).collect::<Vec<_>>().join(", ")
}
