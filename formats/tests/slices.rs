//! A capture that is read in many slices gives the same output as one that is read in a single slice.

#[path = "../../tests/benches/serving_capture/engine.rs"]
mod engine;

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use analyze::query::{EventStream, Reporter, Source};
use analyze::{Filter, Options, Selection};
use capture::*;
use formats::export::{Events, chrome, parquet as parquet_export, sqlite};
use formats::nsys::stats::{self, REPORTS};
use parquet::file::reader::SerializedFileReader;
use requests::{EngineEvents, Engines};
use serde_json::Value;

const KERNELS: u64 = 16_000;

fn write_capture(root: &Path) {
    engine::write(root, KERNELS, 1500, 2);
}

fn stream(root: &Path, selection: &Selection, slice_bytes: u64) -> [EventStream; 1] {
    let capture = Capture::open(root, Damage::Refuse).unwrap();
    let mut reader = capture.event_reader(Span::ALL);
    reader.slice_bytes = slice_bytes;
    let filter = Filter::for_inputs(&[&*capture.definitions], selection).unwrap().remove(0);
    let stream = EventStream::of_capture(capture.definitions, reader, filter).unwrap();
    let slices = stream.slices().count();
    assert!(if slice_bytes == u64::MAX { slices == 1 } else { slices > 10 }, "{slices}");
    [stream]
}

/// `output` gives lines in any order. Returns them.
fn same_in_slices(selection: &Selection, output: impl Fn(&Path, &[EventStream]) -> Vec<String>) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    write_capture(folder.path());
    let [whole, sliced] = [u64::MAX, 1].map(|slice_bytes| {
        let mut lines = output(folder.path(), &stream(folder.path(), selection, slice_bytes));
        lines.sort_unstable();
        lines
    });
    assert_eq!(whole.iter().zip(&sliced).find(|(a, b)| a != b), None);
    assert_eq!(whole.len(), sliced.len());
    whole
}

fn count(lines: &[String], part: &str) -> u64 {
    lines.iter().filter(|line| line.contains(part)).count() as u64
}

fn survey(streams: &[EventStream]) -> Events<'_> {
    let rules = names::Rules::builtin();
    let mut events = Events::survey(streams, &rules).unwrap();
    events.add_requests(streams, &rules).unwrap();
    events
}

#[test]
fn stats_are_the_same_under_each_kind_of_selection() {
    let all = Selection::default;
    // Only Nsight Systems records the calls for `osrt_sum`, and the sampler's range has no copies for two more tables.
    for (selection, expected_tables) in [
        (all(), 7),
        (Selection { phases: vec![Phase::DECODE], ..all() }, 7),
        (Selection { phases: vec![Phase::NONE], ..all() }, 7),
        (Selection { ranges: vec!["sampler".into()], ranks: vec![0], ..all() }, 5),
    ] {
        let tables = same_in_slices(&selection, |_, streams| {
            let tables = stats::tables(&REPORTS.each_ref(), streams, |table| table.csv(), &mut |_, _| ()).unwrap();
            tables.into_iter().flatten().collect()
        });
        assert_eq!(tables.len(), expected_tables);
    }
}

#[test]
fn requests_are_the_same_from_batches_as_from_all_events_at_once() {
    let (folder, rules, all) = (tempfile::tempdir().unwrap(), names::Rules::builtin(), Selection::default());
    write_capture(folder.path());
    let [stored] = stream(folder.path(), &all, u64::MAX);
    let events = stored.slices().next().unwrap().unwrap().into_owned();
    let in_memory = Trace { definitions: (*stored.definitions).clone(), events }.into();
    let [at_once, in_batches] = [in_memory, stored].map(|stream| {
        let events = EngineEvents::read(&[stream], &rules).unwrap();
        let engines = Engines::new(&events);
        let (overview, story) = (engines.overview(), engines.story(1).unwrap());
        assert_eq!(overview.requests.len(), 60);
        assert_eq!(story.kernels.iter().map(|kernel| kernel.launches).sum::<u64>(), KERNELS);
        serde_json::to_string(&(overview, story)).unwrap()
    });
    assert_eq!(at_once, in_batches);
}

#[test]
fn the_latest_events_of_a_large_capture_do_not_push_out_an_earlier_one() {
    let [small, large] = [4_000, KERNELS].map(|kernels| {
        let folder = tempfile::tempdir().unwrap();
        engine::write(folder.path(), kernels, 1500, 0);
        folder
    });
    let sources = [&small, &large].map(|folder| Source::capture(folder.path(), Damage::Refuse).unwrap());
    let small_bytes: u64 = sources[0].event_parts().iter().map(|part| part.stored_bytes()).sum();
    let (streams, are_all) =
        Reporter::new(sources.into()).latest_events(Span::ALL, &Selection::default(), 2 * small_bytes).unwrap();
    let kernels = |stream: &EventStream| stream.slices().map(|slice| slice.unwrap().kernels.len() as u64).sum::<u64>();
    assert_eq!((kernels(&streams[0]), are_all), (4_000, false));
    // The small one has a start-up step too. The large one loses at least the time in which the small one ran.
    assert!((4_000..=KERNELS - 4_000).contains(&kernels(&streams[1])));
}

#[test]
fn a_story_outlasts_retention_until_the_files_are_closed_and_then_says_what_it_lacks() {
    let folder = tempfile::tempdir().unwrap();
    write_capture(folder.path());
    let streams = stream(folder.path(), &Selection::default(), u64::MAX);
    let events = EngineEvents::read(&streams, &names::Rules::builtin()).unwrap();
    let launches_and_note = || {
        let story = Engines::new(&events).story(1).unwrap();
        let launches: u64 = story.kernels.iter().map(|kernel| kernel.launches).sum();
        (launches, story.notes.iter().any(|note| note.contains("dropped its oldest events")))
    };
    folder.close().unwrap();
    assert_eq!(launches_and_note(), (KERNELS, false));
    streams[0].close_files();
    assert_eq!(launches_and_note(), (0, true));
}

#[test]
fn the_chrome_trace_is_the_same_but_for_the_ids_that_it_makes_up() {
    let lines = same_in_slices(&Selection::default(), |_, streams| {
        let mut text = Vec::new();
        chrome::write(&survey(streams), &mut text).unwrap();
        let text = String::from_utf8(text).unwrap();
        // Each line is an event. A lane is named before it is used, and an arrow begins before it ends.
        let (mut meanings, mut lines) = (HashMap::<_, String>::new(), Vec::new());
        for line in text.lines().filter(|line| line.starts_with("{\"ph\"")) {
            let (head, rest) = line.split_once(",\"ts\"").unwrap();
            let head: Value = serde_json::from_str(&format!("{head}}}")).unwrap();
            let [pid, tid] = ["pid", "tid"].map(|key| head[key].as_u64().unwrap());
            let mut rest = rest.trim_end_matches(',').to_owned();
            if let Some((time, id)) = rest.split_once(",\"id\":") {
                let id = id.split(',').next().unwrap().parse().unwrap();
                rest = format!("{time} {} from {}", head["ph"], meanings.entry((0, id)).or_insert(time.into()));
            }
            let named = [("process_name", (pid, 0)), ("thread_name", (pid, tid))];
            meanings.extend(named.iter().filter(|(name, _)| rest.contains(name)).map(|(_, at)| (*at, rest.clone())));
            if !rest.contains("sort_index") {
                lines.push(format!("{:?} {rest}", [(pid, 0), (pid, tid)].map(|at| meanings.get(&at))));
            }
        }
        lines
    });
    assert_eq!(count(&lines, "\"cat\":\"kernel\""), KERNELS);
    // Each step also has a copy.
    assert_eq!(count(&lines, "\"f\" from"), KERNELS + KERNELS / 500);
}

#[test]
fn sqlite_has_the_same_rows() {
    let lines = same_in_slices(&Selection::default(), |_, streams| {
        let file = tempfile::NamedTempFile::new().unwrap();
        sqlite::write(&survey(streams), file.path()).unwrap();
        let database = rusqlite::Connection::open(file.path()).unwrap();
        let rows_of = |(table, columns, name): (&str, &str, &str)| {
            let name = format!("(SELECT value FROM StringIds WHERE id = {name})");
            let query = format!("SELECT concat_ws(' ', '{table}', start, end, {columns}, {name}) FROM {table}");
            let mut statement = database.prepare(&query).unwrap();
            statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect::<Vec<String>>()
        };
        let tables = [
            ("CUPTI_ACTIVITY_KIND_KERNEL", "globalPid, correlationId, gridX", "demangledName"),
            ("CUPTI_ACTIVITY_KIND_MEMCPY", "globalPid, bytes", "0"),
            ("CUPTI_ACTIVITY_KIND_RUNTIME", "globalTid, correlationId", "nameId"),
            ("NVTX_EVENTS", "globalTid, eventType", "textId"),
            ("PPING_STEPS", "globalTid, number", "0"),
            ("PPING_REQUESTS", "id, estimatedGpuTime", "0"),
        ];
        tables.into_iter().flat_map(rows_of).collect()
    });
    assert_eq!((count(&lines, "KIND_KERNEL"), count(&lines, "not timed")), (KERNELS, 0));
}

fn parquet_rows(path: &Path, name: &str) -> Vec<String> {
    let Ok(entries) = path.read_dir() else {
        let rows = SerializedFileReader::new(File::open(path).unwrap()).unwrap().into_iter();
        return rows.map(|row| format!("{name} {}", row.unwrap())).collect();
    };
    let below =
        |entry: std::fs::DirEntry| parquet_rows(&entry.path(), &format!("{name}/{}", entry.file_name().display()));
    entries.flatten().flat_map(below).collect()
}

#[test]
fn parquet_has_the_same_files_and_rows() {
    let lines = same_in_slices(&Selection { ranks: vec![0, 1], ..Selection::default() }, |root, streams| {
        let (mut reporter, folder) = (Reporter::of_capture(root).unwrap(), tempfile::tempdir().unwrap());
        let (report, coverage) = (reporter.report(Span::ALL, &Options::default()).unwrap(), [vec![Span::ALL]]);
        let sites = reporter.sites(Span::ALL, &Options::default(), false).unwrap();
        parquet_export::write(&survey(streams), &coverage, &report, sites, &Options::default().rules, folder.path())
            .unwrap();
        parquet_rows(folder.path(), "")
    });
    assert_eq!(count(&lines, "/kernels/"), KERNELS / 4);
}

#[test]
fn a_graph_that_was_timed_as_a_whole_keeps_its_own_kernels() {
    let folder = tempfile::tempdir().unwrap();
    let retention = Retention { raw: Duration::MAX, summaries: Duration::MAX, max_bytes: u64::MAX };
    let (mut writer, _) = Writer::open(folder.path(), OpenMode::New, retention).unwrap();
    // Each batch overlaps the next in time. A replay's duration is the id of its graph's only kernel.
    for number in 0..20u32 {
        let name = |key: u32| 2 * number + key + 1;
        let row =
            |key: u32| BreakdownRow { breakdown: key + 1, key, launches: 1, weight: 1, ..BreakdownRow::default() };
        let run = |key: u32| {
            let time = u64::from(100 + 10 * number + 15 * (1 - key));
            GraphRun { time, duration: name(key).into(), breakdown: key + 1, ..GraphRun::default() }
        };
        let keys = [0, 1].map(|key| Key { name: TextId(name(key)), ..Key::default() }).into();
        let (breakdowns, graph_runs) = ([0, 1].map(row).into(), [0, 1].map(run).into());
        writer.append_batch(&Batch { keys, breakdowns, graph_runs, ..Batch::default() }, 1).unwrap();
    }
    writer.complete().unwrap();
    let ([stream], mut found) = (stream(folder.path(), &Selection::default(), 1), Vec::new());
    for slice in stream.slices().map(Result::unwrap) {
        for run in &slice.graph_runs {
            let names = slice.estimated_kernels([run]).into_iter().map(|kernel| slice.keys[kernel.key as usize].name);
            found.extend(names.map(|name| (run.duration, u64::from(name.0))));
        }
    }
    found.sort_unstable();
    assert_eq!(found, Vec::from_iter((1..=40).map(|id| (id, id))));
}

#[test]
fn events_that_retention_removes_between_two_passes_are_still_read() {
    let folder = tempfile::tempdir().unwrap();
    write_capture(folder.path());
    let [stream] = stream(folder.path(), &Selection::default(), 1);
    std::fs::remove_dir_all(folder.path().join("events")).unwrap();
    assert_eq!(stream.slices().map(|slice| slice.unwrap().kernels.len() as u64).sum::<u64>(), KERNELS);
}
