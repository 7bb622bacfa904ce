//! Finds the files that hold a stripped image's debug information, in the places where gdb looks.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use super::HostImage;
use super::mapped::MappedElf;

/// The separate debug file of an image that has no debug information itself. The build id alone is enough to find it.
pub(super) fn find(image: &HostImage, binary: Option<&MappedElf>, debug_folders: &[PathBuf]) -> Option<MappedElf> {
    if binary.and_then(MappedElf::elf).is_some_and(|elf| elf.has_debug_symbols()) {
        return None;
    }
    by_build_id(binary.map_or(&image.build_id, MappedElf::build_id), debug_folders)
        .or_else(|| by_debug_link(binary?, debug_folders))
}

/// The file into which `dwz` has moved what several debug files of a package share.
pub(super) fn supplement(file: &MappedElf, debug_folders: &[PathBuf]) -> Option<MappedElf> {
    let (path, build_id) = file.elf()?.gnu_debugaltlink().ok()??;
    let named = MappedElf::open(&file.folder().join(OsStr::from_bytes(path)));
    named.filter(|named| named.build_id() == build_id).or_else(|| by_build_id(build_id, debug_folders))
}

fn by_build_id(build_id: &[u8], debug_folders: &[PathBuf]) -> Option<MappedElf> {
    let (first, rest) = build_id.split_first()?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    let paths = debug_folders.iter().map(|folder| folder.join(format!(".build-id/{first:02x}/{rest}.debug")));
    paths.filter_map(|path| MappedElf::open(&path)).find(|file| file.build_id() == build_id)
}

fn by_debug_link(binary: &MappedElf, debug_folders: &[PathBuf]) -> Option<MappedElf> {
    let (name, checksum) = binary.elf()?.gnu_debuglink().ok()??;
    let name = Path::new(OsStr::from_bytes(name)).file_name()?;
    let beside = binary.folder();
    let mirrors = debug_folders.iter().map(|folder| folder.join(beside.strip_prefix("/").unwrap_or(beside)));
    let folders = [beside.to_owned(), beside.join(".debug")].into_iter().chain(mirrors);
    // The build id is preferred because the checksum reads the whole file. A link may bear the binary's own name.
    let matches = |file: &MappedElf| match binary.build_id() {
        [] => crc32fast::hash(file.bytes()) == checksum,
        build_id => file.build_id() == build_id && file.bytes().len() != binary.bytes().len(),
    };
    folders.filter_map(|folder| MappedElf::open(&folder.join(name))).find(matches)
}
