//! The view of `--by position`: each graph's kernels in their order.

use analyze::report::{Group, Report};

use super::Page;
use super::figures::*;
use super::sheet::Column::{Figure, Text};

impl Page {
    pub fn positions(&self, report: &Report) -> String {
        let (mut sheet, all) = (self.begin(report), report.groups.as_deref().unwrap_or_default());
        let graph_of = |group: &Group| group.position.as_ref().map(|position| position.graph);
        if all.iter().all(|group| group.position.is_none()) {
            sheet.paragraph("", "No kernel of a CUDA graph was timed in this time window.");
            return self.end(sheet, report, &["--by module".into()]);
        }
        let mut room = self.top;
        for groups in all.chunk_by(|a, b| graph_of(a) == graph_of(b)) {
            let own: u64 = groups.iter().filter_map(|group| group.figures.own_time_ns).sum();
            let share = percent(groups.iter().map(|group| group.figures.share).sum());
            let Some(graph) = &groups[0].position else {
                sheet.blank();
                sheet.paragraph("Outside graphs: ", &format!("{}, {share} of kernel time.", duration(Some(own))));
                continue;
            };
            if room == 0 {
                continue;
            }
            let positions = || groups.iter().filter_map(|group| group.position.as_ref());
            let layers = match positions().filter(|position| position.repeats > 1).count() {
                0 => String::new(),
                layer => format!(", including {} repeats of a layer of {layer} kernels", graph.layers),
            };
            sheet.blank();
            sheet.heading(&format!(
                "Graph {}: {} kernels{layers}. {} of {} each; {share} of kernel time.",
                graph.graph,
                positions().map(|position| position.repeats).sum::<u64>(),
                amount(graph.replays as f64, "replay"),
                precise(own.checked_div(graph.replays)),
            ));
            let columns = [
                Figure("position"),
                Figure("repeats"),
                Figure("per launch"),
                Figure("per replay"),
                Figure("% of kernel time"),
                Text("kernel"),
                Text("class"),
                Text("module"),
            ];
            sheet.table(columns, groups.iter().take(room).filter_map(row).collect());
            room = room.saturating_sub(groups.len());
        }
        sheet.more(all.iter().filter(|group| group.position.is_some()).count(), self.top);
        if report.timeline.as_ref().is_some_and(|timeline| timeline.coverage < 1.0) {
            sheet.paragraph("", "These are the last replays in the time window. Select others with --from and --to.");
        }
        super::overview::estimated_times(&mut sheet, report);
        self.end(sheet, report, &[])
    }
}

fn row(group: &Group) -> Option<[String; 8]> {
    let (position, figures) = (group.position.as_ref()?, &group.figures);
    let mean = |over: u64| figures.own_time_ns.and_then(|own| own.checked_div(over));
    let others = group.kernels.len().saturating_sub(1);
    Some([
        position.position.to_string(),
        position.repeats.to_string(),
        marked(duration(mean(figures.launches?)), figures.time_estimated),
        marked(precise(mean(position.replays)), figures.time_estimated),
        marked(percent(figures.share), figures.time_estimated),
        if others > 0 { format!("{} +{others} more", group.label) } else { group.label.clone() },
        position.class.clone(),
        group.detail.clone().unwrap_or_default(),
    ])
}
