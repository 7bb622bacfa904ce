//! Metrics for the systems that watch many hosts: Prometheus and OpenTelemetry. `docs/reference/metrics.md` lists them.
//!
//! One thread follows the capture's totals and keeps a snapshot. A scrape and a push only render the
//! latest snapshot, so neither waits for the other, for the disk, or for the collector.
//!
//! Limits: figures are a few seconds old, and a GPU has under 2,000 series. OTLP is only protobuf over HTTP.

#![forbid(unsafe_code)]

mod amounts;
mod counters;
mod families;
mod gauges;
mod launches;
mod leaders;
mod model;
mod otlp;
mod places;
mod replicas;
mod scrape;
mod updater;

use std::io::Write;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::model::Snapshot;
use crate::otlp::Exporter;
pub use crate::scrape::Format;
pub use crate::updater::OwnCollector;
use crate::updater::Updater;

const UPDATE_INTERVAL: Duration = Duration::from_secs(2);
/// A large capture is read less often, so that the counters take at most this much of a core.
const CORE_PERCENT: u32 = 2;
/// Half of Prometheus' usual timeout.
const FIRST_UPDATE_WAIT: Duration = Duration::from_secs(5);
/// For the last update, and again for the last push.
const LAST_WAIT: Duration = Duration::from_secs(2);

/// Whether the `OTEL_*` variables ask for metrics, so that [`Metrics`] is needed even if nothing listens.
pub fn otlp_is_wanted() -> bool {
    otlp::is_wanted()
}

/// Its threads end with [`Metrics::finish`], or when its last clone is dropped.
#[derive(Clone)]
pub struct Metrics {
    shared: Arc<Shared>,
    /// Dropping these stops the threads.
    running: Arc<Mutex<Vec<Sender<()>>>>,
}

struct Shared {
    updater: Mutex<Updater>,
    latest: Mutex<Option<Arc<Snapshot>>>,
    published: Condvar,
    /// Whether the first update is wanted now, and the signal of that.
    is_wanted: (Mutex<bool>, Condvar),
    hangs: Arc<Mutex<Vec<analyze::report::Hang>>>,
    exporter: Option<Exporter>,
}

impl Metrics {
    /// Returns at once. Pushes over OTLP if [`otlp_is_wanted`]; a bad `OTEL_*` variable costs one line, not an error.
    ///
    /// The selection in `options` applies only to findings: counters carry GPU, rank and phase as labels.
    pub fn start(
        reporter: analyze::query::Reporter,
        options: analyze::Options,
        collector: Option<OwnCollector>,
    ) -> std::io::Result<Self> {
        let exporter = otlp_is_wanted().then(Exporter::from_variables).and_then(|exporter| {
            exporter.inspect_err(|problem| say(&format!("no metrics are sent over OTLP: {problem}"))).ok()
        });
        let is_wanted = (Mutex::new(collector.is_some()), Condvar::new());
        let updater = Updater::new(reporter, options, collector);
        let (hangs, updater) = (updater.hangs.clone(), Mutex::new(updater));
        let shared = Arc::new(Shared {
            updater,
            latest: Mutex::default(),
            published: Condvar::new(),
            is_wanted,
            hangs,
            exporter,
        });
        let metrics = Self { shared, running: Arc::default() };
        metrics.spawn("metrics", Shared::keep_updating)?;
        metrics.spawn("otlp", Shared::keep_pushing)?;
        Ok(metrics)
    }

    /// The latest figures as text. Only a call before the first update waits, for at most five seconds.
    pub fn render(&self, format: Format) -> String {
        scrape::render(self.shared.snapshot(FIRST_UPDATE_WAIT), format)
    }

    /// A last update and push, within four seconds. Call it once the capture is complete.
    pub fn finish(&self) {
        lock(&self.running).clear();
        self.briefly(|shared| _ = shared.update());
        self.briefly(|shared| {
            shared.exporter.iter().for_each(|exporter| _ = exporter.push(&shared.snapshot(Duration::ZERO)));
        });
        self.shared.exporter.iter().for_each(Exporter::report_unanswered);
    }

    fn spawn(&self, name: &str, work: fn(&Shared, &Receiver<()>)) -> std::io::Result<()> {
        let (shared, (stop, stopped)) = (self.shared.clone(), mpsc::channel());
        lock(&self.running).push(stop);
        std::thread::Builder::new().name(name.into()).spawn(move || work(&shared, &stopped)).map(drop)
    }

    /// Work that takes too long is left behind.
    fn briefly(&self, work: fn(&Shared)) {
        let (shared, (done, wait)) = (self.shared.clone(), mpsc::channel::<()>());
        let _ = std::thread::Builder::new().name("metrics".into()).spawn(move || {
            work(&shared);
            drop(done);
        });
        let _ = wait.recv_timeout(LAST_WAIT);
    }
}

impl Shared {
    fn snapshot(&self, timeout: Duration) -> Arc<Snapshot> {
        *lock(&self.is_wanted.0) = true;
        self.is_wanted.1.notify_all();
        let waited = self.published.wait_timeout_while(lock(&self.latest), timeout, |latest| latest.is_none());
        let latest = waited.unwrap_or_else(PoisonError::into_inner).0.clone();
        // Under load the other figures can be a minute old, which is too late for an alert.
        let mut snapshot = Arc::unwrap_or_clone(latest.unwrap_or_default());
        gauges::of_hangs(&lock(&self.hangs), &mut snapshot);
        Arc::new(snapshot)
    }

    /// Returns how long to rest.
    fn update(&self) -> Duration {
        let mut updater = lock(&self.updater);
        let rest = updater.update(CORE_PERCENT);
        let snapshot = updater.snapshot(self.exporter.as_ref().map(Exporter::failures));
        *lock(&self.latest) = Some(Arc::new(snapshot));
        self.published.notify_all();
        rest
    }

    fn keep_updating(&self, stopped: &Receiver<()>) {
        // Beside stored inputs, the dashboard's first view gets the cores first.
        let (is_wanted, signal) = &self.is_wanted;
        drop(signal.wait_timeout_while(lock(is_wanted), UPDATE_INTERVAL, |is_wanted| !*is_wanted));
        while rests(stopped, UPDATE_INTERVAL.max(self.update())) {}
    }

    /// Nothing is queued: the counters are cumulative, so a push that arrives makes up for all that did not.
    fn keep_pushing(&self, stopped: &Receiver<()>) {
        let Some(exporter) = &self.exporter else { return };
        let mut pause = exporter.interval();
        while rests(stopped, pause) {
            pause = exporter.push(&self.snapshot(FIRST_UPDATE_WAIT));
        }
    }
}

/// False once the thread is to stop.
fn rests(stopped: &Receiver<()>, time: Duration) -> bool {
    stopped.recv_timeout(time) == Err(RecvTimeoutError::Timeout)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A closed standard error must not stop the collector.
fn say(text: &str) {
    let _ = std::io::stderr().write_all(format!("pping: {}\n", names::printable(text)).as_bytes());
}
