//! An ELF file mapped into memory, so that only the pages that are read cost anything.

use std::fs::{File, Metadata};
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object};
use rustix::fs::{Mode, OFlags};

pub(super) type Elf<'a> = ElfFile64<'a, LittleEndian>;

pub(super) struct MappedElf {
    path: PathBuf,
    file: File,
    when_mapped: Metadata,
    map: Mmap,
}

impl MappedElf {
    /// `None` unless `path` is a regular ELF file that can be read.
    pub fn open(path: &Path) -> Option<MappedElf> {
        // Opening a FIFO would otherwise wait for a writer.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
        let when_mapped = file.metadata().ok().filter(Metadata::is_file)?;
        // SAFETY: sound while nobody writes to the file, which cannot be enforced. Installers replace a library by
        // renaming, which leaves this mapping intact, and `is_unchanged` is asked before each lookup. What remains is
        // a file overwritten in place during a lookup, which breaks the process that has it loaded as well.
        #[allow(unsafe_code)]
        let map = unsafe { Mmap::map(&file) }.ok()?;
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        Some(MappedElf { path, file, when_mapped, map }).filter(|mapped| mapped.elf().is_some())
    }

    /// The folder that holds the file itself, not a link to it.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    /// Reads the headers only.
    pub fn elf(&self) -> Option<Elf<'_>> {
        Elf::parse(self.bytes()).ok()
    }

    /// Empty when the file has none.
    pub fn build_id(&self) -> &[u8] {
        self.elf().and_then(|elf| elf.build_id().ok()?).unwrap_or_default()
    }

    /// Reading a mapping whose file has shrunk would end this process with SIGBUS.
    pub fn is_unchanged(&self) -> bool {
        let version = |metadata: &Metadata| (metadata.len(), metadata.modified().ok());
        self.file.metadata().is_ok_and(|now| version(&now) == version(&self.when_mapped))
    }
}
