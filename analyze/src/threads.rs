//! Two ways to spread the reading of large inputs over the machine's cores.

use std::io;
use std::num::NonZero;
use std::panic::resume_unwind;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{Builder, available_parallelism, scope};

/// Each thread holds the working memory of one input, and the machine may be serving a model too.
const MAX_THREADS: usize = 8;
/// How far the first stage of a pipeline may run ahead.
const QUEUED_ITEMS: usize = 4;

/// The results are in the order of `items`. A single item is worked on by the calling thread.
pub fn in_parallel<T: Send, R: Send>(items: impl IntoIterator<Item = T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let Ok(results) = try_in_parallel(items, |item| Ok::<_, std::convert::Infallible>(work(item)));
    results
}

/// Begins no more work after an error. The error is the one that a plain loop would have given.
pub fn try_in_parallel<T: Send, R: Send, E: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<R, E> + Sync,
) -> Result<Vec<R>, E> {
    let items: Vec<_> = items.into_iter().collect();
    if items.len() < 2 {
        return items.into_iter().map(work).collect();
    }
    let threads = available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS).min(items.len());
    let waiting = Mutex::new(Some(items.into_iter().enumerate()));
    let waiting = || waiting.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let work_until_done = || {
        let results = std::iter::from_fn(|| waiting().as_mut()?.next())
            .map(|(place, item)| (place, work(item).inspect_err(|_| *waiting() = None)));
        results.collect::<Vec<_>>()
    };
    let mut results = scope(|scope| {
        // If the system refuses a thread, the others do its part.
        let others: Vec<_> = (1..threads).flat_map(|_| Builder::new().spawn_scoped(scope, work_until_done)).collect();
        let mut all = work_until_done();
        all.extend(others.into_iter().flat_map(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic))));
        all
    });
    results.sort_unstable_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Runs `produce` on a thread of its own, while `consume` takes what it sends. Sending fails once `consume` has
/// returned. The error is that the thread could not be started.
pub fn pipeline<T: Send, P: Send, C>(
    produce: impl FnOnce(SyncSender<T>) -> P + Send,
    consume: impl FnOnce(Receiver<T>) -> C,
) -> io::Result<(P, C)> {
    let (sender, receiver) = sync_channel(QUEUED_ITEMS);
    scope(|scope| {
        let producer = Builder::new().spawn_scoped(scope, || produce(sender))?;
        let consumed = consume(receiver);
        Ok((producer.join().unwrap_or_else(|panic| resume_unwind(panic)), consumed))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_and_errors_are_those_of_a_plain_loop() {
        assert_eq!(in_parallel(0..1000, |n| n * n), Vec::from_iter((0..1000).map(|n| n * n)));
        assert_eq!(try_in_parallel(0..1000, |n| if n % 300 == 299 { Err(n) } else { Ok(n) }), Err(299));
    }

    #[test]
    fn a_producer_stops_when_its_consumer_has_had_enough() {
        let endless = |sender: SyncSender<u32>| (0..).try_for_each(|n| sender.send(n)).is_err();
        assert_eq!(pipeline(endless, |numbers| numbers.iter().take(100).sum::<u32>()).unwrap(), (true, 4950));
    }
}
