//! Events whose time cannot be true. A single one, such as a kernel in 1970, would stretch the window over years.

use std::collections::BTreeMap;

use analyze::SearchHint;
use capture::{Batch, ProcessId, Span};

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
        let mut days = BTreeMap::<u64, (u64, u64)>::new();
        self.retain(|span, is_on_gpu| {
            let (on_gpu, on_host) = days.entry(span.from / DAY_NS).or_default();
            *(if is_on_gpu { on_gpu } else { on_host }) += 1;
            true
        });
        let mut clusters = Vec::<Cluster>::new();
        for (day, (on_gpu, on_host)) in days {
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
        let Batch { kernels, transfers, graph_runs, calls, ranges, .. } = &mut self.events;
        let kernels = (kernels.iter_mut()).map(|row| {
            (self.keys[row.key as usize].process, row.correlation, [&mut row.time, &mut row.start, &mut row.duration])
        });
        let transfers = (transfers.iter_mut())
            .map(|row| (row.key.process, row.correlation, [&mut row.time, &mut row.start, &mut row.duration]));
        let graph_runs = (graph_runs.iter_mut())
            .map(|row| (row.process, row.correlation, [&mut row.time, &mut row.start, &mut row.duration]));
        let work: Vec<_> = kernels.chain(transfers).chain(graph_runs).filter(|(.., times)| *times[1] != 0).collect();
        let is_few = |count: usize| count * 4 <= work.len() && (count as u64) < MANY_EVENTS;

        let names_processes = work.iter().any(|(process, ..)| *process != ProcessId::NONE);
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
        let early = work.iter().filter(|(process, id, times)| lead(launch(*process, *id), *times[1]) > EARLY_NS / 10);
        let early = early.count();

        let on_host = calls.iter().map(|row| (row.time, row.duration));
        let on_host = on_host.chain(ranges.iter().map(|row| (row.time, row.duration)));
        let host = on_host
            .map(|(from, duration)| Span { from, to: from + duration })
            .reduce(|a, b| Span { from: a.from.min(b.from), to: a.to.max(b.to) });
        let mut runs: Vec<_> =
            work.iter().map(|(.., [_, start, duration])| Span { from: **start, to: **start + **duration }).collect();
        let far = if launches.is_empty() { FAR_WITHOUT_LAUNCHES_NS } else { FAR_NS };
        let Some(recording) = extent(host, &mut runs, far) else { return };
        let outside = runs.iter().filter(|run| !recording.contains(run.from)).count();
        if early + outside == 0 {
            return;
        }
        let (are_few_early, are_few_outside) = (is_few(early), is_few(outside));

        let mut strays = 0;
        for (process, correlation, [time, start, duration]) in work {
            let launch = launch(process, correlation);
            if are_few_outside && !recording.contains(*start) || are_few_early && lead(launch, *start) > EARLY_NS {
                (*time, *start, *duration) = (launch.unwrap_or((*time).clamp(recording.from, recording.to)), 0, 0);
                strays += 1;
            }
        }
        if strays > 0 {
            self.note(format!(
                "{strays} kernels and copies of {file_name} are far from all other events or far before their launch, \
                 so they are counted without a time"
            ));
        }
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
    runs.sort_by_key(|run| run.from);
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
