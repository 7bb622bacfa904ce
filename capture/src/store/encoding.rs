//! Which tables make up a batch, and which a summary.

use std::collections::BTreeSet;
use std::hash::Hash;

use foldhash::HashMap;

use super::columns::{Malformed, Tables, write_rows, write_table};
use super::tables::{Bucket, IdByte, SiteAcrossTokens, WallBucket};
use crate::*;

macro_rules! batch_coding {
    ($($list:ident: $row:ty,)*) => {
        pub fn encode_batch(batch: &Batch) -> Vec<u8> {
            let mut out = Vec::new();
            write_table(&mut out, &batch.keys);
            $(write_table(&mut out, &batch.$list);)*
            write_table(&mut out, &batch.breakdowns);
            let ids = batch.request_ids.iter().flat_map(|id| id.bytes().chain([IdByte::END]));
            write_rows(&mut out, ids.map(IdByte));
            out
        }

        pub fn decode_batch(content: &[u8]) -> Result<Batch, Malformed> {
            let mut tables = Tables::new(content);
            let ids: Vec<_> = tables.read()?.into_iter().map(|IdByte(byte)| byte).collect();
            let ids = ids.split_inclusive(|&byte| byte == IdByte::END);
            checked(Batch {
                request_ids: ids.map(|id| String::from_utf8_lossy(&id[..id.len() - 1]).into_owned()).collect(),
                keys: tables.read()?,
                breakdowns: tables.read()?,
                $($list: tables.read()?,)*
            })
        }
    };
}

with_event_lists!(batch_coding);

/// Only the events that a timeline draws.
pub fn decode_drawn(content: &[u8]) -> Result<Batch, Malformed> {
    let mut tables = Tables::new(content);
    checked(Batch {
        keys: tables.read()?,
        kernels: tables.read()?,
        transfers: tables.read()?,
        graph_runs: tables.read()?,
        steps: tables.read()?,
        calls: tables.read()?,
        ranges: tables.read()?,
        allocations: tables.read()?,
        host_samples: tables.read()?,
        counts: tables.read()?,
        ..Batch::default()
    })
}

fn checked(batch: Batch) -> Result<Batch, Malformed> {
    let keys = batch.launches.iter().map(|row| row.key).chain(batch.kernels.iter().map(|row| row.key));
    let highest_key = keys.chain(batch.breakdowns.iter().map(|row| row.key)).max();
    if highest_key.is_some_and(|key| key as usize >= batch.keys.len()) {
        return Err("an event names a key that its batch lacks");
    }
    let numbers = batch.breakdowns.iter().map(|row| row.breakdown as usize);
    if !numbers.clone().is_sorted() || numbers.max() > Some(batch.breakdowns.len()) {
        return Err("the breakdowns of its graphs are not numbered in order");
    }
    let mut requests =
        batch.served.iter().map(|row| row.request).chain(batch.request_events.iter().map(|row| row.request));
    if requests.any(|request| request as usize >= batch.request_ids.len()) {
        return Err("an event names a request that its batch lacks");
    }
    Ok(batch)
}

/// Samples, shares and counts use the tables of a batch, without times.
pub fn encode_summary(summary: &Summary) -> Vec<u8> {
    let mut out = Vec::new();
    write_rows(&mut out, buckets(summary.kernels.sorted().map(|(_, tally)| &tally.durations)));
    let steps = sorted(&summary.steps, |key, tally| (key, tally));
    write_rows(&mut out, buckets(steps.iter().map(|(_, tally)| &tally.wall)).map(WallBucket));
    write_table(&mut out, &steps);
    write_table(&mut out, &summary.slow_steps);
    write_table(&mut out, &summary.slow_step_samples);
    write_table(&mut out, &sorted(&summary.memory, |key, tally| (key, tally)));
    write_table(&mut out, &sorted(&summary.peaks, |_, holdings| holdings).concat());
    write_table(&mut out, &sorted(&summary.threads, |key, spent| ThreadTime { key, time: 0, spent }));
    write_table(&mut out, &sorted(&summary.host, |key, tally| (key, tally)));
    let without_histogram =
        |tally: &KernelTally| KernelTally { durations: tally.durations.extremes().into(), ..*tally };
    write_rows(&mut out, summary.kernels.sorted().map(|(key, tally)| (key, without_histogram(tally))));
    if summary.by_tokens == ByTokens::Everything {
        write_rows(&mut out, summary.sites.sorted().map(|(key, tally)| (key, *tally)));
    }
    let mut coarse = Summary::new(ByTokens::Shapes);
    coarse.add_sites(summary.sites.iter().map(|(key, tally)| (key, *tally)));
    write_rows(&mut out, coarse.sites.sorted().map(|(key, tally)| SiteAcrossTokens(key, *tally)));
    write_rows(&mut out, BTreeSet::from_iter(summary.rounded.0.iter().copied()));
    write_table(&mut out, &sorted(&summary.replays, |key, count| (key, count)));
    write_table(&mut out, &sorted(&summary.transfers, |key, tally| (key, tally)));
    write_table(&mut out, &sorted(&summary.readings, |key, tally| (key, tally)));
    write_table(&mut out, &sorted(&summary.energy, |key, used| Energy { key, time: 0, used }));
    write_rows(&mut out, summary.samples.sorted().map(|(key, &count)| Sample { key, time: 0, count }));
    write_rows(&mut out, summary.shares.sorted().map(|(key, &count)| Share { key, time: 0, count }));
    write_table(&mut out, &sorted(&summary.counts, |key, amount| Count { key, time: 0, amount }));
    out
}

/// How many rows of its chunk a reader takes at most.
pub fn stored_rows(summary: &Summary) -> u64 {
    let Summary { kernels, sites, samples, shares, steps, .. } = summary;
    let histograms = kernels.values().map(|tally| &tally.durations).chain(steps.values().map(|tally| &tally.wall));
    let tables = [
        kernels.rows(),
        sites.rows(),
        samples.rows(),
        shares.rows(),
        steps.len(),
        histograms.map(|durations| durations.buckets().len()).sum(),
        summary.peaks.values().map(Vec::len).sum(),
        summary.slow_steps.len(),
        summary.slow_step_samples.len(),
        summary.memory.len(),
        summary.threads.len(),
        summary.host.len(),
        summary.rounded.0.len(),
        summary.replays.len(),
        summary.transfers.len(),
        summary.readings.len(),
        summary.energy.len(),
        summary.counts.len(),
    ];
    tables.into_iter().sum::<usize>() as u64
}

fn buckets<'a>(histograms: impl Iterator<Item = &'a Durations>) -> impl Iterator<Item = Bucket> {
    histograms
        .zip(0..)
        .flat_map(|(durations, tally)| durations.buckets().map(move |(bucket, count)| Bucket { tally, bucket, count }))
}

/// Reads a stored summary, and returns what adds it to another. Rows with equal keys are added up: a later writer may
/// have told them apart by a column that this reader skips.
pub fn decode_summary(
    content: &[u8],
    span: Span,
    by_tokens: ByTokens,
) -> Result<impl FnOnce(&mut Summary) + Send + use<>, Malformed> {
    let mut tables = Tables::new(content);
    let mut kernels: Vec<(Key, KernelTally)> = tables.read()?;
    for Bucket { tally, bucket, count } in tables.read()? {
        let (_, tally) = kernels.get_mut(tally as usize).ok_or("a histogram belongs to no kernel")?;
        tally.durations.add_to_bucket(bucket, count);
    }
    let mut steps: Vec<(StepKey, StepTally)> = tables.read()?;
    for WallBucket(Bucket { tally, bucket, count }) in tables.read()? {
        let (_, tally) = steps.get_mut(tally as usize).ok_or("a histogram belongs to no step")?;
        tally.wall.add_to_bucket(bucket, count);
    }
    let rounded: Vec<(ProcessId, TextId)> = tables.read()?;
    let mut sites: Vec<(SiteKey, SiteTally)> = match by_tokens {
        ByTokens::Everything => tables.read()?,
        ByTokens::Shapes => tables.read()?.into_iter().map(|SiteAcrossTokens(key, tally)| (key, tally)).collect(),
    };
    // A summary that has no own times did not measure overlap, so they are the durations.
    for (_, tally) in kernels.iter_mut().filter(|(_, tally)| tally.own.count == 0) {
        tally.own = tally.durations.extremes();
    }
    for (_, tally) in sites.iter_mut().filter(|(_, tally)| tally.own.count == 0) {
        tally.own = tally.durations;
    }
    let small = Summary {
        span: Some(span),
        rounded: RoundedGrids(rounded.into_iter().collect()),
        ..decode_small_tables(&mut tables, steps)?
    };
    let (samples, shares): (Vec<Sample>, Vec<Share>) = (tables.read()?, tables.read()?);
    Ok(move |summary: &mut Summary| {
        let size = |summary: &Summary| summary.kernels.rows().checked_ilog2();
        let size_before = size(summary);
        summary.merge(&small);
        summary.add_kernels(kernels.iter().map(|(key, tally)| (*key, tally)));
        summary.add_sites(sites);
        summary.add_samples(samples.iter().map(|row| (row.key, row.count)));
        summary.add_shares(shares.iter().map(|row| (row.key, row.count)));
        // That looks at every row, so it waits until they have doubled. The caller does it once more at the end.
        if size(summary) != size_before {
            summary.round_grids();
        }
    })
}

fn decode_small_tables(tables: &mut Tables, steps: Vec<(StepKey, StepTally)>) -> Result<Summary, Malformed> {
    let mut summary = Summary::default();
    merge_rows(&mut summary.steps, steps, |sum, tally| sum.merge(&tally));
    merge_rows(&mut summary.memory, tables.read()?, |sum, tally: MemoryTally| sum.merge(&tally));
    merge_rows(&mut summary.transfers, tables.read()?, |sum, tally: TransferTally| sum.merge(&tally));
    merge_rows(&mut summary.readings, tables.read()?, |sum, tally: ReadingTally| sum.merge(&tally));
    let energy = tables.read()?.into_iter().map(|row: Energy| (row.key, row.used));
    merge_rows(&mut summary.energy, energy, |sum, tally| sum.merge(&tally));
    let threads = tables.read()?.into_iter().map(|row: ThreadTime| (row.key, row.spent));
    merge_rows(&mut summary.threads, threads, |sum, tally| sum.merge(&tally));
    merge_rows(&mut summary.host, tables.read()?, |sum, tally: HostTally| sum.merge(&tally));
    summary.add_slow_steps(tables.read()?.iter(), &tables.read()?);
    summary.add_peaks(tables.read()?.iter());
    add_up(&mut summary.replays, tables.read::<(ReplayKey, u64)>()?);
    add_up(&mut summary.counts, tables.read()?.into_iter().map(|row: Count| (row.key, row.amount)));
    Ok(summary)
}

/// In key order, which makes the columns compress well.
fn sorted<K: Copy + Ord + Hash, V: Clone, R>(map: &HashMap<K, V>, row: impl Fn(K, V) -> R) -> Vec<R> {
    let mut entries: Vec<_> = map.iter().collect();
    entries.sort_unstable_by_key(|&(key, _)| key);
    entries.into_iter().map(|(key, value)| row(*key, value.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_tables_and_columns_are_skipped_and_absent_ones_are_zero() {
        #[rustfmt::skip]
        let content = [
            99, 2, 0, 0, 0, 0xff, 0xff,         // table 99, which a later release added
            9, 25, 0, 0, 0, 2,                  // the counts, two rows
            2, 3, 0, 0, 0, 0, 1, 3,             // counter: plain
            77, 2, 0, 0, 0, 9, 9,               // column 77, in a coding that does not exist yet
            3, 4, 0, 0, 0, 1, 0xc8, 0x01, 3,    // time: +100, -2
        ];
        let count = |counter, time| Count { key: CountKey { process: ProcessId::NONE, counter }, time, amount: 0 };
        let counts = vec![count(Counter::LOST_RECORDS, 100), count(Counter::LOST_STACKS, 98)];
        assert_eq!(decode_batch(&content), Ok(Batch { counts, ..Batch::default() }));
    }

    #[test]
    fn each_kind_of_malformed_table_is_refused() {
        let cases: [(&[u8], &str); 8] = [
            (&[9, 3, 0, 0, 0, 0xff, 0xff, 0x7f], "more rows than it holds"),
            (&[9, 200, 0, 0, 0, 1], "longer than its chunk"),
            (&[9, 5, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 0x7f], "16 million rows"),
            (&[9, 8, 0, 0, 0, 1, 2, 2, 0, 0, 0, 7, 1], "unknown coding"),
            (&[9, 8, 0, 0, 0, 2, 2, 2, 0, 0, 0, 0, 1], "cut off"),
            (&[9, 9, 0, 0, 0, 1, 2, 3, 0, 0, 0, 0, 1, 1], "longer than its table"),
            (&[5, 9, 0, 0, 0, 1, 3, 3, 0, 0, 0, 0, 0x80, 0x02], "too large"),
            (&[2, 1, 0, 0, 0, 1], "key that its batch lacks"),
        ];
        for (content, problem) in cases {
            assert!(decode_batch(content).unwrap_err().contains(problem), "{problem}");
        }
    }
}
