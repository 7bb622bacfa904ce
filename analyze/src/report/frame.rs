//! A place in the source, and how it is written for people.

use schemars::JsonSchema;
use serde::Serialize;

/// A frame of a host call stack.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
pub struct Frame {
    /// `python` or `native`.
    pub kind: &'static str,
    /// The function's name, or `library+0xaddress` where a native frame has no symbol.
    pub function: String,
    /// The source file. Null if unknown, as in native code without debug information.
    pub file: Option<String>,
    /// The line of the call. Null if unknown.
    pub line: Option<u32>,
    /// A native frame's library or program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The return address in the image, for a native frame without a line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<u64>,
}

impl Frame {
    /// Such as `LlamaMLP.forward, llama.py:92`.
    pub fn label(&self) -> String {
        let function = if self.kind == "native" { short_name(&self.function) } else { self.function.clone() };
        match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{function}, {}", line_label(file, line)),
            _ => function,
        }
    }
}

/// A C++ or Rust function's last two path segments, without template arguments or parameters.
fn short_name(function: &str) -> String {
    let mut depth = 0usize;
    let outside_brackets = function.chars().filter(|character| {
        let was_inside = depth > 0;
        match character {
            '<' | '(' => depth += 1,
            '>' | ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        !was_inside && depth == 0
    });
    let bare: String = outside_brackets.collect();
    let path = bare.split(' ').rfind(|word| !["", "const", "&"].contains(word)).unwrap_or_default();
    let segments: Vec<_> = path.split("::").filter(|segment| !segment.is_empty()).collect();
    let is_plain = !segments.is_empty() && !function.starts_with('<') && !function.contains("operator");
    if is_plain { segments[segments.len().saturating_sub(2)..].join("::") } else { function.to_owned() }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Such as `kernel.cu:12`.
pub fn line_label(path: &str, line: u32) -> String {
    format!("{}:{line}", file_name(path))
}

#[cfg(test)]
mod tests {
    #[test]
    fn native_names_keep_the_part_that_tells_them_apart() {
        for (function, short) in [
            ("workloads::decode::Model::attention", "Model::attention"),
            ("void at::native::gpu_kernel<at::Add<float>, 2>(at::Iterator&, int) const", "native::gpu_kernel"),
            ("(anonymous namespace)::launch(int)", "launch"),
            ("libfoo.so+0x1234", "libfoo.so+0x1234"),
            ("Less::operator<(Less const&)", "Less::operator<(Less const&)"),
        ] {
            assert_eq!(super::short_name(function), short);
        }
    }
}
