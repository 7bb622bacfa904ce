//! Engines that make no progress. `docs/reference/stalls.md` has the rules.
//!
//! A collector tells a [`Watch`] what its processes do, and [`Incidents`] turns that into the evidence that a capture
//! keeps. A report works out from the evidence which process holds up the others.

mod evidence;
mod incidents;
mod requests;
mod verdict;
mod watch;
mod words;

use capture::{Definitions, HangMember, Part, Phase, Scope, Span, Tokens};
use sorting::SortRows;

pub use self::evidence::{Inspect, UnfinishedLaunch};
pub use self::incidents::Incidents;
pub use self::verdict::describe;
pub use self::watch::{GpuWait, Vitals, Watch};
pub use self::words::finding;
use crate::query::Source;
use crate::report::{Finding, Hang, HangState};
use crate::{Filter, Options, SelectionError};

/// The finding's name, and that of its thresholds.
pub const STUCK_STEP: &str = "stuck_step";
/// Of the hangs that are over, only the latest few are findings.
const PAST_FINDINGS: usize = 3;
/// A hang that the engine never recovered from leads the findings for this long.
const DAY_NS: u64 = 86_400_000_000_000;

/// Returns the selected hangs that touch `window`, and puts their findings in place of any earlier ones.
pub(crate) fn find(
    findings: &mut Vec<Finding>,
    sources: &[Source],
    window: Span,
    options: &Options,
) -> Result<Vec<Hang>, SelectionError> {
    let (inputs, mut hangs): (Vec<_>, _) = (sources.iter().map(Source::definitions).collect(), Vec::new());
    if inputs.iter().all(|definitions| definitions.hangs.is_empty()) {
        return Ok(hangs);
    }
    for (source, filter) in sources.iter().zip(Filter::for_inputs(&inputs, &options.selection)?) {
        let (definitions, is_live) = (source.definitions(), source.is_live());
        for hang in definitions.hangs.values() {
            let now = (is_live && is_watched(hang, definitions)).then(|| source.now());
            let span = Span { from: hang.since, to: hang.until.max(now.unwrap_or(0)) };
            if span.overlaps(window) && hang.members.iter().any(|member| is_selected(member, &filter)) {
                hangs.push(describe(hang, now, &options.rules));
            }
        }
    }
    hangs.sort_rows_by_key(|hang| (hang.state != HangState::Ongoing, std::cmp::Reverse(hang.to_ns)));
    let ongoing = hangs.iter().filter(|hang| hang.state == HangState::Ongoing).count();
    let end = Span::around(sources.iter().filter_map(Source::span)).map_or(0, |span| span.to.min(window.to));
    let (first, last): (Vec<_>, Vec<_>) =
        hangs.iter().take(ongoing + PAST_FINDINGS).partition(|hang| match hang.state {
            HangState::Ongoing => true,
            HangState::Recovered => false,
            HangState::ProcessEnded | HangState::RecordingEnded => end.saturating_sub(hang.to_ns) < DAY_NS,
        });
    findings.retain(|finding| finding.id != STUCK_STEP);
    findings.splice(..0, first.into_iter().map(finding));
    findings.extend(last.into_iter().map(finding));
    Ok(hangs)
}

/// Whether the capture's latest collector is still waiting for it to end.
fn is_watched(hang: &capture::Hang, definitions: &Definitions) -> bool {
    let latest = definitions.sessions.last_key_value();
    hang.outcome.is_none() && latest.is_some_and(|(&number, session)| number == hang.session && session.ended.is_none())
}

fn is_selected(member: &HangMember, filter: &Filter) -> bool {
    let step = member.step.as_ref();
    let scope = Scope {
        phase: step.and_then(|step| step.phase).map_or(Phase::BETWEEN, Phase),
        tokens: Tokens::of(step.and_then(|step| step.tokens).unwrap_or(0)),
        part: step.map_or(Part::NONE, |step| Part(step.part)),
        ..Scope::default()
    };
    filter.keeps_step(member.process, scope)
}
