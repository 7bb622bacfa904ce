//! Objects behind handles. A handle is used again once its object is gone, as the driver's addresses are.

use crate::ffi::Handle;
use crate::status::{Cuda, CudaError};

pub struct Table<T> {
    base: usize,
    unknown: CudaError,
    slots: Vec<Option<T>>,
    free: Vec<usize>,
    inserted: u32,
}

const ALIGNMENT: usize = 16;

impl<T> Table<T> {
    /// Tables of different `kind` share no handle. `unknown` answers a handle that names no object.
    pub fn new(kind: usize, unknown: CudaError) -> Self {
        Self { base: kind << 40, unknown, slots: Vec::new(), free: Vec::new(), inserted: 0 }
    }

    /// An id for the next object. Unlike handles, ids count up from 1 and do not repeat.
    pub fn next_id(&self) -> u32 {
        self.inserted.wrapping_add(1)
    }

    pub fn insert(&mut self, object: T) -> Handle {
        self.inserted = self.next_id();
        let index = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[index] = Some(object);
        Handle(self.base + index * ALIGNMENT)
    }

    fn index(&self, handle: Handle) -> usize {
        handle.0.wrapping_sub(self.base) / ALIGNMENT
    }

    pub fn get(&self, handle: Handle) -> Cuda<&T> {
        self.slots.get(self.index(handle)).and_then(Option::as_ref).ok_or(self.unknown)
    }

    pub fn get_mut(&mut self, handle: Handle) -> Cuda<&mut T> {
        let index = self.index(handle);
        self.slots.get_mut(index).and_then(Option::as_mut).ok_or(self.unknown)
    }

    pub fn remove(&mut self, handle: Handle) -> Cuda<T> {
        let index = self.index(handle);
        let object = self.slots.get_mut(index).and_then(Option::take).ok_or(self.unknown)?;
        self.free.push(index);
        Ok(object)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().flatten()
    }

    pub fn handles_where(&self, wanted: impl Fn(&T) -> bool) -> Vec<Handle> {
        let slots = self.slots.iter().enumerate().filter(|(_, slot)| slot.as_ref().is_some_and(&wanted));
        slots.map(|(index, _)| Handle(self.base + index * ALIGNMENT)).collect()
    }
}
