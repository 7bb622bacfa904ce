//! C++ and Rust names in readable form.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::thread;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// CUTLASS kernels reach a few thousand bytes mangled, and some tens of thousands demangled.
const MAX_MANGLED_BYTES: usize = 32 << 10;
const MAX_DEMANGLED_BYTES: usize = 256 << 10;
/// Counted in rules of the grammar, of which a level of templates takes about five. This much fits any thread's stack.
const SHALLOW_RECURSION: u32 = 75;
const DEEP_RECURSION: u32 = 512;
const DEEP_STACK_BYTES: usize = 32 << 20;
/// On a name that it cannot read, the parser's time doubles with each `std::` template around the fault. Shallow
/// recursion ends at about this many, so only names with no more of them may go deeper.
const MAX_STD_TEMPLATES: usize = 14;
const LITERAL_SUFFIXES: [(&str, &str); 5] =
    [("unsigned int", "u"), ("long", "l"), ("unsigned long", "ul"), ("long long", "ll"), ("unsigned long long", "ull")];

/// The readable form of a C++ or Rust symbol, or `name` itself when it is not mangled or cannot be read.
pub fn demangle(name: &str) -> Cow<'_, str> {
    // Without this, a C function called `f` would be read as the type `float`.
    let is_mangled = name.starts_with("_Z") || name.starts_with("_R");
    if !is_mangled || name.len() > MAX_MANGLED_BYTES {
        return name.into();
    }
    rust(name).or_else(|| cpp(name, SHALLOW_RECURSION)).or_else(|| deep_cpp(name)).map_or(name.into(), Cow::Owned)
}

fn rust(name: &str) -> Option<String> {
    let symbol = rustc_demangle::try_demangle(name).ok()?;
    let mut text = Bounded::default();
    write!(text, "{symbol:#}").ok()?;
    Some(text.0)
}

fn cpp(name: &str, recursion: u32) -> Option<String> {
    let symbol = Symbol::new_with_options(name, &ParseOptions::default().recursion_limit(recursion)).ok()?;
    let mut text = Bounded::default();
    symbol.structured_demangle(&mut text, &DemangleOptions::new().recursion_limit(recursion)).ok()?;
    Some(with_literal_suffixes(&text.0))
}

/// A second try for deep templates such as CUTLASS's, on a stack of known size.
fn deep_cpp(name: &str) -> Option<String> {
    let std_names = name.as_bytes().windows(3).filter(|bytes| bytes.starts_with(b"St") && bytes[2].is_ascii_digit());
    if std_names.count() > MAX_STD_TEMPLATES {
        return None;
    }
    thread::scope(|scope| {
        let worker = thread::Builder::new().stack_size(DEEP_STACK_BYTES);
        worker.spawn_scoped(scope, || cpp(name, DEEP_RECURSION)).ok()?.join().ok()?
    })
}

/// Spells `<(unsigned int)4>` as `<4u>`, as c++filt and the traces of other profilers do.
fn with_literal_suffixes(text: &str) -> String {
    let mut result = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(open) = rest.find('(') {
        result.push_str(&rest[..open]);
        rest = &rest[open + 1..];
        let literal = LITERAL_SUFFIXES.iter().find_map(|(kind, suffix)| {
            let value = rest.strip_prefix(kind)?.strip_prefix(')')?;
            let after = value.trim_start_matches('-').trim_start_matches(|digit: char| digit.is_ascii_digit());
            let number = &value[..value.len() - after.len()];
            number.ends_with(|digit: char| digit.is_ascii_digit()).then_some((number, *suffix, after))
        });
        match literal {
            Some((number, suffix, after)) => {
                result.extend([number, suffix]);
                rest = after;
            }
            None => result.push('('),
        }
    }
    result + rest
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
