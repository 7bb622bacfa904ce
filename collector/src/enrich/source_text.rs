//! Reads a source file as people and compilers save them.

use std::io::Read;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

const MAX_BYTES: u64 = 64 << 20;

/// The text with `\n` line ends; `None` if it cannot be read, is no regular file, or is larger than 64 MB.
pub fn read(path: &Path) -> Option<String> {
    // The path comes from a cubin and may name anything, so opening must not block either.
    path.metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_BYTES)?;
    let file = std::fs::File::from(
        rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).ok()?,
    );
    let mut bytes = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
    Some(decode(&bytes).replace("\r\n", "\n").replace('\r', "\n"))
}

fn decode(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn encodings_and_line_ends_give_the_same_lines() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let utf16 = |unit: fn(u16) -> [u8; 2]| "\u{feff}a\r\né".encode_utf16().flat_map(unit).collect::<Vec<_>>();
        for bytes in
            ["a\né".into(), "\u{feff}a\r\né".into(), "a\ré".into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
        {
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(super::read(file.path()).unwrap(), "a\né");
        }
        assert_eq!(super::read(file.path().parent().unwrap()), None);
    }
}
