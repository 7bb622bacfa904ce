//! Which field is which column, for batches and for summaries.

use std::hash::Hash;

use foldhash::HashMap;

use super::columns::{Malformed, read_table, table, write_table};
use crate::*;

/// Columns 1 to 29 are those of a [`Key`]; the table's own begin at 30.
macro_rules! keyed_table {
    ($table:literal: $row:ty, |$name:ident| $key:expr, { $($rest:tt)* }) => {
        table!($table: $row, |$name| {
            1 Plain $key.process, 2 Plain $key.device, 3 Delta $key.name, 4 Plain $key.module,
            5 Plain $key.shape.grid[0], 6 Plain $key.shape.grid[1], 7 Plain $key.shape.grid[2],
            8 Plain $key.shape.block[0], 9 Plain $key.shape.block[1], 10 Plain $key.shape.block[2],
            11 Plain $key.shape.dynamic_shared, 12 Plain $key.resources.registers, 13 Plain $key.resources.static_shared,
            14 Plain $key.resources.local_per_thread,
            15 Plain $key.resources.cluster[0], 16 Plain $key.resources.cluster[1], 17 Plain $key.resources.cluster[2],
            18 Plain $key.site.stack, 19 Plain $key.site.via_graph, 20 Plain $key.site.replay_stack,
            $($rest)*
        });
    };
}

keyed_table!(1: Key, |row| row, {});
table!(2: Launch, |row| { 1 Delta row.key, 2 Delta row.time, 3 Delta row.thread, 4 Delta row.correlation, });
table!(3: Replay, |row| {
    1 Plain row.key.process, 2 Plain row.key.device, 3 Plain row.key.graph, 4 Plain row.key.stack,
    5 Delta row.time, 6 Delta row.thread, 7 Delta row.correlation,
});
table!(4: Kernel, |row| {
    1 Delta row.key, 2 Delta row.time, 3 Delta row.start, 4 Plain row.duration, 5 Delta row.correlation,
    6 Plain row.stream, 7 Delta row.graph, 8 Delta row.graph_node,
});
table!(5: Transfer, |row| {
    1 Plain row.key.process, 2 Plain row.key.device, 3 Plain row.key.kind, 4 Plain row.key.source,
    5 Plain row.key.destination, 6 Delta row.time, 7 Delta row.start, 8 Plain row.duration, 9 Plain row.bytes,
    10 Delta row.correlation, 11 Plain row.stream, 12 Delta row.graph,
});
table!(6: Sample, |row| {
    1 Plain row.key.process, 2 Plain row.key.device, 3 Delta row.key.name, 4 Delta row.key.module, 5 Delta row.key.pc,
    6 Plain row.key.reason, 7 Delta row.time, 8 Plain row.count,
});
keyed_table!(7: Share, |row| row.key.of, { 30 Plain row.key.by_site, 31 Plain row.key.reason, 32 Delta row.time, 33 Plain row.count, });
table!(8: Drain, |row| {
    1 Plain row.process, 2 Plain row.device, 3 Delta row.since, 4 Delta row.time, 5 Plain row.period, 6 Plain row.total,
    7 Plain row.dropped, 8 Plain row.non_user,
});
table!(9: Count, |row| { 1 Plain row.key.process, 2 Plain row.key.counter, 3 Delta row.time, 4 Plain row.amount, });

keyed_table!(10: (Key, KernelTally), |row| row.0, {
    30 Plain row.1.launched, 31 Plain row.1.executed, 32 Plain row.1.durations.count, 33 Plain row.1.durations.total,
    34 Plain row.1.durations.min, 35 Plain row.1.durations.max,
});
table!(11: Bucket, |row| { 1 Delta row.tally, 2 Delta row.bucket, 3 Plain row.count, });
table!(12: (ReplayKey, u64), |row| { 1 Plain row.0.process, 2 Plain row.0.device, 3 Plain row.0.graph, 4 Plain row.0.stack, 5 Plain row.1, });
table!(13: (TransferKey, TransferTally), |row| {
    1 Plain row.0.process, 2 Plain row.0.device, 3 Plain row.0.kind, 4 Plain row.0.source, 5 Plain row.0.destination,
    6 Plain row.1.count, 7 Plain row.1.bytes, 8 Plain row.1.timed, 9 Plain row.1.duration,
});

table!(14: Reading, |row| { 1 Plain row.key.process, 2 Plain row.key.device, 3 Plain row.key.metric, 4 Delta row.time, 5 Plain row.value, });
table!(15: (ReadingKey, ReadingTally), |row| {
    1 Plain row.0.process, 2 Plain row.0.device, 3 Plain row.0.metric, 4 Plain row.1.count, 5 Plain row.1.sum,
    6 Plain row.1.min, 7 Plain row.1.max,
});

/// One bucket of the durations in a row of table 10.
#[derive(Clone, Default)]
struct Bucket {
    tally: u32,
    bucket: u16,
    count: u64,
}

pub fn encode_batch(batch: &Batch) -> Vec<u8> {
    let mut out = Vec::new();
    write_table(&mut out, &batch.keys);
    write_table(&mut out, &batch.launches);
    write_table(&mut out, &batch.replays);
    write_table(&mut out, &batch.kernels);
    write_table(&mut out, &batch.transfers);
    write_table(&mut out, &batch.samples);
    write_table(&mut out, &batch.shares);
    write_table(&mut out, &batch.drains);
    write_table(&mut out, &batch.counts);
    write_table(&mut out, &batch.readings);
    out
}

pub fn decode_batch(content: &[u8]) -> Result<Batch, Malformed> {
    let batch = Batch {
        keys: read_table(content)?,
        launches: read_table(content)?,
        replays: read_table(content)?,
        kernels: read_table(content)?,
        transfers: read_table(content)?,
        samples: read_table(content)?,
        shares: read_table(content)?,
        drains: read_table(content)?,
        counts: read_table(content)?,
        readings: read_table(content)?,
    };
    let highest_key = batch.launches.iter().map(|row| row.key).chain(batch.kernels.iter().map(|row| row.key)).max();
    if highest_key.is_some_and(|key| key as usize >= batch.keys.len()) {
        return Err("an event names a key that its batch lacks");
    }
    Ok(batch)
}

/// Samples, shares and counts use the tables of a batch, without times.
pub fn encode_summary(summary: &Summary) -> Vec<u8> {
    let mut out = Vec::new();
    let kernels = sorted(&summary.kernels, |key, tally| (key, tally));
    let buckets = kernels.iter().zip(0..).flat_map(|((_, row), tally)| {
        row.durations.buckets.iter().map(move |&(bucket, count)| Bucket { tally, bucket, count })
    });
    write_table(&mut out, &buckets.collect::<Vec<_>>());
    write_table(&mut out, &kernels);
    write_table(&mut out, &sorted(&summary.replays, |key, count| (key, count)));
    write_table(&mut out, &sorted(&summary.transfers, |key, tally| (key, tally)));
    write_table(&mut out, &sorted(&summary.readings, |key, tally| (key, tally)));
    write_table(&mut out, &sorted(&summary.samples, |key, count| Sample { key, time: 0, count }));
    write_table(&mut out, &sorted(&summary.shares, |key, count| Share { key, time: 0, count }));
    write_table(&mut out, &sorted(&summary.counts, |key, amount| Count { key, time: 0, amount }));
    out
}

/// Adds a stored summary to `summary`, which is left as it was if the content is malformed. Rows with equal keys are
/// added up: a later writer may have told them apart by a column that this reader skips.
pub fn merge_summary(summary: &mut Summary, content: &[u8], span: Span) -> Result<(), Malformed> {
    let mut kernels: Vec<(Key, KernelTally)> = read_table(content)?;
    for Bucket { tally, bucket, count } in read_table(content)? {
        let (_, tally) = kernels.get_mut(tally as usize).ok_or("a histogram belongs to no kernel")?;
        tally.durations.add_to_bucket(bucket, count);
    }
    let replays: Vec<(ReplayKey, u64)> = read_table(content)?;
    let transfers: Vec<(TransferKey, TransferTally)> = read_table(content)?;
    let readings: Vec<(ReadingKey, ReadingTally)> = read_table(content)?;
    let (samples, shares, counts): (Vec<Sample>, Vec<Share>, Vec<Count>) =
        (read_table(content)?, read_table(content)?, read_table(content)?);

    summary.span = Span::around(summary.span.into_iter().chain([span]));
    kernels.iter().for_each(|(key, tally)| summary.kernels.entry(*key).or_default().merge(tally));
    transfers.iter().for_each(|(key, tally)| summary.transfers.entry(*key).or_default().merge(tally));
    readings.iter().for_each(|(key, tally)| summary.readings.entry(*key).or_default().merge(tally));
    add_up(&mut summary.replays, replays);
    add_up(&mut summary.samples, samples.iter().map(|row| (row.key, row.count)));
    add_up(&mut summary.shares, shares.iter().map(|row| (row.key, row.count)));
    add_up(&mut summary.counts, counts.iter().map(|row| (row.key, row.amount)));
    Ok(())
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
        let cases: [(&[u8], &str); 7] = [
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
