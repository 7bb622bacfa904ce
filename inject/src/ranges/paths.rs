//! The ids of ranges' names and paths. Programs put counters in names, so both are bounded.

use std::sync::Mutex;

use foldhash::HashMap;
use wire::Definition;

use super::label::{Label, MAX_LABELS};
use crate::host::lock;
use crate::id_cache::{IdCache, hash_of};
use crate::sender::RecordSender;

const MAX_PATHS: usize = 1 << 16;
/// The rest is kept for known names, which need new paths once the range around them has been refused.
const PATHS_FOR_NEW_NAMES: usize = MAX_PATHS / 4 * 3;

/// Keys include the address of their `Paths`, which tells a forked child's ids from its parent's.
static NAMES: IdCache = IdCache::new();
static PATHS: IdCache = IdCache::new();

#[derive(Default)]
pub struct Paths(Mutex<Defined>);

#[derive(Default)]
struct Defined {
    names: HashMap<(Label, Label), u32>,
    paths: HashMap<(u32, u32), u32>,
}

impl Paths {
    /// Zero if there is no room for it.
    #[inline]
    pub fn name(&self, sender: &RecordSender, domain: Label, name: Label) -> u32 {
        NAMES.get_or(hash_of((&raw const *self, domain, name)), || {
            let Defined { names, paths } = &mut *lock(&self.0);
            let known = names.get(&(domain, name)).copied();
            let id = known.or_else(|| {
                let has_room = names.len() < MAX_LABELS && paths.len() < PATHS_FOR_NEW_NAMES;
                let definition = Definition::RangeName { name: name.text()?.into(), domain: domain.text()?.into() };
                let id = has_room.then(|| sender.append(&definition, &[]))??;
                Some(*names.entry((domain, name)).or_insert(id))
            });
            id.unwrap_or_else(|| refuse(sender))
        })
    }

    /// The path of `name` within `parent`, or `parent` itself if there is no room for it.
    #[inline]
    pub fn path(&self, sender: &RecordSender, parent: u32, name: u32) -> u32 {
        if name == 0 {
            return parent;
        }
        let id = PATHS.get_or(hash_of((&raw const *self, parent, name)), || {
            let paths = &mut lock(&self.0).paths;
            let known = paths.get(&(parent, name)).copied();
            let id = known.or_else(|| {
                let id = (paths.len() < MAX_PATHS)
                    .then(|| sender.append(&Definition::RangePath { parent, name }, &[]))??;
                Some(*paths.entry((parent, name)).or_insert(id))
            });
            id.unwrap_or_else(|| refuse(sender))
        });
        if id == 0 { parent } else { id }
    }
}

#[cold]
fn refuse(sender: &RecordSender) -> u32 {
    sender.note(&format!(
        "the program has too many different ranges (the limits are {MAX_LABELS} names and {MAX_PATHS} nestings), \
         so the work in later ones is attributed to the enclosing range. Do not put counters or ids in range \
         names"
    ));
    0
}
