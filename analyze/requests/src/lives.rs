//! Each request's events and turns, gathered by its id.

use std::num::NonZeroU64;

use capture::{Milestone, RequestEvent, Span};
use foldhash::HashMap;
use sorting::SortRows;

use crate::EngineEvents;
use crate::ticks::Ticks;
use crate::turns::{Owner, Turn, place};

/// A turn, and a request's position among those that it served.
#[derive(Clone, Copy)]
pub(crate) struct Seat {
    pub turn: u32,
    pub at: u32,
}

#[derive(Default)]
pub(crate) struct Life<'a> {
    pub id: &'a str,
    /// Its scheduler, or without any event the first rank that served it.
    pub owner: Owner,
    /// In order of time, both.
    pub events: Vec<&'a RequestEvent>,
    pub seats: Vec<Seat>,
}

impl Life<'_> {
    pub fn times(&self, milestone: Milestone) -> impl Iterator<Item = u64> {
        self.events.iter().filter(move |event| event.milestone == milestone).map(|event| event.time)
    }

    pub fn first(&self, milestone: Milestone) -> Option<u64> {
        self.times(milestone).next()
    }

    pub fn end(&self) -> Option<u64> {
        self.first(Milestone::FINISHED).or(self.first(Milestone::ABORTED))
    }

    /// When it reached the scheduler, after its time in the front end.
    pub fn queued(&self) -> Option<u64> {
        let arrival = self.events.iter().find(|event| event.milestone == Milestone::ARRIVED)?;
        Some(arrival.time.saturating_add(arrival.front_end))
    }

    /// When each transfer of its KV cache began, and when it ended if that is known. Whatever happens next ends it.
    pub fn transfers(&self) -> impl Iterator<Item = (u64, Option<u64>)> {
        let began = self.events.iter().enumerate().filter(|(_, event)| event.milestone == Milestone::KV_TRANSFER_BEGAN);
        began.map(|(at, event)| (event.time, self.events.get(at + 1).map(|next| next.time)))
    }

    /// Its transfers before it was first scheduled.
    pub fn early_transfers(&self) -> impl Iterator<Item = Span> {
        let scheduled = self.first(Milestone::SCHEDULED).unwrap_or(u64::MAX);
        let early = self.transfers().filter(move |(from, _)| *from < scheduled);
        early.map(|(from, to)| Span { from, to: to.unwrap_or(u64::MAX) })
    }

    pub fn ticks(&self) -> Ticks {
        let front_end = self.queued().zip(self.first(Milestone::ARRIVED)).map(|(queued, arrived)| queued - arrived);
        let outside_queue = self.early_transfers().map(|span| span.to - span.from).chain(front_end);
        let moment = |milestone| self.first(milestone).and_then(NonZeroU64::new);
        let most = |count: fn(&RequestEvent) -> u32| {
            self.events.iter().map(|event| count(event)).max().filter(|&count| count > 0)
        };
        Ticks {
            added: moment(Milestone::ARRIVED),
            scheduled: moment(Milestone::SCHEDULED),
            first_token: moment(Milestone::FIRST_TOKEN),
            finished: moment(Milestone::FINISHED),
            prompt_tokens: most(|event| event.prompt_tokens),
            output_tokens: self.end().and(most(|event| event.output_tokens)),
            outside_queue: outside_queue.fold(0, u64::saturating_add),
        }
    }
}

/// An id that arrives again, or at another scheduler, begins another life.
pub(crate) fn lives<'a>(inputs: &'a [EngineEvents], turns: &[Turn<'a>]) -> Vec<Life<'a>> {
    let (mut lives, mut by_id) = (Vec::<Life>::new(), HashMap::<&str, Vec<usize>>::default());
    let id = |input: usize, request: u32| inputs[input].request_ids[request as usize].as_str();
    let mut events: Vec<_> = (inputs.iter().enumerate())
        .flat_map(|(input, events)| events.request_events.iter().map(move |event| (input, event)))
        .collect();
    events.sort_by_key(|(_, event)| (event.time, event.milestone));
    for (input, event) in events {
        let (id, owner) = (id(input, event.request), (input, event.process));
        let known = by_id.entry(id).or_default();
        // An engine may tell of arrivals in one process and of the rest in another.
        let recent = || known.iter().rev().take(RIVALS).copied();
        let open = recent().find(|&at| lives[at].owner == owner).or(recent().next());
        match open.filter(|_| event.milestone != Milestone::ARRIVED) {
            Some(at) => lives[at].events.push(event),
            None => {
                known.push(lives.len());
                lives.push(Life { id, owner, events: vec![event], seats: Vec::new() });
            }
        }
    }

    let mut in_order: Vec<_> = turns.iter().zip(0..).collect();
    in_order.sort_by_key(|(turn, _)| turn.time);
    for (turn, number) in in_order {
        for (row, at) in turn.served.iter().zip(0..) {
            let id = id(turn.owner.0, row.request);
            let known = by_id.entry(id).or_default();
            if known.is_empty() {
                known.push(lives.len());
                lives.push(Life { id, owner: turn.owner, ..Life::default() });
            }
            let life = if let [only] = known[..] { only } else { likeliest(inputs, &lives, known, turn) };
            lives[life].seats.push(Seat { turn: number, at });
        }
    }
    lives.sort_rows_by_key(|life| {
        let served = life.seats.first().map(|seat| turns[seat.turn as usize].time);
        (life.events.first().map(|event| event.time).into_iter().chain(served).min(), life.id)
    });
    lives
}

/// How many of an id's latest lives may still be going on. It keeps a client that always sends one id from costing
/// quadratic time.
const RIVALS: usize = 64;

/// Which of the lives of one id, in order of their beginnings, a turn served.
fn likeliest(inputs: &[EngineEvents], lives: &[Life], known: &[usize], turn: &Turn) -> usize {
    let begun = known.partition_point(|&at| lives[at].events.first().is_none_or(|event| event.time <= turn.time));
    let replica = place(inputs, turn.owner, "dp");
    let unlikeliness = |&at: &usize| {
        let life = &lives[at];
        let is_elsewhere = place(inputs, life.owner, "dp").zip(replica).is_some_and(|(own, turns)| own != turns);
        (
            is_elsewhere,
            life.end().is_some_and(|end| end < turn.time),
            life.owner.0 != turn.owner.0,
            life.owner != turn.owner,
        )
    };
    known[..begun].iter().rev().take(RIVALS).copied().min_by_key(unlikeliness).unwrap_or(known[0])
}
