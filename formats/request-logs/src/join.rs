//! Makes rows of the router's events, and gives them what the engines know.

use analyze::units::duration;
use foldhash::HashMap;

use crate::read::{Entry, RouterEvent, Schedule, Workbook, WorkerStep};
use crate::summary::{Examples, Join, Pairing};
use crate::table::{Key, Mark, Row, Source, StepSpan, Table, app_of};
use requests::ids::KEY_PREFIX;
use requests::ticks::{Moment, Ticks};
use requests::{Engines, Request, State, counted, ids};

/// The columns of a worker's row that go with each step into the trace.
const STEP_ARGUMENTS: [&str; 10] = [
    "attn_state",
    "seq_lens",
    "with_prefill",
    "batch_num",
    "num_actual_tokens",
    "prepare_input_time",
    "aclgraph_dispatcher_time",
    "forward_time",
    "post_process_time",
    "step_inter_time",
];

/// A row for each id that has a start: its earliest, with the earliest end not before that.
pub(crate) fn pair(table: &mut Table, mut events: Vec<RouterEvent>) -> Pairing {
    let (mut pairing, read) = (Pairing::default(), events.len());
    events.sort_unstable_by_key(|event| (event.time, event.is_end, event.id, event.file));
    // Rotated logs overlap, and one may be there both plain and gzipped.
    events.dedup_by(|next, kept| {
        (next.time, next.is_end, next.id) == (kept.time, kept.is_end, kept.id) && next.file != kept.file
    });
    pairing.copied_events = read - events.len();
    let mut early_ends = Vec::new();
    for &RouterEvent { time, id, app, address, is_end, .. } in &events {
        match table.row_with(id).map(|at| &mut table.rows[at]) {
            Some(row) => {
                row.marks.set(Mark::Repeated, !is_end || row.end.is_some());
                (row.end, row.events) = (row.end.or(is_end.then_some(time)), row.events.saturating_add(1));
            }
            None if is_end => early_ends.push(id),
            None => _ = table.push(Row { id, app, address, start: Some(time), events: 1, ..Row::default() }),
        }
    }
    for id in early_ends {
        match table.row_with(id).map(|at| &mut table.rows[at]) {
            Some(row) => {
                row.marks.set(Mark::OutOfOrder, true);
                row.events = row.events.saturating_add(1);
            }
            None => pairing.ends_without_start.add(&table.texts[id]),
        }
    }
    (pairing.events, table.events) = (events.len(), events);
    pairing
}

/// Of two records of one id, the better is the one that finished, then the one nearer to the router's start.
fn rank(start: Moment, ticks: &Ticks) -> (bool, u64) {
    let added = ticks.added.map_or(u64::MAX, u64::from);
    (ticks.finished.is_none(), added.abs_diff(start.map_or(0, u64::from)))
}

/// With `adds_rows`, an entry that no row has becomes one.
pub(crate) fn schedules(table: &mut Table, schedules: &[Schedule], adds_rows: bool, join: &mut Join) {
    let mut matched = 0;
    for schedule in schedules {
        let (file, address) = (table.texts.add(&schedule.name), schedule.pid().map(|pid| format!("pid {pid}")));
        for entry in &schedule.entries {
            let id = entry.key.strip_prefix(KEY_PREFIX).filter(|id| !id.is_empty()).unwrap_or(&entry.key);
            let added =
                |table: &mut Table| table.push_named(id, address.as_deref().unwrap_or_default(), Source::Schedule);
            let Some(at) = table.row_keyed(&entry.key).or_else(|| adds_rows.then(|| added(table))) else {
                join.engine_only.add(&entry.key);
                continue;
            };
            let row = &mut table.rows[at];
            matched += 1;
            if row.key != Key::Unknown {
                join.superseded += 1;
                row.marks.set(Mark::Repeated, row.ticks != entry.ticks);
                if rank(row.start, &row.ticks) <= rank(row.start, &entry.ticks) {
                    continue;
                }
            }
            (row.ticks, row.file) = (entry.ticks, file);
            row.marks.set(Mark::Damaged, entry.is_damaged);
            table.set_key(at, &entry.key);
        }
    }
    if matched == 0 {
        by_app(table, schedules, join);
    }
}

/// Some engines know only the conversation's id.
fn by_app(table: &mut Table, schedules: &[Schedule], join: &mut Join) {
    let entries = || schedules.iter().flat_map(|schedule| schedule.entries.iter().map(move |entry| (schedule, entry)));
    fn bare(entry: &Entry) -> &str {
        entry.key.strip_prefix(KEY_PREFIX).unwrap_or(&entry.key)
    }
    let mut by_id: HashMap<_, _> = entries().map(|(schedule, entry)| (bare(entry), (schedule, entry, false))).collect();
    for at in 0..table.rows.len() {
        let Some((schedule, entry, is_used)) = by_id.get_mut(app_of(&table.texts[table.rows[at].id])) else { continue };
        let row = &mut table.rows[at];
        (row.ticks, row.file, *is_used) = (entry.ticks, table.texts.add(&schedule.name), true);
        row.marks.set(Mark::MatchedByApp, true);
        table.set_key(at, &entry.key);
    }
    join.engine_only = Examples::default();
    entries().filter(|(_, entry)| !by_id[bare(entry)].2).for_each(|(_, entry)| join.engine_only.add(&entry.key));
}

/// What the client called each request, or the engine's id where that would not tell it from the others.
fn client_ids(requests: &[Request]) -> impl Iterator<Item = &str> {
    let uses = crate::groups::tally(requests.iter().map(|request| ids::client_id(request.engine_id())));
    requests
        .iter()
        .map(move |request| Some(ids::client_id(request.engine_id())).filter(|id| uses[id] == 1).unwrap_or(&request.id))
}

pub(crate) fn capture(table: &mut Table, engines: &Engines, adds_rows: bool, join: &mut Join) {
    let overview = engines.overview();
    let known = table.rows.len();
    for (index, (request, id)) in overview.requests.iter().zip(client_ids(&overview.requests)).enumerate() {
        let ticks = engines.ticks(index);
        let at = match ids::spellings(request.engine_id()).find_map(|id| table.row_named(id).filter(|&at| at < known)) {
            Some(at) => at,
            None if adds_rows => {
                let at = table.push_named(id, &request.engine, Source::Capture);
                (table.rows[at].start, table.rows[at].end) = (ticks.added, ticks.finished);
                table.rows[at].marks.set(Mark::Repeated, request.attempt > 1);
                at
            }
            None => {
                join.engine_only.add(&request.id);
                continue;
            }
        };
        let row = &mut table.rows[at];
        if let Some(earlier) = row.captured {
            join.superseded += 1;
            row.marks.set(Mark::Repeated, true);
            if rank(row.start, &engines.ticks(earlier as usize)) <= rank(row.start, &ticks) {
                continue;
            }
        }
        row.captured = Some(index as u32);
    }

    let mut batches = HashMap::default();
    for at in 0..table.rows.len() {
        let row = &mut table.rows[at];
        let Some(index) = row.captured.map(|index| index as usize) else { continue };
        let request = &overview.requests[index];
        row.marks.set(Mark::Aborted, request.state == State::Aborted);
        row.marks.set(Mark::Cut, request.cut);
        row.marks.set(Mark::Simulated, overview.simulated);
        if row.key == Key::Unknown {
            row.ticks = engines.ticks(index);
            table.set_key(at, request.engine_id());
        }
        for ((turn, step), sequence) in engines.steps(index).zip(1..) {
            let (load, has_prefill) = (step.load, step.load.prefill_tokens > 0);
            let batch = *batches.entry(turn).or_insert_with(|| {
                table.batches.push(format!(
                    r#","with_prefill":{has_prefill},"batch_num":{},"num_actual_tokens":{},"prefill_tokens":{}"#,
                    load.requests,
                    load.tokens(),
                    load.prefill_tokens
                ));
                table.batches.len() as u32 - 1
            });
            let (from, to, requests) = (step.from, step.from.saturating_add(step.wall), load.requests as u32);
            table.steps.push(StepSpan {
                row: at as u32,
                sequence,
                from,
                to,
                number: step.number,
                has_prefill,
                requests,
                batch,
            });
        }
    }
    table.capture = Some(overview);
}

/// Adds a start and an end event for each request that only a capture knows, so that it is in the parsed log too.
pub(crate) fn events_of_captured_rows(table: &mut Table) {
    for row in table.rows.iter_mut().filter(|row| row.source == Source::Capture && row.captured.is_some()) {
        for (time, is_end) in [(row.start, false), (row.end, true)] {
            let event = time.map(|time| RouterEvent::without_line(time, [row.id, row.app, row.address], is_end));
            row.events += u32::from(event.is_some());
            table.events.extend(event);
        }
    }
    table.events.sort_unstable_by_key(|event| (event.time, event.is_end, event.id));
}

/// How far a row's times and its steps' may be apart through rounding.
fn slack(row: &Row) -> u64 {
    if row.marks.has(Mark::Rounded) { 1_000_000_000 } else { 0 }
}

/// Whether a step that names a row's id served the use of it that the row describes.
fn is_of_attempt(row: &Row, step: &WorkerStep) -> bool {
    let (from, to) = (row.ticks.added.or(row.start), row.ticks.finished.or(row.end));
    !row.marks.has(Mark::Repeated)
        || from.is_none_or(|from| step.to + slack(row) > from.get())
            && to.is_none_or(|to| step.from < to.get() + slack(row))
}

/// Gives each request the rows of one worker that name it: its workbook's, else the first. Returns notes.
pub(crate) fn workers(table: &mut Table, books: &[Workbook], adds_rows: bool) -> Vec<String> {
    let workers = std::mem::take(&mut table.workers);
    let (mut named, mut unknown_keys) = (Vec::<(usize, &WorkerStep, u32)>::new(), foldhash::HashSet::default());
    for step in &workers.steps {
        let mut arguments: Vec<_> = workers.values(step, |name| STEP_ARGUMENTS.contains(&name)).collect();
        arguments.sort_by_key(|(name, _)| *name);
        table
            .batches
            .push(arguments.into_iter().map(|(name, value)| format!(r#","{name}":{}"#, value.to_json())).collect());
        for key in workers.keys(step) {
            let (id, worker) = (key.strip_prefix(KEY_PREFIX).unwrap_or(key), &workers.file(step).worker);
            match table.row_keyed(key).or_else(|| adds_rows.then(|| table.push_named(id, worker, Source::Worker))) {
                Some(row) => named.push((row, step, table.batches.len() as u32 - 1)),
                None => _ = unknown_keys.insert(key),
            }
        }
    }
    named.sort_by_key(|(row, step, _)| (*row, step.from));
    let placed = books.iter().filter_map(|book| Some((book.keys.iter().find_map(|key| table.row_keyed(key))?, book)));
    let book_of: HashMap<_, _> = placed.collect();
    let (mut used_books, mut longest_disagreement) = (0, None::<(u64, usize)>);
    for own in named.chunk_by(|a, b| a.0 == b.0) {
        if table.rows[own[0].0].captured.is_some() {
            continue;
        }
        let (row, worker_of) = (own[0].0, |step: &WorkerStep| workers.file(step).worker.as_str());
        let book = book_of.get(&row);
        table.rows[row].marks.set(Mark::Rounded, own.iter().any(|(_, step, _)| workers.file(step).is_rounded));
        let own: Vec<_> = own.iter().filter(|(_, step, _)| is_of_attempt(&table.rows[row], step)).collect();
        if own.is_empty() {
            continue;
        }
        let is_stated = |worker: &&str| {
            let stated = book.and_then(|book| book.worker.as_deref());
            stated.is_some_and(|stated| {
                stated == *worker
                    || stated.rsplit(':').next() == Some(worker)
                    || worker.rsplit(':').next() == Some(stated)
            })
        };
        let worker = own.iter().map(|(_, step, _)| worker_of(step)).find(is_stated).unwrap_or(worker_of(own[0].1));
        let mut steps: Vec<_> = own.into_iter().filter(|(_, step, _)| worker_of(step) == worker).collect();
        steps.dedup_by_key(|&mut &(_, step, _)| (step.from, step.to, workers.title(step)));
        // With steps missing on either side, the k-th of one need not be the k-th of the other.
        let labels = book.map(|book| &book.steps).filter(|labels| labels.len() == steps.len());
        used_books += usize::from(labels.is_some());
        for (index, &&(_, step, batch)) in steps.iter().enumerate() {
            let label = labels.map_or_else(|| workers.label(step), |labels| Some(labels[index]));
            let Some(label) = label.filter(|_| workers.is_timed(step)) else {
                table.rows[row].marks.set(Mark::Damaged, true);
                continue;
            };
            let (number, has_prefill, requests) = (label.number, label.has_prefill, label.requests);
            let (row, sequence) = (row as u32, index as u32 + 1);
            table.steps.push(StepSpan {
                row,
                sequence,
                from: step.from,
                to: step.to,
                number,
                has_prefill,
                requests,
                batch,
            });
        }
        let early = table.rows[row].ticks.added.map_or(0, |added| added.get().saturating_sub(steps[0].1.from));
        longest_disagreement = longest_disagreement.max(Some((early, row)).filter(|_| early > slack(&table.rows[row])));
    }
    table.steps.sort_by_key(|step| step.row);
    let unused = books.len() - used_books;
    let notes = [
        (!unknown_keys.is_empty()).then(|| {
            let example = unknown_keys.iter().min().copied().unwrap_or_default();
            format!("The workers' rows name {} missing from the table, such as {example}.", counted(unknown_keys.len(), "request"))
        }),
        (unused > 0 && !workers.steps.is_empty()).then(|| {
            format!("{} did not agree with the workers' rows in request or number of steps. The trace has the workers' steps.", counted(unused, "workbook"))
        }),
        longest_disagreement.map(|(early, row)| {
            let id = &table.texts[table.rows[row].id];
            format!("The first step of {id} begins {} before its add_tick: the clocks differ, or the id was used before.", duration(early))
        }),
    ];
    table.workers = workers;
    notes.into_iter().flatten().collect()
}
