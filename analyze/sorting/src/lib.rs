//! Stable sorts for the rows of tables, which are compiled only once.
//!
//! Each call of the standard library's `sort_by` compiles a whole copy of the algorithm. Reports sort in over a hundred
//! places, and those copies took a tenth of the time to install pping. Here one copy sorts the rows' positions. That is
//! slower for many small items, so the sorts of kernels and calls use the standard library directly.

#![forbid(unsafe_code)]

use std::cmp::Ordering;

pub trait SortRows<T> {
    fn sort_rows_by(&mut self, compare: impl Fn(&T, &T) -> Ordering);

    /// Calls `key` once for each row.
    fn sort_rows_by_key<K: Ord>(&mut self, key: impl FnMut(&T) -> K);
}

impl<T> SortRows<T> for [T] {
    fn sort_rows_by(&mut self, compare: impl Fn(&T, &T) -> Ordering) {
        let order = sorted_positions(self.len(), &|a, b| compare(&self[a], &self[b]));
        rearrange(order, &mut |a, b| self.swap(a, b));
    }

    fn sort_rows_by_key<K: Ord>(&mut self, key: impl FnMut(&T) -> K) {
        if self.len() > 1 {
            let keys: Vec<_> = self.iter().map(key).collect();
            let order = sorted_positions(keys.len(), &|a, b| keys[a].cmp(&keys[b]));
            rearrange(order, &mut |a, b| self.swap(a, b));
        }
    }
}

fn sorted_positions(count: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut order = Vec::from_iter(0..count);
    order.sort_by(|&a, &b| compare(a, b));
    order
}

/// Moves the row at `order[i]` to `i`, one cycle of the permutation at a time.
fn rearrange(mut order: Vec<usize>, swap: &mut dyn FnMut(usize, usize)) {
    for first in 0..order.len() {
        let mut at = first;
        while order[at] != first {
            let from = std::mem::replace(&mut order[at], at);
            swap(at, from);
            at = from;
        }
        order[at] = at;
    }
}

#[cfg(test)]
mod tests {
    use super::SortRows;

    #[test]
    fn the_order_is_that_of_the_standard_stable_sort() {
        for count in 0..200u32 {
            let rows = Vec::from_iter((0..count).map(|at| (at.wrapping_mul(2_654_435_761) % 13, at)));
            let [mut expected, mut by_key, mut by_comparison] = [rows.clone(), rows.clone(), rows];
            expected.sort_by_key(|row| row.0);
            by_key.sort_rows_by_key(|row| row.0);
            by_comparison.sort_rows_by(|a, b| a.0.cmp(&b.0));
            assert_eq!((&by_key, &by_comparison), (&expected, &expected));
        }
    }
}
