//! C++ and Rust names in readable form.

use std::borrow::Cow;
use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// CUTLASS kernels reach a few thousand bytes mangled, and some tens of thousands demangled.
const MAX_MANGLED_BYTES: usize = 32 << 10;
const MAX_DEMANGLED_BYTES: usize = 256 << 10;
/// Counted in rules of the grammar, of which a level of templates takes about five.
const MAX_RECURSION: u32 = 256;

/// The readable form of a C++ or Rust symbol, or `name` itself when it is not mangled or cannot be read.
pub fn demangle(name: &str) -> Cow<'_, str> {
    // Without this, a C function called `f` would be read as the type `float`.
    let is_mangled = name.starts_with("_Z") || name.starts_with("_R");
    if !is_mangled || name.len() > MAX_MANGLED_BYTES {
        return name.into();
    }
    rust(name).or_else(|| cpp(name)).map_or(name.into(), Cow::Owned)
}

fn rust(name: &str) -> Option<String> {
    let symbol = rustc_demangle::try_demangle(name).ok()?;
    let mut text = Bounded::default();
    write!(text, "{symbol:#}").ok()?;
    Some(text.0)
}

fn cpp(name: &str) -> Option<String> {
    let symbol = Symbol::new_with_options(name, &ParseOptions::default().recursion_limit(MAX_RECURSION)).ok()?;
    let mut text = Bounded::default();
    symbol.structured_demangle(&mut text, &DemangleOptions::new().recursion_limit(MAX_RECURSION)).ok()?;
    Some(text.0)
}

/// Back-references let a short name stand for gigabytes of text.
#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_DEMANGLED_BYTES {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}
