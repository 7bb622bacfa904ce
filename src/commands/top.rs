mod terminal;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use analyze::Options;
use analyze::query::{Reporter, Selectors};
use analyze::report::Report;
use anyhow::{Result, anyhow};
use capture::Span;
use collector::control::{self, Order};
use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use self::terminal::Terminal;
use crate::inputs::Reading;
use crate::recording::Variables;
use crate::view::top::{Action, Sort, Top};
use crate::{output, view};

const LIVE_WINDOW_NS: u64 = 10_000_000_000;
/// The collector writes about once a second.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// A busy capture is read less often, so that this takes at most this much of a core.
const CORE_PERCENT: u32 = 20;

/// Watch the kernels of a running engine in the terminal
#[derive(clap::Args)]
#[command(after_help = "Shows the last 10 seconds of a live capture, or all of a finished one.\n\n\
                        Keys: s, l, m and n sort; the arrows move; enter opens a kernel; p pauses; q quits.\n\n\
                        Marks: ~ is an estimate, - is unknown, and an arrow marks the sort column.\n\n\
                        Examples:\n  pping top\n  pping top capture --last 60s --phase decode")]
pub struct Args {
    /// A capture directory [default: the capture of the running collector]
    capture: Option<PathBuf>,
    /// The collector's socket [default: the running collector, if there is only one] [env: PPING_SOCKET]
    #[arg(long, value_name = "PATH", conflicts_with = "capture")]
    socket: Option<PathBuf>,
    /// Print one table and exit. This is the default when standard output is not a terminal
    #[arg(long)]
    once: bool,
    /// The column to sort by
    #[arg(long, value_enum, default_value = "share")]
    sort: Sort,
    #[command(flatten)]
    reading: Reading,
}

struct Follower {
    reporter: Reporter,
    selectors: Selectors,
    options: Options,
}

enum News {
    Report(Box<Report>),
    Terminal(Event),
    Signal(i32),
    Failure(anyhow::Error),
}

pub fn run(args: Args) -> Result<ExitCode> {
    let capture = args.capture.map_or_else(|| running_capture(args.socket), Ok)?;
    let options = args.reading.options()?;
    let reporter = args.reading.open(std::slice::from_ref(&capture), &options.rules)?;
    let mut follower = Follower { reporter, selectors: args.reading.selectors, options };
    let spinner = output::spinner("reading");
    let report = follower.report()?;
    drop(spinner);
    let was_live = report.source.live;
    let top = Top::new(capture.to_string_lossy().into_owned(), report, args.sort);
    if !args.once && std::io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|kind| kind != "dumb") {
        let signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
        let terminal =
            Terminal::take().map_err(|error| anyhow!("keyboard input cannot be read: {error}. Use --once"))?;
        let (sender, news) = mpsc::sync_channel(1);
        listen(signals, &sender);
        std::thread::spawn(move || follower.follow(was_live, &sender));
        return watch(top, &terminal, news);
    }
    output::print(&top.once(view::width(std::io::stdout()))).map(|()| ExitCode::SUCCESS)
}

fn running_capture(socket: Option<PathBuf>) -> Result<PathBuf> {
    let socket = socket.or_else(|| Variables::path("PPING_SOCKET")).map_or_else(super::ctl::only_collector, Ok)?;
    let answer = control::send(&socket, Order::Status).map_err(|error| {
        anyhow!("no collector answers at {}: {error}. Pass a capture, or another --socket", socket.display())
    })?;
    Ok(answer.capture)
}

impl Follower {
    fn report(&mut self) -> Result<Report> {
        self.reporter.catch_up()?;
        let mut window = self.selectors.window(&self.reporter)?;
        if window == Span::ALL && self.reporter.is_live() {
            window.from = self.reporter.now().saturating_sub(LIVE_WINDOW_NS);
        }
        Ok(self.reporter.report(window, &self.options)?)
    }

    /// A finished capture is read again only if a collector continues it.
    fn follow(mut self, mut was_live: bool, news: &SyncSender<News>) {
        let mut rest = Duration::ZERO;
        loop {
            std::thread::sleep(REFRESH_INTERVAL.max(rest));
            let effort = analyze::query::Effort::begin();
            if was_live || self.reporter.is_live() {
                let report = self.report().inspect(|report| was_live = report.source.live);
                if news.send(report.map_or_else(News::Failure, |report| News::Report(report.into()))).is_err() {
                    return;
                }
            }
            rest = effort.rest(CORE_PERCENT);
        }
    }
}

/// Keys and signals have threads of their own, so that a slow report delays neither. They end with the process.
fn listen(mut signals: Signals, news: &SyncSender<News>) {
    let (of_signals, of_keys) = (news.clone(), news.clone());
    std::thread::spawn(move || signals.forever().try_for_each(|signal| of_signals.send(News::Signal(signal)).ok()));
    let failure = |error| News::Failure(anyhow!("keyboard input cannot be read: {error}"));
    std::thread::spawn(move || while of_keys.send(event::read().map_or_else(failure, News::Terminal)).is_ok() {});
}

fn watch(mut top: Top, terminal: &Terminal, news: mpsc::Receiver<News>) -> Result<ExitCode> {
    loop {
        let (width, height) = terminal.size();
        terminal.show(&top.screen(width, height))?;
        match news.recv()? {
            News::Report(report) => top.update(*report),
            News::Terminal(Event::Key(KeyEvent { code, modifiers, .. })) => {
                match (code, modifiers.contains(KeyModifiers::CONTROL)) {
                    (KeyCode::Char('q'), false) | (KeyCode::Char('c' | 'd'), true) => return Ok(ExitCode::SUCCESS),
                    (KeyCode::Char('z'), true) => terminal.suspend()?,
                    (code, false) => action(code).into_iter().for_each(|action| top.act(action)),
                    _ => {}
                }
            }
            // A new size.
            News::Terminal(_) => {}
            News::Signal(signal) => return Ok(ExitCode::from(128 + signal as u8)),
            News::Failure(error) => return Err(error),
        }
    }
}

fn action(key: KeyCode) -> Option<Action> {
    Some(match key {
        KeyCode::Char('s') => Action::Sort(Sort::Share),
        KeyCode::Char('l') => Action::Sort(Sort::Launches),
        KeyCode::Char('m') => Action::Sort(Sort::Mean),
        KeyCode::Char('n') => Action::Sort(Sort::Name),
        KeyCode::Char('p' | ' ') => Action::Pause,
        KeyCode::Down | KeyCode::Char('j') => Action::Lines(1),
        KeyCode::Up | KeyCode::Char('k') => Action::Lines(-1),
        KeyCode::PageDown => Action::Pages(1),
        KeyCode::PageUp => Action::Pages(-1),
        KeyCode::End | KeyCode::Char('G') => Action::Lines(isize::MAX),
        KeyCode::Home | KeyCode::Char('g') => Action::Lines(isize::MIN),
        KeyCode::Enter | KeyCode::Right => Action::Open,
        KeyCode::Esc | KeyCode::Left | KeyCode::Backspace => Action::Back,
        _ => return None,
    })
}
