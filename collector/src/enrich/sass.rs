//! Lists the SASS of the functions that have samples, or much of the time. nvdisasm takes most of a second a call, so all that are waiting
//! from one cubin go in one call.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use capture::*;
use crossbeam_channel::Receiver;
use foldhash::HashMap;
use symbolize::Nvdisasm;

use super::backlog::Ticket;
use crate::catalog::SharedCatalog;

/// A kernel is worth listing once it has had one part in this many of all kernel time.
pub const HOT_FRACTION: u64 = 200;

pub struct SassJob {
    pub module: ModuleId,
    pub function: TextId,
    /// Where the engine's wheels are, one of which may bring nvdisasm.
    pub package_roots: Arc<[PathBuf]>,
}

#[derive(Clone)]
pub struct Lister {
    pub catalog: SharedCatalog,
    pub store: Arc<CodeStore>,
    pub must_stop: Arc<AtomicBool>,
}

type Failure = Box<dyn Error + Send + Sync>;

/// Lists what the capture at `root` lacks, and returns the number of functions that it added. `progress` is told how
/// many cubins are left.
pub fn complete_sass(root: &Path, progress: impl FnMut(usize)) -> Result<usize, Failure> {
    // A writer would begin a capture where there is none.
    Capture::open(root, Damage::Refuse)?;
    let forever = Retention { raw: Duration::MAX, summaries: Duration::MAX, max_bytes: u64::MAX };
    let (mut writer, definitions) = Writer::open(root, OpenMode::Continue, forever)?;
    let (catalog, store) = (SharedCatalog::new(definitions), Arc::new(CodeStore::new(root)));
    let lister = Lister { catalog, store, must_stop: Arc::default() };
    let listed = lister.list_rest(root, progress);
    writer.append_definitions(&lister.catalog.lock().unwritten)?;
    writer.complete()?;
    listed
}

impl Lister {
    /// Whether an earlier collector of this capture left SASS unlisted.
    pub fn has_inherited_work(&self) -> bool {
        self.catalog.lock().definitions.sessions.values().any(|session| session.has_unlisted_sass)
    }

    /// `inherited` has the capture's directory.
    pub(super) fn work(&self, queue: &Receiver<(SassJob, Ticket)>, inherited: Option<(PathBuf, Ticket)>) {
        if let Some((root, _ticket)) = inherited {
            self.note_failure(self.list_rest(&root, |_| {}));
        }
        let mut waiting = Vec::new();
        while !waiting.is_empty() || queue.recv().map(|job| waiting.push(job)).is_ok() {
            waiting.extend(queue.try_iter());
            let module = waiting[0].0.module;
            let jobs: Vec<_> = waiting.extract_if(.., |(job, _)| job.module == module).collect();
            let functions = jobs.iter().map(|(job, _)| job.function);
            self.note_failure(self.list(module, functions, &jobs[0].0.package_roots));
        }
    }

    fn is_stopped(&self) -> bool {
        self.must_stop.load(Ordering::Relaxed)
    }

    fn note_failure(&self, outcome: Result<usize, Failure>) {
        if let Some(cause) = outcome.err().filter(|_| !self.is_stopped()) {
            let text = format!(
                "some kernels have no SASS text, stall causes or roofline; their offsets and lines are not affected: {cause}"
            );
            self.catalog.lock().note(ProcessId::NONE, crate::now(), text);
        }
    }

    /// A cubin that fails does not keep the others from being listed. The error is the first one's.
    fn list_rest(&self, root: &Path, mut progress: impl FnMut(usize)) -> Result<usize, Failure> {
        let wanted = worth_listing(root)?;
        let mut listed = Ok(0);
        for ((module, functions), done) in wanted.iter().zip(0..) {
            progress(wanted.len() - done);
            let outcome = self.list(*module, functions.iter().copied(), &[]);
            listed = listed.and_then(|earlier| Ok(earlier + outcome?));
        }
        let mut catalog = self.catalog.lock();
        if listed.is_ok() && !self.is_stopped() {
            for (id, session) in catalog.definitions.sessions.clone() {
                if session.has_unlisted_sass {
                    catalog.define(Definition::Session(id, Session { has_unlisted_sass: false, ..session }));
                }
            }
        }
        listed
    }

    /// Returns how many of the functions had not been listed before.
    fn list(
        &self,
        module: ModuleId,
        functions: impl Iterator<Item = TextId>,
        package_roots: &[PathBuf],
    ) -> Result<usize, Failure> {
        let (hash, mut names) = {
            let definitions = &self.catalog.lock().definitions;
            let Some(module) = definitions.modules.get(&module).filter(|_| !self.is_stopped()) else { return Ok(0) };
            (module.hash.clone(), Vec::from_iter(functions.filter_map(|id| definitions.text(id)).map(str::to_owned)))
        };
        let Some(code) = self.store.read(&hash)? else { return Ok(0) };
        names.retain(|name| code.listings.iter().all(|listing| listing.function != *name));
        if names.is_empty() {
            return Ok(0);
        }
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let nvdisasm = Nvdisasm::find(package_roots)?.stopped_by(self.must_stop.clone());
        let listings = nvdisasm.disassemble(&code.cubin, Some(&names))?;
        let count = listings.len();
        for listing in listings {
            let instructions =
                listing.instructions.into_iter().map(|instruction| (instruction.pc, instruction.sass)).collect();
            self.store
                .add_listing(&hash, &Listing { function: listing.function, instructions, labels: listing.labels })?;
        }
        Ok(count)
    }
}

/// The functions that have samples, and those of unsampled processes that have much of the time.
fn worth_listing(root: &Path) -> Result<BTreeMap<ModuleId, BTreeSet<TextId>>, CaptureError> {
    let mut capture = Capture::open(root, Damage::Refuse)?;
    let summary = capture.select(Span::ALL, ByTokens::Shapes)?.summary;
    let is_sampled = |key: &Key| capture.definitions.processes.get(&key.process).is_some_and(|process| process.sampled);
    let unsampled = summary.kernels.iter().filter(|(key, _)| !is_sampled(key));
    let mut times = HashMap::default();
    add_up(&mut times, unsampled.map(|(key, tally)| ((key.module, key.name), tally.durations.total)));
    let least = times.values().copied().fold(0, u64::saturating_add) / HOT_FRACTION;
    let hot = times.into_iter().filter(|&(_, time)| time > least).map(|(function, _)| function);
    let mut wanted = BTreeMap::<_, BTreeSet<_>>::new();
    for (module, name) in summary.samples.groups().map(|(key, _)| (key.module, key.name)).chain(hot) {
        wanted.entry(module).or_default().insert(name);
    }
    Ok(wanted)
}
