//! The selected single events of one input, as a stream of time slices.

use std::borrow::Cow;
use std::sync::Arc;

use capture::{Batch, CaptureError, Definitions, EventReader, Span, Trace};

use super::{Content, Source};
use crate::Filter;
use crate::selection::SelectedTimes;

/// It can be read any number of times, and a clone shares its events.
#[derive(Clone)]
pub struct EventStream {
    pub definitions: Arc<Definitions>,
    events: Arc<Events>,
}

type Parts<'a> = Box<dyn Iterator<Item = Result<Cow<'a, Batch>, CaptureError>> + 'a>;

enum Events {
    InMemory(Box<Batch>),
    Stored(EventReader, Box<Filter>, SelectedTimes),
}

/// Events that are in memory already are a single slice.
impl From<Trace> for EventStream {
    fn from(Trace { definitions, events }: Trace) -> Self {
        Self { definitions: Arc::new(definitions), events: Arc::new(Events::InMemory(Box::new(events))) }
    }
}

impl EventStream {
    /// `reader` gives the events of the capture that `definitions` and `filter` belong to.
    pub fn of_capture(
        definitions: Arc<Definitions>,
        reader: EventReader,
        filter: Filter,
    ) -> Result<Self, CaptureError> {
        let times = filter.selected_times(reader.slices())?;
        Ok(Self { definitions, events: Arc::new(Events::Stored(reader, Box::new(filter), times)) })
    }

    /// Whether it has passed over a damaged part of a capture so far.
    pub fn has_skipped(&self) -> bool {
        matches!(&*self.events, Events::Stored(reader, ..) if reader.has_skipped())
    }

    /// Whether a file has been removed before it was read.
    pub fn has_missed_a_file(&self) -> bool {
        matches!(&*self.events, Events::Stored(reader, ..) if reader.has_missed_a_file())
    }

    /// From now on it cannot read what retention removes.
    pub fn close_files(&self) {
        if let Events::Stored(reader, ..) = &*self.events {
            reader.close_files();
        }
    }

    /// Oldest first. A launch, its call and its work on the GPU are always in the same slice.
    pub fn slices(&self) -> Parts<'_> {
        self.selected(EventReader::slices)
    }

    /// At least the events of `span`, in the order in which they were stored. This is cheaper than slices, but a call
    /// may be parted from its work, and is then selected by its time alone.
    pub fn batches(&self, span: Span) -> Parts<'_> {
        self.selected(|reader| reader.batches(span))
    }

    fn selected<'a, I>(&'a self, read: impl FnOnce(&'a EventReader) -> I) -> Parts<'a>
    where
        I: Iterator<Item = Result<Batch, CaptureError>> + 'a,
    {
        match &*self.events {
            Events::InMemory(events) => Box::new(std::iter::once(Ok(Cow::Borrowed(&**events)))),
            Events::Stored(reader, filter, times) => Box::new(read(reader).map(|part| {
                let mut part = part?;
                filter.cut_slice(&mut part, times);
                Ok(Cow::Owned(part))
            })),
        }
    }
}

impl Source {
    /// It takes the source, so that an import's events need not be copied.
    pub(crate) fn into_stream(self, window: Span, filter: Filter) -> Result<EventStream, CaptureError> {
        match self.content {
            Content::Stored(capture) => {
                let reader = capture.event_reader(window);
                EventStream::of_capture(capture.definitions, reader, filter)
            }
            Content::Imported(trace, _) => {
                let copy =
                    |all: Arc<Trace>| Trace { definitions: all.definitions.clone(), events: all.events.within(window) };
                let mut trace = Arc::try_unwrap(trace).unwrap_or_else(copy);
                trace.events.keep_within(window);
                filter.cut_events(&mut trace.events);
                Ok(trace.into())
            }
        }
    }
}
