//! What a kernel's name and a stack's frames mean to a person.
//!
//! ```
//! let name = "nvjet_tst_128x64_64x8_2x1_v_bz_TNT";
//! let kernel = names::Rules::builtin().describe(name, name);
//! assert_eq!((kernel.label.as_str(), kernel.class.as_str()), ("cuBLAS bf16 128x64x64 TNT c2x1", "gemm"));
//! ```
//!
//! The knowledge is in the TOML files of `rules/`, and users add theirs in the same format. Everything is read from
//! names alone, so a class is an informed guess. Only the first 4 KiB of a name are read. The crate opens no files.

#![forbid(unsafe_code)]
#![deny(missing_docs)]

mod glob;
mod headline;
mod inductor;
mod kernel;
mod mangled;
mod printing;
mod rule_file;
mod rules;
mod signature;
mod template;
mod words;

pub use headline::{FrameView, Headline};
pub use inductor::{InductorLaunch, inductor_launches, is_inductor_file, is_product, launches_work};
pub use kernel::KernelName;
pub use printing::{is_printable_ascii, is_unprintable, printable, push_printable, quoted};
pub use rule_file::CLASSES;
pub use rules::{MAX_RULES_BYTES, Rules, RulesError};
