//! Standing between a command and whoever signals it: each signal reaches it once, and we end as it did.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::{Pid, Resource, Rlimit, Signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

/// How long the witness gets to die of a signal that was sent to all of us.
const WITNESS_TIMEOUT: Duration = Duration::from_millis(60);

pub struct Supervisor {
    signals: SignalsInfo<WithRawSiginfo>,
    /// An idle child. A signal that kills it too was sent to the whole process group or control group, so the command
    /// has had it already, and many engines take a second one as the order to quit without cleaning up.
    witness: Option<Child>,
    stop_asked_at: Option<Instant>,
}

impl Supervisor {
    /// Only once the command runs, so that it inherits the signals that were ignored, as under nohup.
    pub fn start() -> Result<Self> {
        let signals = SignalsInfo::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2])?;
        // Neither the witness nor we should leave a core when a signal is only passed on.
        let _ = rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
        Ok(Self { signals, witness: start_witness(), stop_asked_at: None })
    }

    /// Calls `work`, which must pause briefly, until the command has ended.
    pub fn wait(&mut self, command: &mut Child, mut work: impl FnMut()) -> Result<ExitStatus> {
        loop {
            work();
            for signal in self.signals.pending().collect::<Vec<_>>() {
                if signal.si_signo == SIGTERM {
                    self.stop_asked_at = Some(Instant::now());
                }
                // What the terminal sends, such as Ctrl-C, goes to the whole group.
                let reached_all = self.witness_died_of(signal.si_signo) || signal.si_code == libc::SI_KERNEL;
                if let Some(signal) = Signal::from_named_raw(signal.si_signo).filter(|_| !reached_all) {
                    let _ = rustix::process::kill_process(Pid::from_child(command), signal);
                }
            }
            if let Some(status) = command.try_wait()? {
                if status.signal() == Some(SIGTERM) {
                    self.stop_asked_at.get_or_insert_with(Instant::now);
                }
                return Ok(status);
            }
        }
    }

    /// When SIGTERM came, to us or to the command. Whoever sent it will not wait long.
    pub fn stop_asked_at(&self) -> Option<Instant> {
        self.stop_asked_at
    }

    fn witness_died_of(&mut self, signal: i32) -> bool {
        let deadline = Instant::now() + WITNESS_TIMEOUT;
        while let Some(Ok(outcome)) = self.witness.as_mut().map(Child::try_wait) {
            match outcome {
                Some(status) => {
                    self.witness = start_witness();
                    return status.signal() == Some(signal);
                }
                None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(2)),
                None => break,
            }
        }
        false
    }

    /// Whether a signal has come since the last call.
    pub fn is_interrupted(&mut self) -> bool {
        self.signals.pending().count() > 0
    }

    /// Dies of the command's signal if it had one, so that a shell or a service manager sees the same.
    pub fn end_like(self, status: ExitStatus) -> ExitCode {
        if let Some(mut witness) = self.witness {
            let _ = witness.kill().and_then(|()| witness.wait());
        }
        let Some(signal) = status.signal() else { return ExitCode::from(status.code().unwrap_or(1) as u8) };
        // The first process of a container cannot be killed by its own signal.
        if !rustix::process::getpid().is_init() {
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
        ExitCode::from(128 + signal as u8)
    }
}

/// It reads a pipe that only we hold, and so never outlives us. Without `cat` every signal is passed on.
fn start_witness() -> Option<Child> {
    Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()
}

/// As under nohup.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: a zeroed `sigaction` is valid, and a null new action only asks.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Each engine takes a descriptor. Only once the command runs, so that it keeps its own limit.
pub fn raise_descriptor_limit() {
    let limit = rustix::process::getrlimit(Resource::Nofile);
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
