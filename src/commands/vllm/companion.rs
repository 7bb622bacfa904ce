//! The two processes beside vLLM: a collector, and a supervisor that restarts it.
//!
//! Both are `pping collect --beside …`, outside vLLM's process tree and session, because vLLM ends by killing its tree.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use super::environment::PPING_LANG_RESULT;
use super::watched::Watched;
use crate::output;

/// A variable and not arguments, which any user can read and `pgrep -f vllm` would match.
const ENGINE: &str = "PPING_BESIDE";
const MAX_COMMAND_BYTES: usize = 16 << 10;
/// The longest that vLLM's start is held up.
const START_TIMEOUT: Duration = Duration::from_secs(10);
/// A collector that has lived this long was not simply unable to run.
const HEALTHY_LIFE: Duration = Duration::from_secs(60);
const MAX_SHORT_LIVES: u32 = 8;
/// The status of a collector that could not open its capture or its socket.
pub const NEVER_STARTED: u8 = 3;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Role {
    Supervisor,
    Collector,
    /// A collector that takes over from one that died.
    Successor,
}

/// What the launcher tells its companions about the vLLM that it becomes.
#[derive(Serialize, Deserialize)]
pub struct Engine {
    pub process: Watched,
    pub command: Vec<String>,
    pub simulated: bool,
}

impl Engine {
    pub fn from_launcher() -> Result<Self> {
        let text = std::env::var(ENGINE).map_err(|_| anyhow!("--beside is only for `pping vllm` to use"))?;
        Ok(serde_json::from_str(&text)?)
    }
}

pub struct Order<'a> {
    pub capture: &'a Path,
    pub socket: &'a Path,
    pub max_size: Option<u64>,
    pub result_file: Option<PathBuf>,
    pub arguments: &'a [OsString],
    pub simulated: bool,
}

/// Starts both, and returns the line that the collector wants printed.
pub fn start(order: Order) -> Result<String> {
    let process = Watched::this_process().ok_or_else(|| anyhow!("/proc is not mounted"))?;
    let mut room = MAX_COMMAND_BYTES;
    let arguments = order.arguments.iter().map(|argument| argument.to_string_lossy().into_owned());
    let fitting =
        arguments.take_while(|argument| room.checked_sub(argument.len() + 1).map(|left| room = left).is_some());
    let command = ["vllm".to_owned()].into_iter().chain(fitting).collect();

    let mut supervisor = Command::new(std::env::current_exe()?);
    supervisor.arg0("pping").args(["collect", "--beside", "supervisor"]);
    supervisor.arg("--output").arg(order.capture).arg("--socket").arg(order.socket);
    supervisor.args(order.max_size.map(|bytes| format!("--max-size={bytes}")));
    supervisor.env(ENGINE, serde_json::to_string(&Engine { process, command, simulated: order.simulated })?);
    supervisor.envs(order.result_file.map(|path| (PPING_LANG_RESULT, path)));
    let (answers, their_end) = UnixStream::pair()?;
    supervisor.stdin(Stdio::null()).stdout(OwnedFd::from(their_end));
    if standard_error_is_the_output_pipe() {
        supervisor.stderr(Stdio::null());
    }
    spawn_detached(supervisor).map_err(|error| anyhow!("cannot start the collector: {error}"))?;

    answers.set_read_timeout(Some(START_TIMEOUT))?;
    let mut answer = String::new();
    if BufReader::new(answers).read_line(&mut answer).is_err() {
        // The library connects whenever it is ready.
        return Ok(format!("the collector for {} is still starting", order.capture.display()));
    }
    match serde_json::from_str::<Result<String, String>>(&answer) {
        Ok(answer) => answer.map_err(anyhow::Error::msg),
        Err(_) => bail!("the collector exited during start-up"),
    }
}

/// The collector's one answer to the launcher: the line to print, or why it cannot run.
pub fn answer(outcome: Result<String, String>) {
    let _ = writeln!(std::io::stdout(), "{}", serde_json::json!(outcome));
}

/// Then only the answer reaches the user, and the capture's notes.
pub fn has_no_standard_error() -> bool {
    std::fs::read_link("/proc/self/fd/2").is_ok_and(|target| target == Path::new("/dev/null"))
}

/// Whoever reads vLLM's output must see it end when vLLM does.
fn standard_error_is_the_output_pipe() -> bool {
    let pipe = |stream| {
        let file = rustix::fs::fstat::<BorrowedFd>(stream).ok()?;
        matches!(FileType::from_raw_mode(file.st_mode), FileType::Fifo | FileType::Socket).then_some(file.st_ino)
    };
    let (output, errors) = (std::io::stdout(), std::io::stderr());
    pipe(output.as_fd()).is_some_and(|output| pipe(errors.as_fd()) == Some(output))
}

/// Through a child that ends at once, so that init adopts the command.
fn spawn_detached(mut command: Command) -> std::io::Result<()> {
    // SAFETY: the launcher has one thread, and the closure makes only calls that are allowed after `fork`.
    unsafe {
        command.pre_exec(|| {
            libc::setsid();
            match libc::fork() {
                -1 => return Err(std::io::Error::last_os_error()),
                0 => {}
                _ => libc::_exit(0),
            }
            // Whatever was arranged for vLLM, we need to hear signals and to wait for children.
            let mut none = std::mem::zeroed();
            libc::sigemptyset(&mut none);
            libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            Ok(())
        })
    };
    // With SIGCHLD ignored there is nothing to wait for.
    let _ = command.spawn()?.wait();
    Ok(())
}

/// Runs the collector, and again whenever it dies without completing the capture.
pub fn supervise() -> Result<ExitCode> {
    close_inherited_descriptors();
    let (engine, program) = (Engine::from_launcher()?, std::env::current_exe()?);
    let (mut role, mut short_lives) = ("collector", 0);
    loop {
        let (began, is_first) = (Instant::now(), role == "collector");
        let mut collector = Command::new(&program);
        collector.arg0("pping").args(["collect", "--beside", role]).args(std::env::args_os().skip(4));
        let status = collector.status()?;
        // The launcher has been told why, and vLLM runs without the library.
        let never_started = is_first && status.code() == Some(NEVER_STARTED.into());
        if status.success() || never_started {
            return Ok(ExitCode::SUCCESS);
        }
        short_lives = if began.elapsed() < HEALTHY_LIFE { short_lives + 1 } else { 0 };
        // Once more even if vLLM has gone: its workers may not have, and the capture is still to be completed.
        if short_lives > MAX_SHORT_LIVES || (short_lives > 1 && !engine.process.is_running()) {
            bail!("the collector keeps crashing ({status}), and is not restarted again");
        }
        output::say(&format!("the collector died ({status}), and is restarted"));
        std::thread::sleep(Duration::from_millis(50 << short_lives));
        role = "successor";
    }
}

/// They were meant for vLLM: a lock, a pipe or a listening socket must not outlive it here.
fn close_inherited_descriptors() {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let descriptors: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in descriptors.into_iter().filter(|&descriptor| descriptor > libc::STDERR_FILENO) {
        // SAFETY: this process has opened nothing that it still uses.
        unsafe { libc::close(descriptor) };
    }
}
