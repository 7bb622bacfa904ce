//! The functions of `.symtab` and `.dynsym`, by address.

use std::sync::Arc;

use object::{Object, ObjectSymbol, SymbolKind};

use super::mapped::MappedElf;

struct Symbol<'a> {
    start: u64,
    size: u64,
    is_local: bool,
    name: &'a [u8],
}

type Sorted<'a> = Vec<Symbol<'a>>;

self_cell::self_cell!(
    pub(super) struct SymbolIndex {
        owner: Arc<MappedElf>,
        #[covariant]
        dependent: Sorted,
    }
);

impl SymbolIndex {
    pub fn read(file: Arc<MappedElf>) -> SymbolIndex {
        SymbolIndex::new(file, |file| sorted(file))
    }

    /// The mangled name of the function that covers `address`.
    ///
    /// Never the nearest one before it: in a stripped file that is some other function.
    pub fn name_at(&self, address: u64) -> Option<String> {
        let symbols = self.borrow_dependent();
        let symbol = symbols[..symbols.partition_point(|symbol| symbol.start <= address)].last()?;
        let unversioned = symbol.name.split(|&byte| byte == b'@').next()?;
        (address - symbol.start < symbol.size).then(|| String::from_utf8_lossy(unversioned).into_owned())
    }
}

fn sorted(file: &MappedElf) -> Sorted<'_> {
    let Some(elf) = file.elf() else { return Vec::new() };
    let functions = elf.symbols().chain(elf.dynamic_symbols()).filter_map(|symbol| {
        let is_function = symbol.kind() == SymbolKind::Text && !symbol.is_undefined() && symbol.size() > 0;
        let name = is_function.then(|| symbol.name_bytes().ok())?.filter(|name| !name.is_empty())?;
        Some(Symbol { start: symbol.address(), size: symbol.size(), is_local: symbol.is_local(), name })
    });
    let mut symbols: Vec<_> = functions.collect();
    // Of aliases, the one that a programmer would write is exported and short: `write`, not `__libc_write`.
    symbols.sort_unstable_by_key(|symbol| (symbol.start, symbol.is_local, symbol.name.len(), symbol.name));
    symbols.dedup_by_key(|symbol| symbol.start);
    symbols.shrink_to_fit();
    symbols
}
