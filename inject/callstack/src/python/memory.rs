//! The two ways of reading the interpreter's structures: in place, and through copies that cannot fault.

use std::cell::{Cell, RefCell};
use std::hash::Hash;
use std::ops::Deref;
use std::sync::atomic::{Ordering::Acquire, fence};

use foldhash::HashMap;

use crate::Reader;

/// Copies are made in blocks of this size, which never span two pages.
const BLOCK: usize = 2048;
/// A damaged length must not ask for much memory. No line table is longer than this.
const MAX_BYTES: usize = 1 << 20;

pub trait Memory: Copy {
    type Bytes: Deref<Target = [u8]> + Hash;

    /// Reads an integer field of one of the interpreter's structures.
    ///
    /// # Safety
    /// Any bits must be a valid `T`. For [`InPlace`], `base` must be a live structure with a `T` at `offset`.
    unsafe fn field<T: Copy>(self, base: usize, offset: usize) -> T;

    /// # Safety
    /// For [`InPlace`], the bytes must outlive the result and must not change.
    unsafe fn bytes(self, address: usize, length: usize) -> Self::Bytes;
}

/// For the calling thread's own frames, which cannot change while it reads them.
#[derive(Clone, Copy)]
pub struct InPlace;

impl Memory for InPlace {
    type Bytes = &'static [u8];

    #[inline(always)]
    unsafe fn field<T: Copy>(self, base: usize, offset: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { (base.wrapping_add(offset) as *const T).read_volatile() }
    }

    #[inline(always)]
    unsafe fn bytes(self, address: usize, length: usize) -> Self::Bytes {
        // SAFETY: the caller's promise.
        if address == 0 { &[] } else { unsafe { std::slice::from_raw_parts(address as *const u8, length) } }
    }
}

/// For another thread's frames. Each block is copied once, when it is first needed. What cannot be read is all zeros.
pub struct Copies<'a> {
    reader: &'a dyn Reader,
    blocks: RefCell<HashMap<usize, Box<[u8]>>>,
    has_failed: Cell<bool>,
}

impl<'a> Copies<'a> {
    pub fn new(reader: &'a dyn Reader) -> Self {
        Self { reader, blocks: RefCell::default(), has_failed: Cell::new(false) }
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.get()
    }

    pub fn word(&self, base: usize, offset: usize) -> usize {
        // SAFETY: any bits are a valid number.
        unsafe { self.field(base, offset) }
    }

    pub fn int(&self, base: usize, offset: usize) -> i32 {
        // SAFETY: any bits are a valid number.
        unsafe { self.field(base, offset) }
    }

    pub fn byte(&self, base: usize, offset: usize) -> u8 {
        // SAFETY: any bits are a valid number.
        unsafe { self.field(base, offset) }
    }

    fn fetch(&self, address: usize, bytes: &mut [u8]) {
        if address < BLOCK || !self.reader.read(address, bytes) {
            bytes.fill(0);
            self.has_failed.set(true);
        }
        // A later copy is used to confirm this one, so it must not see older memory. A system call does not ensure that.
        fence(Acquire);
    }

    fn copy(&self, address: usize, bytes: &mut [u8]) {
        let (start, offset) = (address - address % BLOCK, address % BLOCK);
        if offset + bytes.len() > BLOCK {
            return self.fetch(address, bytes);
        }
        let mut blocks = self.blocks.borrow_mut();
        let block = blocks.entry(start).or_insert_with(|| {
            let mut block = vec![0; BLOCK].into_boxed_slice();
            self.fetch(start, &mut block);
            block
        });
        bytes.copy_from_slice(&block[offset..offset + bytes.len()]);
    }
}

impl Memory for &Copies<'_> {
    type Bytes = Vec<u8>;

    unsafe fn field<T: Copy>(self, base: usize, offset: usize) -> T {
        let mut bytes = [0; size_of::<u64>()];
        self.copy(base.wrapping_add(offset), &mut bytes[..size_of::<T>()]);
        // SAFETY: the slice above shows that the array is large enough, and the caller promises that any bits are valid.
        unsafe { bytes.as_ptr().cast::<T>().read_unaligned() }
    }

    unsafe fn bytes(self, address: usize, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length.min(MAX_BYTES)];
        self.copy(address, &mut bytes);
        bytes
    }
}
