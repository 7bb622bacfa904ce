//! Puts events on the rows of a timeline, so that none overlaps the end of another.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;

use foldhash::HashSet;

use super::writer::{Microseconds, Writer};
use crate::export::events::FIRST_SPARE_ID;

/// A row of the timeline, in the group of rows that `pid` names.
#[derive(Clone, Copy)]
pub struct Lane {
    pub pid: u32,
    pub tid: u32,
}

/// What a lane shows, together with the further lanes that its overlapping events need. A group has them in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Track {
    Requests,
    Steps,
    /// Ranges with a start and an end need not nest, so they are kept apart from the thread's other events.
    Thread {
        id: u32,
        is_start_end: bool,
    },
    HostSamples(u32),
    Stream(u32),
    Samples,
}

/// All times are nanoseconds since 1970.
pub struct Timeline<'a> {
    writer: Writer<'a>,
    pub origin: u64,
    /// The pids and tids that are in use.
    ids: HashSet<u32>,
    next_id: u32,
    groups: u32,
    /// By pid.
    tracks: BTreeMap<(u32, Track), Vec<UsedLane>>,
}

/// A lane's tid, and the ends of the events that are open on it, outermost first.
type UsedLane = (u32, Vec<u64>);

impl<'a> Timeline<'a> {
    /// No event may be earlier than `origin`. `ids` are the real pids and thread ids that will be used.
    pub fn new(writer: Writer<'a>, origin: u64, ids: HashSet<u32>) -> Self {
        Self { writer, origin, ids, next_id: FIRST_SPARE_ID, groups: 0, tracks: BTreeMap::new() }
    }

    /// The order of the lanes is written last, because any slice of time may add one.
    pub fn finish(mut self) -> io::Result<()> {
        let tracks = std::mem::take(&mut self.tracks);
        let lanes = tracks.iter().flat_map(|(&(pid, _), lanes)| lanes.iter().map(move |&(tid, _)| Lane { pid, tid }));
        for (lane, index) in lanes.zip(1u32..) {
            self.metadata(lane, "thread_sort_index").field("sort_index", index).end()?;
        }
        self.writer.finish(&[])
    }

    /// A pid or tid that nothing else has.
    pub fn spare_id(&mut self) -> u32 {
        while !self.ids.insert(self.next_id) {
            self.next_id += 1;
        }
        self.next_id
    }

    /// Groups are sorted in the order in which they are named.
    pub fn name_group(&mut self, pid: u32, name: &str) -> io::Result<()> {
        self.groups += 1;
        let (lane, index) = (Lane { pid, tid: 0 }, self.groups);
        self.metadata(lane, "process_name").field("name", name).end()?;
        self.metadata(lane, "process_sort_index").field("sort_index", index).end()
    }

    /// Calls `draw` for each item, in the order of time, with the lane to draw it on. Perfetto drops an event that
    /// overlaps the end of another, so such items get further lanes. `extent` gives an item's start and duration. A
    /// later call for the same track goes on where this one ends.
    pub fn lay_out<T>(
        &mut self,
        (pid, track, name): (u32, Track, &str),
        mut items: Vec<T>,
        extent: impl Fn(&T) -> (u64, u64),
        mut draw: impl FnMut(&mut Self, Lane, &T) -> io::Result<()>,
    ) -> io::Result<()> {
        items.sort_by_key(|item| {
            let (start, duration) = extent(item);
            (start, Reverse(duration))
        });
        let may_nest = matches!(track, Track::Thread { .. });
        let mut lanes = self.tracks.remove(&(pid, track)).unwrap_or_default();
        for item in &items {
            let (start, duration) = extent(item);
            let end = start.saturating_add(duration);
            let free = lanes.iter_mut().position(|(_, open)| {
                open.truncate(open.partition_point(|&until| until > start));
                open.last().is_none_or(|&until| may_nest && end <= until)
            });
            if free.is_none() {
                let tid = match track {
                    Track::Thread { id: id @ 1.., is_start_end: false } | Track::Stream(id @ 1..)
                        if lanes.is_empty() =>
                    {
                        id
                    }
                    _ => self.spare_id(),
                };
                let suffix = if lanes.is_empty() { String::new() } else { format!(", overlap {}", lanes.len()) };
                self.metadata(Lane { pid, tid }, "thread_name").field("name", [name, &suffix]).end()?;
                lanes.push((tid, Vec::new()));
            }
            let index = free.unwrap_or(lanes.len() - 1);
            lanes[index].1.push(end);
            draw(self, Lane { pid, tid: lanes[index].0 }, item)?;
        }
        self.tracks.insert((pid, track), lanes);
        Ok(())
    }

    /// Without a duration it is an instant. The caller adds the arguments and ends it.
    pub fn span(
        &mut self,
        lane: Lane,
        (category, name): (&str, &str),
        (start, duration): (u64, Option<u64>),
    ) -> &mut Writer<'a> {
        let event = match duration {
            Some(duration) => self.event("X", lane, start).field("dur", Microseconds(duration)),
            None => self.event("i", lane, start).field("s", "t"),
        };
        event.field("cat", category).field("name", name).args()
    }

    /// Each argument that the caller adds is drawn as a level.
    pub fn counter(&mut self, pid: u32, name: &str, time: u64) -> &mut Writer<'a> {
        self.event("C", Lane { pid, tid: pid }, time).field("name", name).args()
    }

    /// Follows the event that begins at `time`. Arrows run from it to each [`Self::arrow_to`] with the same id.
    pub fn arrow_from(&mut self, lane: Lane, time: u64, id: u64) -> io::Result<()> {
        self.event("s", lane, time).field("id", id).raw_fields(r#","cat":"ac2g","name":"ac2g""#).end()
    }

    pub fn arrow_to(&mut self, lane: Lane, time: u64, id: u64) -> io::Result<()> {
        self.event("f", lane, time).field("id", id).raw_fields(r#","cat":"ac2g","name":"ac2g","bp":"e""#).end()
    }

    fn metadata(&mut self, lane: Lane, name: &str) -> &mut Writer<'a> {
        self.event("M", lane, self.origin).field("name", name).args()
    }

    #[inline]
    fn event(&mut self, phase: &str, Lane { pid, tid }: Lane, time: u64) -> &mut Writer<'a> {
        let time = Microseconds(time.saturating_sub(self.origin));
        self.writer.event().field("ph", phase).field("pid", pid).field("tid", tid).field("ts", time)
    }
}
