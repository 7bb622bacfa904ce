//! What an opcode does: its pipe, its arithmetic and its memory traffic.

mod pipes;
mod tensor;

pub use sass::Space;
use sass::{MemoryAction, MemoryOpcode};
use schemars::JsonSchema;
use serde::Serialize;

/// The unit of an SM that carries out an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Pipe {
    /// FP32 arithmetic and integer multiplication.
    Fma,
    /// Integer addition, logic, comparisons and moves.
    Alu,
    /// FP16 and BF16 arithmetic outside the tensor cores.
    Fp16,
    /// FP64 arithmetic outside the tensor cores.
    Fp64,
    /// Matrix instructions on the tensor cores, and access to tensor memory.
    Tensor,
    /// Transcendental functions, conversions and bit counts.
    Special,
    /// Loads, stores, atomics and shuffles.
    LoadStore,
    /// Copies by the tensor memory accelerator.
    BulkCopy,
    /// Texture and surface instructions.
    Texture,
    /// Work done once for the whole warp.
    Uniform,
    /// Branches, barriers, constants and special registers.
    Control,
    /// An opcode that this release does not know.
    Unknown,
}

/// The type of an operation's inputs, and whether tensor cores do it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Precision {
    /// FP64 outside the tensor cores.
    Fp64,
    /// FP32 outside the tensor cores.
    Fp32,
    /// FP16 and BF16 outside the tensor cores.
    Fp16,
    /// FP64 on the tensor cores.
    TensorFp64,
    /// TF32 on the tensor cores.
    TensorTf32,
    /// FP16 on the tensor cores.
    TensorFp16,
    /// BF16 on the tensor cores.
    TensorBf16,
    /// FP8 on the tensor cores, and narrower types that run at its rate.
    TensorFp8,
    /// FP4 on the tensor cores.
    TensorFp4,
    /// 8-bit integers on the tensor cores.
    TensorInt8,
    /// 4-bit integers on the tensor cores.
    TensorInt4,
    /// Single bits on the tensor cores.
    TensorBinary,
}

impl Precision {
    pub fn is_tensor(self) -> bool {
        !matches!(self, Self::Fp64 | Self::Fp32 | Self::Fp16)
    }

    pub fn is_floating_point(self) -> bool {
        !matches!(self, Self::TensorInt8 | Self::TensorInt4 | Self::TensorBinary)
    }

    pub fn pipe(self) -> Pipe {
        match self {
            Self::Fp64 => Pipe::Fp64,
            Self::Fp32 => Pipe::Fma,
            Self::Fp16 => Pipe::Fp16,
            _ => Pipe::Tensor,
        }
    }

    /// The size of one input.
    pub(crate) fn bytes(self) -> f64 {
        match self {
            Self::Fp64 | Self::TensorFp64 => 8.0,
            Self::Fp32 | Self::TensorTf32 => 4.0,
            Self::Fp16 | Self::TensorFp16 | Self::TensorBf16 => 2.0,
            Self::TensorFp8 | Self::TensorInt8 => 1.0,
            Self::TensorFp4 | Self::TensorInt4 => 0.5,
            Self::TensorBinary => 0.125,
        }
    }
}

/// Operations or bytes of one issued instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    None,
    PerLane(u32),
    PerWarp(u32),
    /// The size is in a descriptor or a register, not in the opcode.
    Hidden,
}

/// What one opcode does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    pub pipe: Pipe,
    /// Of `operations`. Integer tensor work is told apart by [`Precision::is_floating_point`].
    pub precision: Option<Precision>,
    /// A multiply-add counts as two. A sparse multiplication counts the products it computes: half of its shape.
    pub operations: Amount,
    /// FP16 accumulators or block scaling, which GeForce cards do not slow down.
    pub always_full_rate: bool,
    pub space: Option<Space>,
    /// Loaded or stored in `space`. Atomics have none.
    pub bytes: Amount,
}

impl Operation {
    /// The bytes that can be asked of global memory.
    pub fn global_bytes(&self) -> Amount {
        if matches!(self.space, Some(Space::Global | Space::Generic)) { self.bytes } else { Amount::None }
    }

    pub(crate) fn on(pipe: Pipe) -> Self {
        let none = Amount::None;
        Self { pipe, precision: None, operations: none, always_full_rate: false, space: None, bytes: none }
    }

    fn computing(precision: Precision, operations: Amount) -> Self {
        Self { precision: Some(precision), operations, ..Self::on(precision.pipe()) }
    }

    fn moving(pipe: Pipe, space: Space, bytes: Amount) -> Self {
        Self { space: Some(space), bytes, ..Self::on(pipe) }
    }
}

/// Classifies an opcode with its modifiers, such as `LDG.E.128`, in a cubin for `architecture` (90 for sm_90).
/// What is not recognised has [`Pipe::Unknown`].
pub fn classify(opcode: &str, architecture: u32) -> Operation {
    if let Some(MemoryOpcode { space, action, bytes_per_lane, .. }) = MemoryOpcode::of(opcode) {
        return match action {
            MemoryAction::Atomic | MemoryAction::Reduction => Operation::on(Pipe::LoadStore),
            _ => Operation::moving(Pipe::LoadStore, space, Amount::PerLane(bytes_per_lane)),
        };
    }
    let mut parts = opcode.split('.');
    let mnemonic = parts.next().unwrap_or_default();
    let modifiers: Vec<&str> = parts.collect();
    let arithmetic = |precision, count| Operation::computing(precision, Amount::PerLane(count));
    match mnemonic {
        "FADD" | "FADD32I" | "FMUL" | "FMUL32I" | "FHADD" => arithmetic(Precision::Fp32, 1),
        "FFMA" | "FFMA32I" | "FHFMA" | "FADD2" | "FMUL2" => arithmetic(Precision::Fp32, 2),
        "FFMA2" => arithmetic(Precision::Fp32, 4),
        "DADD" | "DMUL" => arithmetic(Precision::Fp64, 1),
        "DFMA" => arithmetic(Precision::Fp64, 2),
        "F2F" | "F2I" | "I2F" | "FRND" if modifiers.contains(&"F64") => Operation::on(Pipe::Fp64),
        // This is how the compiler widens a half.
        "HADD2" if modifiers.contains(&"F32") => Operation::on(Pipe::Fp16),
        "HADD2" | "HADD2_32I" | "HMUL2" | "HMUL2_32I" => arithmetic(Precision::Fp16, 2),
        "HFMA2" | "HFMA2_32I" => arithmetic(Precision::Fp16, 4),
        "UBLKCP" if modifiers.starts_with(&["S", "S"]) => {
            Operation::moving(Pipe::BulkCopy, Space::Shared, Amount::Hidden)
        }
        "UTMALDG" | "UTMASTG" | "UTMAREDG" | "UBLKCP" | "UBLKRED" => {
            Operation::moving(Pipe::BulkCopy, Space::Global, Amount::Hidden)
        }
        _ => {
            tensor::classify(mnemonic, &modifiers).unwrap_or_else(|| Operation::on(pipes::pipe(mnemonic, architecture)))
        }
    }
}
