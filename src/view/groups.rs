//! The views of `--by` and `--tree`.

use analyze::Grouping;
use analyze::report::{Report, TreeNode};

use super::Page;
use super::figures::*;
use super::sheet::Column::{Figure, Text};

/// Branches of the tree with a smaller share are left to the JSON.
const SMALLEST_BRANCH: f64 = 0.005;
const MAX_INDENT: usize = 24;

impl Page {
    pub fn groups(&self, report: &Report, grouping: Grouping) -> String {
        let (title, detail) = match grouping {
            Grouping::Class => ("class", ""),
            Grouping::Module => ("module", "class"),
            Grouping::Operator => return self.operators(report),
            Grouping::CallSite => ("call site", "called from"),
            Grouping::Line => ("line", "source"),
            Grouping::Shape => ("shape", "variant"),
            Grouping::Phase => ("phase", ""),
            Grouping::Tokens => ("tokens", ""),
            Grouping::Position => return self.positions(report),
        };
        // A line's samples are its own and its time is an estimate. For the others it is the other way round.
        let is_by_line = grouping == Grouping::Line;
        let groups = report.groups.as_deref().unwrap_or_default();
        let rows = groups.iter().take(self.top).map(|group| {
            let figures = &group.figures;
            let share_is_estimate = figures.estimated && is_by_line != report.totals.shares_are_of_samples;
            [
                marked(percent(figures.share), share_is_estimate || figures.time_estimated),
                marked(duration(figures.own_time_ns), figures.estimated && is_by_line || figures.time_estimated),
                count(figures.launches),
                marked(count(figures.samples), figures.estimated && !is_by_line),
                group.label.clone(),
                group.detail.clone().unwrap_or_default(),
                part_waits_on(group.stalls.as_ref(), figures.samples),
                first_of(&group.kernels),
            ]
        });
        let mut sheet = self.begin(report);
        sheet.blank();
        let columns = [
            Figure(share_title(&report.totals)),
            Figure("time"),
            Figure("launches"),
            Figure("samples"),
            Text(title),
            Text(detail),
            Text("stall reason"),
            Text("kernels"),
        ];
        sheet.table(columns, rows.collect());
        sheet.more(groups.len(), self.top);
        if groups.iter().take(self.top).any(|group| group.figures.estimated) {
            let method = if is_by_line {
                "each kernel's time is divided among its lines in proportion to their samples"
            } else {
                "each kernel's samples are divided among the rows in proportion to their time"
            };
            sheet.paragraph("~ ", &format!("An estimate: {method}."));
        }
        super::overview::estimated_times(&mut sheet, report);
        self.end(sheet, report, &[])
    }

    pub fn tree(&self, report: &Report) -> String {
        let (share, title) = match report.host {
            Some(_) => ("% of thread time", "thread, call stack, thread state"),
            None => (share_title(&report.totals), "call stack, [kernel], warp state"),
        };
        let mut rows = Vec::new();
        self.branches(report.tree.as_deref().unwrap_or_default(), 0, false, &mut rows);
        let forks = rows.iter().any(|row| row[3].trim_start().starts_with("+ "));
        let mut sheet = self.begin(report);
        sheet.blank();
        sheet.table([Figure(share), Figure("time"), Figure("launches"), Text(title)], rows);
        if forks {
            sheet.paragraph(
                "+ ",
                "A branch of the call tree starts here. A row without + is a child of the row above it.",
            );
        }
        sheet.paragraph("", "Native wrapper frames and branches under 0.5% are hidden; --json includes them.");
        self.end(sheet, report, &[])
    }

    /// Indents only where the tree forks, so that a deep stack stays readable.
    fn branches(&self, level: &[TreeNode], depth: usize, under_python: bool, rows: &mut Vec<[String; 4]>) {
        let shown: Vec<_> = level
            .iter()
            .filter(|node| node.figures.share.is_none_or(|share| share >= SMALLEST_BRANCH))
            .take(self.top)
            .collect();
        let forks = shown.len() > 1 || shown.first().is_some_and(|node| node.kind == "stall");
        for node in shown {
            let passes_on = node.kind == "native" && !forks && (under_python || leads_to_python(node));
            if !passes_on {
                let figures = &node.figures;
                let is_estimate = figures.time_estimated
                    || figures.estimated && (node.kind == "stall" || figures.own_time_ns.is_none());
                let label = if node.kind == "kernel" { format!("[{}]", node.label) } else { node.label.clone() };
                let label = format!("{}{}{label}", "  ".repeat(depth.min(MAX_INDENT)), if forks { "+ " } else { "" });
                rows.push([
                    marked(percent(figures.share), is_estimate),
                    marked(duration(figures.own_time_ns), is_estimate),
                    count(figures.launches),
                    label,
                ]);
            }
            self.branches(&node.children, depth + usize::from(forks), under_python || node.kind == "python", rows);
        }
    }
}

fn leads_to_python(node: &TreeNode) -> bool {
    node.children.iter().any(|child| child.kind == "python" || leads_to_python(child))
}
