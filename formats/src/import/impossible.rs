//! Events whose time cannot be true. A single one, such as a kernel in 1970, would stretch the window over years.

use std::collections::BTreeMap;

use analyze::SearchHint;
use capture::{Batch, ProcessId, Span};
use sorting::SortRows;

use super::builder::Builder;

const DAY_NS: u64 = 86_400_000_000_000;
/// In a file without host events, this much GPU work is a recording of its own.
const MANY_EVENTS: u64 = 100;
/// GPU work is far from the rest if this much time lies between them, and more than the rest lasts.
const FAR_NS: u64 = 500_000_000;
/// The same in a file without launches, where nothing shows how long the program ran.
const FAR_WITHOUT_LAUNCHES_NS: u64 = 600_000_000_000;
/// Work that starts this long before its launch is wrong, unless much other work is a tenth as early.
const EARLY_NS: u64 = 100_000_000;

/// Events with no empty day between them.
#[derive(Clone, Copy, Default)]
struct Cluster {
    first_day: u64,
    last_day: u64,
    on_gpu: u64,
    on_host: u64,
}

impl Builder {
    /// Returns how many it dropped. A file may hold several recordings, but each has both calls and their work.
    pub fn drop_impossible_times(&mut self) -> u64 {
        // Nearly all events are of the same day as the one before, so runs of them are counted first.
        let (mut days, mut run) = (BTreeMap::<u64, [u64; 2]>::new(), (0, [0; 2]));
        let mut end_run = |(day, counts): (u64, [u64; 2])| {
            if counts != [0; 2] {
                days.entry(day).or_default().iter_mut().zip(counts).for_each(|(total, count)| *total += count);
            }
        };
        self.retain(|span, is_on_gpu| {
            if span.from / DAY_NS != run.0 {
                end_run(std::mem::replace(&mut run, (span.from / DAY_NS, [0; 2])));
            }
            run.1[usize::from(is_on_gpu)] += 1;
            true
        });
        end_run(run);
        let mut clusters = Vec::<Cluster>::new();
        for (day, [on_host, on_gpu]) in days {
            let earlier = clusters.pop_if(|last| last.last_day + 1 == day);
            let own = earlier.unwrap_or(Cluster { first_day: day, ..Cluster::default() });
            clusters.push(Cluster {
                last_day: day,
                on_gpu: own.on_gpu + on_gpu,
                on_host: own.on_host + on_host,
                ..own
            });
        }
        let is_whole = |own: &Cluster| own.on_gpu > 0 && own.on_host > 0;
        let main =
            clusters.iter().max_by_key(|own| (is_whole(own), own.on_gpu, own.on_host)).copied().unwrap_or_default();
        clusters.retain(|own| {
            own.first_day == main.first_day || is_whole(own) || main.on_host == 0 && own.on_gpu >= MANY_EVENTS
        });
        self.retain(|Span { from, to }, _| {
            let own = clusters.get(clusters.partition_point(|own| own.last_day < from / DAY_NS));
            own.is_some_and(|own| own.first_day <= from / DAY_NS && to / DAY_NS <= own.last_day + 1)
        })
    }

    /// Takes the times from the few operations that are far from all else, or far before their launch. They still count.
    pub fn untime_strays(&mut self, file_name: &str) {
        let Batch { calls, ranges, .. } = &self.events;
        let names_processes = self.keys.iter().any(|key| key.process != ProcessId::NONE)
            || self.events.transfers.iter().any(|row| row.key.process != ProcessId::NONE)
            || self.events.graph_runs.iter().any(|row| row.process != ProcessId::NONE);
        let owner = |process| if names_processes { process } else { ProcessId::NONE };
        let launches = calls.iter().filter(|call| call.correlation != 0);
        let mut launches: Vec<_> = launches.map(|call| ((owner(call.process), call.correlation), call.time)).collect();
        launches.sort();
        let hint = SearchHint::default();
        let launch = |process, correlation| {
            let first = launches.get(hint.partition_point(&launches, |launch| launch.0 < (process, correlation)))?;
            (first.0 == (process, correlation)).then_some(first.1)
        };
        let lead = |launch: Option<u64>, start: u64| launch.map_or(0, |launch| launch.saturating_sub(start));
        let on_host = calls.iter().map(|row| (row.time, row.duration));
        let on_host = on_host.chain(ranges.iter().map(|row| (row.time, row.duration)));
        let host = Span::around(on_host.map(|(from, duration)| Span { from, to: from + duration }));

        let (mut all, mut early, mut beyond_host) = (0, 0, Vec::new());
        self.for_each_timed_operation(|process, correlation, [_, start, duration]| {
            let run = Span { from: *start, to: *start + *duration };
            all += 1;
            early += usize::from(lead(launch(process, correlation), run.from) > EARLY_NS / 10);
            if !host.is_some_and(|host| host.contains(run.from) && run.to <= host.to) {
                beyond_host.push(run);
            }
        });
        let far = if launches.is_empty() { FAR_WITHOUT_LAUNCHES_NS } else { FAR_NS };
        let Some(recording) = extent(host, &mut beyond_host, far) else { return };
        let outside = beyond_host.iter().filter(|run| !recording.contains(run.from)).count();
        if early + outside == 0 {
            return;
        }

        let is_few = |count: usize| count * 4 <= all && (count as u64) < MANY_EVENTS;
        let mut strays = 0;
        self.for_each_timed_operation(|process, correlation, [time, start, duration]| {
            let launch = launch(process, correlation);
            if is_few(outside) && !recording.contains(*start) || is_few(early) && lead(launch, *start) > EARLY_NS {
                (*time, *start, *duration) = (launch.unwrap_or((*time).clamp(recording.from, recording.to)), 0, 0);
                strays += 1;
            }
        });
        if strays > 0 {
            self.note(format!(
                "{strays} kernels and copies of {file_name} are far from all other events or far before their launch, \
                 so they are counted without a time"
            ));
        }
    }

    /// Gives each one's process and correlation id, and its time, start and duration.
    fn for_each_timed_operation(&mut self, mut visit: impl FnMut(ProcessId, u64, [&mut u64; 3])) {
        let Batch { kernels, transfers, graph_runs, .. } = &mut self.events;
        let kernels = (kernels.iter_mut()).map(|row| {
            (self.keys[row.key as usize].process, row.correlation, [&mut row.time, &mut row.start, &mut row.duration])
        });
        let transfers = (transfers.iter_mut())
            .map(|row| (row.key.process, row.correlation, [&mut row.time, &mut row.start, &mut row.duration]));
        let graph_runs = (graph_runs.iter_mut())
            .map(|row| (row.process, row.correlation, [&mut row.time, &mut row.start, &mut row.duration]));
        let timed = kernels.chain(transfers).chain(graph_runs).filter(|(.., times)| *times[1] != 0);
        timed.for_each(|(process, correlation, times)| visit(process, correlation, times));
    }

    /// Asks about each event's time, and says whether the event is GPU work. Returns how many it dropped.
    pub fn retain(&mut self, mut keeps: impl FnMut(Span, bool) -> bool) -> u64 {
        let before = self.events.len() + self.stated_steps.len();
        let mut keeps = |from: u64, duration: u64, is_on_gpu| keeps(Span { from, to: from + duration }, is_on_gpu);
        self.events.kernels.retain(|row| keeps(row.time, row.duration, true));
        self.events.transfers.retain(|row| keeps(row.time, row.duration, true));
        self.events.graph_runs.retain(|row| keeps(row.time, row.duration, true));
        self.events.calls.retain(|row| keeps(row.time, row.duration, false));
        self.events.ranges.retain(|row| keeps(row.time, row.duration, false));
        self.events.allocations.retain(|row| keeps(row.time, 0, false));
        self.stated_steps.retain(|mark| keeps(mark.step.time, mark.step.end - mark.step.time, false));
        (before - self.events.len() - self.stated_steps.len()) as u64
    }
}

/// The host's time, or else the middle run's, and all runs that lead up to it or follow on from it.
fn extent(host: Option<Span>, runs: &mut [Span], far: u64) -> Option<Span> {
    runs.sort_rows_by_key(|run| run.from);
    let mut all = host.or(runs.get(runs.len() / 2).copied())?;
    let mut join = |run: &Span| {
        let reach = far.max(all.to - all.from);
        if run.from.saturating_sub(all.to) <= reach && all.from.saturating_sub(run.to) <= reach {
            all = Span { from: all.from.min(run.from), to: all.to.max(run.to) };
        }
    };
    runs.iter().chain(runs.iter().rev()).for_each(&mut join);
    Some(all)
}
