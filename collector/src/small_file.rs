//! The files of settings that people write by hand, each read whole.

use std::io::Read;
use std::path::Path;

/// The error is to follow the file's name. A pipe is refused, since opening one could wait for ever.
pub fn read_small_file(path: &Path, most_bytes: u64) -> Result<String, String> {
    if !path.metadata().map_err(|error| error.to_string())?.is_file() {
        return Err("it is a folder, a pipe or a device. Pass a regular file".into());
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(most_bytes + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() as u64 > most_bytes {
        let (count, unit) = if most_bytes < 1 << 20 { (most_bytes >> 10, "KiB") } else { (most_bytes >> 20, "MiB") };
        return Err(format!(
            "it is larger than the limit of {count} {unit}. Shorten it, or check that it is the file you meant"
        ));
    }
    String::from_utf8(bytes).map_err(|error| {
        let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|&byte| byte == b'\n').count();
        format!("line {line} is not valid UTF-8. Save the file as UTF-8")
    })
}
