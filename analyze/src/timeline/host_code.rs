//! What a host thread was running at any moment, from its nested ranges and calls.

use std::cmp::Reverse;

use capture::RangeStyle;
use foldhash::HashMap;

use super::places::{PlaceId, Places};
use super::spans::{TimeRange, common};
use super::work::Host;
use crate::SearchHint;

/// What is open at one moment.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Running {
    /// The outermost call and operator, and the innermost of the others.
    call: Option<PlaceId>,
    operator: Option<PlaceId>,
    component: Option<PlaceId>,
    python: Option<PlaceId>,
    range: Option<PlaceId>,
}

impl Running {
    /// What to charge its time to.
    pub fn code(&self) -> Option<PlaceId> {
        self.call.or(self.component).or(self.caller())
    }

    pub fn is_in_call(&self) -> bool {
        self.call.is_some()
    }

    /// Where a call is made from.
    pub fn caller(&self) -> Option<PlaceId> {
        self.python.or(self.operator).or(self.range)
    }

    fn inside(self, outer: Self) -> Self {
        Self {
            call: outer.call.or(self.call),
            operator: outer.operator.or(self.operator),
            component: self.component.or(outer.component),
            python: self.python.or(outer.python),
            range: self.range.or(outer.range),
        }
    }
}

/// For each thread, the moments at which what it runs changes, beginning with zero.
pub struct Threads(HashMap<u32, Vec<(u64, Running)>>, SearchHint);

impl Threads {
    pub fn of(host: &Host, places: &mut Places) -> Self {
        let mut threads = HashMap::<u32, Vec<(TimeRange, Running)>>::default();
        let mut add = |thread, time: u64, duration, running| {
            if duration > 0 && running != Running::default() {
                threads.entry(thread).or_default().push((time..time.saturating_add(duration), running));
            }
        };
        for range in host.ranges.iter().filter(|range| range.end_thread == 0) {
            let mut own = Running::default();
            match range.style {
                RangeStyle::PYTHON => {
                    let function = places.python(range.name);
                    (own.component, own.python) = (function.component, function.own);
                }
                RangeStyle::OPERATOR => own.operator = Some(places.text(range.name, "operator")),
                _ => own.range = Some(places.text(range.name, "range")),
            }
            add(range.thread, range.time, range.duration, own);
        }
        for call in &host.calls {
            let own = Running { call: Some(places.text(call.name, "call")), ..Running::default() };
            add(call.thread, call.time, call.duration, own);
        }
        Self(threads.into_iter().map(|(thread, nested)| (thread, flatten(nested))).collect(), SearchHint::default())
    }

    /// The parts of `period`, with what ran in each.
    pub fn during(&self, thread: u32, period: TimeRange) -> impl Iterator<Item = (TimeRange, Running)> {
        const IDLE: &[(u64, Running)] =
            &[(0, Running { call: None, operator: None, component: None, python: None, range: None })];
        let changes = self.0.get(&thread).map_or(IDLE, Vec::as_slice);
        let changes = &changes[self.1.partition_point(changes, |change| change.0 <= period.start) - 1..];
        let ends = changes.iter().skip(1).map(|next| next.0).chain([u64::MAX]);
        let parts = changes.iter().zip(ends).map(move |(&(from, what), to)| (common(&(from..to), &period), what));
        parts.take_while(|(part, _)| !part.is_empty())
    }

    pub fn caller(&self, thread: u32, time: u64) -> Option<PlaceId> {
        self.during(thread, time..time.saturating_add(1)).next()?.1.caller()
    }
}

fn flatten(mut nested: Vec<(TimeRange, Running)>) -> Vec<(u64, Running)> {
    nested.sort_by_key(|(period, _)| (period.start, Reverse(period.end)));
    let mut changes = vec![(0, Running::default())];
    let mut change = |time: u64, running| match changes.last_mut() {
        Some(last) if last.0 >= time => last.1 = running,
        Some(last) if last.1 == running => {}
        _ => changes.push((time, running)),
    };
    let mut open = Vec::<(u64, Running)>::new();
    let innermost = |open: &[(u64, Running)]| open.last().map_or_else(Running::default, |top| top.1);
    for (period, own) in nested.into_iter().chain([(u64::MAX..u64::MAX, Running::default())]) {
        while let Some((end, _)) = open.pop_if(|top| top.0 <= period.start) {
            change(end, innermost(&open));
        }
        open.push((period.end, own.inside(innermost(&open))));
        change(period.start, innermost(&open));
    }
    changes
}
