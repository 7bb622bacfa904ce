//! What is drawn over the lanes of a slice: where events are missing, and where the selected steps ran.

use std::collections::BTreeMap;

use analyze::Filter;
use analyze::query::Source;
use capture::{ProcessId, Span};
use serde::Serialize;

use super::index::{Entry, Place};
use super::missing::{self, Cause};
use super::slice::View;
use crate::origin::{Offsets, Origin};

#[derive(Default, Serialize)]
pub struct Overlay {
    missing: Vec<Missing>,
    /// When each process did the work that the selectors keep.
    selected: Vec<Intervals>,
    /// From the first to the last of that work, in all that is kept.
    selected_span: Option<Offsets>,
}

#[derive(Serialize)]
struct Missing {
    cause: Cause,
    #[serde(flatten)]
    intervals: Intervals,
}

#[derive(Serialize)]
struct Intervals {
    input: usize,
    /// `None` for all processes of the input.
    pid: Option<u32>,
    /// In order and apart.
    spans: Vec<Offsets>,
}

impl Overlay {
    /// `places`, `sources` and `filters` are those of the picked inputs.
    pub fn of(
        view: View,
        places: &[usize],
        sources: &[Source],
        filters: &[Filter],
        entries: &[(Place, Entry)],
        origin: Origin,
    ) -> Self {
        let (mut overlay, mut whole) = (Self::default(), None);
        for ((&input, source), filter) in places.iter().zip(sources).zip(filters) {
            let intervals = |process: ProcessId, spans: Vec<Span>| {
                let pid = source.definitions().processes.get(&process).map(|known| known.pid);
                let spans: Vec<_> = visible(spans, view).into_iter().map(|span| origin.offsets(span)).collect();
                (!spans.is_empty()).then_some(Intervals { input, pid, spans })
            };
            let own = entries.iter().filter(|((place, _), _)| *place == input);
            let own: Vec<_> = own.map(|(_, entry)| entry).collect();
            for ((process, cause), spans) in missing::of_input(source, &own) {
                overlay.missing.extend(intervals(process, spans).map(|intervals| Missing { cause, intervals }));
            }
            let mut selected = BTreeMap::<ProcessId, Vec<Span>>::new();
            let runs = own.iter().filter_map(|entry| entry.tile.as_ref()).flat_map(|tile| &tile.context.runs);
            for &(process, _, span) in runs.filter(|&&(process, scope, _)| filter.keeps_step(process, scope)) {
                whole = Span::around(whole.into_iter().chain([span]));
                selected.entry(process).or_default().extend(span.overlaps(view.window).then_some(span));
            }
            overlay.selected.extend(selected.into_iter().filter_map(|(process, spans)| intervals(process, spans)));
        }
        Self { selected_span: whole.map(|span| origin.offsets(span)), ..overlay }
    }
}

/// The spans that reach into the view. Those less than a bucket apart are joined, so that they are fewer than the pixels.
fn visible(mut spans: Vec<Span>, View { window, shift, .. }: View) -> Vec<Span> {
    spans.retain(|span| span.from < window.to && window.from < span.to);
    let mut spans = Span::merged(spans);
    spans.dedup_by(|next, kept| {
        let is_near = (next.from - kept.to) >> shift == 0;
        kept.to = if is_near { next.to } else { kept.to };
        is_near
    });
    // An open end does not fit in an offset.
    let ends = |Span { from, to }| Span {
        from: if from == 0 { window.from } else { from },
        to: if to == u64::MAX { window.to } else { to },
    };
    spans.into_iter().map(ends).collect()
}
