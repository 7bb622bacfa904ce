//! What is served, and what can be selected.

use std::collections::BTreeSet;

use analyze::Devices;
use analyze::query::Source;
use analyze::report::Interval;
use capture::{Definitions, Session};
use serde_json::{Value, json};

use crate::parameters::Subject;
use crate::{Api, ApiError, lock};

const MAX_RANGES: usize = 1000;
const MAX_COLLECTORS: usize = 100;

#[derive(clap::Args)]
pub struct Request {}

pub fn answer(api: &Api, _: Request) -> Result<Vec<u8>, ApiError> {
    let reporter = &mut lock(&api.analysis).reporter;
    Subject::default().pick(reporter)?;
    let definitions: Vec<_> = reporter.sources().iter().map(Source::definitions).collect();
    let processes = || definitions.iter().flat_map(|own| own.processes.values());
    let inputs =
        reporter.sources().iter().enumerate().map(|(index, source)| input(index, api.names.get(index), source));
    let devices = Devices::of(&definitions).rows.into_iter().map(|row| json!({"index": row.index, "name": row.name}));
    api.origin.answer(json!({
        "version": env!("CARGO_PKG_VERSION"),
        "live": reporter.is_live(),
        "inputs": inputs.collect::<Value>(),
        "devices": devices.collect::<Value>(),
        "ranks": processes().filter_map(|process| process.rank).collect::<BTreeSet<_>>(),
        "usual_sides": usual_sides(reporter.sources()),
        "has_steps": processes().any(|process| process.stepped),
        "ranges": ranges(&definitions),
    }))
}

/// The inputs that a comparison begins with: the first two, or all the traces of the first two folders.
pub fn usual_sides(sources: &[Source]) -> Option<[Vec<usize>; 2]> {
    let are_traces = sources.iter().all(|source| source.definitions().imported_from().is_some());
    let folder = |index: usize| sources[index].path().parent();
    let beside = |first| (0..sources.len()).filter(|&index| folder(index) == folder(first)).collect();
    match (1..sources.len()).find(|&index| are_traces && folder(index) != folder(0)) {
        Some(other) => Some([0, other].map(beside)),
        None => (sources.len() > 1).then(|| [vec![0], vec![1]]),
    }
}

fn input(index: usize, name: Option<&String>, source: &Source) -> Value {
    let recent = source.raw_span();
    let older = source.spikes().into_iter().filter(|&spike| recent.is_none_or(|recent| spike.from < recent.from));
    json!({
        "index": index,
        "name": name,
        "kind": analyze::source_kind(&[source.definitions()]),
        "live": source.is_live(),
        "recording": recording(source),
        "collectors": collectors(source),
        "span": source.span().map(Interval::from),
        "events": older.chain(recent).map(Interval::from).collect::<Vec<_>>(),
    })
}

/// The same for as long as the input is the same recording, whichever server shows it.
fn recording(source: &Source) -> String {
    let definitions = source.definitions();
    let first = definitions.sessions.values().next().filter(|_| definitions.imported_from().is_none());
    let began = first.map(|session| session.started).or(source.span().map(|span| span.from));
    began.unwrap_or(0).to_string()
}

/// The latest runs of a collector on a capture, oldest first. One that was killed, or still runs, has no end.
fn collectors(source: &Source) -> Vec<Value> {
    let definitions = source.definitions();
    let sessions = definitions.sessions.values().skip(definitions.sessions.len().saturating_sub(MAX_COLLECTORS));
    let run =
        |session: &Session| json!({"from_ns": session.started, "to_ns": session.ended, "failure": session.failure});
    sessions.filter(|_| definitions.imported_from().is_none()).map(run).collect()
}

/// The numbers of capture ranges, then the names of annotated ones.
fn ranges(inputs: &[&Definitions]) -> Vec<String> {
    let numbers: BTreeSet<_> = inputs.iter().flat_map(|own| own.capture_ranges.keys()).collect();
    let names: BTreeSet<_> =
        inputs.iter().flat_map(|own| own.ranges.values().filter_map(|path| own.text(path.name))).collect();
    numbers.into_iter().map(u32::to_string).chain(names.into_iter().map(str::to_owned)).take(MAX_RANGES).collect()
}
