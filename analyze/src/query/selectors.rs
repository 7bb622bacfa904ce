//! The selectors that the commands and the HTTP API share.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::Selection;
use capture::{Phase, Span, Step};

use super::clock::{ClockTime, DAY_NS, occurrence, parse_clock_time, parse_duration, precise_local_time};
use super::{QueryError, Reporter, step_times};

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Selectors")]
pub struct Selectors {
    /// Select only the most recent period of this length (for a finished capture, up to its end): 60s, 5m, 2h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, conflicts_with_all = ["from", "to"])]
    last: Option<Duration>,
    /// Start at this time: 03:12, "2026-03-01 03:12:30" (local), 2026-03-01T03:12:30Z, seconds since 1970, an offset on
    /// the dashboard's timeline such as 1500ms, or "step 750"
    #[arg(long, value_name = "TIME", value_parser = parse_clock_time)]
    from: Option<ClockTime>,
    /// End at this time
    #[arg(long, value_name = "TIME", value_parser = parse_clock_time)]
    to: Option<ClockTime>,
    /// Select these GPUs, by their index in the report
    #[arg(long, value_name = "INDEX,…", value_delimiter = ',')]
    device: Vec<u32>,
    /// Select the processes of these ranks
    #[arg(long, value_name = "RANK,…", value_delimiter = ',')]
    rank: Vec<u32>,
    /// Select steps of these phases: prefill, decode, mixed or other. `between` selects work between steps, and
    /// `startup` work before the first step
    #[arg(long, value_name = "PHASE,…", value_delimiter = ',', value_parser = parse_phase)]
    phase: Vec<Phase>,
    /// Select steps with this many tokens: 4, 1-8, 512-
    #[arg(long, value_name = "COUNT,…", value_delimiter = ',', value_parser = parse_counts)]
    tokens: Vec<RangeInclusive<u32>>,
    /// Select a capture range by its number, or an NVTX range by NAME or DOMAIN:NAME; may be repeated
    #[arg(long, value_name = "RANGE")]
    range: Vec<String>,
    /// Include the work before the first step: loading, autotuning, warm-up
    #[arg(long)]
    include_startup: bool,
}

impl Selectors {
    pub fn selection(&self) -> Selection {
        let Self { device: devices, rank: ranks, phase: phases, tokens, range: ranges, include_startup, .. } =
            self.clone();
        Selection { devices, ranks, phases, tokens, ranges, include_startup }
    }

    pub fn window(&self, inputs: &Reporter) -> Result<Span, QueryError> {
        self.window_as_of(inputs, None, false)
    }

    /// The window as if the inputs ended at `until`. Work is selected by its launch, so a step that is named stands for
    /// its time on the host. In a window that `is_drawn`, it also stands for its time on the GPU.
    pub fn window_as_of(&self, inputs: &Reporter, until: Option<u64>, is_drawn: bool) -> Result<Span, QueryError> {
        let captured = inputs.span();
        let end = captured.filter(|_| !inputs.is_live()).map_or_else(|| inputs.now(), |span| span.to);
        let (end, until) = (until.map_or(end, |until| until.min(end)), until.unwrap_or(u64::MAX));
        if let Some(last) = self.last {
            return Ok(Span { from: end.saturating_sub(last.as_nanos().try_into().unwrap_or(u64::MAX)), to: until });
        }
        let captured = Span { from: captured.map_or(end, |span| span.from.min(end)), to: end };
        let extent: fn(&Step) -> Span = if is_drawn { step_times::on_host_and_gpu } else { step_times::on_host };
        let resolve = |time: ClockTime, near: Span| {
            let instant = match time {
                ClockTime::Instant(instant) => instant,
                ClockTime::OfDay(time, offset) => occurrence(time, offset, near),
                ClockTime::AfterOrigin(offset) => inputs.after_origin(offset),
                ClockTime::Step(name) => {
                    let steps = step_times::find(inputs, name, &self.rank)?;
                    return Ok(Span::around(steps.iter().map(extent)).unwrap_or(near));
                }
            };
            Ok::<_, QueryError>(Span { from: instant, to: instant })
        };
        let from = self.from.map(|time| resolve(time, captured)).transpose()?.map_or(0, |span| span.from);
        // A window may run over midnight.
        let after_from = if matches!(self.from, Some(ClockTime::OfDay(..))) {
            Span { from, to: from.saturating_add(DAY_NS - 1) }
        } else {
            captured
        };
        let to = self.to.map(|time| resolve(time, after_from)).transpose()?.map_or(u64::MAX, |span| span.to);
        if to < from {
            return Err(QueryError::Backwards { from: precise_local_time(from), to: precise_local_time(to) });
        }
        Ok(Span { from, to: to.min(until.max(from)) })
    }
}

fn parse_phase(text: &str) -> Result<Phase, &'static str> {
    let found = Phase::NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text.trim()));
    found.map(|&(phase, _)| phase).ok_or("use prefill, decode, mixed, other, between or startup")
}

/// A number, `LOW-HIGH` or `LOW-`, ends included.
pub fn parse_counts(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    let high = if high.trim().is_empty() { Some(u32::MAX) } else { high.trim().parse().ok() };
    let counts = low.trim().parse().ok().zip(high).filter(|&(low, high)| 0 < low && low <= high);
    counts
        .map(|(low, high)| low..=high)
        .ok_or("use numbers of 1 or more, separated by commas, such as 66, 10-20 or 100-")
}
