//! Reads captures for the analysis, and keeps `report.json` fresh.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use analyze::report::Report;
use analyze::{Input, ModuleCode, Options};
use capture::{Capture, CaptureError, Damage, ModuleId, REPORT_FILE, Selected, Span};
use crossbeam_channel::{RecvTimeoutError, Sender};
use foldhash::{HashMap, HashSet};

use crate::ThresholdsFile;
use crate::catalog::SharedCatalog;

const REFRESH_INTERVAL: Duration = Duration::from_secs(2);
/// A large report is refreshed less often, so that this takes at most a tenth of a core.
const REST_FACTOR: u32 = 9;

/// Cubins without samples are read for what their code says by itself, if they are among those that ran longest.
const MAX_UNSAMPLED_CUBINS: usize = 64;

/// Makes reports of some captures. A later report reads only what has been added since.
pub struct Reporter(Vec<Source>);

struct Source {
    capture: Capture,
    code: HashMap<ModuleId, Arc<ModuleCode>>,
    /// The length of each cubin's file when it was read: its SASS comes later.
    code_bytes: HashMap<ModuleId, u64>,
}

impl Reporter {
    pub fn open(paths: &[impl AsRef<Path>], on_damage: Damage) -> Result<Self, CaptureError> {
        let open = |path: &_| Capture::open(AsRef::as_ref(path), on_damage);
        let source = |capture| Source { capture, code: HashMap::default(), code_bytes: HashMap::default() };
        paths.iter().map(|path| open(path).map(source)).collect::<Result<_, _>>().map(Self)
    }

    /// The time that the captures keep anything for.
    pub fn span(&self) -> Option<Span> {
        Span::around(self.0.iter().filter_map(|source| source.capture.span()))
    }

    pub fn is_live(&self) -> bool {
        self.0.iter().any(|source| source.capture.is_live())
    }

    pub fn report(&mut self, window: Span, options: &Options) -> Result<Report, CaptureError> {
        // Asked first: a collector that ends in between has by then written its end.
        let select = |source: &mut Source| Ok((source.capture.is_live(), source.select(window)?));
        let selections = self.0.iter_mut().map(select).collect::<Result<Vec<_>, CaptureError>>()?;
        let inputs = self.0.iter().zip(selections).map(|(Source { capture, code, .. }, (is_live, selected))| Input {
            definitions: &capture.definitions,
            selected,
            code,
            is_live: is_live
                && capture.definitions.sessions.values().last().is_none_or(|session| session.ended.is_none()),
            raw_span: capture.raw_span(),
            span: capture.span(),
            skipped: &capture.skipped,
        });
        Ok(analyze::build_report(inputs.collect(), options))
    }
}

impl Source {
    fn select(&mut self, window: Span) -> Result<Selected, CaptureError> {
        let selected = self.capture.select(window)?;
        let mut by_time = HashMap::default();
        capture::add_up(
            &mut by_time,
            selected.summary.kernels.iter().map(|(key, tally)| (key.module, tally.durations.total)),
        );
        let mut by_time: Vec<_> = by_time.into_iter().collect();
        by_time.sort_unstable_by_key(|&(module, time)| (std::cmp::Reverse(time), module));
        let longest = by_time.into_iter().take(MAX_UNSAMPLED_CUBINS).map(|(module, _)| module);
        let wanted: HashSet<_> = selected.summary.samples.keys().map(|key| key.module).chain(longest).collect();
        self.code.retain(|module, _| wanted.contains(module));
        self.code_bytes.retain(|module, _| wanted.contains(module));
        for module in wanted {
            let Some(hash) = self.capture.definitions.modules.get(&module).map(|module| &module.hash) else { continue };
            let bytes = self.capture.code.stored_bytes(hash);
            if self.code_bytes.get(&module) != Some(&bytes) {
                match self.capture.code.read(hash) {
                    Ok(code) => self.code.extend(code.map(|code| (module, Arc::new(code.into())))),
                    Err(error) => self.capture.tolerate(error)?,
                }
                self.code_bytes.insert(module, bytes);
            }
        }
        Ok(selected)
    }
}

/// Rewrites a capture's `report.json` every few seconds.
pub struct FreshReport {
    stop: Sender<()>,
    thread: JoinHandle<ReportFile>,
}

pub struct ReportFile {
    reporter: Reporter,
    path: PathBuf,
    options: Options,
    thresholds: Option<ThresholdsFile>,
    catalog: SharedCatalog,
}

impl ReportFile {
    pub fn open(
        root: &Path,
        options: Options,
        thresholds: Option<ThresholdsFile>,
        catalog: SharedCatalog,
    ) -> Result<Self, CaptureError> {
        Ok(Self {
            reporter: Reporter::open(&[root], Damage::Refuse)?,
            path: root.join(REPORT_FILE),
            options,
            thresholds,
            catalog,
        })
    }

    pub fn refresh(&mut self) -> Result<Report, CaptureError> {
        match self.thresholds.as_mut().and_then(ThresholdsFile::reload) {
            Some(Ok(thresholds)) => self.options.thresholds = thresholds,
            Some(Err(problem)) => self.catalog.lock().warn(format!("the thresholds were left as they were: {problem}")),
            None => {}
        }
        let report = self.reporter.report(Span::ALL, &self.options)?;
        capture::replace_file(&self.path, |out| Ok(serde_json::to_writer(out, &report)?))?;
        Ok(report)
    }
}

impl FreshReport {
    pub fn start(mut file: ReportFile) -> std::io::Result<Self> {
        let (stop, stopped) = crossbeam_channel::bounded(0);
        let thread = std::thread::Builder::new().name("report".into()).spawn(move || {
            loop {
                let began = Instant::now();
                // The writer reports a full disk, and the last refresh reports anything else.
                let _ = file.refresh();
                if stopped.recv_timeout(REFRESH_INTERVAL.max(began.elapsed() * REST_FACTOR))
                    != Err(RecvTimeoutError::Timeout)
                {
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
