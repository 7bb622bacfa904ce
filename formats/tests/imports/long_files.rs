//! Traces that are read in several pieces, by several threads.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::files::read;

const KERNELS: u64 = 20_000;

/// About 3 MB, with one kernel on each line after the first. Their keys differ in order, spacing and length.
fn lines() -> Vec<String> {
    let kernel = |n: u64| {
        let space = ["", " ", "\t", "                                        "][n as usize % 4];
        let own = format!(r#""key number {}":[{n},"}}"]"#, n % 5000);
        let args = format!(r#""args":{{{own},{space}"stream":{space}{}{space}}}"#, n % 9);
        let mut fields = [r#""ph":"X""#, r#""cat":"kernel""#, r#""name":"k""#, &args].map(str::to_owned).to_vec();
        fields.extend([format!(r#""ts"{space}:{}"#, 1000 + 100 * n), format!(r#""dur":{space}{}.5"#, n % 50)]);
        fields.rotate_left(n as usize % 6);
        format!("{{{space}{}}},", fields.join(","))
    };
    ["[".to_owned()].into_iter().chain((0..KERNELS).map(kernel)).chain(["]".to_owned()]).collect()
}

fn packed(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_event_keeps_its_own_fields() {
    let text = lines().join("\n");
    for content in [packed(&text), text.into_bytes()] {
        let kernels = read("trace.json", content).unwrap().events.kernels;
        let found = kernels.iter().map(|row| (row.duration, u64::from(row.stream)));
        assert!(found.eq((0..KERNELS).map(|n| (n % 50 * 1000 + 500, n % 9))));
    }
}

#[test]
fn a_late_syntax_error_has_its_line_and_byte() {
    let mut lines = lines();
    lines[19_000] = r#"{"ph":"X" "cat":"kernel"},"#.into();
    let (text, byte) = (lines.join("\n"), lines[..19_000].join("\n").len() + 11);
    for content in [packed(&text), text.into_bytes()] {
        let error = read("trace.json", content).err().unwrap();
        assert!(error.contains(&format!("line 19001 (byte {byte})")), "{error}");
    }
}
