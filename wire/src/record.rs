//! The ring's records. Each is a tag and plain data; ids refer to definitions, and 0 means none.
//! Times are nanoseconds of `CLOCK_REALTIME`.

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Serialize, Deserialize)]
#[repr(C)]
pub struct Shape {
    pub grid: [u32; 3],
    pub dynamic_shared: u32,
    pub block: [u16; 3],
    /// Known only to tracing.
    pub registers: u16,
}

/// A kernel launch that the driver accepted, outside stream capture.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed(4))]
pub struct Launch {
    pub time: u64,
    pub correlation: u32,
    pub thread: u32,
    pub device: u32,
    pub function: u32,
    pub stack: u32,
    pub shape: Shape,
}

/// A launch of an executable graph.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed(4))]
pub struct Replay {
    pub time: u64,
    pub correlation: u32,
    pub thread: u32,
    pub device: u32,
    /// What the graph held at this launch.
    pub graph: u32,
    pub stack: u32,
}

/// One execution of a kernel, from CUPTI's activity record.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed(4))]
pub struct Kernel {
    pub start: u64,
    pub end: u64,
    pub graph_node_id: u64,
    pub graph_id: u32,
    /// The node's place in its replay's graph definition, counted from 1.
    pub position: u32,
    pub correlation: u32,
    pub name: u32,
    pub stream: u32,
    pub static_shared: u32,
    pub local_per_thread: u32,
    pub shape: Shape,
    pub device: u8,
    pub cluster: [u8; 3],
}

/// A copy or a memset. Kinds are CUPTI's `CUpti_ActivityMemcpyKind` and `CUpti_ActivityMemoryKind`.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed(4))]
pub struct Transfer {
    pub start: u64,
    pub end: u64,
    pub bytes: u64,
    pub correlation: u32,
    pub stream: u32,
    pub graph_id: u32,
    pub device: u8,
    /// [`Transfer::MEMSET`] for a memset.
    pub copy_kind: u8,
    pub source_kind: u8,
    pub destination_kind: u8,
}

impl Transfer {
    pub const MEMSET: u8 = u8::MAX;
}

/// The samples of one drain at one instruction for one reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed(4))]
pub struct Sample {
    pub time: u64,
    pub pc: u64,
    pub device: u32,
    pub function: u32,
    pub symbol_index: u32,
    pub reason: u32,
    pub count: u32,
}

/// One emptying of a device's sampler, with CUPTI's totals for the interval.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed(4))]
pub struct Drain {
    pub since: u64,
    pub time: u64,
    pub total: u64,
    pub dropped: u64,
    /// Samples in the driver's own kernels, for which CUPTI gives no PC.
    pub non_user: u64,
    pub device: u32,
    /// One sample every 2^period cycles; 0 if CUPTI did not say.
    pub period: u32,
}

pub trait WireRecord: IntoBytes + Immutable {
    const TAG: u32;
}

macro_rules! records {
    ($($name:ident = $tag:literal, $size:literal bytes;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Record {
            $($name($name),)*
            /// Bytes that are no record. The rest of their block is skipped.
            Malformed,
        }

        $(impl WireRecord for $name { const TAG: u32 = $tag; })*
        $(const _: () = assert!(size_of::<$name>() == $size, "a changed record needs a new wire version");)*

        #[inline]
        fn decode(bytes: &[u8]) -> Option<(Record, &[u8])> {
            match u32::read_from_prefix(bytes).ok()? {
                $(($tag, body) => $name::read_from_prefix(body).ok().map(|(record, rest)| (Record::$name(record), rest)),)*
                _ => None,
            }
        }
    };
}

records! {
    Launch = 1, 52 bytes;
    Replay = 2, 28 bytes;
    Kernel = 3, 80 bytes;
    Transfer = 4, 40 bytes;
    Sample = 5, 36 bytes;
    Drain = 6, 48 bytes;
}

/// The records in a private copy of a block's bytes.
pub struct Records<'a>(&'a [u8]);

impl<'a> Records<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }
}

impl Iterator for Records<'_> {
    type Item = Record;

    #[inline]
    fn next(&mut self) -> Option<Record> {
        if self.0.is_empty() {
            return None;
        }
        let (record, rest) = decode(self.0).unwrap_or((Record::Malformed, &[]));
        self.0 = rest;
        Some(record)
    }
}
