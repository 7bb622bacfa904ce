//! Users' text as a cell of CSV that is harmless in a spreadsheet and on a terminal.
//!
//! All CSV is written through this module. The `csv` crate's writer cannot be told to quote tabs, and it would scan each
//! number for quotes too, which takes three times as long as copying it.

/// Line feeds and tabs stay, within quotes. Other control characters are spelled out, since quotes do not stop a terminal.
pub fn push(out: &mut Vec<u8>, text: &str) {
    let is_plain = |byte: u8| (b' '..=b'~').contains(&byte) & (byte != b'"') & (byte != b',') & (byte != b';');
    if text.bytes().fold(true, |all, byte| all & is_plain(byte)) && !needs_guard(text) {
        return out.extend_from_slice(text.as_bytes());
    }
    // Some spreadsheets split at semicolons or tabs, and the rest of the text would then begin a cell.
    let is_special = |byte: u8| (byte == b'"') | (byte == b',') | (byte == b';') | (byte == b'\n') | (byte == b'\t');
    let quote = text.bytes().fold(false, |any, byte| any | is_special(byte)).then_some(b'"');
    out.extend(quote.into_iter().chain(needs_guard(text).then_some(b'\'')));
    if names::is_printable_ascii(text) && !text.contains('"') {
        out.extend_from_slice(text.as_bytes());
    } else {
        let mut cell = String::new();
        text.chars().for_each(|character| match character {
            '"' => cell.push_str("\"\""),
            '\n' | '\t' => cell.push(character),
            _ => names::push_printable(&mut cell, character),
        });
        out.extend_from_slice(cell.as_bytes());
    }
    out.extend(quote);
}

/// A cell of our own CSV, without the apostrophe that keeps it from being a formula.
pub fn unguarded(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|text| needs_guard(text)).unwrap_or(cell)
}

/// Whether a spreadsheet would take it for a formula, or it looks like a text that was guarded against that.
fn needs_guard(text: &str) -> bool {
    matches!(text.bytes().find(|&byte| byte != b'\''), Some(b'=' | b'+' | b'-' | b'@' | b'\t' | b'\n' | b' '))
}
