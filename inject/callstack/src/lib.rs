//! One mixed native and Python stack of the calling thread, cheap enough to take at every kernel launch.
//!
//! [`capture`] walks the stack, hashes it and looks the hash up. Only what is new reaches the [`Sink`]: once a thread
//! has recorded a stack, taking it again needs no allocation, lock or system call. [`Runtime`] reads the Python
//! frames of other threads, for a sampler.
//!
//! # Limits
//!
//! - A stack holds the innermost [`MAX_PYTHON_FRAMES`] Python and [`MAX_NATIVE_FRAMES`] native frames.
//! - Native frames need `.eh_frame`. They end at the first frame without unwind data, and there are none
//!   on a stack that is not the thread's own. Python frames are complete in both cases.
//! - On aarch64 they also end at a frame of 64 MiB or more, and at code that signs with the B key or tags its stack.
//!   They may end at a frame that holds SVE vectors, for some of which GCC writes invalid unwind data.
//! - Python frames need CPython 3.10 to 3.15 with a GIL, which the caller may hold or not. There are none once the
//!   interpreter has begun to finalize.
//! - Before glibc 2.35 a new return address takes the loader's lock, and `dlopen` or `dlclose` makes all of them new.
//!   So does any address in a library whose program headers were moved. The wait for that lock has a deadline.
//! - Past about 100,000 objects given to [`describe_object`], some lose their description.
//! - The caches belong to the process, so every call must pass the same sink. A forked child must not call.

#![deny(missing_docs)]

mod cache;
mod loader;
mod native;
mod objects;
mod python;
mod walk;

pub use objects::describe_object;
pub use python::{Collection, Gil, KnownLines, PythonStack, PythonThread, Runtime};

/// Python frames past this many are cut, together with everything that called them.
pub const MAX_PYTHON_FRAMES: usize = 256;
/// Native frames past this many are cut. The interpreter's own do not count.
pub const MAX_NATIVE_FRAMES: usize = 256;

/// One call in a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Frame {
    /// A call in machine code.
    Native {
        /// The id from [`Sink::image`], or 0 for code in no image.
        image: u32,
        /// The return address: an ELF virtual address, or an absolute one in image 0. The call is at `address - 1`.
        address: u64,
    },
    /// A call in Python.
    Python {
        /// The id from [`Sink::code`].
        code: u32,
        /// The line of the call, or 0 where the interpreter has none.
        line: u32,
    },
    /// The Python call before this one works on a described object. A run of calls on one object names it once.
    Object {
        /// The id from [`Sink::object`].
        id: u32,
    },
}

/// An executable or a shared library.
#[derive(Clone, Copy, Debug)]
pub struct Image<'a> {
    /// The absolute path.
    pub path: &'a [u8],
    /// The GNU build id, empty if there is none.
    pub build_id: &'a [u8],
}

/// A Python function. Lone surrogates read as U+FFFD.
#[derive(Clone, Copy, Debug)]
pub struct Code<'a> {
    /// The qualified name; the plain name on Python 3.10.
    pub function: &'a str,
    /// The file name, as the interpreter has it.
    pub file: &'a str,
}

/// Gives ids to what is new. The same content must get the same id, and never 0.
///
/// `None` means that the sink is full. That answer is remembered like an id, so a full sink is not asked at each launch.
pub trait Sink {
    /// The id of an image.
    fn image(&self, image: Image) -> Option<u32>;
    /// The id of a Python function.
    fn code(&self, code: Code) -> Option<u32>;
    /// The id of a text that was given to [`describe_object`].
    fn object(&self, description: &[u8]) -> Option<u32>;
    /// The id of a stack, innermost frame first. `truncated` says that it was cut at a depth limit.
    fn stack(&self, frames: &[Frame], truncated: bool) -> Option<u32>;
    /// Says why a kind of frame is missing, at most once per cause.
    fn note(&self, text: &str);
}

/// Does the one-time look-ups that take the loader's lock, so that no [`capture`] waits behind a `dlopen`.
/// It also makes each capture cheaper.
pub fn prepare() {
    loader::prepare();
}

/// Copies memory of this process that may not be mapped.
pub trait Reader {
    /// Returns whether all of `bytes` could be filled.
    fn read(&self, address: usize, bytes: &mut [u8]) -> bool;
}

/// The C library, in which threads wait. It is never unloaded, so its addresses can be named for any thread.
pub struct CLibrary(loader::Object);

impl CLibrary {
    /// The frame of a thread that will go on at `address`, if that is in this library.
    pub fn frame(&self, address: usize, sink: &dyn Sink) -> Option<Frame> {
        let object = Some(&self.0).filter(|object| object.has_code_at(address))?;
        let image = sink.image(Image { path: &object.path(), build_id: object.build_id().unwrap_or_default() })?;
        Some(Frame::Native { image, address: address.wrapping_sub(object.bias) as u64 })
    }
}

/// Finds the interpreter for [`Runtime`], and the C library. One of the program's own threads must call it, because it
/// takes the loader's lock, which a child would inherit if the program forked meanwhile.
pub fn prepare_sampling(sink: &dyn Sink) -> Option<CLibrary> {
    python::Interpreter::search(sink);
    let found = loader::find(libc::syscall as *const () as usize);
    loader::take_miss();
    found.map(CLibrary)
}

/// The sink's id for the calling thread's stack, which starts at the caller. `None` if the sink had no room for it,
/// or if it needed the loader's lock and another thread kept that.
#[inline(never)]
pub fn capture(sink: &impl Sink) -> Option<u32> {
    // Passed by reference, so that the call is no tail call and the frame that they describe stays in place.
    let registers = native::Registers::here();
    walk::identify(&registers, sink)
}
