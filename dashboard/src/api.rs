//! The routes, and what they share.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use analyze::Options;
use analyze::query::Reporter;
use analyze::report::Report;
use capture::Span;
use serde_json::Value;

use crate::cache::Cache;
use crate::origin::Origin;
use crate::parameters::{Parameters, Subject};
use crate::timeline::Timeline;
use crate::{ApiError, lock, routes};

/// A page's own, both sides of a diff, and one more.
const CACHED_REPORTS: usize = 4;
const CACHED_SERIES: usize = 4;
const ROUTES: &str = "inputs, report, overview, kernel, model, tree, timeline, gap, series, diff, requests and request";

pub struct Api {
    pub(crate) names: Vec<String>,
    pub(crate) options: Options,
    pub(crate) origin: Origin,
    pub(crate) analysis: Mutex<Analysis>,
    /// With a reader of its own, so that a slice never waits for a report.
    timeline: Arc<Timeline>,
    /// Likewise, since the first view needs a series and a report at once.
    pub(crate) series: Mutex<(Reporter, Cache<Value>)>,
}

pub(crate) struct Analysis {
    pub reporter: Reporter,
    caches: Caches,
}

pub(crate) struct Caches {
    reports: Cache<Report>,
    pub requests: Cache<routes::requests::Known>,
}

impl Api {
    /// `names` are what the inputs are called, in order. The selection in `options` is not used: requests bring theirs.
    pub fn new(reporter: Reporter, names: Vec<String>, options: Options) -> Self {
        Self::with_timeline_of(Span::ALL, reporter, names, options)
    }

    /// Its timeline reads only the batches that have events in `span`.
    pub(crate) fn with_timeline_of(span: Span, reporter: Reporter, names: Vec<String>, options: Options) -> Self {
        let origin = Origin::of(&reporter);
        let timeline = Arc::new(Timeline::new(reporter.clone(), options.rules.clone(), span));
        let caches = Caches { reports: Cache::new(CACHED_REPORTS), requests: Cache::new(1) };
        let series = Mutex::new((reporter.clone(), Cache::new(CACHED_SERIES)));
        Self { names, options, origin, analysis: Mutex::new(Analysis { reporter, caches }), timeline, series }
    }

    /// The JSON of `/api/v1/ROUTE?QUERY`. The query is encoded as in a URL.
    pub fn get(&self, route: &str, query: &str) -> Result<Vec<u8>, ApiError> {
        let parameters = Parameters::of(query)?;
        match route {
            "inputs" => routes::inputs::answer(self, parameters.parse()?),
            "report" => routes::report::answer(self, parameters.parse()?),
            "overview" => routes::overview::answer(self, parameters.parse()?),
            "kernel" => routes::kernel::answer(self, parameters.parse()?),
            "model" => routes::model::answer(self, parameters.parse()?),
            "tree" => routes::tree::answer(self, parameters.parse()?),
            "gap" => routes::gap::answer(self, parameters.parse()?),
            "series" => routes::series::answer(self, parameters.parse()?),
            "diff" => routes::diff::answer(self, &parameters),
            "requests" => routes::requests::list(self, parameters.parse()?),
            "request" => routes::requests::story(self, parameters.parse()?),
            "timeline" => self.timeline.answer(self.origin, parameters.parse()?),
            _ => Err(ApiError::NotFound(format!("there is no route {route:?}; there are {ROUTES}"))),
        }
    }

    pub(crate) fn report(&self, subject: &Subject, kernel: Option<String>) -> Result<Arc<Report>, ApiError> {
        self.report_with(subject, kernel, false)
    }

    pub(crate) fn report_with(
        &self,
        subject: &Subject,
        kernel: Option<String>,
        by_operator: bool,
    ) -> Result<Arc<Report>, ApiError> {
        let options = Options { selection: subject.selection(), kernel, by_operator, ..self.options.clone() };
        let make = |reporter: &mut Reporter| Ok(reporter.report(subject.window(reporter)?, &options)?);
        self.cached(|caches| &mut caches.reports, subject, (&options.kernel, by_operator), make)
    }

    /// The same with the host profile, and without the parts that need single events.
    pub(crate) fn host_report(&self, subject: &Subject) -> Result<Arc<Report>, ApiError> {
        let options = Options { selection: subject.selection(), host: true, ..self.options.clone() };
        let make = |reporter: &mut Reporter| Ok(reporter.report_of_summaries(subject.window(reporter)?, &options)?);
        self.cached(|caches| &mut caches.reports, subject, "of the host", make)
    }

    /// The same, made [for a comparison](Reporter::for_comparison).
    pub(crate) fn report_to_compare(&self, subject: &Subject) -> Result<Arc<Report>, ApiError> {
        let options = Options { selection: subject.selection(), ..self.options.clone() };
        let make = |reporter: &mut Reporter| {
            Ok(reporter.clone().for_comparison().report(subject.window(reporter)?, &options)?)
        };
        self.cached(|caches| &mut caches.reports, subject, "to compare", make)
    }

    /// What `make` gives for the inputs of `subject`. `variant` tells it from others of its kind about that subject.
    pub(crate) fn cached<V>(
        &self,
        cache: fn(&mut Caches) -> &mut Cache<V>,
        subject: &Subject,
        variant: impl Debug,
        make: impl FnOnce(&mut Reporter) -> Result<V, ApiError>,
    ) -> Result<Arc<V>, ApiError> {
        let Analysis { reporter, caches } = &mut *lock(&self.analysis);
        subject.pick(reporter)?;
        cache(caches).get_or_make(format!("{subject:?} {variant:?}"), reporter, make)
    }
}
