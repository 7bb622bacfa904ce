//! Everything that leaves the process goes through here: definitions, notes and records.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use wire::{Budget, Counter, Definition, Lane, LogWriter, Priority, SharedMemory, WireRecord};

use crate::host::{self, lock};
use crate::id_cache::hash_of;
use crate::wall_clock::WallClock;

/// Notes past this many are left out; a fault that repeats must not fill the engine's log.
const MAX_NOTES: usize = 64;

pub struct RecordSender {
    pub memory: SharedMemory,
    log: Mutex<Log>,
    wall_clock: WallClock,
}

#[derive(Default)]
struct Log {
    writer: LogWriter,
    ids: HashMap<u64, u32>,
    notes: HashSet<u64>,
}

impl RecordSender {
    pub fn new(memory: SharedMemory) -> Self {
        Self { memory, log: Mutex::default(), wall_clock: WallClock::default() }
    }

    /// See [`WallClock::check`].
    pub fn check_wall_clock(&self) -> i64 {
        self.wall_clock.check(self)
    }

    /// The id of a definition, which is sent only the first time. `None` if its share of the log is used up.
    pub fn define(&self, definition: &Definition) -> Option<u32> {
        self.define_by_hash(hash_of(postcard::to_stdvec(definition).ok()?), definition, &[])
    }

    pub fn define_by_hash(&self, hash: u64, definition: &Definition, payload: &[u8]) -> Option<u32> {
        let mut log = lock(&self.log);
        if let Some(&id) = log.ids.get(&hash) {
            return Some(id);
        }
        let id = log.writer.append(&self.memory, definition, payload)?;
        log.ids.insert(hash, id);
        Some(id)
    }

    /// Sends a definition, even if it was sent before.
    pub fn append(&self, definition: &Definition, payload: &[u8]) -> Option<u32> {
        lock(&self.log).writer.append(&self.memory, definition, payload)
    }

    /// The id of a definition that was sent with this hash.
    pub fn known(&self, hash: u64) -> Option<u32> {
        lock(&self.log).ids.get(&hash).copied()
    }

    pub fn spent(&self, budget: Budget) -> usize {
        lock(&self.log).writer.spent(budget)
    }

    /// The id of a name; 0 for an empty one.
    pub fn text(&self, bytes: &[u8]) -> u32 {
        if bytes.is_empty() {
            return 0;
        }
        self.define(&Definition::Text(spelled_out(bytes))).unwrap_or(0)
    }

    pub fn fact(&self, name: &str, value: impl ToString) {
        self.define(&Definition::Fact { name: name.into(), value: value.to_string() });
    }

    /// Puts `text` in the report, once. Returns whether it was new.
    pub fn note(&self, text: &str) -> bool {
        let mut log = lock(&self.log);
        let is_new = log.notes.len() < MAX_NOTES && log.notes.insert(hash_of(text));
        if is_new {
            log.writer.append(&self.memory, &Definition::Note { time: host::now(), text: text.into() }, &[]);
        }
        is_new
    }

    /// A note of a loss whose size is not known.
    pub fn note_uncounted_loss(&self, text: &str) {
        self.memory.count(Counter::UncountedLosses, 1);
        self.note(text);
    }

    /// A note that is also worth a line on standard error.
    pub fn warn(&self, text: &str) {
        if self.note(text) {
            host::say(text);
        }
    }
}

/// Bytes that are not UTF-8 are spelled out, so that two such names stay distinct.
pub fn spelled_out(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

pub fn wire_frames(frames: &[callstack::Frame]) -> Vec<wire::Frame> {
    let frames = frames.iter().map(|frame| match *frame {
        callstack::Frame::Native { image, address } => wire::Frame::Native { image, address },
        callstack::Frame::Python { code, line } => wire::Frame::Python { code, line },
        callstack::Frame::Object { id } => wire::Frame::Object { id },
    });
    frames.collect()
}

impl callstack::Sink for RecordSender {
    fn image(&self, image: callstack::Image) -> Option<u32> {
        self.define(&Definition::Image { path: image.path.to_vec(), build_id: image.build_id.to_vec() })
    }

    fn code(&self, code: callstack::Code) -> Option<u32> {
        self.define(&Definition::Code { function: code.function.into(), file: code.file.into() })
    }

    fn object(&self, description: &[u8]) -> Option<u32> {
        self.define_by_hash(hash_of(("object", description)), &Definition::Object, description)
    }

    fn stack(&self, frames: &[callstack::Frame], truncated: bool) -> Option<u32> {
        self.define(&Definition::Stack { frames: wire_frames(frames), truncated })
    }

    fn note(&self, text: &str) {
        RecordSender::note(self, text);
    }
}

/// A lane for bursts of records. On our own thread it may wait for room, but only while the collector is making some.
pub struct BulkLane {
    lane: Lane,
    /// The reader's progress when we last gave up on it.
    stalled_at: Option<u64>,
}

impl BulkLane {
    const TIMEOUT: Duration = Duration::from_millis(400);

    pub fn new(priority: Priority) -> Self {
        Self { lane: Lane::new(priority), stalled_at: None }
    }

    #[inline]
    #[must_use]
    pub fn push(&mut self, memory: &SharedMemory, record: &impl WireRecord, may_wait: bool) -> bool {
        self.lane.push(memory, record) || (may_wait && self.wait_and_push(memory, record))
    }

    #[cold]
    fn wait_and_push(&mut self, memory: &SharedMemory, record: &impl WireRecord) -> bool {
        if self.stalled_at == Some(memory.reader_progress()) {
            return false;
        }
        let deadline = Instant::now() + Self::TIMEOUT;
        while Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
            if self.lane.push(memory, record) {
                return true;
            }
        }
        self.stalled_at = Some(memory.reader_progress());
        false
    }

    pub fn close(&mut self, memory: &SharedMemory) {
        self.lane.close(memory);
    }
}
