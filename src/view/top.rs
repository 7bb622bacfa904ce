//! `pping top`: the kernel table, or one kernel, as lines that fill a screen.

use std::cmp::Reverse;

use analyze::report::{Kernel, Report, line_label};
use sorting::SortRows;

use super::figures::*;
use super::overview::{kernel_time, warp_states};
use super::sheet::Column::{Figure, Text};
use super::sheet::Sheet;
use super::{NO_KERNELS, Page};

/// Narrower than this, the table would lose its names; the terminal cuts it instead.
const NARROWEST: usize = 60;
const DETAIL_ROWS: usize = 20;
/// A low screen gives up the heading's last lines before these.
const FEWEST_ROWS: usize = 3;
const MARKER: &str = "> ";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Sort {
    Share,
    Launches,
    Mean,
    Name,
}

#[derive(Clone, Copy)]
pub enum Action {
    Sort(Sort),
    Pause,
    /// Down, or up if negative.
    Lines(isize),
    Pages(isize),
    Open,
    Back,
}

pub struct Top {
    page: Page,
    report: Report,
    sort: Sort,
    is_paused: bool,
    /// The latest report, while the shown one is held.
    waiting: Option<Report>,
    /// By name, so that the cursor stays on its kernel when rows move. Until it is moved, it is on the first row.
    chosen: Option<String>,
    first_row: usize,
    /// The first line that is shown of the chosen kernel, while that is open.
    detail: Option<usize>,
    /// How many rows the last screen had room for.
    room: usize,
}

impl Top {
    pub fn new(input: String, report: Report, sort: Sort) -> Self {
        let page = Page { inputs: vec![input], top: DETAIL_ROWS, is_top_chosen: false, width: NARROWEST };
        Self { page, report, sort, is_paused: false, waiting: None, chosen: None, first_row: 0, detail: None, room: 1 }
    }

    pub fn update(&mut self, report: Report) {
        if self.is_paused { self.waiting = Some(report) } else { self.report = report }
    }

    pub fn act(&mut self, action: Action) {
        match (action, self.detail) {
            (Action::Sort(sort), _) => (self.sort, self.detail, self.chosen) = (sort, None, None),
            (Action::Pause, _) => {
                self.is_paused = !self.is_paused;
                self.waiting.take().into_iter().for_each(|report| self.update(report));
            }
            (Action::Pages(pages), _) => self.act(Action::Lines(pages.saturating_mul(self.room as isize))),
            (Action::Lines(lines), Some(first)) => self.detail = Some(first.saturating_add_signed(lines)),
            (Action::Lines(lines), None) => self.choose(self.cursor().saturating_add_signed(lines)),
            (Action::Open, None) => {
                self.choose(self.cursor());
                self.detail = self.chosen.as_ref().map(|_| 0);
            }
            (Action::Open | Action::Back, _) => self.detail = None,
        }
    }

    /// The whole table, for a file or a pipe.
    pub fn once(mut self, width: usize) -> String {
        self.page.width = width;
        let mut sheet = self.heading();
        self.table(&mut sheet);
        self.page.end(sheet, &self.report, &[])
    }

    /// At most `height` lines, the last of which lists the keys.
    pub fn screen(&mut self, width: usize, height: usize) -> Vec<String> {
        self.page.width = width.max(NARROWEST);
        let mut screen = lines(if self.detail.is_some() { self.page.begin(&self.report) } else { self.heading() });
        let (body, keys) = match self.detail {
            Some(_) => (self.detail_lines(screen.len()), "q quit  esc back  p pause  ↑↓ scroll"),
            None => {
                let mut sheet = Sheet::new(self.page.width - MARKER.len());
                self.table(&mut sheet);
                (lines(sheet), "q quit  enter open  p pause  sort: s share l launches m mean n name")
            }
        };
        screen.truncate(height.saturating_sub(FEWEST_ROWS + 2).max(1));
        let mut body = body.into_iter();
        if self.detail.is_none() {
            screen.extend(body.next().map(|titles| " ".repeat(MARKER.len()) + &titles));
        }
        self.room = height.saturating_sub(screen.len() + 1).max(1);
        let (count, last_start) = (body.len(), body.len().saturating_sub(self.room));
        let (place, cursor);
        if let Some(first) = &mut self.detail {
            *first = last_start.min(*first);
            place = (*first + self.room).min(count);
            screen.extend(body.skip(*first).take(self.room));
        } else {
            cursor = self.cursor();
            place = (cursor + 1).min(count);
            self.first_row = self.first_row.clamp((cursor + 1).saturating_sub(self.room), cursor).min(last_start);
            let marked = body.enumerate().map(|(row, line)| match row == cursor {
                true => format!("{0}{MARKER}{line}{0:#}", anstyle::Style::new().invert()),
                false => " ".repeat(MARKER.len()) + &line,
            });
            screen.extend(marked.skip(self.first_row).take(self.room));
        }
        screen.resize(height.saturating_sub(1).max(1), String::new());
        screen.push(format!("{}{place}/{count}  {keys}", if self.is_paused { "PAUSED  " } else { "" }));
        screen.truncate(height);
        screen
    }

    fn sorted(&self) -> Vec<&Kernel> {
        let mut kernels: Vec<_> = self.report.kernels.iter().collect();
        match self.sort {
            Sort::Share => {}
            Sort::Launches => kernels.sort_rows_by_key(|kernel| Reverse(kernel.launches)),
            Sort::Mean => kernels.sort_rows_by_key(|kernel| Reverse(kernel.mean_own_time_ns())),
            Sort::Name => kernels.sort_rows_by_key(|kernel| (kernel.label.to_lowercase(), &kernel.name)),
        }
        kernels
    }

    fn cursor(&self) -> usize {
        self.sorted().iter().position(|kernel| Some(&kernel.name) == self.chosen.as_ref()).unwrap_or(0)
    }

    fn choose(&mut self, row: usize) {
        let kernels = self.sorted();
        self.chosen = kernels.get(row).or(kernels.last()).map(|kernel| kernel.name.clone());
    }

    fn heading(&self) -> Sheet {
        let Report { totals, steps, loss, findings, source, .. } = &self.report;
        let mut sheet = self.page.begin(&self.report);
        super::hangs::warning(&mut sheet, &self.report);
        let mut sums = vec![counted(totals.launches, "launch", "launches")];
        sums.extend(kernel_time(totals));
        sums.extend(steps.iter().flat_map(|steps| &steps.phases).map(|phase| {
            let steps = amount(phase.count as f64, &format!("{} step", phase.phase));
            format!("{steps} (median {})", duration(Some(phase.wall_ns.p50)))
        }));
        let counts = [(findings.len(), "findings"), (source.notes.len(), "notes")];
        sums.extend(counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{what}: {count}")));
        sheet.paragraph("", &sums.join(", "));
        if loss.is_lower_bound || loss.records > 0 || loss.launches > 0 || loss.samples > 0 {
            sheet.warning(
                "Records or samples were lost, so these figures are too low. `pping report` shows the details.",
            );
        }
        warp_states(&mut sheet, totals.warp_states, &totals.stall_families, totals.samples, None);
        sheet.blank();
        sheet
    }

    fn table(&self, sheet: &mut Sheet) {
        if self.report.kernels.is_empty() {
            return sheet.line(NO_KERNELS);
        }
        let arrow = if self.sort == Sort::Name { "↑" } else { "↓" };
        let title = |title: &str, sort| format!("{title}{}", if sort == self.sort { arrow } else { "" });
        let share = title(share_title(&self.report.totals), Sort::Share);
        let [launches, name, mean] = [("launches", Sort::Launches), ("kernel", Sort::Name), ("mean", Sort::Mean)]
            .map(|(text, sort)| title(text, sort));
        let columns = [
            Figure(&share),
            Figure(&launches),
            Figure(&mean),
            Text(&name),
            Text("stall reason"),
            Figure("time"),
            Figure(if self.report.totals.kernels_start_early() { "p99 with wait" } else { "p99" }),
            Text("hottest line"),
            Text("class"),
        ];
        sheet.table(columns, self.sorted().into_iter().map(row).collect());
    }

    /// Without the first `heading` lines, which stay in place above it.
    fn detail_lines(&mut self, heading: usize) -> Vec<String> {
        let Some(kernel) = self.report.kernels.iter().find(|kernel| Some(&kernel.name) == self.chosen.as_ref()) else {
            return vec![String::new(), "This kernel did not run in this time window.".into()];
        };
        let alone = vec![kernel.clone()];
        let all = std::mem::replace(&mut self.report.kernels, alone);
        let text = self.page.kernels_in_detail(&self.report);
        self.report.kernels = all;
        text.lines().skip(heading).map(str::to_owned).collect()
    }
}

fn lines(sheet: Sheet) -> Vec<String> {
    sheet.into_text().lines().map(str::to_owned).collect()
}

fn row(kernel: &Kernel) -> [String; 9] {
    let time = |time| marked(duration(time), kernel.time_estimated);
    [
        marked(percent(kernel.share), kernel.time_estimated),
        count(Some(kernel.launches)),
        time(kernel.mean_own_time_ns()),
        kernel.label.clone(),
        marked(waits_on(kernel.stalls.as_ref()), kernel.samples_estimated),
        time(kernel.own_time_ns),
        time(kernel.time_ns.map(|times| times.p99)),
        kernel.lines.first().map_or("-".into(), |line| line_label(&line.file, line.line)),
        kernel.class.clone(),
    ]
}

#[cfg(test)]
mod tests {
    use analyze::query::Reporter;

    use super::*;

    #[test]
    fn the_table_and_an_open_kernel_fill_a_small_and_a_large_screen() {
        let mut reporter =
            Reporter::of_capture(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/captures/v1").as_ref()).unwrap();
        let mut report = reporter.report(capture::Span::ALL, &analyze::Options::default()).unwrap();
        // The date would be shown in the machine's time zone.
        report.window.events = None;
        let (mut top, mut screens) = (Top::new("capture".into(), report, Sort::Share), Vec::new());
        for action in [Action::Lines(1), Action::Open] {
            top.act(action);
            for (width, height) in [(70, 10), (140, 20)] {
                screens.push(format!("{width} x {height}:"));
                screens.extend(top.screen(width, height));
            }
        }
        insta::assert_snapshot!(anstream::adapter::strip_str(&screens.join("\n")));
    }
}
