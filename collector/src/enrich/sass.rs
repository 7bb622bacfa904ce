//! Lists the SASS of the functions that have samples, or much of the time. nvdisasm takes most of a second a call, so all that are waiting
//! from one cubin go in one call.

use std::path::PathBuf;
use std::sync::Arc;

use capture::{CodeStore, Listing, ModuleId, TextId};
use crossbeam_channel::Receiver;
use symbolize::Nvdisasm;

use super::Ticket;
use crate::catalog::SharedCatalog;

pub struct SassJob {
    pub module: ModuleId,
    pub function: TextId,
    /// Where the engine's wheels are, one of which may bring nvdisasm.
    pub package_roots: Arc<[PathBuf]>,
}

pub fn work(queue: &Receiver<(SassJob, Ticket)>, catalog: &SharedCatalog, store: &CodeStore) {
    let mut waiting = Vec::new();
    while !waiting.is_empty() || queue.recv().map(|job| waiting.push(job)).is_ok() {
        waiting.extend(queue.try_iter());
        let module = waiting[0].0.module;
        let jobs: Vec<_> = waiting.extract_if(.., |(job, _)| job.module == module).collect();
        if let Err(cause) = list(&jobs, catalog, store) {
            catalog.lock().note(
                capture::ProcessId::NONE,
                crate::now(),
                format!("some kernels have no SASS text, blame or roofline; their offsets and lines are not affected: {cause}"),
            );
        }
    }
}

/// All `jobs` are of one cubin.
fn list(
    jobs: &[(SassJob, Ticket)],
    catalog: &SharedCatalog,
    store: &CodeStore,
) -> Result<(), Box<dyn std::error::Error>> {
    let (hash, mut names) = {
        let definitions = &catalog.lock().definitions;
        let Some(module) = definitions.modules.get(&jobs[0].0.module) else { return Ok(()) };
        (
            module.hash.clone(),
            jobs.iter().filter_map(|(job, _)| definitions.text(job.function)).map(str::to_owned).collect::<Vec<_>>(),
        )
    };
    let Some(code) = store.read(&hash)? else { return Ok(()) };
    names.retain(|name| code.listings.iter().all(|listing| listing.function != *name));
    if names.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    for listing in Nvdisasm::find(&jobs[0].0.package_roots)?.disassemble(&code.cubin, Some(&names))? {
        let instructions =
            listing.instructions.into_iter().map(|instruction| (instruction.pc, instruction.sass)).collect();
        store.add_listing(&hash, &Listing { function: listing.function, instructions, labels: listing.labels })?;
    }
    Ok(())
}
