//! The view of `--by range`.

use analyze::query::local_time;
use analyze::report::{Report, Work};

use super::Page;
use super::figures::*;
use super::sheet::Column::{Figure, Text};
use crate::output::quoted;

impl Page {
    pub fn ranges(&self, report: &Report) -> String {
        let mut sheet = self.begin(report);
        if !report.capture_ranges.is_empty() {
            let rows = report.capture_ranges.iter().map(|range| {
                let length = range.to_ns.map_or("open".into(), |to| duration(Some(to.saturating_sub(range.from_ns))));
                let Work { launches, own_time_ns, time_estimated, .. } = range.work;
                [
                    range.number.to_string(),
                    range.opened_by.clone(),
                    local_time(range.from_ns),
                    length,
                    count(Some(launches)),
                    marked(duration(own_time_ns), time_estimated),
                ]
            });
            sheet.blank();
            let columns = [
                Figure("capture range"),
                Text("opened by"),
                Text("start"),
                Figure("duration"),
                Figure("launches"),
                Figure("kernel time"),
            ];
            sheet.table(columns, rows.collect());
        }
        sheet.blank();
        if report.ranges.is_empty() {
            sheet.paragraph("", "No kernel was launched inside an NVTX range or a pping_cupti.range.");
            return self.end(sheet, report, &[]);
        }
        let rows = report.ranges.iter().take(self.top).map(|range| {
            let (Work { launches, own_time_ns, time_estimated, .. }, domain) =
                (range.work, range.domain.clone().unwrap_or_default());
            [
                marked(percent(range.share), time_estimated),
                marked(duration(own_time_ns), time_estimated),
                count(Some(launches)),
                range.name.clone(),
                domain,
                range.within.join(" > "),
            ]
        });
        sheet.table(
            [
                Figure(share_title(&report.totals)),
                Figure("time"),
                Figure("launches"),
                Text("range"),
                Text("domain"),
                Text("enclosing ranges"),
            ],
            rows.collect(),
        );
        sheet.more(report.ranges.len(), self.top);
        super::overview::estimated_times(&mut sheet, report);
        self.end(sheet, report, &[format!("--range {}", quoted(&report.ranges[0].name))])
    }
}
