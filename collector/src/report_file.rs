//! Keeps `report.json` fresh.

use std::fs::File;
use std::io::{BufWriter, ErrorKind, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use analyze::Options;
use analyze::query::{Effort, QueryError, Reporter};
use analyze::report::{Finding, Report};
use capture::{CaptureError, Feed, Span};
use crossbeam_channel::{RecvTimeoutError, Sender};

use crate::catalog::SharedCatalog;
use crate::thresholds_file::ThresholdsFile;

const REFRESH_INTERVAL: Duration = Duration::from_secs(2);
/// A large report is refreshed less often, so that this takes at most this much of a core.
const CORE_PERCENT: u32 = 2;
/// A report that needs a longer rest than this needs much memory too. So it is put off until the writer holds little,
/// which is the case every ten seconds.
const LONG_REST: Duration = Duration::from_secs(10);
const DELAY: Duration = Duration::from_millis(200);
const MOST_DELAYS: u32 = 110;
/// The hangs and the findings are looked for in this many of the file's last bytes.
const TAIL_BYTES: u64 = 16 << 20;

/// Rewrites a capture's `report.json` every few seconds.
pub struct FreshReport {
    stop: Sender<()>,
    thread: JoinHandle<ReportFile>,
}

pub struct ReportFile {
    pub reporter: Reporter,
    pub feed: Feed,
    pub path: PathBuf,
    pub options: Options,
    pub thresholds: Option<ThresholdsFile>,
    pub catalog: SharedCatalog,
    pub most_bytes: u64,
    /// The metrics take them from here.
    pub findings: Arc<Mutex<Vec<Finding>>>,
    pub hang_timeout_ns: Arc<AtomicU64>,
}

impl ReportFile {
    pub fn refresh(&mut self) -> Result<Report, QueryError> {
        match self.thresholds.as_mut().and_then(ThresholdsFile::reload) {
            Some(Ok(thresholds)) => self.options.thresholds = thresholds,
            Some(Err(problem)) => self.catalog.warn(format!("the thresholds were not changed: {problem}")),
            None => {}
        }
        self.hang_timeout_ns.store(self.options.thresholds.hang_timeout_ns(), Ordering::Relaxed);
        let report = self.reporter.report(Span::ALL, &self.options);
        self.reporter.rest();
        let report = report?;
        *self.findings.lock().unwrap_or_else(PoisonError::into_inner) = report.findings.clone();
        // Its lists are cut short if it would crowd the events out of the capture.
        let mut outcome = self.write(&report, self.most_bytes);
        for top in [1000, 200, 50, 20, 5] {
            if !matches!(&outcome, Err(CaptureError::Io { source, .. }) if source.kind() == ErrorKind::FileTooLarge) {
                break;
            }
            let mut short = report.clone();
            short.keep_top(top);
            short.source.notes.push(format!(
                "this file's lists are cut to {top} entries to fit --max-size; `pping report --json` gives all entries"
            ));
            outcome = self.write(&short, if top > 5 { self.most_bytes } else { u64::MAX });
        }
        Ok(outcome.map(|()| report)?)
    }

    /// Replaces only the file's hangs and findings, because a whole report can take seconds.
    fn renew_hangs(&mut self) -> Option<()> {
        let mut findings = self.findings.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let hangs = self.reporter.renew_hangs(&mut findings, &self.options).ok();
        self.reporter.rest();
        let (hangs, old) = (hangs?, File::open(&self.path).ok()?);
        let length = old.metadata().ok()?.len();
        let start = length.saturating_sub(TAIL_BYTES);
        let mut tail = vec![0; (length - start) as usize];
        old.read_exact_at(&mut tail, start).ok()?;
        let place = hangs_and_findings(&tail)?;
        let members = format!(
            r#","hangs":{},"findings":{}"#,
            serde_json::to_string(&hangs).ok()?,
            serde_json::to_string(&findings).ok()?
        );
        *self.findings.lock().unwrap_or_else(PoisonError::into_inner) = findings;
        self.feed.check_folder().ok()?;
        let replaced = capture::replace_file(&self.path, |out| {
            std::io::copy(&mut (&old).take(start), out)?;
            [&tail[..place.start], members.as_bytes(), &tail[place.end..]]
                .iter()
                .try_for_each(|part| out.write_all(part))
        });
        replaced.ok()
    }

    fn write(&self, report: &Report, most_bytes: u64) -> Result<(), CaptureError> {
        self.feed.check_folder()?;
        capture::replace_file(&self.path, |file| {
            let mut out = BufWriter::with_capacity(1 << 16, Bounded { file, room: most_bytes });
            serde_json::to_writer(&mut out, report)?;
            out.flush()
        })
    }
}

/// Where those two members are in the end of a report. Inside a string, their quotes would be escaped.
fn hangs_and_findings(json: &[u8]) -> Option<Range<usize>> {
    const KEYS: [&[u8]; 2] = [br#","hangs":"#, br#","findings":"#];
    let start = json.windows(KEYS[0].len()).rposition(|bytes| bytes == KEYS[0])?;
    let end = KEYS.into_iter().try_fold(start, |at, key| {
        let mut values = serde_json::Deserializer::from_slice(json[at..].strip_prefix(key)?).into_iter();
        let _: serde::de::IgnoredAny = values.next()?.ok()?;
        Some(at + key.len() + values.byte_offset())
    })?;
    Some(start..end)
}

/// Fails once `room` is used up. The JSON can be tens of megabytes, which the collector should not hold.
struct Bounded<'a> {
    file: &'a mut dyn Write,
    room: u64,
}

impl Write for Bounded<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.room = self.room.checked_sub(bytes.len() as u64).ok_or(ErrorKind::FileTooLarge)?;
        self.file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.file.flush()
    }
}

impl FreshReport {
    pub fn start(mut file: ReportFile) -> std::io::Result<Self> {
        let feed = file.feed.clone();
        let (stop, stopped) = crossbeam_channel::bounded(0);
        let thread = std::thread::Builder::new().name("report".into()).spawn(move || {
            loop {
                let (effort, mut hangs) = (Effort::begin(), feed.hang_outcomes());
                // The writer reports a full disk, and the last refresh reports anything else.
                let _ = file.refresh();
                let rest = REFRESH_INTERVAL.max(effort.rest(CORE_PERCENT));
                let delays = (0..MOST_DELAYS).take_while(|_| rest > LONG_REST && !feed.is_at_low_memory());
                let mut pauses = (0..rest.as_millis().div_ceil(DELAY.as_millis()) as u32).chain(delays);
                let rests = |_| {
                    // A hang's beginning and end cannot wait for the next report.
                    if std::mem::replace(&mut hangs, feed.hang_outcomes()) != hangs {
                        file.renew_hangs();
                    }
                    stopped.recv_timeout(DELAY) == Err(RecvTimeoutError::Timeout)
                };
                if !pauses.all(rests) {
                    return file;
                }
            }
        })?;
        Ok(Self { stop, thread })
    }

    pub fn stop(self) -> ReportFile {
        drop(self.stop);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_reports_own_hangs_and_findings_are_replaced() {
        let members = r#","hangs":[{"id":",\"hangs\":]"}],"findings":[]"#;
        let json = format!(r#"1,"hangs":"a fact"}}{members},"findings_explain":null}}"#);
        assert_eq!(&json[super::hangs_and_findings(json.as_bytes()).unwrap()], members);
        assert_eq!(super::hangs_and_findings(br#","hangs":[],"loss":{}}"#), None);
    }
}
