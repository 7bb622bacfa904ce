//! Users' text, made safe to print.

/// Whether it would move a terminal's cursor, change its colours, end a line, or reverse the reading order.
pub fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Nearly all text is, and this tests many bytes at once.
pub fn is_printable_ascii(text: &str) -> bool {
    text.bytes().fold(true, |all, byte| all & (b' '..=b'~').contains(&byte))
}

/// Appends the character, spelled out as in `\n` or `\u{1b}` if it is unprintable.
pub fn push_printable(text: &mut String, character: char) {
    if is_unprintable(character) { text.extend(character.escape_default()) } else { text.push(character) }
}

/// Spells out the characters that would move the cursor, change colours or reverse the reading order.
pub fn printable(text: &str) -> String {
    if is_printable_ascii(text) {
        return text.to_owned();
    }
    let mut clean = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\t' => clean.push_str("    "),
            _ => push_printable(&mut clean, character),
        }
    }
    clean
}

/// An argument as it would be typed into a shell.
pub fn quoted(argument: &str) -> String {
    let is_plain = !argument.is_empty() && argument.chars().all(|c| c.is_alphanumeric() || "_-./:=+,@".contains(c));
    if is_plain { argument.to_owned() } else { format!("'{}'", printable(argument).replace('\'', r"'\''")) }
}
