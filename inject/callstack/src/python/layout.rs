//! Where a version of CPython keeps what we read. All numbers are byte offsets unless they say otherwise.

/// A `pthread_mutex_t` has 40 bytes on x86-64 and 48 on aarch64. Nothing else that we read differs between the two.
pub const MUTEX_SIZE: usize = size_of::<libc::pthread_mutex_t>();

pub struct Layout {
    /// The 12 of 3.12.
    pub minor: u8,
    pub loops: Loops,
    pub frame_previous: usize,
    pub frame_code: usize,
    /// The variables, which begin with the positional arguments.
    pub frame_locals: usize,
    pub position: Position,
    pub object_type: usize,
    pub type_size: usize,
    /// What the type of code objects holds at `type_size`.
    pub code_size: usize,
    pub code_name: usize,
    /// How many positional arguments the function takes.
    pub code_arguments: usize,
    pub code_file: usize,
    pub code_first_line: usize,
    pub code_lines: usize,
    /// A serial number that each new code object of an interpreter gets.
    pub code_version: Option<usize>,
    pub bytes_length: usize,
    pub bytes_data: usize,
    pub text: TextLayout,
    pub runtime: RuntimeLayout,
}

/// What only a reader on another thread needs. CPython's public headers promise few of these, so what is found through
/// them is checked.
pub struct RuntimeLayout {
    /// In `_PyRuntime`.
    pub main_interpreter: usize,
    pub finalizing: usize,
    /// In the interpreter's state.
    pub first_thread: usize,
    pub collecting: usize,
    pub garbage: usize,
    /// For the two older generations: how often the next younger one was collected since their own last collection.
    pub generation_counts: [usize; 2],
    /// In a thread's state.
    pub next_thread: usize,
    pub thread_interpreter: usize,
    pub thread_handle: usize,
    pub thread_id: Option<usize>,
    /// The GIL lies in `_PyRuntime` before Python 3.12. From then on, the interpreter's state has a pointer to it.
    pub gil_is_in_runtime: bool,
    pub gil: usize,
    pub gil_size: usize,
    /// In the GIL.
    pub gil_holder: usize,
    pub gil_locked: usize,
    pub gil_switches: usize,
    /// In a type, and the masks of those flags.
    pub type_flags: usize,
    pub list_flag: usize,
    pub text_flag: usize,
    /// The opcodes with which a function returns.
    pub returns: [u8; 2],
}

/// How to find a thread's innermost frame, and the place on the C stack of the loop that runs each frame.
pub enum Loops {
    /// Each frame has its own loop, and each loop links a `CFrame` into a list.
    OnePerFrame { thread_frame: usize, thread_cframe: usize, previous: usize, generator: usize, stack_depth: usize },
    /// Each loop's `CFrame` points at the innermost of its frames.
    CFrames { thread_cframe: usize, previous: usize, current_frame: usize },
    /// Each loop puts an entry frame on the C stack, and links it in before its frames.
    EntryFrames { thread_frame: usize },
}

/// How a frame says which instruction it is at.
pub enum Position {
    Index {
        instruction: usize,
    },
    Pointer {
        instruction: usize,
        code_instructions: usize,
        code_first_traceable: usize,
        owner: usize,
        /// The value of `owner` in a generator's frame.
        generator_owner: u8,
        /// Values of `owner` from this one up mark entry frames.
        entry_owner: u8,
    },
}

pub struct TextLayout {
    pub length: usize,
    pub state: usize,
    /// Masks in the state.
    pub kind_mask: u32,
    pub compact_mask: u32,
    pub ascii_mask: u32,
    pub ascii_data: usize,
    pub compact_data: usize,
    pub data_pointer: usize,
}
