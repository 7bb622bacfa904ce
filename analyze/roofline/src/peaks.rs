//! A device's roofs, from its attributes and its architecture's rates.
//!
//! DRAM bandwidth is 2 x memory clock x bus width. An arithmetic peak is SMs x clock x the architecture's rate, so a
//! new card of a known architecture needs no change here. The name is read only where no attribute shows that a product
//! is slower than its chip.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::input::{Device, positive};
use crate::opcode::{Operation, Precision};

/// The peak rates of a device. Rates are for dense operations, and a multiply-add counts as two operations.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Peaks {
    /// Peak bytes per second between the GPU and its DRAM. Null if unknown.
    pub dram_bytes_per_second: Option<f64>,
    /// Peak bytes per second of the L1 caches of all SMs together. Null if unknown.
    pub l1_bytes_per_second: Option<f64>,
    /// Peak operations per second by precision, with 32-bit accumulators. Unsupported and unknown precisions are
    /// omitted.
    pub operations_per_second: BTreeMap<Precision, f64>,
    /// How much faster the tensor cores are with FP16 accumulators or block scaling: 2 on GeForce cards, else 1.
    pub narrow_accumulator_gain: f64,
    /// The peaks were looked up by the device's name, because the recording lacks its clock rates.
    pub from_datasheet: bool,
}

impl Peaks {
    /// The roof of one precision.
    pub fn of(&self, precision: Precision) -> Option<f64> {
        self.operations_per_second.get(&precision).copied()
    }

    pub(crate) fn for_operation(&self, operation: &Operation) -> Option<f64> {
        let gain = if operation.always_full_rate { self.narrow_accumulator_gain } else { 1.0 };
        Some(self.of(operation.precision?)? * gain)
    }
}

/// An L1 has 32 banks of four bytes.
pub(crate) const L1_BYTES_PER_CYCLE: f64 = 128.0;

const COLUMNS: [Precision; 10] = {
    use Precision::*;
    [Fp64, Fp32, Fp16, TensorFp64, TensorTf32, TensorFp16, TensorBf16, TensorFp8, TensorFp4, TensorInt8]
};

/// Operations for each SM and cycle, in the order of `COLUMNS`. 0 is absent or unknown.
fn rates(capability: (u32, u32)) -> [u32; 10] {
    match capability {
        (7, 0) => [64, 128, 256, 0, 0, 1024, 0, 0, 0, 0],
        (7, 5) => [4, 128, 256, 0, 0, 1024, 0, 0, 0, 2048],
        (8, 0) => [64, 128, 512, 128, 1024, 2048, 2048, 0, 0, 4096],
        (8, 6) => [4, 256, 256, 0, 512, 1024, 1024, 0, 0, 2048],
        (8, 7) => [4, 256, 512, 0, 1024, 2048, 2048, 0, 0, 4096],
        (8, 9) => [4, 256, 256, 0, 512, 1024, 1024, 2048, 0, 2048],
        (9, 0) => [128, 256, 512, 256, 2048, 4096, 4096, 8192, 0, 8192],
        (10, 0) => [128, 256, 256, 128, 4096, 8192, 8192, 16384, 32768, 16384],
        (10, 3) => [4, 256, 256, 0, 4096, 8192, 8192, 16384, 49152, 0],
        (12, 0 | 1) => [4, 256, 256, 0, 512, 1024, 1024, 2048, 4096, 2048],
        // Every design of these generations has 128 FP32 lanes; the rest varies from chip to chip.
        (8..=12, _) => [0, 256, 0, 0, 0, 0, 0, 0, 0, 0],
        _ => [0; 10],
    }
}

/// Data-centre chips hold a lower clock under tensor load than the one they report, and their datasheets use it.
fn tensor_clock_share(capability: (u32, u32)) -> f64 {
    match capability {
        (9, 0) => 0.924,
        (10, 0) => 0.96,
        (10, 3) => 0.934,
        _ => 1.0,
    }
}

/// Some products are sold with slower tensor cores than their chip has, and no attribute says so.
fn product_share(device: &Device, precision: Precision) -> f64 {
    let named = |words: &[&str]| device.name.split([' ', '-']).any(|word| words.contains(&word));
    match precision {
        Precision::Fp64 | Precision::TensorFp64 if named(&["H20", "H800"]) => 0.0,
        Precision::Fp64 | Precision::Fp32 | Precision::Fp16 => 1.0,
        // The GTX 16 series has Turing's capability without its tensor cores.
        _ if named(&["GTX"]) => 0.0,
        Precision::TensorFp4 | Precision::TensorInt8 if is_geforce(device) => 1.0,
        _ if is_geforce(device) || named(&["A10G", "L40", "L20"]) => 0.5,
        _ if named(&["H20"]) => 0.25,
        _ if named(&["NVL"]) && device.compute_capability == (9, 0) => 0.936,
        _ => 1.0,
    }
}

fn is_geforce(device: &Device) -> bool {
    device.name.contains("GeForce")
}

/// The device's roofs at its rated clock.
pub fn peaks(device: &Device) -> Peaks {
    let capability = device.compute_capability;
    let cycles = f64::from(device.sm_count) * device.sm_clock_hz as f64;
    let operations_per_second = COLUMNS.into_iter().zip(rates(capability)).filter_map(|(precision, rate)| {
        let clock_share = if precision.is_tensor() { tensor_clock_share(capability) } else { 1.0 };
        Some((precision, positive(cycles * f64::from(rate) * clock_share * product_share(device, precision))?))
    });
    // GB10 reports its memory's transfer rate; the others report a clock with two transfers a cycle.
    let transfers = if capability == (12, 1) { 1.0 } else { 2.0 } * device.memory_clock_hz as f64;
    Peaks {
        dram_bytes_per_second: positive(transfers * f64::from(device.memory_bus_bits) / 8.0),
        l1_bytes_per_second: positive(cycles * L1_BYTES_PER_CYCLE),
        operations_per_second: operations_per_second.collect(),
        narrow_accumulator_gain: if is_geforce(device) { 2.0 } else { 1.0 },
        from_datasheet: false,
    }
}
