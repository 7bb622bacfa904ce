//! What is known about a return address.

use super::Rule;
use crate::cache::Cache;
use crate::loader::{self, Object, Stamps};
use crate::python::{Interpreter, Role};
use crate::{Frame, Image, Sink};

static SITES: Cache<{ 1 << 15 }, 3> = Cache::new();
/// From an object's fingerprint to the sink's id, or 0 if it was refused, and to its [`Role`].
static IMAGES: Cache<{ 1 << 10 }, 2> = Cache::new();

const IN_INTERPRETER: u64 = 1 << 32;
const REFUSED: u64 = 1 << 33;

pub struct Site {
    pub rule: Rule,
    /// `None` if the sink has no room for the image.
    pub frame: Option<Frame>,
    pub in_interpreter: bool,
}

impl Site {
    #[inline(always)]
    pub fn at(pc: usize, stamps: &mut Stamps, sink: &dyn Sink) -> Self {
        // A call that never returns can be the last instruction of its function, so ask about the byte before.
        let call = pc - 1;
        // A stamp is a hash already. Not mixing further is faster, and keeps an image's neighbouring calls together.
        let [rule, address, image] = SITES.get_or_put(pc as u64 ^ stamps.at(call), || describe(call, sink));
        Self {
            rule: Rule(rule),
            frame: (image & REFUSED == 0).then_some(Frame::Native { image: image as u32, address }),
            in_interpreter: image & IN_INTERPRETER != 0,
        }
    }
}

fn describe(call: usize, sink: &dyn Sink) -> [u64; 3] {
    let Some(object) = loader::find(call).filter(|object| object.has_code_at(call)) else {
        return [Rule::UNKNOWN.0, call as u64 + 1, 0];
    };
    let [id, role] = IMAGES.get_or_put(object.fingerprint(), || register(&object, sink));
    let role = Role::from_word(role);
    let rule = if matches!(role, Role::Greenlet) { None } else { Rule::find(&object, call) };
    let flags = if role.owns(&object, call) {
        IN_INTERPRETER
    } else if id == 0 {
        REFUSED
    } else {
        0
    };
    [rule.unwrap_or(Rule::UNKNOWN).0, (call + 1).wrapping_sub(object.bias) as u64, id | flags]
}

fn register(object: &Object, sink: &dyn Sink) -> [u64; 2] {
    let path = object.path();
    let role = Role::of(object, &path);
    Interpreter::adopt(object, sink);
    let id = match role {
        Role::Interpreter => None,
        _ => sink.image(Image { path: &path, build_id: object.build_id().unwrap_or_default() }),
    };
    [id.unwrap_or(0).into(), role as u64]
}
