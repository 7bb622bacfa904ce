//! Source lines and inlined calls from a host file's DWARF. A compilation unit is parsed when an address falls in it.

use std::ops::Range;
use std::sync::Arc;

use gimli::{DwarfSections, EndianSlice, LittleEndian, SectionId};
use object::{CompressionFormat, Object, ObjectSection};

use super::HostFrame;
use super::mapped::{Elf, MappedElf};

/// Compressed sections must be held in memory whole. A file with a larger one gives names without lines.
const MAX_INFLATED_BYTES: u64 = 1 << 30;
/// What addr2line reads. The others, locations above all, are large and not worth inflating.
const NEEDED: [SectionId; 10] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

type Slice<'a> = EndianSlice<'a, LittleEndian>;
type Context<'a> = addr2line::Context<Slice<'a>>;

enum Section {
    InFile(Range<usize>),
    Inflated(Vec<u8>),
}

impl Section {
    fn read(file: &MappedElf, elf: &Elf<'_>, id: SectionId) -> Option<Section> {
        let Some(section) = elf.section_by_name(id.name()).filter(|_| NEEDED.contains(&id)) else {
            return Some(Section::InFile(0..0));
        };
        let range = section.compressed_file_range().ok()?;
        let data = range.data(file.bytes()).ok()?;
        if range.format == CompressionFormat::None {
            let start = range.offset as usize;
            Some(Section::InFile(start..start + data.data.len()))
        } else if range.uncompressed_size <= MAX_INFLATED_BYTES {
            Some(Section::Inflated(data.decompress().ok()?.into_owned()))
        } else {
            None
        }
    }
}

struct Sections {
    file: Arc<MappedElf>,
    sections: DwarfSections<Section>,
}

impl Sections {
    fn read(file: Arc<MappedElf>) -> Option<Sections> {
        let elf = file.elf()?;
        let sections = DwarfSections::load(|id| Section::read(&file, &elf, id).ok_or(())).ok()?;
        Some(Sections { file, sections })
    }

    fn dwarf(&self) -> gimli::Dwarf<Slice<'_>> {
        self.sections.borrow(|section| {
            let bytes = match section {
                Section::InFile(range) => self.file.bytes().get(range.clone()).unwrap_or_default(),
                Section::Inflated(bytes) => bytes,
            };
            Slice::new(bytes, LittleEndian)
        })
    }
}

struct Files {
    main: Sections,
    supplement: Option<Sections>,
}

self_cell::self_cell!(
    pub(super) struct DebugInfo {
        owner: Files,
        #[not_covariant]
        dependent: Context,
    }
);

impl DebugInfo {
    /// `None` when the debug information is damaged or too large.
    pub fn read(file: Arc<MappedElf>, supplement: Option<Arc<MappedElf>>) -> Option<DebugInfo> {
        let files = Files { main: Sections::read(file)?, supplement: supplement.and_then(Sections::read) };
        let info = DebugInfo::try_new(files, |files| {
            let mut dwarf = files.main.dwarf();
            if let Some(supplement) = &files.supplement {
                dwarf.set_sup(supplement.dwarf());
            }
            Context::from_dwarf(dwarf)
        });
        info.ok()
    }

    /// Innermost first, with mangled names.
    pub fn frames(&self, address: u64) -> Vec<HostFrame> {
        self.with_dependent(|_, context| frames(context, address).unwrap_or_default())
    }
}

fn frames(context: &Context<'_>, address: u64) -> gimli::Result<Vec<HostFrame>> {
    let mut found = context.find_frames(address).skip_all_loads()?;
    let mut frames = Vec::new();
    while let Some(frame) = found.next()? {
        let location = frame.location.as_ref();
        frames.push(HostFrame {
            function: frame.function.and_then(|function| Some(function.raw_name().ok()?.into_owned())),
            file: location.and_then(|location| location.file).map(str::to_owned),
            line: location.and_then(|location| location.line).filter(|&line| line != 0),
        });
    }
    Ok(frames)
}
