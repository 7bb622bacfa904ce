//! Why a GPU ran nothing at one point of the timeline.

use capture::ProcessId;

use crate::parameters::Subject;
use crate::{Api, ApiError, lock};

#[derive(clap::Args)]
pub struct Request {
    #[arg(long, value_parser = parse_lane)]
    lane: StreamLane,
    /// Nanoseconds after the origin.
    #[arg(long)]
    at: i64,
}

#[derive(Clone)]
struct StreamLane {
    input: usize,
    process: ProcessId,
    ordinal: u32,
}

fn parse_lane(id: &str) -> Result<StreamLane, &'static str> {
    let parse = || {
        let [input, process, "stream", ordinal, _] = id.split('/').collect::<Vec<_>>()[..] else { return None };
        let process = ProcessId(process.parse().ok()?);
        Some(StreamLane { input: input.parse().ok()?, process, ordinal: ordinal.parse().ok()? })
    };
    parse().ok_or("use the id of a stream's lane in /api/v1/timeline")
}

pub fn answer(api: &Api, Request { lane, at }: Request) -> Result<Vec<u8>, ApiError> {
    let reporter = &mut lock(&api.analysis).reporter;
    Subject::default().pick(reporter)?;
    let source = reporter.sources_mut().get_mut(lane.input);
    let source = source.ok_or_else(|| ApiError::BadRequest(format!("there is no input {}", lane.input)))?;
    let gap = source.gap_at(lane.process, lane.ordinal, api.origin.instant(at), &api.options.rules)?;
    api.origin.answer(serde_json::to_value(gap)?)
}
