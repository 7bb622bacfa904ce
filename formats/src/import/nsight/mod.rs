//! Nsight Systems' SQLite exports.

mod convert;
mod database;
mod gpu;
mod host;
mod target;

use std::path::Path;

use capture::{ProcessId, TextId, Trace};
use foldhash::HashMap;

pub use self::convert::read_report;
use self::database::{Cell, Database};
use super::builder::{Builder, MAX_DURATION, MAX_TIME};
use super::{Problem, foreign};

pub const NSIGHT_SYSTEMS: &str = "Nsight Systems";

/// `nsys export --ts-normalize` writes times since 1970, which are all later than this.
const ABSOLUTE_TIMES: i64 = 1 << 59;
/// While a file without a start time is read, its times count from this. They may be negative.
const UNDATED: u64 = MAX_DURATION;

pub fn read(path: &Path, file_name: &str) -> Result<Trace, Problem> {
    let database = Database::open(path)?;
    if database.has_table_that_begins_with("rocpd_") {
        return Err(Problem::OtherTool(&foreign::ROCPROF));
    } else if !database.has("StringIds") {
        let is_export = ["CUPTI_ACTIVITY_KIND_KERNEL", "META_DATA_EXPORT"].iter().any(|table| database.has(table));
        let foreign = Problem::Foreign("a SQLite database, but not an Nsight Systems export");
        return Err(if is_export { Problem::NoNames } else { foreign });
    }
    let mut reader = Reader::new(&database)?;
    reader.read_gpu_work(&database)?;
    reader.read_host_events(&database)?;
    reader.without_time += reader.builder.drop_impossible_times();
    reader.builder.untime_strays(file_name);
    if reader.base_time == UNDATED && !capture::is_dated(reader.builder.earliest_time()) {
        reader.builder.rebase(UNDATED, 0);
    }
    reader.add_notes(file_name);
    let mut trace = std::mem::take(&mut reader.builder).finish(NSIGHT_SYSTEMS, file_name)?;
    target::describe(&database, &reader.strings, &mut trace)?;
    super::note_what_is_lacking(&mut trace, "an Nsight Systems export");
    Ok(trace)
}

type Strings = HashMap<i64, Box<[u8]>>;

struct Reader {
    builder: Builder,
    strings: Strings,
    texts: HashMap<i64, TextId>,
    /// What the file's times count from.
    base_time: u64,
    without_time: u64,
}

impl Reader {
    fn new(database: &Database) -> Result<Self, Problem> {
        let (mut strings, mut base_time) = (Strings::default(), UNDATED);
        database.rows("StringIds", ["id!", "value!"], |[id, value]| {
            strings.extend(id.integer().zip(value.bytes().map(Box::from)));
            Ok(())
        })?;
        database.rows("TARGET_INFO_SESSION_START_TIME", ["utcEpochNs"], |[time]| {
            base_time = time.integer().filter(|time| (1..MAX_TIME).contains(time)).unwrap_or(base_time);
            Ok(())
        })?;
        Ok(Self { builder: Builder::default(), strings, texts: HashMap::default(), base_time, without_time: 0 })
    }

    /// By an id into `StringIds`.
    fn text(&mut self, id: Cell) -> Result<Option<TextId>, Problem> {
        let Some(id) = id.integer() else { return Ok(None) };
        if !self.texts.contains_key(&id)
            && let Some(string) = self.strings.get(&id)
        {
            self.texts.insert(id, self.builder.text(string)?);
        }
        Ok(self.texts.get(&id).copied())
    }

    fn name(&mut self, id: Cell) -> Result<TextId, Problem> {
        self.text(id)?.map_or_else(|| self.builder.text(b"[Unknown]"), Ok)
    }

    fn time(&self, time: Cell) -> Option<u64> {
        let time = time.integer()?;
        let base_time = if time >= ABSOLUTE_TIMES { 0 } else { self.base_time };
        base_time.checked_add_signed(time).filter(|time| (1..MAX_TIME).contains(time))
    }

    /// The time and the duration. Counts a row that has none.
    fn interval(&mut self, start: Cell, end: Cell) -> Option<(u64, u64)> {
        let interval = self.time(start).zip(self.time(end)).and_then(|(start, end)| {
            end.checked_sub(start).filter(|&duration| duration <= MAX_DURATION).map(|duration| (start, duration))
        });
        self.without_time += u64::from(interval.is_none());
        interval
    }

    fn thread(&mut self, global_id: Cell) -> (ProcessId, u32) {
        let (pid, thread) = split_global_id(global_id);
        (self.builder.process(pid), thread)
    }

    fn add_notes(&mut self, file_name: &str) {
        if self.without_time > 0 {
            let count = self.without_time;
            self.builder.note(format!("{count} rows of {file_name} have no valid start and end, and are skipped"));
        }
        if let count @ 1.. = self.builder.events.graph_runs.len() {
            self.builder.note(format!(
                "{count} graph replays were timed as a whole, so their kernels are in no table. Record with nsys \
                 profile --cuda-graph-trace=node"
            ));
        }
        if !self.builder.has_gpu_work() {
            let cause = if self.builder.events.calls.iter().any(|call| call.correlation != 0) {
                "The file has CUDA calls, so either nothing ran on the GPU in that time, or CUPTI gave no \
                 records, which happens when nsys is older than the driver or the program was killed"
            } else {
                "Most likely CUDA was not traced (nsys profile --trace=cuda), or a forked worker used the GPU \
                 (--trace-fork-before-exec=true), or the capture range never opened"
            };
            self.builder.note(format!("{file_name} has no GPU events. {cause}"));
        }
    }
}

/// The pid and the thread.
fn split_global_id(id: Cell) -> (u32, u32) {
    let id: i64 = id.or_zero();
    ((id >> 24 & 0xff_ffff) as u32, (id & 0xff_ffff) as u32)
}
