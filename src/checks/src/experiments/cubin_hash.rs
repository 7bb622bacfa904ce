//! Whether PC records can tell apart two cubins that CUPTI's own hash confuses.

use std::collections::{BTreeSet, HashMap};
use std::ffi::c_void;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cupti_sys::bindings::CUpti_GetCubinCrcParams;
use serde_json::{Value, json};
use workloads::{Gpu, Known};

use crate::client::{Client, Event, Sampler, lock};
use crate::lab::{Conclusion, Lab, found};
use crate::observed::Lenient;
use crate::task::{Attempt, Effort, Task, observe};

const SOURCE_NAME: &[u8] = b"known.cu";
const LAUNCHES: usize = 50;
const MAX_CACHED_CUBINS: usize = 2_000;

fn full_hash(cubin: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(cubin);
    hasher.finish()
}

fn weak_hash(client: Client, cubin: &[u8]) -> Attempt<u64> {
    let size = size_of::<CUpti_GetCubinCrcParams>();
    let mut params =
        CUpti_GetCubinCrcParams { size, cubinSize: cubin.len(), cubin: cubin.as_ptr().cast(), cubinCrc: 0 };
    // SAFETY: the block describes the live slice.
    unsafe { client.cupti.call.cuptiGetCubinCrc(&mut params) }?;
    Ok(params.cubinCrc)
}

unsafe extern "C" fn hash_callback(cubin: *const c_void, size: usize, hash: *mut u64) {
    let on_main_thread = rustix::thread::gettid() == rustix::process::getpid();
    observe!("hash_calls": [{"bytes": size, "on_loading_thread": on_main_thread}]);
    if !cubin.is_null() && !hash.is_null() {
        // SAFETY: CUPTI passes the cubin's bytes and a place for the result.
        unsafe { *hash = full_hash(std::slice::from_raw_parts(cubin.cast(), size)) };
    }
}

/// Copies of the cubin, each with another letter of its source file's name changed.
fn twins_of(cubin: &[u8]) -> Attempt<Vec<Vec<u8>>> {
    let name =
        cubin.windows(SOURCE_NAME.len()).position(|bytes| bytes == SOURCE_NAME).ok_or("the cubin has no lines")?;
    Ok((name..name + SOURCE_NAME.len()).map(|at| [&cubin[..at], b"X", &cubin[at + 1..]].concat()).collect())
}

/// In a child.
pub fn collide(own_hash: bool, effort: Effort) -> Attempt {
    // Taken from the callback, since on most GPUs it is the driver that compiles our PTX.
    static LOADED: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
    let client = Client::start()?;
    client.listen(|event| {
        if let Event::ModuleLoaded(cubin) = event {
            lock(&LOADED).push(cubin.to_vec());
        }
    })?;
    if own_hash {
        // SAFETY: the callback has the expected type.
        unsafe { client.cupti.call.cuptiRegisterComputeCrcCallback(Some(hash_callback)) }?;
    }
    let gpu = Gpu::open()?;
    let sampler = Sampler::enable(client, gpu)?;
    let first = Known::load(gpu)?;
    (0..LAUNCHES).try_for_each(|_| first.wait_at_barrier())?;
    let is_ours = |cubin: &&Vec<u8>| cubin.windows(b"wait_at_barrier".len()).any(|bytes| bytes == b"wait_at_barrier");
    let cubin = lock(&LOADED).iter().find(is_ours).cloned().ok_or("the module's load was not announced")?;
    let (twins, weak) = (twins_of(&cubin)?, weak_hash(client, &cubin)?);
    let colliding = twins.iter().find(|twin| weak_hash(client, twin).is_ok_and(|hash| hash == weak));
    observe!("twin_collides": colliding.is_some());
    let second = first.load_again(Some(colliding.unwrap_or(&twins[0])))?;
    (0..LAUNCHES).try_for_each(|_| second.wait_at_barrier())?;
    let batches = sampler.finish(effort)?;
    let keys: BTreeSet<_> = batches.iter().flat_map(|batch| &batch.records).map(|record| record.cubin_key).collect();
    let announced: Vec<_> = lock(&LOADED).iter().filter(is_ours).map(|cubin| full_hash(cubin)).collect();
    observe!("keys": keys, "full_hashes": announced, "weak_hash": weak);
    if own_hash { Ok(()) } else { count_cached_collisions(client) }
}

fn count_cached_collisions(client: Client) -> Attempt {
    let home = std::env::var_os("HOME").map(|home| Path::new(&home).join(".triton/cache"));
    let cache = std::env::var_os("TRITON_CACHE_DIR").map(PathBuf::from).or(home).unwrap_or_default();
    let entries = |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let files =
        entries(cache).flat_map(entries).filter(|file| file.extension() == Some("cubin".as_ref()) && file.is_file());
    let mut by_weak_hash = HashMap::<u64, BTreeSet<u64>>::new();
    for cubin in files.take(MAX_CACHED_CUBINS).filter_map(|file| std::fs::read(file).ok()).filter(|it| !it.is_empty()) {
        by_weak_hash.entry(weak_hash(client, &cubin)?).or_default().insert(full_hash(&cubin));
    }
    let sizes = || by_weak_hash.values().map(BTreeSet::len);
    let (cubins, colliding): (usize, usize) = (sizes().sum(), sizes().filter(|&size| size > 1).sum());
    observe!("triton_cache": {"cubins": cubins, "colliding": colliding});
    Ok(())
}

pub fn ask(lab: &mut Lab) -> Conclusion {
    let without = lab.run("hash-of-cupti", &Task::CollideCubins { own_hash: false }).completed()?.clone();
    let with = lab.run("hash-of-our-own", &Task::CollideCubins { own_hash: true }).completed()?.clone();
    let (keys, calls) = (with["keys"].list(), with["hash_calls"].list());
    if keys.is_empty() || without["keys"].list().is_empty() {
        return Err("there were no samples".into());
    }
    let reaches = keys.iter().all(|key| with["full_hashes"].list().contains(key));
    let on_loader = (!calls.is_empty()).then(|| calls.iter().all(|call: &Value| call["on_loading_thread"] == true));
    let text = format!(
        "Two {} cubins have {} key(s) without the callback and {} with it, which are {}. It was called {} \
         time(s){}. Of {} cubins in Triton's cache, {} collide.",
        if without["twin_collides"] == true { "colliding" } else { "different" },
        without["keys"].list().len(),
        keys.len(),
        if reaches { "ours" } else { "NOT pping's hashes" },
        calls.len(),
        on_loader.map_or("", |all| if all { ", on the loading thread" } else { ", also on another thread" }),
        without["triton_cache"]["cubins"],
        without["triton_cache"]["colliding"]
    );
    found(
        text,
        json!({"reaches_records": reaches, "tells_twins_apart": keys.len() > 1, "on_loading_thread": on_loader}),
    )
}
