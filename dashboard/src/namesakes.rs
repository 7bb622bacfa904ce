//! What tells apart kernels that have the same label, such as two instances of one template.

use std::collections::BTreeMap;

use analyze::report::Kernel;
use foldhash::HashMap;
use sorting::SortRows;

const MOST_WORDS: usize = 3;

/// By the kernel's name. A kernel whose label no other has is left out.
pub fn distinctions(kernels: &[Kernel]) -> HashMap<&str, String> {
    let mut by_label = HashMap::<&str, Vec<&Kernel>>::default();
    kernels.iter().for_each(|kernel| by_label.entry(&kernel.label).or_default().push(kernel));
    let mut found = HashMap::default();
    for mut namesakes in by_label.into_values().filter(|namesakes| namesakes.len() > 1) {
        // Their order by time changes with the selection, and a number must not.
        namesakes.sort_rows_by_key(|kernel| &kernel.name);
        let signatures = Vec::from_iter(namesakes.iter().map(|kernel| &*kernel.demangled));
        found.extend(namesakes.iter().map(|kernel| &*kernel.name).zip(differing_words(&signatures)));
    }
    found
}

/// For each signature, the first words in which it differs from the others, and a number if those are not enough.
fn differing_words(signatures: &[&str]) -> Vec<String> {
    let words: Vec<Vec<_>> = (signatures.iter())
        .map(|text| text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).collect())
        .collect();
    let mut found = vec![Vec::<String>::new(); signatures.len()];
    let mut groups = vec![(Vec::from_iter(0..signatures.len()), 0)];
    while let Some((group, from)) = groups.pop() {
        let longest = group.iter().map(|&index| words[index].len()).max().unwrap_or(0);
        let differs = |&at: &usize| group.iter().any(|&index| words[index].get(at) != words[group[0]].get(at));
        let Some(at) = (from..longest).find(differs).filter(|_| found[group[0]].len() < MOST_WORDS) else {
            (1..).zip(group).for_each(|(number, index)| found[index].push(format!("#{number}")));
            continue;
        };
        let mut by_word = BTreeMap::<_, Vec<_>>::new();
        for index in group {
            let word = words[index].get(at).copied().unwrap_or("…");
            found[index].push(word.into());
            by_word.entry(word).or_default().push(index);
        }
        groups.extend(by_word.into_values().filter(|group| group.len() > 1).map(|group| (group, at + 1)));
    }
    found.into_iter().map(|words| words.join(", ")).collect()
}

#[cfg(test)]
mod tests {
    use super::differing_words;

    #[test]
    fn each_signature_gets_the_words_that_it_needs() {
        let found = differing_words(&["sort<long, int, 4>", "sort<long, float, 4>", "sort<long, float, 8>"]);
        assert_eq!(found, ["int", "float, 4", "float, 8"]);
        assert_eq!(differing_words(&["sum_weighted_rows", "sum_unweighted_rows"]), ["weighted", "unweighted"]);
        assert_eq!(differing_words(&["copy(int*)", "copy(int&)"]), ["#1", "#2"]);
    }
}
