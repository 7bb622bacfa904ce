//! A kernel's instructions and lines.

use std::collections::BTreeMap;

use roofline::Pipe;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Stalls, line_label};

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Instruction {
    /// Bytes from the kernel's start, subroutines included.
    pub pc: u64,
    /// A hash of the cubin's bytes.
    pub module: Option<String>,
    pub sass: Option<String>,
    pub file: Option<String>,
    /// The innermost inlined line, as `nvdisasm -g` prints it.
    pub line: Option<u32>,
    /// A sample names the instruction that waits, which is not always the cause of the wait.
    pub samples: u64,
    pub stalls: Stalls,
    /// Stall samples that this instruction caused: the samples of the instructions that waited for it, and its own
    /// stall samples that have no other cause. Over a kernel they add up to its stalled samples. Null without SASS.
    pub blamed: Option<u64>,
    /// The part of `blamed` for which the instruction that caused the stall could not be found.
    pub untraced: Option<u64>,
    /// The instructions that its own samples waited for.
    pub waits_on: Vec<Cause>,
    pub pipe: Option<Pipe>,
    /// For a load, store or atomic. For an asynchronous copy (`LDGSTS`), its global load.
    pub access: Option<Access>,
    /// For such a copy, its store to shared memory.
    pub copy_store: Option<Access>,
}

impl Instruction {
    /// With its modifiers, and without its predicate.
    pub fn opcode(&self) -> Option<&str> {
        self.sass.as_ref()?.split(' ').find(|word| !word.starts_with('@'))
    }

    /// Such as `LDG.E.64 at kernel.cu:12`.
    pub fn label(&self) -> String {
        let opcode = self.opcode().unwrap_or("the instruction");
        match self.file.as_ref().zip(self.line) {
            Some((file, line)) => format!("{opcode} at {}", line_label(file, line)),
            None => format!("{opcode} at {:#x}", self.pc),
        }
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Cause {
    /// The PC of the instruction, in the same cubin.
    pub pc: u64,
    pub samples: u64,
}

/// Calculated from the code for the kernel's usual block size, not measured.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Access {
    /// `global`, `shared`, `local` or `generic`.
    pub space: &'static str,
    pub is_store: bool,
    pub bytes_per_lane: u32,
    /// Sectors of 32 bytes, or shared memory transactions, for one warp. Null where the address depends on data.
    pub transactions: Option<u32>,
    /// The smallest number of transactions that could move the same bytes.
    pub ideal_transactions: Option<u32>,
    /// Bytes from one lane's address to the next one's.
    pub lane_stride: Option<i64>,
    /// The stride between lanes is a multiple of a value known only at run time, such as a parameter.
    pub has_runtime_stride: bool,
}

impl Access {
    /// How many times the fewest transactions it takes.
    pub fn excess(&self) -> Option<f64> {
        Some(f64::from(self.transactions?) / f64::from(self.ideal_transactions.filter(|&ideal| ideal > 0)?))
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Line {
    pub file: String,
    pub line: u32,
    /// The text of the line at the time when the cubin was loaded.
    pub text: Option<String>,
    pub samples: u64,
    pub stalls: Stalls,
    /// The samples, like the stalls and the blamed samples, are summed over the line's instructions.
    pub blamed: Option<u64>,
    pub untraced: Option<u64>,
    pub waits_on: Vec<LineCause>,
    /// For inlined code, the kernel's own lines that lead here.
    pub inlined_at: Vec<Caller>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct LineCause {
    pub file: String,
    pub line: u32,
    pub samples: u64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Caller {
    pub file: String,
    pub line: u32,
    pub text: Option<String>,
    pub samples: u64,
}

/// Counts of instructions in the code, not of their executions.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct StaticCode {
    /// The cubin that the kernel mostly ran from.
    pub module: String,
    pub instructions_by_pipe: BTreeMap<Pipe, usize>,
    /// Each thread's local memory: spilled registers, and arrays that are indexed at run time.
    pub stack_bytes: Option<u32>,
    pub local_accesses: usize,
    pub local_accesses_in_loops: usize,
    /// The lines that load or store, in order.
    pub lines: Vec<StaticLine>,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct StaticLine {
    pub file: String,
    pub line: u32,
    pub text: Option<String>,
    /// By memory space.
    pub loads: BTreeMap<&'static str, u32>,
    pub stores: BTreeMap<&'static str, u32>,
    /// The largest ratio of transactions to ideal transactions among the line's accesses.
    pub worst_excess: Option<f64>,
}
