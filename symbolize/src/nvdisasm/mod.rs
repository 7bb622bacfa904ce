//! SASS text from NVIDIA's `nvdisasm`.

mod listing;
mod process;
mod search;

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use listing::{Instruction, Listing};

use crate::cubin::{self, CubinError};
use process::Limits;

const VERSION_LIMITS: Limits = Limits { time: Duration::from_secs(20), output_bytes: 64 << 10 };
const LISTING_LIMITS: Limits = Limits { time: Duration::from_secs(120), output_bytes: 512 << 20 };

/// Why there is no SASS text.
#[derive(Debug, thiserror::Error)]
pub enum NvdisasmError {
    /// No candidate anywhere.
    #[error("nvdisasm was not found; install it with `pip install nvidia-cuda-nvdisasm`, or set PPING_NVDISASM to it")]
    NotFound,
    /// `PPING_NVDISASM` is set to something else than a program.
    #[error("PPING_NVDISASM is {path:?}, which is not an executable file; set it to nvdisasm's path, or unset it")]
    BadOverride {
        /// The variable's value.
        path: PathBuf,
    },
    /// The input is not a cubin.
    #[error(transparent)]
    Cubin(#[from] CubinError),
    /// The cubin could not be handed over.
    #[error("cannot write the cubin for nvdisasm in {folder:?}: {reason}; set TMPDIR to a writable folder")]
    TemporaryFile {
        /// The temporary folder.
        folder: PathBuf,
        /// The system's error.
        reason: io::Error,
    },
    /// The program could not be started or read from.
    #[error("cannot run {path:?}: {reason}; set PPING_NVDISASM to a working nvdisasm")]
    Run {
        /// The program.
        path: PathBuf,
        /// The system's error.
        reason: io::Error,
    },
    /// The program ran, and gave an error or something unexpected.
    #[error(
        "{path:?} failed: {message}; if it is older than the cubin, run `pip install -U nvidia-cuda-nvdisasm` \
         or set PPING_NVDISASM to a newer one"
    )]
    Failed {
        /// The program.
        path: PathBuf,
        /// What it said, or how it ended.
        message: String,
    },
    /// The program was stopped at the time limit.
    #[error(
        "{path:?} was stopped after {limit:?}; the cubin is too large to disassemble completely, or the machine is too busy"
    )]
    TimedOut {
        /// The program.
        path: PathBuf,
        /// The time it had.
        limit: Duration,
    },
    /// The program was stopped at the output limit.
    #[error("{path:?} was stopped after {limit} bytes of output; the cubin is too large to disassemble completely")]
    TooMuchOutput {
        /// The program.
        path: PathBuf,
        /// The most bytes allowed.
        limit: usize,
    },
}

/// The copies of `nvdisasm` on this machine, in the order in which they are tried.
#[derive(Debug, Clone)]
pub struct Nvdisasm {
    first: PathBuf,
    fallbacks: Vec<PathBuf>,
    must_stop: Arc<AtomicBool>,
}

impl Nvdisasm {
    /// Looks for `nvdisasm`, without running it.
    ///
    /// `PPING_NVDISASM` overrides the search. Otherwise it covers `PATH`, the CUDA toolkit, and NVIDIA's and Triton's
    /// wheels in `extra_roots` (site-packages folders or Python prefixes) and in the Python environments at hand.
    pub fn find(extra_roots: &[PathBuf]) -> Result<Nvdisasm, NvdisasmError> {
        let mut candidates = search::candidates(extra_roots, &|name| std::env::var_os(name))?.into_iter();
        let first = candidates.next().ok_or(NvdisasmError::NotFound)?;
        Ok(Nvdisasm { first, fallbacks: candidates.collect(), must_stop: Arc::default() })
    }

    /// Once `must_stop` is set, a running program is killed as if its time were up.
    pub fn stopped_by(self, must_stop: Arc<AtomicBool>) -> Self {
        Self { must_stop, ..self }
    }

    /// The copy that is tried first.
    pub fn path(&self) -> &Path {
        &self.first
    }

    /// The release of the copy at [`Nvdisasm::path`], such as `13.1.80`.
    pub fn version(&self) -> Result<String, NvdisasmError> {
        let banner = process::run(Command::new(&self.first).arg("--version"), VERSION_LIMITS, &self.must_stop)?;
        let release = banner.lines().find_map(|line| line.split_once(", V"));
        release.map(|(_, version)| version.trim().to_owned()).ok_or_else(|| NvdisasmError::Failed {
            path: self.first.clone(),
            message: "`--version` names no CUDA release".to_owned(),
        })
    }

    /// Lists the functions named in `only`, or all, in the cubin's order. Names that the cubin lacks are left out.
    ///
    /// When a copy fails, as one older than the cubin does, the next is tried. The error is that of the first.
    pub fn disassemble(&self, cubin: &[u8], only: Option<&[&str]>) -> Result<Vec<Listing>, NvdisasmError> {
        let mut functions = cubin::functions(cubin)?;
        let mut arguments = vec!["--print-code".to_owned()];
        if let Some(names) = only {
            let names: HashSet<_> = names.iter().copied().collect();
            functions.retain(|function| names.contains(function.name.as_str()));
            let indices: Vec<_> = functions.iter().map(|function| function.symbol_index.to_string()).collect();
            arguments.extend(["--cuda-function-index".to_owned(), indices.join(",")]);
        }
        if functions.is_empty() {
            return Ok(Vec::new());
        }
        let file = private_copy(cubin)
            .map_err(|reason| NvdisasmError::TemporaryFile { folder: std::env::temp_dir(), reason })?;
        let attempt = |program: &PathBuf| {
            let text =
                process::run(Command::new(program).args(&arguments).arg(file.path()), LISTING_LIMITS, &self.must_stop)?;
            listing::parse(&text, &functions).map_err(|missing| NvdisasmError::Failed {
                path: program.clone(),
                message: format!("it listed no code for {missing}"),
            })
        };
        let deserves_another_try =
            |result: &Result<_, _>| matches!(result, Err(NvdisasmError::Run { .. } | NvdisasmError::Failed { .. }));
        let first = attempt(&self.first);
        if !deserves_another_try(&first) {
            return first;
        }
        self.fallbacks.iter().map(attempt).find(|result| !deserves_another_try(result)).unwrap_or(first)
    }
}

/// A file that only this user can read, removed when it is dropped.
fn private_copy(cubin: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix("pping-").suffix(".cubin").tempfile()?;
    file.write_all(cubin)?;
    Ok(file)
}
