//! Manners inside someone else's process: panics, threads, signals, messages and the environment.

use std::cell::Cell;
use std::ffi::{CStr, CString, OsString, c_char};
use std::os::unix::ffi::OsStringExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

pub use wire::clock::now;

/// Set in a child forked after `cuInit`, whose threads and locks did not survive, and after a panic.
static INERT: AtomicBool = AtomicBool::new(false);

/// The lines of our threads that have no standard error.
static UNSAID: Mutex<String> = Mutex::new(String::new());

thread_local! {
    static IS_OWN_THREAD: Cell<bool> = const { Cell::new(false) };
    static HAS_STDERR: Cell<bool> = const { Cell::new(true) };
}

#[inline]
pub fn is_inert() -> bool {
    INERT.load(Ordering::Relaxed)
}

/// Runs the body of an entry point. A panic switches the library off instead of reaching the C caller.
#[inline]
pub fn guarded(body: impl FnOnce()) {
    if !is_inert() && catch_unwind(AssertUnwindSafe(body)).is_err() {
        become_inert();
    }
}

pub fn become_inert() {
    INERT.store(true, Ordering::Relaxed);
}

pub fn report_panics() {
    // The hook belongs to this library's own copy of the standard library, not to a Rust host's.
    std::panic::set_hook(Box::new(|panic| say(&format!("profiling stopped after an internal error: {panic}"))));
}

/// Whether the loader, given `path`, would find the very copy of the library that is running.
pub fn is_this_library(path: OsString) -> bool {
    let Ok(path) = CString::new(path.into_vec()) else { return false };
    // SAFETY: nothing is loaded, a zeroed `Dl_info` is valid, and dladdr accepts any address.
    unsafe {
        let base_of = |address| {
            let mut info: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(address, &mut info);
            info.dli_fbase
        };
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if library.is_null() {
            libc::dlerror();
            return false;
        }
        let is_this =
            base_of(libc::dlsym(library, c"InitializeInjection".as_ptr())) == base_of((&raw const INERT).cast());
        libc::dlclose(library);
        is_this
    }
}

pub fn thread_id() -> u32 {
    rustix::thread::gettid().as_raw_nonzero().get() as u32
}

/// A filter may kill the process for a rare system call, and there is no safe way to ask for which.
pub fn has_seccomp_filter() -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::prctl(libc::PR_GET_SECCOMP) != 0 }
}

/// Starts a thread that takes none of the host's signals.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let run = || {
        IS_OWN_THREAD.set(true);
        guarded(body)
    };
    with_signals_blocked(|| std::thread::Builder::new().name(name.into()).spawn(run).map(drop))
}

pub fn is_own_thread() -> bool {
    IS_OWN_THREAD.get()
}

fn with_signals_blocked<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: zeroed signal sets are valid, and the mask is put back as it was.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let result = body();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        result
    }
}

/// Writes one line to standard error, unless that would block or raise SIGPIPE.
pub fn say(text: &str) {
    let line = format!("pping: {}\n", text.replace(char::is_control, " "));
    if HAS_STDERR.get() {
        write_to_stderr(&line);
    } else if let Some(mut unsaid) = lock_within(&UNSAID, Duration::from_secs(1)) {
        unsaid.push_str(&line);
    }
}

/// From now on the calling thread's lines wait for [`say_for_other_threads`].
pub fn note_lost_stderr() {
    HAS_STDERR.set(false);
}

pub fn say_for_other_threads() {
    // It never waits, because a forked child may have inherited the lock while it was held.
    if let Some(lines) = UNSAID.try_lock().ok().map(|mut unsaid| std::mem::take(&mut *unsaid)) {
        lines.split_inclusive('\n').for_each(write_to_stderr);
    }
}

fn write_to_stderr(line: &str) {
    let mut stderr = libc::pollfd { fd: libc::STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
    // SAFETY: both pointers are to live values of the stated length.
    unsafe {
        if libc::poll(&mut stderr, 1, 0) == 1 && stderr.revents == libc::POLLOUT {
            libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len());
        }
    }
}

/// A variable that is set and not empty. A privileged program sees none: its caller must not choose what it loads.
pub fn variable(name: &str) -> Option<OsString> {
    unsafe extern "C" {
        fn secure_getenv(name: *const c_char) -> *const c_char;
    }
    let name = CString::new(name).ok()?;
    // SAFETY: the name is a C string, and the value is copied at once.
    let value = unsafe { c_bytes(secure_getenv(name.as_ptr())) };
    (!value.is_empty()).then(|| OsString::from_vec(value.to_vec()))
}

/// # Safety
/// `text` must be null, which gives no bytes, or a C string that outlives the result.
#[inline]
pub unsafe fn c_bytes<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: passed on to the caller.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// For locks that are never held across a CUPTI call. Poison is ignored: after a panic the library is inert anyway.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// For locks that are held across CUPTI calls, where waiting for good could deadlock with CUPTI's own locks.
pub fn lock_within<T>(mutex: &Mutex<T>, timeout: Duration) -> Option<MutexGuard<'_, T>> {
    let deadline = Instant::now() + timeout;
    loop {
        match mutex.try_lock() {
            Ok(guard) => return Some(guard),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_micros(100))
            }
            Err(_) => return None,
        }
    }
}
