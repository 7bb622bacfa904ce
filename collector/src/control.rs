//! `pping ctl`: one word to the collector over a socket beside its own, and one line of JSON back.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use capture::CaptureRange;
use serde::{Deserialize, Serialize};
use wire::Listener;

const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
const SERVER_TIMEOUT: Duration = Duration::from_secs(5);
/// Only the latest ranges are listed, so that the answer fits the socket's buffer and writing it never waits.
const MOST_RANGES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Order {
    Start = b'+',
    Stop = b'-',
    Status = b'?',
    TimeNodes = b'n',
    TimeWholeGraphs = b'w',
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    /// Why the order was not carried out.
    pub refused: Option<String>,
    /// The range that it opened or closed.
    pub range: Option<u32>,
    pub capture: PathBuf,
    /// Processes that are connected.
    pub engines: usize,
    /// What lies in no range is kept too.
    pub keeps_all: bool,
    pub ranges: BTreeMap<u32, CaptureRange>,
}

pub fn control_socket(collector_socket: &Path) -> PathBuf {
    collector_socket.with_added_extension("ctl")
}

/// Whether a collector of this user listens at `socket`.
pub fn is_listening(socket: &Path) -> bool {
    wire::dial(&control_socket(socket)).is_ok_and(|stream| wire::check_user(stream.as_fd()).is_ok())
}

/// Gives `order` to the collector that listens at `socket`.
pub fn send(socket: &Path, order: Order) -> io::Result<Answer> {
    let mut stream = UnixStream::from(wire::dial(&control_socket(socket))?);
    wire::check_user(stream.as_fd()).map_err(io::Error::other)?;
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(CLIENT_TIMEOUT))?;
    stream.write_all(&[order as u8])?;
    Ok(serde_json::from_reader(io::BufReader::new(stream))?)
}

pub struct Client(UnixStream);

impl Client {
    pub fn answer(mut self, mut answer: Answer) {
        while answer.ranges.len() > MOST_RANGES {
            answer.ranges.pop_first();
        }
        answer.capture = answer.capture.to_string_lossy().into_owned().into();
        // A client that has gone needs no answer.
        let _ = serde_json::to_vec(&answer).map(|text| self.0.write_all(&text));
    }
}

pub struct Control {
    listener: Listener,
    waiting: Vec<(UnixStream, Instant)>,
}

impl Control {
    pub fn bind(collector_socket: &Path) -> io::Result<Self> {
        Ok(Self { listener: Listener::bind(&control_socket(collector_socket))?, waiting: Vec::new() })
    }

    /// Those that have arrived. It never waits.
    pub fn orders(&mut self) -> Vec<(Order, Client)> {
        let accepted =
            std::iter::from_fn(|| self.listener.accept()).filter(|socket| wire::check_user(socket.as_fd()).is_ok());
        self.waiting.extend(accepted.map(|socket| (socket.into(), Instant::now())));
        let mut orders = Vec::new();
        for (mut stream, since) in std::mem::take(&mut self.waiting) {
            let mut word = [0];
            match stream.read(&mut word) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && since.elapsed() < SERVER_TIMEOUT => {
                    self.waiting.push((stream, since))
                }
                _ => {
                    let known = [Order::Start, Order::Stop, Order::Status, Order::TimeNodes, Order::TimeWholeGraphs];
                    let order = known.into_iter().find(|&order| [order as u8] == word);
                    orders.extend(order.map(|order| (order, Client(stream))));
                }
            }
        }
        orders
    }
}
