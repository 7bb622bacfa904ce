//! Recognises a cubin and opens its ELF tables.

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionTable, SymbolTable};

type Header = FileHeader64<LE>;

const ELF_MAGIC: &[u8] = b"\x7fELF";
const FATBIN_MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
const MACHINE_OFFSET: usize = 18;
/// From this version of NVIDIA's ELF ABI (CUDA 13, and Blackwell before it) the architecture is the flags' second byte.
const SECOND_BYTE_ABI: u8 = 8;

/// Why some bytes are not a usable cubin.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CubinError {
    /// No bytes at all.
    #[error("it is empty, not a cubin; build one with `nvcc -cubin -lineinfo`")]
    Empty,
    /// A bundle of cubins and PTX.
    #[error("it is a fatbin, not a cubin; extract its cubins with `cuobjdump -xelf all FILE`")]
    Fatbin,
    /// Code that has not been assembled yet.
    #[error("it is PTX text, not a cubin; assemble it with `ptxas -arch=sm_NN -lineinfo FILE -o FILE.cubin`")]
    Ptx,
    /// A program, library or object for a CPU.
    #[error(
        "it is a host program or library (ELF machine {machine}), not a cubin; \
         extract any cubins in it with `cuobjdump -xelf all FILE`"
    )]
    HostElf {
        /// The ELF header's `e_machine`.
        machine: u16,
    },
    /// Anything else.
    #[error("it is not a cubin (it starts with \"{start}\", not as ELF does); build one with `nvcc -cubin -lineinfo`")]
    NotElf {
        /// The first bytes, escaped.
        start: String,
    },
    /// A cubin that ends too early.
    #[error("it is a cubin cut short: {length} bytes of at least {needed}; copy or build it again")]
    Truncated {
        /// The bytes given.
        length: u64,
        /// The bytes that its headers speak of.
        needed: u64,
    },
    /// A cubin whose tables make no sense.
    #[error("it is a damaged cubin ({reason}); copy or build it again")]
    Damaged {
        /// What is wrong.
        reason: String,
    },
}

impl From<object::Error> for CubinError {
    fn from(error: object::Error) -> Self {
        CubinError::Damaged { reason: error.to_string() }
    }
}

/// A cubin's bytes with its section and symbol tables.
pub(super) struct Container<'a> {
    header: &'a Header,
    pub bytes: &'a [u8],
    pub sections: SectionTable<'a, Header>,
    pub symbols: SymbolTable<'a, Header>,
}

impl<'a> Container<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self, CubinError> {
        check_kind(bytes)?;
        check_length(bytes, size_of::<Header>() as u64)?;
        let header = Header::parse(bytes)?;
        header.endian()?;
        let table_size = u64::from(header.e_shnum(LE).max(1)) * u64::from(header.e_shentsize(LE));
        check_length(bytes, header.e_shoff(LE).saturating_add(table_size))?;
        let sections = header.sections(LE, bytes)?;
        let symbols = sections.symbols(LE, bytes, elf::SHT_SYMTAB)?;
        Ok(Container { header, bytes, sections, symbols })
    }

    /// False for a relocatable object, which the driver cannot run as it is.
    pub fn is_linked(&self) -> bool {
        self.header.e_type(LE) != elf::ET_REL
    }

    pub fn architecture(&self) -> Option<u32> {
        let flags = self.header.e_flags(LE).0.to_le_bytes();
        let architecture = flags[usize::from(self.header.e_ident.abi_version >= SECOND_BYTE_ABI)];
        (architecture != 0).then_some(architecture.into())
    }
}

pub(super) fn check_length(bytes: &[u8], needed: u64) -> Result<(), CubinError> {
    let length = bytes.len() as u64;
    if length < needed { Err(CubinError::Truncated { length, needed }) } else { Ok(()) }
}

fn check_kind(bytes: &[u8]) -> Result<(), CubinError> {
    if bytes.starts_with(ELF_MAGIC) {
        let machine = bytes.get(MACHINE_OFFSET..).and_then(<[u8]>::first_chunk).map(|field| u16::from_le_bytes(*field));
        return match machine {
            Some(machine) if machine != elf::EM_CUDA.0 => Err(CubinError::HostElf { machine }),
            _ => Ok(()),
        };
    }
    Err(if bytes.is_empty() {
        CubinError::Empty
    } else if bytes.starts_with(&FATBIN_MAGIC) {
        CubinError::Fatbin
    } else if is_ptx(bytes) {
        CubinError::Ptx
    } else {
        CubinError::NotElf { start: bytes[..bytes.len().min(8)].escape_ascii().to_string() }
    })
}

/// PTX opens with `.version` and `.target`, after at most a banner of comments.
fn is_ptx(bytes: &[u8]) -> bool {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(4096)]);
    [".version", ".target"].iter().all(|directive| start.lines().any(|line| line.trim_start().starts_with(directive)))
}
