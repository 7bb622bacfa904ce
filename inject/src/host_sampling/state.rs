//! What the kernel says that a thread is doing.

use wire::HostSample;

use super::schedule::NOTABLE_DELAY;

/// If our own thread is held for this long and the engine's hardly runs, then the whole process was stopped.
const STOPPED_DELAY_NS: u64 = 500_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KernelState {
    /// On a core, or waiting for one.
    Runnable,
    Blocked(Option<SystemCall>),
    /// Blocked outside any system call.
    PageFault,
    Stopped,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SystemCall {
    number: i64,
    arguments: [usize; 2],
    /// Where the thread will go on.
    pub address: usize,
}

impl KernelState {
    /// From `/proc/self/task/TID/syscall`: a number, six arguments, the stack pointer and the program counter.
    pub fn of_syscall_file(text: &str) -> Option<Self> {
        let mut words = text.split_ascii_whitespace();
        let number = match words.next()? {
            "running" => return Some(Self::Runnable),
            "-1" => return Some(Self::PageFault),
            number => number.parse().ok()?,
        };
        let mut value = |skipped| usize::from_str_radix(words.nth(skipped)?.strip_prefix("0x")?, 16).ok();
        Some(Self::Blocked(Some(SystemCall { number, arguments: [value(0)?, value(0)?], address: value(5)? })))
    }

    /// From `/proc/self/task/TID/stat`, which more sandboxes have.
    pub fn of_stat_file(text: &str) -> Option<Self> {
        match text.rsplit_once(") ")?.1.bytes().next()? {
            b'R' => Some(Self::Runnable),
            b'S' | b'D' => Some(Self::Blocked(None)),
            b'T' | b't' => Some(Self::Stopped),
            _ => None,
        }
    }
}

impl SystemCall {
    pub fn futex_address(&self) -> Option<usize> {
        (self.number == libc::SYS_futex).then_some(self.arguments[0])
    }

    pub fn name(&self) -> String {
        macro_rules! named {
            ($($name:ident)*) => { [$((libc::$name, stringify!($name))),*] };
        }
        let common = named!(
            SYS_futex SYS_read SYS_write SYS_readv SYS_writev SYS_pread64 SYS_pwrite64 SYS_preadv SYS_pwritev SYS_openat
            SYS_close SYS_fsync SYS_fdatasync SYS_msync SYS_newfstatat SYS_statx SYS_getdents64 SYS_renameat2 SYS_unlinkat
            SYS_mkdirat SYS_flock SYS_fcntl SYS_ioctl SYS_ppoll SYS_pselect6 SYS_epoll_pwait SYS_recvfrom SYS_recvmsg
            SYS_sendto SYS_sendmsg SYS_connect SYS_accept SYS_accept4 SYS_nanosleep SYS_clock_nanosleep SYS_sched_yield
            SYS_wait4 SYS_waitid SYS_clone SYS_clone3 SYS_mmap SYS_munmap SYS_mremap SYS_mprotect SYS_madvise SYS_brk
            SYS_mlock SYS_semop SYS_semtimedop SYS_rt_sigtimedwait SYS_rt_sigsuspend SYS_restart_syscall
            SYS_io_uring_enter SYS_io_getevents
        );
        #[cfg(target_arch = "x86_64")]
        let older = named!(SYS_poll SYS_select SYS_epoll_wait SYS_open SYS_stat SYS_rename SYS_unlink SYS_mkdir SYS_vfork SYS_pause);
        // It has only newer forms of those calls, and uses this one for `rename`.
        #[cfg(target_arch = "aarch64")]
        let older = named!(SYS_renameat);
        let known = common.iter().chain(&older).find(|(number, _)| *number == self.number);
        match (known.map(|(_, name)| name.trim_start_matches("SYS_")), self.arguments) {
            // Without descriptors they only let time pass. That is how Python 3.10 sleeps.
            (Some(name @ ("select" | "pselect6")), [0, _]) | (Some(name @ ("poll" | "ppoll")), [_, 0]) => {
                format!("{name} (sleep)")
            }
            (Some(name), _) => name.into(),
            (None, _) => format!("system call {}", self.number),
        }
    }
}

/// The time for which a thread of this process has run. Unlike `schedstat`, it is exact for one that is running now.
pub fn cpu_time(thread: u32) -> Option<u64> {
    // The kernel's encoding of a thread's clock, which `pthread_getcpuclockid` would read from memory that may be freed.
    let clock = (!(thread as libc::clockid_t) << 3) | 6;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live local.
    (unsafe { libc::clock_gettime(clock, &mut time) } == 0)
        .then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// How a thread has fared since its last sample.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub elapsed: u64,
    pub on_cpu: u64,
    /// The kernel adds a wait for a core when the wait ends.
    pub run_queue: u64,
    pub is_on_cpu: bool,
    /// By how much our own thread was late.
    pub own_delay: u64,
    /// For how long our own thread waited for a core.
    pub own_run_queue: u64,
}

impl Progress {
    /// The state of a thread that was kept from running. Our own thread may have taken its core for this very sample, so
    /// one instant is not enough. And what holds the whole process holds our thread too, so it shows only afterwards.
    pub fn hindrance(self, is_runnable: bool, is_throttled: impl FnOnce() -> bool) -> Option<u8> {
        let Self { elapsed, on_cpu, run_queue, is_on_cpu, own_delay, own_run_queue } = self;
        let was_held = own_delay >= NOTABLE_DELAY && (is_runnable || on_cpu > 0) && on_cpu + own_delay / 2 < elapsed;
        let is_starved = is_runnable && (on_cpu == 0 || run_queue > on_cpu);
        let is_stop = own_delay >= STOPPED_DELAY_NS && run_queue.max(own_run_queue) < own_delay / 2;
        match () {
            () if (was_held || is_starved) && is_throttled() => Some(HostSample::THROTTLED),
            () if was_held && is_stop => Some(HostSample::STOPPED),
            () if is_starved && (was_held || !is_on_cpu) => Some(HostSample::WAITING_FOR_CORE),
            () => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_files_give_the_state_and_the_call() {
        let text = format!("{} 0x7f10 0x80 0x0 0x0 0x0 0x0 0x7ffc 0x7fa6\n", libc::SYS_futex);
        let Some(KernelState::Blocked(Some(call))) = KernelState::of_syscall_file(&text) else { panic!() };
        assert_eq!((call.name().as_str(), call.futex_address(), call.address), ("futex", Some(0x7f10), 0x7fa6));
        assert_eq!(KernelState::of_syscall_file("-1 0x7ffc 0x7fa6\n"), Some(KernelState::PageFault));
        assert_eq!(KernelState::of_stat_file("7 (a) S (b) R 1 7"), Some(KernelState::Runnable));
        assert_eq!(KernelState::of_syscall_file("202 0x1"), None);
    }

    #[test]
    fn a_thread_that_gets_no_core_is_told_from_one_that_we_displaced() {
        let judge = |[elapsed, on_cpu, run_queue, own_delay]: [u64; 4], is_runnable, is_throttled| {
            let [elapsed, on_cpu, run_queue, own_delay] =
                [elapsed, on_cpu, run_queue, own_delay].map(|ms| ms * 1_000_000);
            Progress { elapsed, on_cpu, run_queue, own_delay, ..Progress::default() }
                .hindrance(is_runnable, || is_throttled)
        };
        assert_eq!(judge([100, 30, 1, 0], true, true), None);
        assert_eq!(judge([100, 30, 70, 0], true, false), Some(HostSample::WAITING_FOR_CORE));
        assert_eq!(judge([90, 5, 0, 80], true, true), Some(HostSample::THROTTLED));
        // It slept all the while, so the quota was none of its business.
        assert_eq!(judge([90, 0, 0, 80], false, true), None);
        assert_eq!(judge([3000, 5, 0, 2980], false, false), Some(HostSample::STOPPED));
    }

    #[test]
    fn a_process_is_not_stopped_because_our_own_thread_gets_no_core() {
        let late = 800_000_000;
        let progress = Progress { elapsed: late, on_cpu: 1000, own_delay: late, ..Progress::default() };
        assert_eq!(progress.hindrance(false, || false), Some(HostSample::STOPPED));
        assert_eq!(Progress { own_run_queue: late, ..progress }.hindrance(false, || false), None);
    }
}
