//! What is sent once and then referred to by id. A definition's id is its place in the log, counted from 1.

use serde::{Deserialize, Serialize};

use crate::Shape;
use crate::clock::ClockStep;

/// In place of a cubin's id: the code is in a cubin that was not copied. Zero only says that the cubin is not known.
pub const MISSING_CUBIN: u32 = u32::MAX;

/// Who the engine is, in its own words: the collector may not be able to see it in `/proc`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// Tells this process from any other with the same pid.
    pub token: u64,
    pub pid: u32,
    /// The process group, which the processes of one engine share.
    pub group: u32,
    pub started: u64,
    /// Its [`crate::clock::origin`]. Without one, its times are taken as they are.
    pub clock_origin: Option<u64>,
    pub name: String,
    pub host: String,
    /// As typed; the collector removes secrets before it stores anything.
    pub command: Vec<String>,
    pub directory: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Frame {
    /// A return address, as an ELF virtual address in an `Image`.
    Native {
        image: u32,
        address: u64,
    },
    Python {
        code: u32,
        line: u32,
    },
    /// The `Object` that the Python call before it works on.
    Object {
        id: u32,
    },
}

/// A kernel in an executable graph.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GraphNode {
    pub function: u32,
    /// The stack that captured or added the node.
    pub stack: u32,
    /// The `RangePath` that was open then.
    pub range: u32,
    pub shape: Shape,
    pub disabled: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Definition {
    /// Always the first.
    Identity(Identity),
    /// A version or a setting in force.
    Fact {
        name: String,
        value: String,
    },
    /// Something that was switched off or went wrong, with its cause and fix.
    Note {
        time: u64,
        text: String,
    },
    /// Tracing began, or sampling did on some device.
    Started {
        sampling: bool,
    },
    Device {
        ordinal: u32,
        name: String,
        uuid: Option<String>,
        attributes: Vec<(String, u64)>,
    },
    /// A kernel's or a stall reason's name.
    Text(String),
    /// Its bytes are the entry's payload.
    Cubin,
    Function {
        name: u32,
        cubin: u32,
    },
    Image {
        path: Vec<u8>,
        build_id: Vec<u8>,
    },
    Code {
        function: String,
        file: String,
    },
    /// Innermost frame first.
    Stack {
        frames: Vec<Frame>,
        truncated: bool,
    },
    Graph(Vec<GraphNode>),
    /// The Python `site-packages` folders in use so far.
    PackageRoots(Vec<String>),
    /// It comes before any record with a time of the wall clock from after the step.
    ClockStepped(ClockStep),
    /// A cubin was loaded and could not be copied.
    MissingCubin,
    /// The first step began.
    Stepped {
        time: u64,
    },
    /// One that a late collector needs. Its JSON is the entry's payload.
    Annotation,
    /// What the process calls itself now: the first word of its command line, and the kernel's short name for it.
    Title {
        first_word: String,
        short_name: String,
    },
    /// From the variables of torchrun, Open MPI or Slurm.
    JobRank {
        rank: u32,
        world_size: u32,
    },
    ThreadName {
        thread: u32,
        name: String,
        /// Given through NVTX, which beats the kernel's name for it.
        is_chosen: bool,
    },
    RangeName {
        name: String,
        /// Empty for the default domain.
        domain: String,
    },
    /// A `RangeName` within another `RangePath`, or within none.
    RangePath {
        parent: u32,
        name: u32,
    },
    /// A torch module or a compiled graph. The JSON that describes it is the entry's payload.
    Object,
    /// As `Code` and `Stack`, for samples of host threads. They have a share of the log to themselves.
    SampledCode {
        function: String,
        file: String,
    },
    SampledStack {
        frames: Vec<Frame>,
        truncated: bool,
    },
}
