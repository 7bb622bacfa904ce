//! The FLOPs and bytes of one call of an operator, from its arguments.
//!
//! Operators change their arguments between releases, so each formula checks that the shapes fit it.
//!
//! A multiply-add is two FLOPs. Each input is read once and each output is written once, and weights count as they are
//! packed. The work of experts is an estimate, because it assumes that tokens choose experts evenly. Attention has no
//! work if its mask or its context lengths are unknown.

mod attention;
mod elementwise;
mod products;

use capture::{Argument, Operator, element_bytes};
use names::KernelName;
use roofline::Precision::{self, *};

pub use self::attention::{StepLengths, hides_its_window};
pub use self::products::is_plain_product;

pub struct Call<'a> {
    pub operator: &'a Operator,
    /// Its main kernel.
    pub kernel_name: &'a str,
    pub kernel: &'a KernelName,
    /// The mean of the steps that make such calls.
    pub step: Option<StepLengths>,
    /// The same attention has a slower kernel in other layers, so this one most likely sees only a window.
    pub may_have_window: bool,
    /// Of the engine's KV cache, if an operator that writes to it shows that.
    pub cache_element_bytes: Option<u64>,
}

#[derive(Default)]
pub struct Cost {
    pub flops: Option<f64>,
    pub bytes: Option<f64>,
    /// The tokens that it works on, if its work grows with them, and the part of its bytes that does not.
    pub rows: Option<u64>,
    pub fixed_bytes: f64,
    pub precisions: &'static [Precision],
    pub size: Option<String>,
    pub weight: Option<String>,
    pub is_estimate: bool,
}

/// `None` if no formula fits.
pub fn cost(call: &Call) -> Option<Cost> {
    let formulas = [products::cost, attention::cost, elementwise::cost];
    let cost = formulas.iter().find_map(|formula| formula(call))?;
    let amounts = || cost.flops.into_iter().chain(cost.bytes);
    // A damaged file can state any size.
    (amounts().all(|amount| (0.0..1e30).contains(&amount)) && amounts().any(|amount| amount > 0.0)).then_some(cost)
}

impl<'a> Call<'a> {
    /// Its namespace, and its name within that.
    fn name(&self) -> (&'a str, &'a str) {
        self.operator.name.split_once("::").unwrap_or(("", &self.operator.name))
    }

    fn input(&self, index: usize) -> Option<&'a Argument> {
        self.operator.inputs.get(index)
    }

    /// The input there, if it is a tensor with dimensions.
    fn tensor(&self, index: usize) -> Option<&'a Argument> {
        self.input(index).filter(|input| !input.shape.is_empty())
    }

    /// All of those, with their places.
    fn tensors(&self) -> impl Iterator<Item = (usize, &'a Argument)> + Clone + use<'a> {
        self.operator.inputs.iter().enumerate().filter(|(_, input)| !input.shape.is_empty())
    }

    fn integer(&self, index: usize) -> Option<i64> {
        self.input(index)?.value.parse().ok()
    }

    /// A list of integers, or a single one.
    fn integers(&self, index: usize) -> Option<Vec<i64>> {
        let value = Some(&self.input(index)?.value).filter(|value| !value.is_empty())?;
        let items = value.trim_matches(['[', ']']).split(',').map(str::trim);
        items.filter(|item| !item.is_empty()).map(|item| item.parse().ok()).collect()
    }

    fn flag(&self, index: usize) -> Option<bool> {
        match &*self.input(index)?.value {
            "True" => Some(true),
            "False" => Some(false),
            _ => None,
        }
    }

    /// The type of an operand. NVTX ranges have none, but the kernel's name may tell a type that all operands share.
    fn dtype(&self, operand: &'a Argument) -> &'a str {
        let is_uniform = self.name().0 == "aten" && !self.name().1.contains("_mm");
        match self.kernel.data_type.as_deref().filter(|_| operand.dtype.is_empty() && is_uniform) {
            Some("bf16") => "BFloat16",
            Some("fp16") => "Half",
            Some("fp32" | "tf32") => "float",
            Some("fp64") => "double",
            _ => &operand.dtype,
        }
    }

    fn width(&self, operand: &'a Argument) -> Option<f64> {
        element_bytes(self.dtype(operand)).map(|bytes| bytes as f64)
    }

    fn bytes(&self, operand: &'a Argument) -> Option<f64> {
        Some(stored_elements(operand) * self.width(operand)?)
    }

    /// In which a product with this operand runs.
    fn precisions(&self, operand: &'a Argument) -> &'static [Precision] {
        let on_tensor_cores = ["tf32", "tensorop", "s1688", "nvjet", "xmma", "triton", "fmha", "XF32"];
        match self.dtype(operand).trim_start_matches("c10::") {
            "BFloat16" => &[TensorBf16, TensorFp16],
            "Half" => &[TensorFp16],
            "float" if self.kernel_name.contains("ffma") => &[Fp32],
            "float" if on_tensor_cores.iter().any(|word| self.kernel_name.contains(word)) => &[TensorTf32, Fp32],
            "float" => &[Fp32],
            "double" => &[TensorFp64, Fp64],
            "signed char" => &[TensorInt8],
            name if name.starts_with("Float8_") => &[TensorFp8, TensorBf16],
            name if name.starts_with("Float4_") => &[TensorFp4],
            _ => &[],
        }
    }

    /// An engine's operator can leave its work to another one inside it, and launch only a small kernel itself.
    fn runs_kernel_of(&self, classes: &[&str]) -> bool {
        self.name().0 == "aten" || classes.contains(&&*self.kernel.class)
    }
}

fn elements(shape: &[u64]) -> f64 {
    shape.iter().map(|&size| size as f64).product()
}

/// A dimension that was expanded has a stride of zero, and takes no memory.
fn stored_elements(tensor: &Argument) -> f64 {
    let is_stored = |dimension: &usize| tensor.strides.get(*dimension) != Some(&0) || tensor.shape[*dimension] == 0;
    (0..tensor.shape.len()).filter(is_stored).map(|dimension| tensor.shape[dimension] as f64).product()
}

/// The shape that all of them broadcast to. `None` if they do not.
fn broadcast<'a>(shapes: impl IntoIterator<Item = &'a [u64]>) -> Option<Vec<u64>> {
    let mut reversed = Vec::new();
    for shape in shapes {
        reversed.resize(reversed.len().max(shape.len()), 1);
        for (common, &size) in reversed.iter_mut().zip(shape.iter().rev()) {
            (*common == 1 || size == 1 || *common == size).then_some(())?;
            *common = if size == 1 { *common } else { size };
        }
    }
    reversed.reverse();
    Some(reversed)
}

/// Such as `32 x 4096`.
fn dimensions<T: ToString>(sizes: impl IntoIterator<Item = T>) -> String {
    sizes.into_iter().map(|size| size.to_string()).collect::<Vec<_>>().join(" x ")
}
