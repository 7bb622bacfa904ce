//! Processes that outlived the last collector of this capture. What they wrote since is lost unless they connect again.

use std::time::{Duration, Instant};

use capture::{Counter, ProcessId};

use crate::catalog::SharedCatalog;
use crate::services::Services;

/// The library looks for a collector three times a second.
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Awaited {
    processes: Vec<ProcessId>,
    since: Instant,
}

/// For the next collector to find.
pub fn leave_running(process: ProcessId, catalog: &SharedCatalog) {
    catalog.lock().update_process(process, |process| process.outlived_collector = true);
}

impl Awaited {
    pub fn new(catalog: &SharedCatalog) -> Self {
        let known = &catalog.lock().definitions.processes;
        let processes = known.iter().filter(|(_, process)| process.outlived_collector).map(|(id, _)| *id).collect();
        Self { processes, since: Instant::now() }
    }

    pub fn came(&mut self, process: ProcessId, catalog: &SharedCatalog) {
        self.processes.retain(|&other| other != process);
        catalog.lock().update_process(process, |process| process.outlived_collector = false);
    }

    pub fn is_overdue(&self) -> bool {
        !self.processes.is_empty() && self.since.elapsed() > TIMEOUT
    }

    pub fn give_up(&mut self, services: &mut Services) {
        for id in self.processes.drain(..) {
            let (mut catalog, mut pid) = (services.catalog.lock(), 0);
            catalog.update_process(id, |process| (pid, process.outlived_collector) = (process.pid, false));
            let text = format!(
                "process {pid} was running when a collector was stopped and did not connect to the next collector, so all of its activity since then is missing"
            );
            catalog.note(id, crate::now(), text);
            services.batcher.count(id, Counter::UNCOUNTED_LOSSES, 1);
        }
    }
}
