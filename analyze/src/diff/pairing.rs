//! Finding the same thing on both sides, when its name or its place may have changed.

use std::collections::BTreeMap;

use sorting::SortRows;

use super::document::Status;
use crate::report::{Kernel, file_name};

/// A thing on the old side, on the new, or on both.
pub struct Paired<T>(pub [Option<T>; 2]);

impl<T> Paired<T> {
    /// The new one, unless it is gone.
    pub fn latest(&self) -> &T {
        self.0.iter().flatten().last().expect("a pair has a side")
    }

    pub fn both(&self) -> Option<[&T; 2]> {
        self.0[0].as_ref().zip(self.0[1].as_ref()).map(Into::into)
    }

    /// With the default for a side that lacks it.
    pub fn each<U: Default>(&self, of: impl Fn(&T) -> U) -> [U; 2] {
        self.0.each_ref().map(|side| side.as_ref().map(&of).unwrap_or_default())
    }

    pub fn status(&self) -> Status {
        match self.0 {
            [Some(_), Some(_)] => Status::Both,
            [None, _] => Status::New,
            [_, None] => Status::Gone,
        }
    }
}

/// Pairs things by one likeness after another, the surest first.
pub struct Pairing<T> {
    pairs: Vec<Paired<T>>,
    /// Each with its place in its side's order.
    left: [Vec<(usize, T)>; 2],
}

impl<T> Pairing<T> {
    pub fn of(sides: [Vec<T>; 2]) -> Self {
        Self { pairs: Vec::new(), left: sides.map(|side| side.into_iter().enumerate().collect()) }
    }

    /// Where both sides have equally many left with a key, they are paired in order. Anything else would be a guess.
    pub fn by<K: Ord>(mut self, key: impl Fn(&T) -> Option<K>) -> Self {
        let mut groups = BTreeMap::<Option<K>, [Vec<_>; 2]>::new();
        for (side, left) in std::mem::take(&mut self.left).into_iter().enumerate() {
            left.into_iter().for_each(|item| groups.entry(key(&item.1)).or_default()[side].push(item));
        }
        for (key, [old, new]) in groups {
            if key.is_some() && old.len() == new.len() {
                self.pairs.extend(old.into_iter().zip(new).map(|(old, new)| Paired([Some(old.1), Some(new.1)])));
            } else {
                self.left[0].extend(old);
                self.left[1].extend(new);
            }
        }
        self.left.iter_mut().for_each(|left| left.sort_rows_by_key(|(place, _)| *place));
        self
    }

    pub fn finish(mut self) -> Vec<Paired<T>> {
        let [gone, new] = self.left;
        self.pairs.extend(gone.into_iter().map(|(_, item)| Paired([Some(item), None])));
        self.pairs.extend(new.into_iter().map(|(_, item)| Paired([None, Some(item)])));
        self.pairs
    }
}

/// A kernel's name without the numbers in which tiles, stages and generated suffixes differ.
pub fn stem(kernel: &Kernel) -> String {
    kernel.demangled.replace(|character: char| character.is_ascii_digit(), "")
}

/// What stays of a path from one installation to the next. torch.compile names its files by a hash of their content.
pub fn lasting_name(path: &str) -> &str {
    if names::is_inductor_file(path) { "(generated)" } else { file_name(path) }
}
