//! A stored cubin, ready for look-ups.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use capture::{Code, Listing};
use foldhash::HashMap;
use sorting::SortRows;
use symbolize::{Cubin, Location, Resources};

/// A function's structure, for one size of block.
pub struct Analysis {
    pub architecture: u32,
    pub program: sass::Program,
    /// In the order of their instructions. An asynchronous copy has two: its global load, and then its shared store.
    pub accesses: Vec<sass::Access>,
}

impl Analysis {
    pub fn accesses_of(&self, instructions: Range<usize>) -> &[sass::Access] {
        let before = |index| self.accesses.partition_point(|access| access.instruction < index);
        &self.accesses[before(instructions.start)..before(instructions.end)]
    }
}

type FunctionAndBlock = (String, Option<[u32; 3]>);

pub struct ModuleCode {
    bytes: Vec<u8>,
    cubin: Result<Cubin, String>,
    sources: BTreeMap<String, BTreeMap<u32, String>>,
    listings: HashMap<String, Listing>,
    /// A live report asks for the same ones every few seconds.
    analyses: Mutex<HashMap<FunctionAndBlock, Arc<Analysis>>>,
}

impl From<Code> for ModuleCode {
    fn from(code: Code) -> Self {
        Self {
            cubin: Cubin::parse(&code.cubin).map_err(|error| error.to_string()),
            bytes: code.cubin,
            sources: code.sources,
            listings: code.listings.into_iter().map(|listing| (listing.function.clone(), listing)).collect(),
            analyses: Mutex::default(),
        }
    }
}

impl ModuleCode {
    pub(crate) fn sass(&self, function: &str, pc: u64) -> Option<&str> {
        let instructions = &self.listings.get(function)?.instructions;
        instructions.binary_search_by_key(&pc, |(pc, _)| *pc).ok().map(|index| instructions[index].1.as_str())
    }

    /// The offsets of each instruction that waits for the previous kernel, and of the instruction after it.
    pub(crate) fn dependency_waits(&self, function: &str) -> Option<Vec<[u64; 2]>> {
        let pairs = self.listings.get(function)?.instructions.windows(2);
        Some(pairs.filter(|pair| pair[0].1.contains("ACQBULK")).map(|pair| [pair[0].0, pair[1].0]).collect())
    }

    /// A function's whole SASS.
    pub fn listing(&self, function: &str) -> Option<&Listing> {
        self.listings.get(function)
    }

    /// The lines of a file that the cubin names, as far as they could be read.
    pub fn source(&self, file: &str) -> Option<&BTreeMap<u32, String>> {
        self.sources.get(file)
    }

    /// Whether its lines are Python that calls `triton.language` by its usual name.
    pub(crate) fn is_from_triton(&self) -> bool {
        let calls =
            |line: &String| line.split(|c: char| !c.is_alphanumeric() && c != '.').any(|word| word.starts_with("tl."));
        self.sources.iter().any(|(file, lines)| file.ends_with(".py") && lines.values().any(calls))
    }

    pub(crate) fn text(&self, at: Location) -> Option<&str> {
        self.sources.get(at.file)?.get(&at.line).map(String::as_str)
    }

    /// An instruction's innermost inlined line.
    pub fn locate(&self, name: &str, pc: u64) -> Option<Location<'_>> {
        let cubin = self.cubin.as_ref().ok()?;
        cubin.locate(cubin.function(name)?, pc)
    }

    /// For an inlined instruction, the kernel's own line that leads to it.
    pub fn outermost_caller(&self, name: &str, pc: u64) -> Option<Location<'_>> {
        let cubin = self.cubin.as_ref().ok()?;
        cubin.inlined_at(cubin.function(name)?, pc).pop()
    }

    pub(crate) fn resources(&self, name: &str) -> Option<Resources> {
        self.cubin.as_ref().ok()?.function(name)?.resources(&self.bytes).ok()
    }

    /// `None` without the function's SASS. Patterns of access are only known for a known `block`.
    pub(crate) fn analysis(&self, name: &str, block: Option<[u32; 3]>) -> Option<Arc<Analysis>> {
        let (cubin, listing) = (self.cubin.as_ref().ok()?, self.listings.get(name)?);
        let (architecture, code) = (cubin.architecture()?, cubin.function(name)?.code(&self.bytes));
        let mut analyses = self.analyses.lock().unwrap_or_else(PoisonError::into_inner);
        let analysis = analyses.entry((name.to_owned(), block)).or_insert_with(|| {
            let program = sass::Program::new(architecture, &listing.instructions, &listing.labels, code);
            let program = match block {
                Some(block) => program.with_block_size(block),
                None => program,
            };
            let mut accesses = program.accesses(block.unwrap_or([1; 3]));
            accesses.iter_mut().for_each(|access| access.pattern = access.pattern.filter(|_| block.is_some()));
            accesses.sort_rows_by_key(|access| access.instruction);
            Arc::new(Analysis { architecture, accesses, program })
        });
        Some(analysis.clone())
    }
}

pub(crate) fn why_no_line(hash: Option<&str>, code: Option<&ModuleCode>, name: &str, pc: u64) -> String {
    let cubin = match code.map(|code| &code.cubin) {
        Some(Ok(cubin)) => cubin,
        Some(Err(error)) => return format!("its cubin cannot be read: {error}"),
        None if hash.is_some() => return "its cubin is not in the capture".into(),
        None => return "its cubin was not recorded, or CUPTI's hash matches several loaded cubins".into(),
    };
    match (cubin.function(name), cubin.line_table_problem()) {
        (None, _) => "its cubin has no function of this name".into(),
        (_, Some(problem)) => format!("its cubin's line table is damaged: {problem}"),
        (Some(function), _) if pc >= function.size => "some samples have addresses past the end of its code".into(),
        _ if cubin.source_lines().is_empty() => {
            "its cubin has no line table. Compile with nvcc -lineinfo, or leave TRITON_DISABLE_LINE_INFO unset".into()
        }
        _ => "its cubin's line table does not cover every instruction".into(),
    }
}
