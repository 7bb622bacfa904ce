//! From a position in a code object to a function and a line.
//!
//! A freed code object's address is soon reused, and so are those of its names. So a cached answer counts only if the
//! bytes that it was made from are still the same.

use std::hash::{BuildHasher, Hasher};

use super::layout::{Layout, Position};
use super::text::Text;
use super::{field, lines};
use crate::cache::{Cache, HASHER, hash};
use crate::{Code, Frame, Sink};

/// Holds the sink's id (0 if refused) with the line, how much of the line table led there, and a digest of that part.
static POSITIONS: Cache<{ 1 << 15 }, 3> = Cache::new();

/// Where code objects have serial numbers, the number stands in for all but this much of a long line table.
const CHECKED_BYTES: usize = 256;

/// A Python frame in progress.
pub struct Call {
    layout: &'static Layout,
    code: usize,
    offset: isize,
    /// An address in the C frame of the interpreter loop that runs it.
    pub anchor: usize,
}

impl Call {
    /// # Safety
    /// `code` must be a code object with this layout that outlives the result.
    #[inline]
    pub(super) unsafe fn new(layout: &'static Layout, code: usize, offset: isize, anchor: usize) -> Self {
        Self { layout, code, offset, anchor }
    }

    /// `None` if the sink has no room for the function.
    #[inline]
    pub fn frame(&self, sink: &dyn Sink) -> Option<Frame> {
        let (layout, code) = (self.layout, self.code);
        // SAFETY: a live code object holds two strings and a bytes object in these fields.
        let (function, file, first_line, table, version) = unsafe {
            let table: usize = field(code, layout.code_lines);
            (
                Text::at(field(code, layout.code_name), &layout.text),
                Text::at(field(code, layout.code_file), &layout.text),
                field::<i32>(code, layout.code_first_line),
                std::slice::from_raw_parts((table + layout.bytes_data) as *const u8, field(table, layout.bytes_length)),
                layout.code_version.map_or(0, |version| field::<u32>(code, version)),
            )
        };
        let digest = |used: u64| {
            let used = table.get(..used as usize)?;
            let skipped = if version == 0 { 0 } else { used.len().saturating_sub(CHECKED_BYTES) };
            let mut hasher = HASHER.build_hasher();
            hasher.write(function.bytes);
            hasher.write(file.bytes);
            hasher.write(&used[skipped..]);
            hasher.write_u128(
                u128::from(if skipped == 0 { 0 } else { version }) << 96
                    | u128::from(first_line as u32) << 64
                    | (table.len() << 16 | function.width << 8 | file.width) as u128,
            );
            Some(hasher.finish())
        };
        let key = hash((code, self.offset));
        let answer = match POSITIONS.get(key) {
            Some([answer, used, expected]) if digest(used) == Some(expected) => answer,
            _ => {
                let (answer, used) = self.resolve(&function, &file, first_line, table, sink);
                POSITIONS.put(key, [answer, used, digest(used)?]);
                answer
            }
        };
        let (code, line) = ((answer >> 32) as u32, answer as u32);
        (code != 0).then_some(Frame::Python { code, line })
    }

    #[cold]
    fn resolve(&self, function: &Text, file: &Text, first_line: i32, table: &[u8], sink: &dyn Sink) -> (u64, u64) {
        let mut rest = table.iter();
        let line = match (usize::try_from(self.offset), &self.layout.position) {
            (Err(_), _) => Some(first_line),
            (Ok(offset), Position::Index { .. }) => lines::in_pairs(&mut rest, first_line, offset),
            (Ok(offset), Position::Pointer { .. }) => lines::in_locations(&mut rest, first_line, offset),
        };
        let line = line.and_then(|line| u32::try_from(line).ok()).unwrap_or(0);
        let id = sink.code(Code { function: &function.decode(), file: &file.decode() }).unwrap_or(0);
        (u64::from(id) << 32 | u64::from(line), (table.len() - rest.len()) as u64)
    }
}
