//! Kernel names as CUPTI hands them out: on the C heap, shared by all records, and not the client's to free.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::process::lock;
use crate::status::violation;

pub struct Name {
    pub text: &'static [u8],
    shared: AtomicUsize,
}

/// Names outlive their modules, since records are delivered late.
static NAMES: Mutex<BTreeMap<&[u8], &Name>> = Mutex::new(BTreeMap::new());

impl Name {
    pub fn intern(text: &[u8]) -> &'static Self {
        let mut names = lock(&NAMES);
        if let Some(name) = names.get(text) {
            return name;
        }
        let name = Box::leak(Box::new(Self { text: text.to_vec().leak(), shared: AtomicUsize::new(0) }));
        name.shared.store(name.duplicate(), Relaxed);
        names.insert(name.text, name);
        name
    }

    /// The address of the shared C string.
    pub fn address(&self) -> usize {
        self.shared.load(Relaxed)
    }

    /// The address of a new C string, which the client may free.
    pub fn duplicate(&self) -> usize {
        // SAFETY: `strndup` reads no more than the given length.
        unsafe { libc::strndup(self.text.as_ptr().cast(), self.text.len()) as usize }
    }

    /// Notices a `free` by the links that the allocator writes over the start of a freed block.
    pub fn check_not_freed(&self) {
        let length = (self.text.len() + 1).min(16);
        // SAFETY: the block is live unless the client broke the rule. Even then a small block stays mapped.
        let seen = unsafe { std::slice::from_raw_parts(self.address() as *const u8, length) };
        if !seen.iter().eq(self.text.iter().chain(&[0]).take(length)) {
            violation("7.21", format_args!("the shared name {} was freed", self.text.escape_ascii()));
            self.shared.store(self.duplicate(), Relaxed);
        }
    }

    pub fn check_all() {
        lock(&NAMES).values().for_each(|name| name.check_not_freed());
    }
}
