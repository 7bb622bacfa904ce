//! A kernel's instructions and lines.

use std::collections::BTreeMap;

use roofline::Pipe;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Stalls, line_label};

/// A SASS instruction of a kernel, with its PC samples.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Instruction {
    /// The instruction's offset in bytes from the kernel's start, subroutines included.
    pub pc: u64,
    /// A hash of the bytes of the instruction's cubin. Null if the cubin is unknown.
    pub module: Option<String>,
    /// The instruction as text. Null if the cubin is missing or was not disassembled.
    pub sass: Option<String>,
    /// The source file of `line`. Null without line information.
    pub file: Option<String>,
    /// The innermost inlined source line, as `nvdisasm -g` prints it. Null without line information.
    pub line: Option<u32>,
    /// The number of PC samples at this instruction. A sample names the instruction that waits, which is not always the
    /// cause of the wait.
    pub samples: u64,
    /// Those samples by CUPTI's stall reason.
    pub stalls: Stalls,
    /// Stall samples that this instruction caused: the samples of the instructions that waited for it, and its own
    /// stall samples that have no other cause. Over a kernel they add up to its stalled samples. Null without SASS.
    pub blamed: Option<u64>,
    /// The part of `blamed` for which the instruction that caused the stall could not be found. Null without SASS.
    pub untraced: Option<u64>,
    /// The instructions that this one waited for, with the most samples first.
    pub waits_on: Vec<Cause>,
    /// The unit of the SM that executes the instruction. Null without SASS.
    pub pipe: Option<Pipe>,
    /// The memory access of a load, store or atomic. For an asynchronous copy (`LDGSTS`), its global load. Null for
    /// other instructions, and without SASS.
    pub access: Option<Access>,
    /// For an asynchronous copy (`LDGSTS`), its store to shared memory. Otherwise null.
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

/// An instruction that another instruction waited for.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Cause {
    /// The PC of the instruction, in the same cubin.
    pub pc: u64,
    /// The number of the waiting instruction's stall samples that are attributed to this one.
    pub samples: u64,
}

/// How one warp accesses memory in an instruction. It is calculated from the code for the kernel's usual block size,
/// not measured.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Access {
    /// `global`, `shared`, `local` or `generic`.
    pub space: &'static str,
    /// The instruction writes to memory. It is true for atomics too.
    pub is_store: bool,
    /// The bytes that each thread of the warp reads or writes.
    pub bytes_per_lane: u32,
    /// Sectors of 32 bytes, or shared memory transactions, for one warp. Null where the address depends on data.
    pub transactions: Option<u32>,
    /// The smallest number of transactions that could move the same bytes. Null if `transactions` is null.
    pub ideal_transactions: Option<u32>,
    /// Bytes from one lane's address to the next one's. Null if that is unknown, or not the same for all lanes.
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

/// A source line of a kernel, with the PC samples of its instructions.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Line {
    /// The source file, as the cubin names it.
    pub file: String,
    /// The line number, counted from 1.
    pub line: u32,
    /// The text of the line at the time when the cubin was loaded. Null if the source was not available.
    pub text: Option<String>,
    /// The number of PC samples at the line's instructions.
    pub samples: u64,
    /// Those samples by CUPTI's stall reason.
    pub stalls: Stalls,
    /// The stall samples that the line's instructions caused: the sum of their `blamed`. Null without SASS.
    pub blamed: Option<u64>,
    /// The part of `blamed` for which the instruction that caused the stall could not be found. Null without SASS.
    pub untraced: Option<u64>,
    /// The lines whose instructions this line waited for, with the most samples first.
    pub waits_on: Vec<LineCause>,
    /// For inlined code, the kernel's own lines that lead here.
    pub inlined_at: Vec<Caller>,
}

/// A source line that another line waited for.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct LineCause {
    /// The source file, as the cubin names it.
    pub file: String,
    /// The line number, counted from 1.
    pub line: u32,
    /// The number of the waiting line's stall samples that are attributed to this line.
    pub samples: u64,
}

/// A line of the kernel's own body that calls inlined code.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Caller {
    /// The source file, as the cubin names it.
    pub file: String,
    /// The line number, counted from 1.
    pub line: u32,
    /// The text of the line. Null if the source was not available.
    pub text: Option<String>,
    /// The number of the inlined line's PC samples that belong to this call.
    pub samples: u64,
}

/// Counts of instructions in the code, not of their executions.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct StaticCode {
    /// The hash of the cubin that the kernel mostly ran from.
    pub module: String,
    /// The number of instructions for each unit of the SM.
    pub instructions_by_pipe: BTreeMap<Pipe, usize>,
    /// Each thread's local memory in bytes: spilled registers, and arrays that are indexed at run time. Null if the
    /// cubin does not state it.
    pub stack_bytes: Option<u32>,
    /// The number of loads and stores of local memory.
    pub local_accesses: usize,
    /// The number of those loads and stores that are inside a loop.
    pub local_accesses_in_loops: usize,
    /// The lines that load or store, in order.
    pub lines: Vec<StaticLine>,
}

/// A source line that loads from memory or stores to it.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct StaticLine {
    /// The source file, as the cubin names it.
    pub file: String,
    /// The line number, counted from 1.
    pub line: u32,
    /// The text of the line. Null if the source was not available.
    pub text: Option<String>,
    /// The number of the line's loads in the SASS, by memory space: `global`, `shared`, `local` or `generic`.
    pub loads: BTreeMap<&'static str, u32>,
    /// The number of the line's stores in the SASS, by memory space.
    pub stores: BTreeMap<&'static str, u32>,
    /// The largest ratio of transactions to ideal transactions among the line's accesses. Null if that is not known for
    /// any of them.
    pub worst_excess: Option<f64>,
}
