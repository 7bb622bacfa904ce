//! A search in a sorted list that begins where the last one ended.

use std::cell::Cell;

/// Events are mostly looked up in the order in which they happened. A binary search or a hash table would then miss
/// the processor's cache for each of them.
#[derive(Default)]
pub struct SearchHint(Cell<usize>);

impl SearchHint {
    /// The same answer as [`slice::partition_point`], in a time that depends on its distance from the last answer.
    #[inline]
    pub fn partition_point<T>(&self, items: &[T], is_before: impl Fn(&T) -> bool) -> usize {
        let last = self.0.get().min(items.len());
        let (mut low, mut high, mut step) = (last, last, 1);
        while low > 0 && !is_before(&items[low - 1]) {
            (low, high, step) = (low.saturating_sub(step), low - 1, step * 2);
        }
        while high < items.len() && is_before(&items[high]) {
            (low, high, step) = (high + 1, (high + step).min(items.len()), step * 2);
        }
        self.0.set(low + items[low..high].partition_point(is_before));
        self.0.get()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_answers_as_a_binary_search_does_from_any_place() {
        let items: Vec<_> = (0..40).map(|n| n / 3 * 2).collect();
        for (last, wanted) in (0..45).flat_map(|last| (-1..30).map(move |wanted| (last, wanted))) {
            let (hint, is_before) = (super::SearchHint(last.into()), |item: &i32| *item < wanted);
            assert_eq!(hint.partition_point(&items, is_before), items.partition_point(is_before));
        }
    }
}
