//! The collector's life: opening the capture, polling the engines, and completing it.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use analyze::query::Reporter;
use analyze::report::{Finding, Hang, Report};
use capture::{CaptureError, Counter, Definition, Feed, ProcessId, Retention, Session};
use rustix::event::{PollFd, PollFlags, Timespec};
use wire::{GraphOrder, HandshakeError, Listener};

use crate::archive::Archive;
use crate::awaited::{self, Awaited};
use crate::batcher::Batcher;
use crate::catalog::SharedCatalog;
use crate::clock::CaptureClock;
use crate::config::Config;
use crate::control::{Answer, Client, Control, Order};
use crate::engine::Engine;
use crate::enrich::Enricher;
use crate::gate::Gate;
use crate::monitor::Monitor;
use crate::now;
use crate::report_file::{FreshReport, ReportFile};
use crate::restart::Restart;
use crate::services::Services;
use crate::watchdog::Watchdog;

/// At a million records a second a ring holds a third of a second, so these leave a wide margin.
const BUSY_PAUSE: Duration = Duration::from_millis(2);
const IDLE_PAUSE: Duration = Duration::from_millis(20);
/// After a range is closed, the time for its last samples to come, and then for its last step to be measured.
const SETTLING: [Duration; 2] = [Duration::from_millis(1000), Duration::from_millis(1600)];
/// How long summaries may still be merged once the capture is being completed.
const MERGE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum CollectorError {
    #[error(transparent)]
    Capture(#[from] CaptureError),
    #[error(transparent)]
    Query(#[from] analyze::query::QueryError),
    #[error("cannot listen at {path}: {source}. Choose another path with --socket")]
    Socket { path: PathBuf, source: std::io::Error },
    #[error("cannot start a thread: {0}")]
    Thread(#[from] std::io::Error),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Status {
    /// Processes that are connected now.
    pub engines: usize,
    /// Records received since the start.
    pub records: u64,
}

pub struct Collector {
    listener: Listener,
    control: Control,
    /// Clients that have closed a range: when, and how much of `SETTLING` has passed.
    settling: Vec<(Client, Answer, Instant, usize)>,
    output: PathBuf,
    /// Accepted, but their greeting has not arrived.
    arriving: Vec<OwnedFd>,
    /// Kept open, because a library that is hung up on tries again.
    refused: Vec<OwnedFd>,
    engines: Vec<Engine>,
    awaited: Awaited,
    services: Services,
    feed: Feed,
    /// Its clones share the cubins that they have open.
    reporter: Reporter,
    fresh_report: FreshReport,
    findings: Arc<Mutex<Vec<Finding>>>,
    session: u32,
    clock: CaptureClock,
    records: u64,
    was_busy: bool,
}

impl Collector {
    pub fn start(config: Config) -> Result<Self, CollectorError> {
        let mut folders = std::fs::DirBuilder::new();
        let prepared =
            config.socket.parent().map_or(Ok(()), |folder| folders.recursive(true).mode(0o700).create(folder));
        let (listener, control) = prepared
            .and_then(|()| Ok((Listener::bind(&config.socket)?, Control::bind(&config.socket)?)))
            .map_err(|source| CollectorError::Socket { path: config.socket.clone(), source })?;
        let (mut writer, mut definitions, set_aside) = crate::opening::open_capture(&config)?;
        let last_end = definitions.sessions.values().last().and_then(|last| last.ended);
        let clock = CaptureClock::start(writer.stored_until().min(last_end.unwrap_or(u64::MAX)));
        let (retention, feed) = (writer.retention(), writer.feed().clone());
        let restart = match definitions.sessions.values().last().filter(|last| last.ended.is_none()) {
            Some(_) => Restart::after_kill(&feed, config.ranges.is_limited())?,
            None => Restart::default(),
        };
        let session = definitions.sessions.keys().last().map_or(1, |last| last.saturating_add(1));
        let started = Definition::Session(session, describe_session(&config));
        writer.append_definitions(std::slice::from_ref(&started))?;
        definitions.insert(started);
        let catalog = SharedCatalog::new(definitions);
        catalog.lock().add_missing_departures();
        clock.warn_if_ahead(&catalog);
        if let Some(note) = set_aside {
            catalog.warn(note);
        }
        let (reporter, findings) = (Reporter::of_feed(&feed), Arc::<Mutex<_>>::default());
        let watchdog = Watchdog::new(&config.report_options);
        let report_file = ReportFile {
            feed: feed.clone(),
            reporter: reporter.clone(),
            path: config.output.join(capture::REPORT_FILE),
            options: config.report_options.clone(),
            thresholds: config.thresholds_file,
            catalog: catalog.clone(),
            most_bytes: retention.report_bytes(),
            findings: findings.clone(),
            hang_timeout_ns: watchdog.timeout_ns.clone(),
        };
        Ok(Self {
            listener,
            control,
            settling: Vec::new(),
            output: std::path::absolute(&config.output).unwrap_or_else(|_| config.output.clone()),
            arriving: Vec::new(),
            refused: Vec::new(),
            engines: Vec::new(),
            awaited: Awaited::new(&catalog),
            services: Services {
                enricher: Enricher::start(&config.output, &feed, &catalog)?,
                catalog: catalog.clone(),
                monitor: Monitor::start(&catalog)?,
                batcher: Batcher::new(),
                watchdog,
                gate: Gate::new(config.ranges.clone(), catalog.clone()),
                archive: Archive::start(
                    writer,
                    catalog,
                    config.report_options.rules,
                    config.ranges.is_limited(),
                    restart,
                )?,
            },
            fresh_report: FreshReport::start(report_file)?,
            feed,
            reporter,
            findings,
            session,
            clock,
            records: 0,
            was_busy: false,
        })
    }

    /// The capture as this collector has it in memory.
    pub fn feed(&self) -> &Feed {
        &self.feed
    }

    /// A reader of that.
    pub fn reporter(&self) -> Reporter {
        self.reporter.clone()
    }

    /// Those of the latest `report.json`, from now on.
    pub fn findings(&self) -> Arc<Mutex<Vec<Finding>>> {
        self.findings.clone()
    }

    /// The hangs that are going on, from now on.
    pub fn hangs(&self) -> Arc<Mutex<Vec<Hang>>> {
        self.services.watchdog.ongoing.clone()
    }

    /// Waits a few milliseconds at most, then takes in what has arrived. To be called in a loop.
    pub fn poll(&mut self) -> Status {
        let pause = Timespec::try_from(if self.was_busy { BUSY_PAUSE } else { IDLE_PAUSE }).ok();
        // An interrupted wait is only a shorter one.
        let _ = rustix::event::poll(&mut [PollFd::new(&self.listener, PollFlags::IN)], pause.as_ref());
        let status = self.take_in();
        self.obey();
        if self.services.gate.take_edge() {
            let time = now();
            self.engines.iter().for_each(|engine| engine.mark_edge(time));
        }
        status
    }

    fn obey(&mut self) {
        for (order, client) in self.control.orders() {
            let Services { gate, catalog, .. } = &mut self.services;
            let outcome = match order {
                Order::Start => Some(gate.start_by_hand()),
                Order::Stop => Some(gate.stop_by_hand()),
                Order::Status => None,
                Order::TimeNodes | Order::TimeWholeGraphs => {
                    let order = if order == Order::TimeNodes { GraphOrder::Nodes } else { GraphOrder::Whole };
                    self.engines.iter().for_each(|engine| engine.give_graph_order(order));
                    self.engines.is_empty().then(|| Err("no process is connected, so nothing has changed".into()))
                }
            };
            let answer = Answer {
                range: outcome.clone().and_then(Result::ok).map(|part| part.0),
                refused: outcome.and_then(Result::err),
                capture: self.output.clone(),
                engines: self.engines.len(),
                keeps_all: !gate.is_limited(),
                ranges: catalog.lock().definitions.capture_ranges.clone(),
            };
            match (order, answer.range) {
                (Order::Stop, Some(_)) => self.settling.push((client, answer, Instant::now(), 0)),
                (Order::Start, Some(_)) => self.services.store_batch(Some((client, answer))),
                _ => client.answer(answer),
            }
        }
        for (client, answer, since, stage) in std::mem::take(&mut self.settling) {
            if since.elapsed() < SETTLING[stage] {
                self.settling.push((client, answer, since, stage));
            } else if stage + 1 < SETTLING.len() {
                self.services.store_batch(None);
                self.settling.push((client, answer, since, stage + 1));
            } else {
                self.services.store_batch(Some((client, answer)));
            }
        }
    }

    fn take_in(&mut self) -> Status {
        self.clock.keep(!self.engines.is_empty(), &self.services.catalog);
        self.admit();
        if self.awaited.is_overdue() {
            self.awaited.give_up(&mut self.services);
        }
        self.services.batcher.batch.readings.extend(self.services.monitor.readings());
        let (before, mut connected) = (self.records, self.engines.len());
        let connected_before = connected;
        self.engines.retain_mut(|engine| {
            // Asked first, so that the pass below has seen its last record.
            let has_left = engine.has_left();
            self.records += engine.drain(&mut self.services);
            if has_left {
                engine.leave(&mut self.services);
                connected -= 1;
                self.services.gate.process_left(engine.process, connected == 0);
            }
            !has_left
        });
        let Services { watchdog, batcher, catalog, .. } = &mut self.services;
        let is_due = watchdog.is_due() || self.engines.len() < connected_before;
        if (is_due && watchdog.look(&self.engines, &batcher.batch, catalog)) || batcher.is_due() {
            self.services.store_batch(None);
        }
        self.was_busy = self.records - before > 1000;
        Status { engines: self.engines.len() + self.arriving.len(), records: self.records }
    }

    fn admit(&mut self) {
        self.arriving.extend(std::iter::from_fn(|| self.listener.accept()));
        for socket in std::mem::take(&mut self.arriving) {
            match wire::receive_memory(socket.as_fd()) {
                Ok(Some((memory, view))) => {
                    let Some(engine) = Engine::admit(socket, memory, view, &mut self.services) else { continue };
                    self.awaited.came(engine.process, &self.services.catalog);
                    self.services.gate.process_came(engine.process);
                    match self.engines.iter_mut().find(|known| known.process == engine.process) {
                        Some(known) => known.reconnect(engine),
                        None => self.engines.push(engine),
                    }
                }
                Ok(None) => self.arriving.push(socket),
                Err(HandshakeError::HungUp) => {}
                Err(error) => {
                    self.services.catalog.warn(format!("a process is not profiled: {error}"));
                    self.services.batcher.count(ProcessId::NONE, Counter::UNCOUNTED_LOSSES, 1);
                    self.refused.push(socket);
                }
            }
        }
        self.refused.retain(|socket| !wire::has_hung_up(socket.as_fd()));
    }

    /// Puts a note in the report, and prints it.
    pub fn warn(&self, text: String) {
        self.services.catalog.warn(text);
    }

    /// Removes a new capture that nothing came of, so that its directory can be used again.
    pub fn discard(self) -> Result<(), CollectorError> {
        self.fresh_report.stop();
        Ok(self.services.archive.finish().writer.discard()?)
    }

    /// Completes the capture, and returns the report that it has written. `progress` is told how many cubins and
    /// stacks are still being worked on; it returns false to leave them.
    pub fn finish(mut self, progress: impl FnMut(usize) -> bool) -> Result<Report, CollectorError> {
        self.take_in();
        self.awaited.give_up(&mut self.services);
        for engine in &mut self.engines {
            if engine.may_have_left() {
                engine.drain(&mut self.services);
                engine.leave(&mut self.services);
            } else {
                engine.detach(&mut self.services);
                awaited::leave_running(engine.process, &self.services.catalog);
            }
        }
        self.services.watchdog.finish(&self.services.catalog);
        drop((self.listener, self.control, self.engines));
        let Services { archive, enricher, monitor, mut batcher, gate, .. } = self.services;
        batcher.batch.readings.extend(monitor.finish());
        archive.store(&mut batcher, None);
        gate.finish();
        enricher.finish(progress);

        let mut archivist = archive.finish();
        archivist.writer.hurry(Instant::now() + MERGE_TIMEOUT);
        archivist.store_held_back();
        self.settling.into_iter().for_each(|(client, answer, ..)| client.answer(answer));
        let completed = archivist.complete(self.session);
        // Only now, because a large report takes seconds and the capture must not wait for it.
        let mut report_file = self.fresh_report.stop();
        completed?;
        Ok(report_file.refresh()?)
    }
}

fn describe_session(config: &Config) -> Session {
    let Retention { raw, summaries, max_bytes } = config.retention;
    let settings = [
        ("retain_seconds", raw.as_secs()),
        ("retain_summary_seconds", summaries.as_secs()),
        ("max_size_bytes", max_bytes),
    ];
    let only_ranges = config.ranges.is_limited().then_some((Session::ONLY_CAPTURE_RANGES, 1));
    Session {
        started: now(),
        version: env!("CARGO_PKG_VERSION").into(),
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        command: capture::secrets::clean_command(&config.command),
        settings: BTreeMap::from_iter(
            settings.into_iter().chain(only_ranges).map(|(name, value)| (name.to_owned(), value.to_string())),
        ),
        simulated: config.simulated,
        ..Session::default()
    }
}
