//! Function names and source lines for the return addresses of native stacks.

mod debug_file;
mod dwarf;
mod mapped;
mod symbols;

use std::path::PathBuf;
use std::sync::Arc;

use crate::demangle;
use dwarf::DebugInfo;
use mapped::MappedElf;
use symbols::SymbolIndex;

/// A PyTorch launch passes through about a dozen libraries. Each open image holds up to three descriptors.
const MAX_OPEN_IMAGES: usize = 48;

/// A program or library that a process had loaded.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct HostImage {
    /// Where to open it.
    pub path: PathBuf,
    /// The GNU build id that it had in memory. When this is empty, whatever is at `path` is taken for it.
    pub build_id: Vec<u8>,
}

/// A function on the stack, inlined or not.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct HostFrame {
    /// The demangled name.
    pub function: Option<String>,
    /// The source file of the call.
    pub file: Option<String>,
    /// The line of the call.
    pub line: Option<u32>,
}

/// Looks up addresses, and keeps the images that it used last open and indexed.
pub struct HostSymbolizer {
    debug_folders: Vec<PathBuf>,
    /// The most recently used comes last.
    open: Vec<(HostImage, Module)>,
}

impl Default for HostSymbolizer {
    fn default() -> Self {
        HostSymbolizer::with_debug_folders(vec!["/usr/lib/debug".into()])
    }
}

impl HostSymbolizer {
    /// Looks for separate debug files under `debug_folders`, in place of `/usr/lib/debug`.
    pub fn with_debug_folders(debug_folders: Vec<PathBuf>) -> Self {
        HostSymbolizer { debug_folders, open: Vec::new() }
    }

    /// The functions active at the call that returns to `return_address`, innermost first; none when nothing is known.
    ///
    /// The address is as the ELF file counts it: the address at run time less the load bias.
    pub fn frames(&mut self, image: &HostImage, return_address: u64) -> Vec<HostFrame> {
        // The return address itself may belong to the next line, or the next function.
        let Some(call) = return_address.checked_sub(1) else { return Vec::new() };
        let known = self.open.iter().rposition(|(open, _)| open == image).map(|place| self.open.remove(place));
        let entry = known.filter(|(_, module)| module.is_unchanged());
        let entry = entry.unwrap_or_else(|| (image.clone(), Module::open(image, &self.debug_folders)));
        let frames = entry.1.frames(call);
        if self.open.len() == MAX_OPEN_IMAGES {
            self.open.remove(0);
        }
        self.open.push(entry);
        frames
    }
}

/// All that could be found for one image, which may be nothing.
struct Module {
    /// The image's own, then its debug file's.
    symbols: Vec<SymbolIndex>,
    debug_info: Option<DebugInfo>,
    files: Vec<Arc<MappedElf>>,
}

impl Module {
    fn open(image: &HostImage, debug_folders: &[PathBuf]) -> Module {
        let binary = MappedElf::open(&image.path);
        let binary = binary.filter(|binary| image.build_id.is_empty() || binary.build_id() == image.build_id);
        let debug = debug_file::find(image, binary.as_ref(), debug_folders);
        let supplement =
            debug.as_ref().or(binary.as_ref()).and_then(|file| debug_file::supplement(file, debug_folders));
        let supplement = supplement.map(Arc::new);

        let mut files: Vec<_> = binary.into_iter().chain(debug).map(Arc::new).collect();
        let symbols = files.iter().cloned().map(SymbolIndex::read).collect();
        let debug_info = files.last().and_then(|file| DebugInfo::read(Arc::clone(file), supplement.clone()));
        files.extend(supplement);
        Module { symbols, debug_info, files }
    }

    fn is_unchanged(&self) -> bool {
        self.files.iter().all(|file| file.is_unchanged())
    }

    fn frames(&self, address: u64) -> Vec<HostFrame> {
        let mut frames = self.debug_info.as_ref().map(|info| info.frames(address)).unwrap_or_default();
        if let Some(symbol) = self.symbols.iter().find_map(|symbols| symbols.name_at(address)) {
            match frames.last_mut() {
                Some(outermost) if is_better(&symbol, outermost.function.as_deref()) => {
                    outermost.function = Some(symbol)
                }
                Some(_) => {}
                None => frames.push(HostFrame { function: Some(symbol), file: None, line: None }),
            }
        }
        for function in frames.iter_mut().filter_map(|frame| frame.function.as_mut()) {
            *function = demangle(function).into_owned();
        }
        frames
    }
}

/// GCC's debug information names a C++ function with internal linkage without its scope. Its symbol has the scope.
fn is_better(symbol: &str, debug_name: Option<&str>) -> bool {
    debug_name.is_none_or(|name| symbol.starts_with("_Z") && !name.starts_with("_Z"))
}
