//! The thread that reconnects to the collector, and reads the process's title and its threads' times from `/proc`.
//!
//! The worker cannot do this. It calls CUPTI, so it must share the program's table of descriptors.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use wire::Priority;

use crate::host::{self, lock};
use crate::sender::BulkLane;
use crate::session::Session;
use crate::thread_times::ThreadTimes;

/// Three of these make the second between two readings of the threads' times.
const INTERVAL: Duration = Duration::from_millis(334);
/// The rest of the exit's time is for CUPTI's last records.
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct FileWorker {
    phase: Mutex<Phase>,
    changed: Condvar,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Idle,
    Running,
    Finishing,
}

impl FileWorker {
    /// Called on the worker's thread.
    pub fn start(&self, session: &'static Session) {
        let (mut phase, worker) = (lock(&self.phase), host::thread_id());
        match host::spawn("pping-files", move || session.file_worker.run(session, worker)) {
            Ok(()) => *phase = Phase::Running,
            Err(error) => session
                .sender
                .warn(&format!("a collector that starts later is not found: a thread cannot be started: {error}")),
        }
    }

    /// Waits for one last round.
    pub fn finish(&self) {
        let mut phase = lock(&self.phase);
        if *phase == Phase::Running {
            *phase = Phase::Finishing;
            self.changed.notify_all();
            drop(self.changed.wait_timeout_while(phase, FINISH_TIMEOUT, |phase| *phase == Phase::Finishing));
        }
    }

    fn run(&self, session: &Session, worker: u32) {
        session.link.move_to_this_thread();
        let own_threads = || [host::thread_id(), worker, session.host_sampler.own_thread()];
        let mut times = session.settings.recorded.threads.then(|| ThreadTimes::start(own_threads()));
        let (mut lane, mut has_said_unlinked) = (BulkLane::new(Priority::Trace), false);
        let mut round = |is_last| {
            if let Err(cause) = session.link.maintain(&session.settings.sockets)
                && !std::mem::replace(&mut has_said_unlinked, true)
            {
                host::say(&cause);
                session.worker.wake();
            }
            session.title.publish(&session.sender);
            if let Some(times) = times.as_mut().filter(|times| is_last || times.is_due()) {
                times.publish(&session.sender, &mut lane, own_threads());
            }
        };
        round(false);
        while self.wait() == Phase::Running {
            round(false);
        }
        round(true);
        *lock(&self.phase) = Phase::Idle;
        self.changed.notify_all();
        // The end of this thread would close its socket before the worker has sent the last records.
        loop {
            std::thread::park();
        }
    }

    fn wait(&self) -> Phase {
        let waited = self.changed.wait_timeout_while(lock(&self.phase), INTERVAL, |phase| *phase == Phase::Running);
        *waited.unwrap_or_else(PoisonError::into_inner).0
    }
}
