//! A cubin's sections and what the pinned nvdisasm prints for it, read independently of the crate.

use std::ops::Range;
use std::path::Path;
use std::process::Command;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};

use crate::tools::{output, venv};

pub struct Printed {
    pub pc: u64,
    pub text: String,
    /// The `//## File` lines right above the instruction, innermost first.
    pub lines: Vec<(String, u32)>,
}

#[derive(Default)]
pub struct Section {
    /// With a suffix when an earlier section has the same name. Empty for bare machine code.
    pub name: String,
    pub instructions: Vec<Printed>,
}

/// Where a section lies in the file.
pub fn section(cubin: &[u8], name: &str) -> Option<Range<usize>> {
    let (start, size) = ElfFile64::<LittleEndian>::parse(cubin).unwrap().section_by_name(name)?.file_range()?;
    Some(start as usize..(start + size) as usize)
}

pub fn nvdisasm(file: &Path, flags: &[&str]) -> Vec<Section> {
    let mut pythons = venv().join("lib").read_dir().unwrap();
    let program = pythons.next().unwrap().unwrap().path().join("site-packages/nvidia/cu13/bin/nvdisasm");
    let mut sections = Vec::new();
    let mut lines = Vec::new();
    for line in output(Command::new(program).args(flags).arg(file)).lines().map(str::trim) {
        if let Some(rest) = line.strip_prefix(".section\t.text.") {
            sections.push(Section { name: rest.split(',').next().unwrap().to_owned(), instructions: Vec::new() });
        } else if let Some(rest) = line.strip_prefix("//## File \"") {
            let (file, rest) = rest.split_once("\", line ").unwrap();
            lines.push((file.to_owned(), rest.split(' ').next().unwrap().parse().unwrap()));
        } else if let Some((pc, text)) = line.strip_prefix("/*").and_then(|rest| rest.split_once("*/")) {
            let pc = u64::from_str_radix(pc, 16).unwrap();
            let printed = Printed { pc, text: text.to_owned(), lines: std::mem::take(&mut lines) };
            if sections.is_empty() {
                sections.push(Section::default());
            }
            sections.last_mut().unwrap().instructions.push(printed);
        }
    }
    sections
}
