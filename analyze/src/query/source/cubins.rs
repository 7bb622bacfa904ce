//! The cubins that a reader has open.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use capture::{Capture, CaptureError, ModuleId, Summary};
use foldhash::{HashMap, HashSet};
use sorting::SortRows;

use crate::ModuleCode;

/// Cubins without samples are read for what their code says by itself, if they are among those that ran longest.
const MAX_UNSAMPLED_CUBINS: usize = 64;

/// By a cubin's id and the length of its file, which grows when its SASS is listed.
type Parsed = HashMap<(ModuleId, u64), Weak<ModuleCode>>;

#[derive(Clone, Default)]
pub struct Cubins {
    pub open: HashMap<ModuleId, Arc<ModuleCode>>,
    /// What this reader and its clones have open, so that each cubin is in memory once.
    parsed: Arc<Mutex<Parsed>>,
}

impl Cubins {
    /// Opens those that matter in `summaries`, and closes the others.
    pub fn open_for(&mut self, summaries: &[&Summary], capture: &mut Capture) -> Result<(), CaptureError> {
        let mut open = HashMap::default();
        for module in modules_that_matter(summaries) {
            open.extend(self.get(module, capture)?.map(|code| (module, code)));
        }
        self.open = open;
        self.parsed.lock().unwrap_or_else(PoisonError::into_inner).retain(|_, code| code.strong_count() > 0);
        Ok(())
    }

    /// `None` if the capture lacks it.
    pub fn get(&self, id: ModuleId, capture: &mut Capture) -> Result<Option<Arc<ModuleCode>>, CaptureError> {
        let Some(module) = capture.definitions.modules.get(&id) else { return Ok(None) };
        let version = (id, capture.code.stored_bytes(&module.hash));
        let mut parsed = self.parsed.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(code) = parsed.get(&version).and_then(Weak::upgrade) {
            return Ok(Some(code));
        }
        let code = capture.code.read(&module.hash).or_else(|error| capture.tolerate(error).map(|()| None))?;
        Ok(code.map(|code| Arc::new(code.into())).inspect(|code| _ = parsed.insert(version, Arc::downgrade(code))))
    }
}

fn modules_that_matter(summaries: &[&Summary]) -> HashSet<ModuleId> {
    let (mut by_time, kernels) = (HashMap::default(), summaries.iter().flat_map(|summary| summary.kernels.iter()));
    capture::add_up(&mut by_time, kernels.map(|(key, tally)| (key.module, tally.own.total)));
    let mut by_time: Vec<_> = by_time.into_iter().collect();
    by_time.sort_rows_by_key(|&(module, time)| (std::cmp::Reverse(time), module));
    let longest = by_time.into_iter().take(MAX_UNSAMPLED_CUBINS).map(|(module, _)| module);
    summaries.iter().flat_map(|summary| summary.samples.groups()).map(|(key, _)| key.module).chain(longest).collect()
}
