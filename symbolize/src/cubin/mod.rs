//! A cubin's functions, and the source line of each instruction.

mod container;
mod lines;
mod resources;
mod symbols;

use std::collections::{BTreeMap, BTreeSet};

pub use container::CubinError;
pub use lines::Location;
pub use resources::Resources;
pub use symbols::Function;

use container::Container;
use lines::LineTable;
use symbols::Symbols;

/// The symbols and the line table of one cubin. It keeps none of the machine code.
#[derive(Debug)]
pub struct Cubin {
    architecture: Option<u32>,
    symbols: Symbols,
    lines: LineTable,
}

impl Cubin {
    /// Reads a cubin. A missing or damaged line table is no error: see [`Cubin::line_table_problem`].
    pub fn parse(bytes: &[u8]) -> Result<Cubin, CubinError> {
        let container = Container::open(bytes)?;
        let symbols = Symbols::read(&container)?;
        let lines = LineTable::read(&container, &symbols);
        Ok(Cubin { architecture: container.architecture(), symbols, lines })
    }

    /// The architecture that the code is for: 90 for both `sm_90` and `sm_90a`.
    pub fn architecture(&self) -> Option<u32> {
        self.architecture
    }

    /// One function for each code section, in the order of the file.
    pub fn functions(&self) -> &[Function] {
        self.symbols.functions()
    }

    /// The function of this mangled name. Subroutines are not functions: [`Cubin::resolve`] finds those.
    pub fn function(&self, name: &str) -> Option<&Function> {
        let function = &self.functions()[self.symbols.by_name(name)?.function];
        (function.name == name).then_some(function)
    }

    /// Turns a sample's symbol and offset into a function and an offset from that function's start.
    ///
    /// A subroutine folds into the function whose section holds it. The index counts only when the name is empty.
    /// `None` means that this cubin has no such symbol, or no code at that offset.
    pub fn resolve(&self, name: &str, symbol_index: u32, pc: u64) -> Option<(&Function, u64)> {
        let start = if name.is_empty() { self.symbols.by_index(symbol_index) } else { self.symbols.by_name(name) }?;
        let function = &self.functions()[start.function];
        let pc = start.offset.checked_add(pc)?;
        (pc < function.size).then_some((function, pc))
    }

    /// The innermost source line of the instruction at `pc`, as `nvdisasm -g` gives it.
    ///
    /// The compiler's own subroutines, such as the slow path of a division, have the line before them: as a rule the
    /// function's closing brace.
    #[inline]
    pub fn locate(&self, function: &Function, pc: u64) -> Option<Location<'_>> {
        self.lines.locate(function, pc)
    }

    /// The calls through which the line at `pc` was inlined, innermost first, as `nvdisasm -gi` gives them.
    ///
    /// nvdisasm prints nothing where only the callers change. Here such an instruction has its own callers.
    pub fn inlined_at(&self, function: &Function, pc: u64) -> Vec<Location<'_>> {
        self.lines.inlined_at(function, pc)
    }

    /// Every file and line that the line table names, inlined calls included.
    pub fn source_lines(&self) -> BTreeMap<&str, BTreeSet<u32>> {
        let mut files = BTreeMap::<_, BTreeSet<_>>::new();
        for location in self.lines.locations() {
            files.entry(location.file).or_default().insert(location.line);
        }
        files
    }

    /// Why the line table could not be read. `None` when it was read, and when the cubin has none.
    pub fn line_table_problem(&self) -> Option<&str> {
        self.lines.problem()
    }
}

impl Function {
    /// The machine code, out of the bytes of the cubin that this function is from. Empty if they end before it.
    pub fn code<'a>(&self, cubin: &'a [u8]) -> &'a [u8] {
        let code = || cubin.get(usize::try_from(self.file_offset).ok()?..)?.get(..usize::try_from(self.size).ok()?);
        code().unwrap_or_default()
    }

    /// The registers and memory that it needs, out of the bytes of the cubin that this function is from.
    pub fn resources(&self, cubin: &[u8]) -> Result<Resources, CubinError> {
        Ok(Resources::read(&Container::open(cubin)?, self))
    }
}

/// The mangled names of [`Cubin::functions`], without reading the line table.
pub fn function_names(bytes: &[u8]) -> Result<Vec<String>, CubinError> {
    Ok(functions(bytes)?.into_iter().map(|function| function.name).collect())
}

/// [`Cubin::functions`], without reading the line table.
pub(crate) fn functions(bytes: &[u8]) -> Result<Vec<Function>, CubinError> {
    Ok(Symbols::read(&Container::open(bytes)?)?.into_functions())
}
