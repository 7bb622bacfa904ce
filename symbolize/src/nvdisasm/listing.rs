//! Reads the text that `nvdisasm --print-code` prints.

use std::collections::HashMap;

use crate::cubin::Function;

/// The code of one function, its subroutines included.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Listing {
    /// The mangled name.
    pub function: String,
    /// Every instruction in order, padding included.
    pub instructions: Vec<Instruction>,
    /// The names that branches and calls use, such as `.L_x_3` and `$kernel$helper`, each with its offset, in order.
    pub labels: Vec<(String, u64)>,
}

/// One SASS instruction.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Instruction {
    /// Bytes from the function's start.
    pub pc: u64,
    /// The text with its predicate, with single blanks and without the final `;`.
    pub sass: String,
}

/// A listing for each of `functions`, or the name of the first that `text` lacks.
pub(super) fn parse<'a>(text: &str, functions: &'a [Function]) -> Result<Vec<Listing>, &'a str> {
    // A linked cubin can hold several local functions of one name, so each name has a stack with the first on top.
    let wanted: HashMap<_, _> = functions.iter().map(|function| (function.name.as_str(), function.size)).collect();
    let mut found = HashMap::<_, Vec<_>>::new();
    for mut listing in sections(text).into_iter().rev() {
        let mut starts = listing.labels.iter().take_while(|(_, pc)| *pc == 0);
        if let Some((&name, &size)) = starts.find_map(|(label, _)| wanted.get_key_value(label.as_str())) {
            listing.function = name.to_owned();
            listing.labels.iter_mut().for_each(|(_, pc)| *pc = size.min(*pc));
            found.entry(name).or_default().push(listing);
        }
    }
    let names = functions.iter().map(|function| function.name.as_str());
    names.map(|name| found.get_mut(name).and_then(Vec::pop).ok_or(name)).collect()
}

/// Nameless listings, in which labels after the last instruction are at `u64::MAX`.
fn sections(text: &str) -> Vec<Listing> {
    let mut sections = Vec::new();
    for line in text.lines().map(str::trim) {
        if line.split_whitespace().next() == Some(".section") {
            sections.push(Listing::default());
        }
        let Some(section) = sections.last_mut() else { continue };
        if let Some(instruction) = instruction(line) {
            let unplaced = section.labels.iter_mut().rev().take_while(|(_, pc)| *pc == u64::MAX);
            unplaced.for_each(|(_, pc)| *pc = instruction.pc);
            section.instructions.push(instruction);
        } else if let Some(label) = line.strip_suffix(':').filter(|label| !label.starts_with(".text.")) {
            section.labels.push((label.to_owned(), u64::MAX));
        }
    }
    sections
}

/// Reads a line such as `/*0120*/   @!P0 BRA 0x200 ;`.
fn instruction(line: &str) -> Option<Instruction> {
    let (offset, text) = line.strip_prefix("/*")?.split_once("*/")?;
    let words: Vec<_> = text.trim_end_matches(';').split_whitespace().collect();
    Some(Instruction { pc: u64::from_str_radix(offset, 16).ok()?, sass: words.join(" ") })
}
