//! Operators that memory limits: element-wise ones, reductions, norms, and the kernels that torch.compile generates.

use capture::{Argument, element_bytes};
use roofline::Precision;
use sorting::SortRows;

use super::{Call, Cost, broadcast, dimensions, elements};

/// A compiled kernel is taken to read only a part of a tensor that is this much larger than its others.
const TABLE_FACTOR: f64 = 4.0;

pub fn cost(call: &Call) -> Option<Cost> {
    match call.name() {
        ("aten", "copy_") => by_roles(call, "wr", 0.0),
        ("aten", "fill_" | "zero_") => by_roles(call, "w", 0.0),
        ("aten", "_softmax" | "_log_softmax") => by_roles(call, "n", 5.0),
        ("aten", "native_layer_norm") => by_roles(call, "n-rr", 7.0),
        ("aten", "_fused_rms_norm") => by_roles(call, "n-r", 4.0),
        ("aten", "native_group_norm") => by_roles(call, "nrr", 7.0),
        ("aten", "sum" | "mean" | "amax" | "amin" | "argmax" | "argmin" | "any" | "all") => reduction(call),
        ("aten", name) => pointwise(call, name),
        ("", name) if name.starts_with("triton_") => compiled(call),
        (_, "reshape_and_cache" | "reshape_and_cache_flash") => cache_write(call),
        (space, name) => engine_roles(space, name).and_then(|(roles, flops)| by_roles(call, roles, flops)),
    }
}

/// What the engines' operators do with each input, as [`by_roles`] reads it, and their FLOPs for each element.
fn engine_roles(space: &str, name: &str) -> Option<(&'static str, f64)> {
    Some(match name {
        "rms_norm" | "rmsnorm2d_fwd" if space == "aiter" => ("nr", 4.0),
        "rms_norm" | "rmsnorm" | "gemma_rmsnorm" | "rms_norm_static_fp8_quant" => ("wrr", 4.0),
        "rms_norm_dynamic_per_token_quant" | "rms_norm_per_block_quant" => ("wrrw--b", 5.0),
        "fused_add_rms_norm" | "fused_add_rmsnorm" | "gemma_fused_add_rmsnorm" => ("bbr", 5.0),
        "fused_add_rms_norm_static_fp8_quant" => ("wrbr", 6.0),
        "rmsnorm2d_fwd_with_add" | "rmsnorm2d_fwd_with_add_ck" | "add_rmsnorm" if space == "aiter" => ("wrrwr", 5.0),
        "silu_and_mul_quant" | "mul_and_silu" | "silu_and_mul_with_clamp" => ("wr", 1.0),
        "gelu_new" | "gelu_fast" | "gelu_quick" | "relu_squared" => ("wr", 1.0),
        _ if name.ends_with("_and_mul") => ("wr", 1.0),
        "static_scaled_fp8_quant" | "dynamic_scaled_fp8_quant" | "static_scaled_int8_quant" => ("wr", 1.0),
        "dynamic_per_token_scaled_fp8_quant" | "dynamic_scaled_int8_quant" => ("wrw", 1.0),
        "per_token_group_fp8_quant" | "per_token_group_fp8_quant_packed" | "per_token_group_quant_int8" => ("rww", 1.0),
        "sgl_per_token_group_quant_8bit" | "sgl_per_token_quant_fp8" => ("rww", 1.0),
        "moe_sum" | "moe_sum_reduce" => ("rw", 1.0),
        "rotary_embedding" => ("-bb", 3.0),
        _ => return None,
    })
}

/// Each letter says what happens to the input in its place: it is read (`r`), written (`w`), both (`b`), or read and
/// returned as a new tensor of its size (`n`). `flops` is for each element of the largest.
fn by_roles(call: &Call, roles: &str, flops: f64) -> Option<Cost> {
    let used = || roles.bytes().enumerate().filter(|(_, role)| *role != b'-');
    let tensors = || used().filter_map(|(place, role)| Some((call.tensor(place)?, role)));
    // A scalar in the first place means that this release has other arguments.
    let first = call.tensor(used().next()?.0)?;
    let largest =
        tensors().map(|(tensor, _)| tensor).max_by(|a, b| elements(&a.shape).total_cmp(&elements(&b.shape)))?;
    let traffic = |(tensor, role): (&Argument, u8)| {
        Some(own_bytes(tensor)? * if matches!(role, b'b' | b'n') { 2.0 } else { 1.0 })
    };
    let is_fixed = |(tensor, _): &(&Argument, u8)| tensor.shape.len() == 1 && first.shape.len() > 1;
    Some(Cost {
        flops: Some(flops * elements(&largest.shape)),
        bytes: tensors().map(traffic).sum(),
        fixed_bytes: tensors().filter(is_fixed).filter_map(traffic).sum(),
        ..over(&largest.shape)
    })
    .filter(|cost| cost.bytes.is_some())
}

/// These operators mix types, so a kernel's name does not tell them.
fn own_bytes(tensor: &Argument) -> Option<f64> {
    Some(super::stored_elements(tensor) * element_bytes(&tensor.dtype)? as f64)
}

fn over(shape: &[u64]) -> Cost {
    let (rows, size) = (shape.first().copied(), (!shape.is_empty()).then(|| dimensions(shape)));
    Cost { rows, size, precisions: &[Precision::Fp32], ..Cost::default() }
}

/// Keys and values are read, and written in the type of the cache.
fn cache_write(call: &Call) -> Option<Cost> {
    let (key, value, width) = (call.tensor(0)?, call.tensor(1)?, element_bytes(&call.tensor(2)?.dtype)? as f64);
    let bytes = own_bytes(key)? + own_bytes(value)? + (elements(&key.shape) + elements(&value.shape)) * width;
    Some(Cost { flops: Some(0.0), bytes: Some(bytes), ..over(&key.shape) })
}

/// How many of an element-wise operator's first inputs can be tensors, and whether it gives booleans.
fn arity(name: &str) -> Option<(usize, bool)> {
    Some(match name {
        "neg" | "abs" | "exp" | "exp2" | "log" | "log2" | "log1p" | "sqrt" | "rsqrt" | "reciprocal" | "sin" | "cos"
        | "tanh" | "sigmoid" | "erf" | "relu" | "gelu" | "silu" | "leaky_relu" | "softplus" | "threshold"
        | "hardtanh" | "floor" | "ceil" | "round" | "sign" | "bitwise_not" | "nan_to_num" => (1, false),
        "add" | "sub" | "rsub" | "mul" | "div" | "pow" | "remainder" | "fmod" | "floor_divide" | "maximum"
        | "minimum" | "clamp_min" | "clamp_max" | "bitwise_and" | "bitwise_or" | "bitwise_xor" | "masked_fill"
        | "gelu_backward" | "silu_backward" | "tanh_backward" | "sigmoid_backward" | "threshold_backward" => (2, false),
        "where" | "clamp" | "addcmul" | "addcdiv" | "lerp" => (3, false),
        "logical_not" => (1, true),
        "eq" | "ne" | "lt" | "le" | "gt" | "ge" | "logical_and" | "logical_or" | "logical_xor" => (2, true),
        _ => return None,
    })
}

fn pointwise(call: &Call, name: &str) -> Option<Cost> {
    let (arity, gives_booleans) = arity(name.trim_end_matches('_'))?;
    let read = || call.tensors().filter(|(place, _)| *place < arity).map(|(_, tensor)| tensor);
    let shape = broadcast(read().map(|tensor| &tensor.shape[..]))?;
    let given = call.tensors().find(|(place, _)| *place >= arity).map(|(_, tensor)| tensor);
    let is_float =
        |tensor: &Argument| tensor.dtype.contains("loat") || tensor.dtype.ends_with("Half") || tensor.dtype == "double";
    // A result has the widest type of the floats among its inputs, or of its integers if it has no floats.
    let promoted = || read().max_by_key(|tensor| (is_float(tensor), element_bytes(&tensor.dtype)));
    let width = match given.or(call.tensor(0).filter(|_| name.ends_with('_'))) {
        None if gives_booleans => 1,
        output => element_bytes(&output.or_else(promoted)?.dtype)?,
    };
    let is_fixed = |tensor: &&Argument| tensor.shape.len() < shape.len() || tensor.shape.first() != shape.first();
    Some(Cost {
        flops: Some(elements(&shape)),
        bytes: Some(read().map(own_bytes).sum::<Option<f64>>()? + elements(&shape) * width as f64),
        fixed_bytes: read().filter(is_fixed).filter_map(own_bytes).sum(),
        ..over(&shape)
    })
}

fn reduction(call: &Call) -> Option<Cost> {
    let input = call.tensor(0)?;
    // The forms that reduce all dimensions have at most a type after the tensor, or nothing in place of the dimensions.
    let is_of_all = call.operator.inputs.len() <= 2 || call.input(1)?.dtype.is_empty();
    let axes = if is_of_all { Vec::new() } else { call.integers(1)? };
    let rank = input.shape.len() as i64;
    let is_kept = |axis: &i64| !axes.is_empty() && !axes.iter().any(|reduced| reduced.rem_euclid(rank) == *axis);
    let outputs: f64 = (0..rank).filter(is_kept).map(|axis| input.shape[axis as usize] as f64).product();
    let width = if call.name().1.starts_with("arg") { 8 } else { element_bytes(&input.dtype)? };
    let bytes = own_bytes(input)? + outputs * width as f64;
    Some(Cost { flops: Some(elements(&input.shape)), bytes: Some(bytes), ..over(&input.shape) })
}

/// Inductor states its own counts only when asked to. Otherwise each tensor is taken to be read or written once.
fn compiled(call: &Call) -> Option<Cost> {
    let name = call.name().1;
    let stated = |key: &str| call.operator.number(key).filter(|&amount| amount > 0.0);
    let mut tensors: Vec<_> = call.tensors().map(|(_, tensor)| tensor).collect();
    tensors.sort_rows_by(|a, b| elements(&b.shape).total_cmp(&elements(&a.shape)));
    let (largest, flops) = (*tensors.first()?, stated("kernel_flop"));
    let is_product = name.starts_with("triton_tem_");
    let uses_whole_tensors = || {
        let second = tensors.get(1).map_or(f64::INFINITY, |tensor| elements(&tensor.shape));
        let picks = ["embedding", "index", "gather", "scatter"].iter().any(|word| name.contains(word));
        is_product || !picks && elements(&largest.shape) <= TABLE_FACTOR * second
    };
    let counted =
        || tensors.iter().map(|tensor| own_bytes(tensor)).sum::<Option<f64>>().filter(|_| uses_whole_tensors());
    let bytes = stated("kernel_num_gb").map(|gigabytes| gigabytes * 1e9).or_else(counted)?;
    let mut cost = Cost { flops, bytes: Some(bytes), is_estimate: true, ..over(&largest.shape) };
    if is_product {
        (cost.flops, cost.precisions, cost.rows) = (Some(flops?), call.precisions(largest), None);
    }
    Some(cost)
}
