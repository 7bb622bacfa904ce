//! Where the wall time went.

mod collectives;

use analyze::query::{local_time, precise_time_of_day};
use analyze::report::{HostCode, Idle, IdleCause, Memory, Place, Report, Timeline, WallTime};

use super::figures::*;
use super::sheet::Column::{Figure, Text};
use super::sheet::Sheet;
use super::{NO_KERNELS, Page};

/// The gaps that the page lists. The JSON has more.
const SHOWN_GAPS: usize = 8;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// The overview's line or two.
pub fn headline(sheet: &mut Sheet, report: &Report) {
    if let Some(timeline) = &report.timeline {
        sheet.paragraph("", &summary(timeline));
        collective_time(sheet, timeline);
    }
}

fn collective_time(sheet: &mut Sheet, timeline: &Timeline) {
    let Some(time) = timeline.collective_time else { return };
    let spell = |time_ns| duration(Some(time_ns));
    let gpus = if timeline.devices.len() > 1 {
        format!(" summed over {} GPUs", timeline.devices.len())
    } else {
        String::new()
    };
    let parts = match (time.unmatched_ns == time.total_ns, time.unmatched_ns) {
        (true, _) if timeline.devices.len() > 1 && !time.lacks_ranks => {
            ". No collective could be matched across ranks, so waiting time cannot be separated from transfer time"
                .into()
        }
        (true, _) => {
            ". To separate waiting for late ranks from transfer time, also pass the other ranks' recordings".into()
        }
        (false, unmatched) => format!(
            ": {} waiting for late ranks, {}{} transfer{}{}",
            spell(time.waiting_ns),
            if time.lacks_ranks { "at most " } else { "" },
            spell(time.transfer_ns),
            if time.lacks_ranks { " (some ranks are missing from the inputs)" } else { "" },
            if unmatched > 0 { format!(", {} with no match on another rank", spell(unmatched)) } else { String::new() }
        ),
    };
    sheet.paragraph("Collectives: ", &format!("{}{gpus}{parts}.", spell(time.total_ns)));
    if time.start_wait_ns > 0 {
        let wait = spell(time.start_wait_ns);
        sheet
            .paragraph("Excluded: ", &format!("one wait of {wait} at the start. Only kernel times include this wait."));
    }
}

fn summary(Timeline { time, devices, coverage, idle, .. }: &Timeline) -> String {
    let part = |time_ns| percent(Some(time.share(time_ns)));
    let notable =
        |(words, time_ns): (&str, u64)| (time.share(time_ns) >= 0.01).then(|| format!("{words} {}", part(time_ns)));
    let aside = |parts: Vec<String>| if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(", ")) };
    let busy = [("communication", time.communication_ns), ("copies", time.copies_ns)].into_iter();
    let busy = busy.filter(|(_, time_ns)| time.share(*time_ns) >= 0.02).filter_map(notable);
    let causes = idle.causes.iter().take(3).filter_map(|row| notable((row.cause.words(), row.time_ns)));
    format!(
        "{}{} of wall time{}: GPU busy {}, idle {}{}{}{}{}",
        if *coverage < 1.0 { "The last " } else { "" },
        duration(Some(time.wall_ns / devices.len().max(1) as u64)),
        if devices.len() > 1 { format!(", mean of {} GPUs", devices.len()) } else { String::new() },
        part(time.busy_ns()),
        part(time.idle_ns),
        aside(causes.collect()),
        if time.unknown_ns > 0 { format!(", unknown {}", part(time.unknown_ns)) } else { String::new() },
        if time.profiler_ns > 0 {
            format!(", paused by the profiler {}", part(time.profiler_ns))
        } else {
            String::new()
        },
        busy.map(|part| format!("; non-overlapped {part}")).collect::<String>()
    )
}

impl Page {
    pub fn timeline(&self, report: &Report) -> String {
        let mut sheet = self.begin(report);
        let mut next = Vec::new();
        match &report.timeline {
            None if report.totals.kernels == 0 && report.totals.whole_graphs.is_none() => sheet.paragraph("", NO_KERNELS),
            None => sheet.paragraph("", "This time window has no individually timed operations. The timeline needs tracing, and events that are still stored (--retain)."),
            Some(timeline) => {
                sheet.paragraph("", &summary(timeline));
                collective_time(&mut sheet, timeline);
                if timeline.coverage < 1.0 {
                    let (from, share) = (local_time(timeline.span.from_ns), percent(Some(timeline.coverage)));
                    sheet.paragraph("", &format!("The timeline starts at {from} and covers {share} of the kernel time. Select another period with --from and --to."));
                }
                devices(&mut sheet, timeline);
                self.idle(&mut sheet, &timeline.idle, timeline);
                self.gaps(&mut sheet, timeline);
                self.copies(&mut sheet, timeline);
                self.collectives(&mut sheet, report, timeline);
                self.threads(&mut sheet, timeline);
                let hottest = timeline.phases.first().filter(|_| timeline.phases.len() > 1);
                next.extend(hottest.map(|row| format!("--timeline --phase {}", row.phase)));
            }
        }
        report.memory.iter().take(self.top).for_each(|memory| self.memory(&mut sheet, memory));
        self.end(sheet, report, &next)
    }

    /// A titled table, unless it has no rows.
    fn section<const N: usize>(
        &self,
        sheet: &mut Sheet,
        title: &str,
        columns: [super::sheet::Column; N],
        rows: impl ExactSizeIterator<Item = [String; N]>,
    ) {
        let all = rows.len();
        if all > 0 {
            sheet.blank();
            sheet.heading(title);
            sheet.table(columns, rows.take(self.top).collect());
            sheet.more(all, self.top);
        }
    }

    fn idle(&self, sheet: &mut Sheet, idle: &Idle, timeline: &Timeline) {
        let of_idle = |time_ns| percent(share(time_ns, Some(timeline.time.idle_ns)));
        let cause = |row: &IdleCause| {
            [of_idle(row.time_ns), precise(Some(row.time_ns)), count(Some(row.gaps)), row.cause.words().into()]
        };
        let columns = [Figure("% of idle time"), Figure("time"), Figure("gaps"), Text("cause")];
        self.section(sheet, "Why the GPU was idle", columns, idle.causes.iter().map(cause));

        let code = |row: &HostCode| {
            let time = marked(precise(Some(row.time_ns)), row.is_estimated());
            [of_idle(row.time_ns), time, row.place.name.clone()]
        };
        let columns = [Figure("% of idle time"), Figure("time"), Text("host code")];
        self.section(sheet, "What the host ran while the GPU waited for it", columns, idle.host_code.iter().map(code));
        if idle.host_code.iter().take(self.top).any(HostCode::is_estimated) {
            sheet.paragraph("~ ", "An estimate from CPU samples of the thread.");
        }
        if timeline.python_tracing {
            sheet.paragraph("", "Python tracing was on and slows the host, so these times are upper bounds.");
        }

        let rows = idle.synchronizations.iter().map(|row| {
            let [idle, held] = [row.idle_ns, row.wait_ns].map(|time| precise(Some(time)));
            [idle, held, count(Some(row.count)), row.call.clone(), name(&row.site)]
        });
        let columns = [
            Figure("GPU idle afterwards"),
            Figure("host blocked"),
            Figure("calls"),
            Text("CUDA call"),
            Text("call site"),
        ];
        self.section(sheet, "Synchronizations", columns, rows);
    }

    fn gaps(&self, sheet: &mut Sheet, timeline: &Timeline) {
        let rows = timeline.longest_gaps.iter().take(self.top.min(SHOWN_GAPS)).map(|gap| {
            [
                precise(Some(gap.duration_ns)),
                precise_time_of_day(gap.from_ns),
                if timeline.devices.len() > 1 { gap.owner.label() } else { String::new() },
                gap.cause.words().into(),
                gap.host_code.first().map_or("-".into(), |code| code.place.name.clone()),
                gap.previous.clone(),
                gap.next.clone(),
            ]
        });
        let columns = [
            Figure("duration"),
            Figure("start"),
            Text("GPU"),
            Text("cause"),
            Text("host code"),
            Text("previous operation"),
            Text("next operation"),
        ];
        self.section(sheet, "The longest idle gaps", columns, rows);
    }

    fn copies(&self, sheet: &mut Sheet, timeline: &Timeline) {
        let rows = timeline.pageable_copies.iter().map(|row| {
            let to = if row.to_device { "device" } else { "host" };
            [precise(Some(row.time_ns)), count(Some(row.count)), bytes(row.bytes), to.into(), name(&row.site)]
        });
        let columns = [Figure("time"), Figure("copies"), Figure("size"), Text("destination"), Text("call site")];
        self.section(sheet, "Copies of pageable memory", columns, rows);
    }

    fn threads(&self, sheet: &mut Sheet, timeline: &Timeline) {
        let rows = timeline.threads.iter().map(|row| {
            let [on_cpu, queued] =
                [row.on_cpu_ns, row.run_queue_ns].map(|time| percent(share(time, Some(row.watched_ns))));
            let launches = if row.launches { "yes" } else { "" };
            [
                row.pid.to_string(),
                row.thread.to_string(),
                on_cpu,
                queued,
                row.name.clone().unwrap_or_default(),
                launches.into(),
            ]
        });
        let columns = [
            Figure("pid"),
            Figure("thread"),
            Figure("running"),
            Figure("waiting for a CPU core"),
            Text("name"),
            Text("launches kernels"),
        ];
        self.section(sheet, "Host threads, in % of the time that each was observed", columns, rows);
    }

    fn memory(&self, sheet: &mut Sheet, memory: &Memory) {
        let whose = memory.pid.map_or("all processes, from NVML".into(), |pid| format!("pid {pid}"));
        let when = memory.peak_at_ns.map_or(String::new(), |time| format!(" at {}", local_time(time)));
        sheet.blank();
        sheet.heading(&format!("Memory on GPU {} ({whose}): peak {}{when}", memory.device, bytes(memory.peak_bytes)));
        if memory.over_time.len() > 1 {
            let bar = |bytes: u64| BARS[((bytes as f64 / memory.peak_bytes as f64 * 7.0).round() as usize).min(7)];
            let levels = memory.over_time.chunks(2).map(|pair| pair.iter().map(|level| level.bytes).max().unwrap_or(0));
            sheet.line(&levels.map(bar).collect::<String>());
            sheet.paragraph("", "The bars show memory in use over time, from zero to the peak.");
        }
        let rows = memory.sites.iter().take(self.top).map(|row| {
            let [held, allocated, freed] = [row.at_peak_bytes, row.allocated_bytes, row.freed_bytes].map(bytes);
            [held, count(Some(row.allocations)), allocated, freed, name(&row.site)]
        });
        if !memory.sites.is_empty() {
            let columns = [
                Figure("in use at peak"),
                Figure("allocations"),
                Figure("allocated"),
                Figure("freed"),
                Text("call site"),
            ];
            sheet.table(columns, rows.collect());
            sheet.more(memory.sites.len(), self.top);
        }
    }
}

fn name(place: &Option<Place>) -> String {
    place.as_ref().map_or("-".into(), |place| place.name.clone())
}

fn devices(sheet: &mut Sheet, timeline: &Timeline) {
    let rows = timeline.devices.iter().map(|row| {
        let time @ WallTime { compute_ns, communication_ns, copies_ns, idle_ns, .. } = row.time;
        let part = |time_ns| percent(Some(time.share(time_ns)));
        let if_any = |time_ns| if time_ns > 0 { part(time_ns) } else { "-".into() };
        [
            row.owner.label(),
            duration(Some(time.wall_ns)),
            part(compute_ns),
            part(communication_ns),
            if_any(time.waiting_for_ranks_ns),
            part(copies_ns),
            part(idle_ns),
            if_any(time.unknown_ns),
            if_any(time.profiler_ns),
            if_any(time.overlapped_communication_ns),
            if_any(time.overlapped_copies_ns),
            duration(row.launch_delay_ns.map(|times| times.p50)),
            duration(row.launch_delay_ns.map(|times| times.p99)),
        ]
    });
    let columns = [
        Text("GPU"),
        Figure("wall time"),
        Figure("compute"),
        Figure("communication"),
        Figure("waiting for ranks"),
        Figure("copies"),
        Figure("idle"),
        Figure("unknown"),
        Figure("profiler pauses"),
        Figure("overlapped comm."),
        Figure("overlapped copies"),
        Figure("launch delay p50"),
        Figure("p99"),
    ];
    sheet.blank();
    sheet.table(columns, rows.collect());
    sheet.paragraph("", "Percentages are of wall time.");
    sheet.define("waiting for ranks", "the part of communication that is spent waiting for late ranks.");
    sheet.define("launch delay p50", "the median time from a launch call to the start of its work on the GPU.");
}
