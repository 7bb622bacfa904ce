//! What a function needs to run, as the compiler noted it in the cubin.

use object::LittleEndian as LE;
use object::read::elf::SectionHeader;

use super::container::Container;
use super::symbols::Function;

/// The format of a `.nv.info` record whose 16-bit field is the length of a payload, and not the value itself.
const SIZED_RECORD: u8 = 4;
const FRAME_SIZE: u8 = 0x11;
const MIN_STACK_SIZE: u8 = 0x12;
const REGISTER_COUNT: u8 = 0x2f;
/// From sm_90 on, a linked kernel's shared section starts with the bytes that the system keeps in every block.
const RESERVED_SHARED_BYTES: u64 = 1024;

/// The registers and memory of one function.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Resources {
    /// `None` if the cubin does not say.
    pub registers_per_thread: Option<u32>,
    /// Shared memory that the code declares, without the part that the system reserves.
    pub static_shared_bytes: u64,
    /// Each thread's stack in local memory: spills and indexed arrays. `None` if the cubin does not say.
    pub stack_bytes: Option<u32>,
}

impl Resources {
    pub(super) fn read(container: &Container<'_>, function: &Function) -> Resources {
        let section = |name: &str| container.sections.section_by_name(LE, name.as_bytes()).map(|(_, section)| section);
        let info = section(".nv.info").and_then(|section| section.data(LE, container.bytes).ok()).unwrap_or_default();
        let value = |attribute| value_of(info, attribute, function.symbol_index);
        let shared = section(&format!(".nv.shared.{}", function.name)).map_or(0, |section| section.sh_size(LE));
        let has_reserve = container.is_linked()
            && container.symbols.iter().any(|symbol| {
                container.symbols.symbol_name(LE, symbol).is_ok_and(|name| name.starts_with(b".nv.reservedSmem."))
            });
        Resources {
            registers_per_thread: value(REGISTER_COUNT),
            static_shared_bytes: shared.saturating_sub(if has_reserve { RESERVED_SHARED_BYTES } else { 0 }),
            // The least stack covers callees too, but recursion leaves it unknown, as all ones.
            stack_bytes: value(MIN_STACK_SIZE).filter(|&bytes| bytes != u32::MAX).max(value(FRAME_SIZE)),
        }
    }
}

/// The value in the record of this attribute whose payload is a symbol's index and that value.
fn value_of(mut info: &[u8], attribute: u8, symbol_index: u32) -> Option<u32> {
    loop {
        let (&[format, found, low, high], rest) = info.split_first_chunk()?;
        let length = if format == SIZED_RECORD { u16::from_le_bytes([low, high]) } else { 0 };
        let (payload, rest) = rest.split_at_checked(length.into())?;
        if found == attribute
            && let Some(value) = payload.strip_prefix(&symbol_index.to_le_bytes())
        {
            return value.first_chunk().copied().map(u32::from_le_bytes);
        }
        info = rest;
    }
}
