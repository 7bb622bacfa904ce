//! A kernel's samples by instruction and by source line.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use capture::{Code, Listing, SampleKey};
use foldhash::HashMap;
use symbolize::{Cubin, Location};

use super::Input;
use crate::report::{Caller, Instruction, Line, Stalls};
use crate::stalls;

/// A stored cubin, ready for look-ups.
pub struct ModuleCode {
    cubin: Result<Cubin, String>,
    sources: BTreeMap<String, BTreeMap<u32, String>>,
    listings: HashMap<String, Listing>,
}

impl From<Code> for ModuleCode {
    fn from(code: Code) -> Self {
        Self {
            cubin: Cubin::parse(&code.cubin).map_err(|error| error.to_string()),
            sources: code.sources,
            listings: code.listings.into_iter().map(|listing| (listing.function.clone(), listing)).collect(),
        }
    }
}

impl ModuleCode {
    fn sass(&self, function: &str, pc: u64) -> Option<&str> {
        let instructions = &self.listings.get(function)?.instructions;
        instructions.binary_search_by_key(&pc, |(pc, _)| *pc).ok().map(|index| instructions[index].1.as_str())
    }

    fn text(&self, at: Location) -> Option<&str> {
        self.sources.get(at.file)?.get(&at.line).map(String::as_str)
    }

    /// An instruction's own line and, if it was inlined, the outermost line that called it.
    fn locate(&self, name: &str, pc: u64) -> Option<(Location<'_>, Option<Location<'_>>)> {
        let cubin = self.cubin.as_ref().ok()?;
        let function = cubin.function(name)?;
        Some((cubin.locate(function, pc)?, cubin.inlined_at(function, pc).pop()))
    }
}

fn why_no_line(hash: Option<&str>, code: Option<&ModuleCode>, name: &str, pc: u64) -> String {
    let cubin = match code.map(|code| &code.cubin) {
        Some(Ok(cubin)) => cubin,
        Some(Err(error)) => return format!("its cubin cannot be read: {error}"),
        None if hash.is_some() => return "its cubin is not in the capture".into(),
        None => return "its cubin was not recorded, or CUPTI's hash fits several that are loaded".into(),
    };
    match (cubin.function(name), cubin.line_table_problem()) {
        (None, _) => "its cubin has no function of this name".into(),
        (_, Some(problem)) => format!("its cubin's line table is damaged: {problem}"),
        (Some(function), _) if pc >= function.size => "some samples lie past the end of its code".into(),
        _ if cubin.source_lines().is_empty() => {
            "its cubin has no line table. Compile with nvcc -lineinfo, or leave TRITON_DISABLE_LINE_INFO unset".into()
        }
        _ => "its cubin's line table does not cover every instruction".into(),
    }
}

/// A cubin's hash and an offset.
type Place<'a> = (Option<&'a str>, u64);

#[derive(Default)]
pub struct CodeSamples<'a>(HashMap<Place<'a>, (Option<&'a ModuleCode>, Stalls)>);

#[derive(Default)]
struct LineTally<'a> {
    text: Option<&'a str>,
    stalls: Stalls,
    callers: BTreeMap<(&'a str, u32), (Option<&'a str>, u64)>,
}

impl<'a> CodeSamples<'a> {
    pub fn add(&mut self, input: &'a Input, key: &SampleKey, reason: &str, count: u64) {
        let hash = input.definitions.modules.get(&key.module).map(|module| module.hash.as_str());
        let (code, stalls) = self.0.entry((hash, key.pc)).or_default();
        *code = code.or_else(|| input.code.get(&key.module).map(|code| &**code));
        stalls::add(stalls, reason, count);
    }

    /// Instructions, lines, and why some instructions have no line.
    pub fn rows(self, name: &str) -> (Vec<Instruction>, Vec<Line>, Option<String>) {
        let mut sampled: Vec<_> = self.0.into_iter().collect();
        sampled.sort_by_cached_key(|(place, (_, stalls))| (Reverse(stalls::total(stalls)), *place));
        let mut lines = BTreeMap::<(&str, u32), LineTally>::new();
        let mut missing = None;
        let mut instructions = Vec::with_capacity(sampled.len());
        for ((hash, pc), (code, stalls)) in sampled {
            let samples = stalls::total(&stalls);
            let sass = code.and_then(|code| code.sass(name, pc)).map(str::to_owned);
            let mut instruction = Instruction {
                pc,
                module: hash.map(str::to_owned),
                sass,
                file: None,
                line: None,
                samples,
                stalls,
                blamed: None,
            };
            if let Some(code) = code
                && let Some((at, caller)) = code.locate(name, pc)
            {
                (instruction.file, instruction.line) = (Some(at.file.to_owned()), Some(at.line));
                lines.entry((at.file, at.line)).or_default().add(code, at, caller, &instruction);
            } else {
                missing.get_or_insert_with(|| why_no_line(hash, code, name, pc));
            }
            instructions.push(instruction);
        }
        let mut lines: Vec<_> = lines.into_iter().map(|((file, line), tally)| tally.row(file, line)).collect();
        lines.sort_by_key(|line| Reverse(line.samples));
        (instructions, lines, missing)
    }
}

impl<'a> LineTally<'a> {
    fn add(&mut self, code: &'a ModuleCode, at: Location, caller: Option<Location<'a>>, instruction: &Instruction) {
        self.text = self.text.or_else(|| code.text(at));
        stalls::merge(&mut self.stalls, &instruction.stalls);
        if let Some(caller) = caller {
            let (_, samples) = self.callers.entry((caller.file, caller.line)).or_insert((code.text(caller), 0));
            *samples = samples.saturating_add(instruction.samples);
        }
    }

    fn row(self, file: &str, line: u32) -> Line {
        let caller = |((file, line), (text, samples)): ((&str, u32), (Option<&str>, u64))| Caller {
            file: file.to_owned(),
            line,
            text: text.map(str::to_owned),
            samples,
        };
        let mut inlined_at: Vec<_> = self.callers.into_iter().map(caller).collect();
        inlined_at.sort_by_key(|caller| Reverse(caller.samples));
        let samples = stalls::total(&self.stalls);
        Line {
            file: file.to_owned(),
            line,
            text: self.text.map(str::to_owned),
            samples,
            stalls: self.stalls,
            blamed: None,
            inlined_at,
        }
    }
}
