//! The collectives by size, the ranks that arrive last, and the ranks' time in experts.

use analyze::report::{CollectiveSize, Collectives, ExpertBalance, Report, Timeline};

use crate::view::Page;
use crate::view::figures::*;
use crate::view::sheet::Column::{Figure, Text};
use crate::view::sheet::Sheet;

impl Page {
    pub(super) fn collectives(&self, sheet: &mut Sheet, report: &Report, timeline: &Timeline) {
        self.sizes(sheet, report, &timeline.collective_sizes);
        timeline.collectives.iter().for_each(|group| self.arrivals(sheet, group));
        timeline.expert_balance.iter().for_each(|balance| self.experts(sheet, balance));
    }

    fn sizes(&self, sheet: &mut Sheet, report: &Report, sizes: &[CollectiveSize]) {
        let row = |row: &CollectiveSize| {
            let collective = row.collective;
            let rate = |rate: Option<f64>| {
                let Some(rate) = rate else { return "-".into() };
                let rate =
                    marked(format!("{}B/s", metric(rate as u64)), collective.bytes_estimated || row.time_estimated);
                if row.may_include_waiting { format!("> {rate}") } else { rate }
            };
            let how = Vec::from_iter(collective.algorithm.into_iter().chain(collective.protocol)).join(" ");
            [
                collective.kind.words().into(),
                collective.size().unwrap_or("-".into()),
                count(collective.ranks),
                count(Some(row.launches)),
                marked(precise(Some(row.time_ns)), row.time_estimated),
                precise(row.waiting_ns),
                marked(duration(Some(row.mean_transfer_ns)), row.time_estimated),
                rate(row.algorithm_bytes_per_second),
                rate(row.bus_bytes_per_second),
                marked(how, collective.algorithm_estimated),
                report.kernel(&row.kernel).map_or(String::new(), |kernel| kernel.label.clone()),
            ]
        };
        let columns = [
            Text("kind"),
            Figure("size"),
            Figure("ranks"),
            Figure("launches"),
            Figure("time"),
            Figure("waiting"),
            Figure("mean transfer"),
            Figure("algbw"),
            Figure("busbw"),
            Text("algorithm"),
            Text("kernel"),
        ];
        self.section(sheet, "Collectives by size", columns, sizes.iter().map(row));
        let shown = || sizes.iter().take(self.top);
        if !sizes.is_empty() {
            sheet.define(
                "algbw",
                "algorithm bandwidth, the size divided by the transfer time. busbw is bus bandwidth, as in nccl-tests.",
            );
        }
        if shown().any(|row| row.collective.bytes_estimated) {
            sheet.paragraph("~ ", "The size was not recorded, so it is estimated as the step's tokens times the size of the model's hidden state.");
        }
        if shown().any(|row| row.may_include_waiting) {
            let bound = shown().any(|row| row.may_include_waiting && row.algorithm_bytes_per_second.is_some());
            let mark = if bound { " > marks a bandwidth that is therefore a lower bound." } else { "" };
            let text = "Kernels of some ranks are missing, so a transfer time may include waiting for a late rank.";
            sheet.paragraph("", &format!("{text}{mark}"));
        }
    }

    fn arrivals(&self, sheet: &mut Sheet, group: &Collectives) {
        let rows = group.ranks.iter().map(|row| {
            let [kept, waited] = [row.kept_waiting_ns, row.waited_ns].map(|time| precise(Some(time)));
            [row.owner.label(), count(Some(row.arrived_last)), kept, waited]
        });
        let title =
            format!("{} collectives, matched across ranks by {}", count(Some(group.instances)), group.matched_by);
        let columns = [
            Text("rank"),
            Figure("times last to arrive"),
            Figure("others waited for it"),
            Figure("it waited for others"),
        ];
        self.section(sheet, &title, columns, rows);
    }

    fn experts(&self, sheet: &mut Sheet, balance: &ExpertBalance) {
        let time = |time_ns: u64| precise(Some(time_ns / balance.steps.unwrap_or(1)));
        let title = format!(
            "Experts{}: the slowest rank of each layer takes {} more than the mean of {}",
            balance.phase.map_or(String::new(), |phase| format!(" in a {phase} step")),
            time(balance.imbalance_ns),
            time(balance.mean_ns)
        );
        let rows = balance.ranks.iter().map(|row| {
            [row.owner.label(), time(row.time_ns), format!("{} of {} layers", row.slowest_in, balance.layers)]
        });
        self.section(sheet, &title, [Text("rank"), Figure("time in experts"), Figure("slowest in")], rows);
    }
}
