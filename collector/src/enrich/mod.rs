//! The slow work that makes a capture stand alone: storing cubins and their source text, SASS, and host symbols.

mod backlog;
mod cubins;
mod owners;
mod sass;
mod source_text;
mod stacks;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use capture::{CodeStore, Feed, ModuleId, StackId, TextId};
use crossbeam_channel::{Receiver, Sender};

use self::backlog::{Backlog, Ticket};
use self::cubins::{CubinJob, Onward};
pub use self::sass::{HOT_FRACTION, complete_sass};
use self::sass::{Lister, SassJob};
use self::stacks::StackJob;
pub use self::stacks::{Described, PythonCode, RawFrame};
use crate::catalog::SharedCatalog;
use crate::engine_files::EngineFiles;

/// Cubins are held in memory while they wait, so draining pauses past this many. Their thread only writes the capture.
const CUBIN_QUEUE: usize = 256;
/// For nvdisasm to be killed, and for the last cubins and stacks to be stored as they are.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Enricher {
    cubins: Sender<(CubinJob, Ticket)>,
    stacks: Sender<(StackJob, Ticket)>,
    /// The other end of `stacks`, for those that are never got to.
    waiting_stacks: Receiver<(StackJob, Ticket)>,
    cubin_backlog: Backlog,
    source_backlog: Backlog,
    sass_backlog: Backlog,
    stack_backlog: Backlog,
    lister: Lister,
}

impl Enricher {
    pub fn start(root: &Path, feed: &Feed, catalog: &SharedCatalog) -> std::io::Result<Self> {
        let lister =
            Lister { catalog: catalog.clone(), store: Arc::new(CodeStore::of_feed(feed)), must_stop: Arc::default() };
        let (listings, listing_queue) = crossbeam_channel::unbounded();
        let (sources, source_queue) = crossbeam_channel::unbounded();
        let (cubins, cubin_queue) = crossbeam_channel::bounded(CUBIN_QUEUE);
        let (stacks, stack_queue) = crossbeam_channel::unbounded();
        let (source_backlog, sass_backlog) = <(Backlog, Backlog)>::default();
        let (store, onward) =
            (lister.store.clone(), Onward { listings, sources, source_backlog: source_backlog.clone() });
        spawn("cubins", cubin_queue, catalog, move |queue, catalog| cubins::work(queue, catalog, &store, &onward))?;
        let store = lister.store.clone();
        spawn("sources", source_queue, catalog, move |queue, catalog| cubins::add_sources(queue, catalog, &store))?;
        let (own, root) = (lister.clone(), root.to_owned());
        let inherited = lister.has_inherited_work().then(|| sass_backlog.ticket());
        spawn("sass", listing_queue, catalog, move |queue, _| own.work(queue, inherited.map(|ticket| (root, ticket))))?;
        spawn("stacks", stack_queue.clone(), catalog, stacks::work)?;
        let (cubin_backlog, stack_backlog) = Default::default();
        Ok(Self {
            cubins,
            stacks,
            waiting_stacks: stack_queue,
            cubin_backlog,
            source_backlog,
            sass_backlog,
            stack_backlog,
            lister,
        })
    }

    // A worker that has died drops its queue, and with it the tickets, so sending may fail without harm.

    pub fn store_cubin(&self, hash: String, bytes: Vec<u8>, files: Arc<EngineFiles>) {
        let _ = self.cubins.send((CubinJob::Store { hash, bytes, files }, self.cubin_backlog.ticket()));
    }

    /// Goes through the cubins' queue, so that it comes after the cubin was stored.
    pub fn disassemble(&self, module: ModuleId, function: TextId, package_roots: Arc<[PathBuf]>) {
        let job = CubinJob::Disassemble(SassJob { module, function, package_roots });
        let _ = self.cubins.send((job, self.sass_backlog.ticket()));
    }

    pub fn symbolize(&self, id: StackId, frames: Vec<RawFrame>, files: Arc<EngineFiles>) {
        let _ = self.stacks.send((StackJob { id, frames, files }, self.stack_backlog.ticket()));
    }

    /// Names the Python frames at once, because they decide whether a step is listed as slow, and the queue can be long.
    pub fn name_sampled_stack(
        &self,
        id: StackId,
        frames: Vec<RawFrame>,
        files: Arc<EngineFiles>,
        catalog: &SharedCatalog,
    ) {
        if !stacks::store_python_names(id, &frames, &files, catalog) {
            self.symbolize(id, frames, files);
        }
    }

    /// Waits for the work in hand for as long as `progress` returns true. Nothing is added to the capture afterwards.
    pub fn finish(self, mut progress: impl FnMut(usize) -> bool) {
        // Cubins first: one that is done has its sources in their backlog.
        let backlogs = [&self.cubin_backlog, &self.source_backlog, &self.sass_backlog, &self.stack_backlog];
        while let left @ 1.. = backlogs.iter().map(|backlog| backlog.len()).sum()
            && progress(left)
        {
            std::thread::sleep(Duration::from_millis(5));
        }
        let (catalog, deadline) = (&self.lister.catalog, Instant::now() + STOP_TIMEOUT);
        if self.sass_backlog.len() > 0 {
            catalog.lock().update_session(|session| session.has_unlisted_sass = true);
        }
        self.lister.must_stop.store(true, Ordering::Relaxed);
        if self.stack_backlog.len() > 0 {
            catalog.warn(
                "the collector stopped before it had resolved all host symbols, so some native frames have no names"
                    .into(),
            );
            stacks::store_unnamed(self.waiting_stacks.try_iter().take_while(|_| Instant::now() < deadline), catalog);
        }
        while self.cubin_backlog.len() + self.sass_backlog.len() > 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
        if self.cubin_backlog.len() + self.source_backlog.len() > 0 {
            catalog
                .warn("the collector stopped before it had read all source files, so some lines have no text".into());
        }
        self.lister.store.close();
    }
}

fn spawn<J: Send + 'static>(
    name: &str,
    queue: Receiver<J>,
    catalog: &SharedCatalog,
    work: impl FnOnce(&Receiver<J>, &SharedCatalog) + Send + 'static,
) -> std::io::Result<()> {
    let catalog = catalog.clone();
    std::thread::Builder::new().name(name.into()).spawn(move || work(&queue, &catalog)).map(drop)
}
