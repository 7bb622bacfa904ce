//! Files that hold the same recording, whatever their names and packing.

use std::hash::{BuildHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use capture::{Process, Trace};

use super::{ImportError, Problem};

#[derive(PartialEq)]
struct Identity {
    times: u64,
    processes: Vec<Process>,
}

#[derive(Default)]
pub struct Recordings {
    seen: Vec<(PathBuf, Identity)>,
    first_copy: Option<ImportError>,
}

impl Recordings {
    /// Whether it is the first file of its recording.
    pub fn add(&mut self, path: &Path, Trace { definitions, events }: &Trace) -> bool {
        let mut times = foldhash::quality::FixedState::default().build_hasher();
        events.kernels.iter().for_each(|row| (row.start, row.duration).hash(&mut times));
        events.graph_runs.iter().for_each(|row| (row.start, row.duration).hash(&mut times));
        events.transfers.iter().for_each(|row| (row.start, row.duration).hash(&mut times));
        events.ranges.iter().for_each(|row| (row.time, row.duration).hash(&mut times));
        events.calls.iter().for_each(|row| (row.time, row.duration).hash(&mut times));
        events.len().hash(&mut times);
        // A token holds the file's name.
        let processes = definitions.processes.values().map(|own| Process { token: String::new(), ..own.clone() });
        let identity = Identity { times: times.finish(), processes: processes.collect() };
        if let Some((original, _)) = self.seen.iter().find(|(_, seen)| *seen == identity) {
            let problem = Problem::Repeats(original.display().to_string());
            self.first_copy.get_or_insert(ImportError { path: path.to_owned(), problem });
            return false;
        }
        self.seen.push((path.to_owned(), identity));
        true
    }

    pub fn refuse_copies(self) -> Result<(), ImportError> {
        self.first_copy.map_or(Ok(()), Err)
    }
}
