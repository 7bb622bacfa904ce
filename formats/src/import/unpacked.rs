//! A stream that may be gzipped, within the limits that keep a small file from standing for endless text.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Take};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender};

use analyze::threads::pipeline;
use flate2::bufread::MultiGzDecoder;

const MAX_BYTES: u64 = 64 << 30;
const TOO_LONG: &str = "it is longer than the limit of 64 GiB. Split it, or record a shorter period";
/// Real traces unpack to 15 to 20 times their size, and gzip can reach 1,000.
const MAX_GROWTH: u64 = 200;
/// So much is quickly read, however well it was packed.
const ANY_GROWTH_BYTES: u64 = 256 << 20;

/// The content of a file or a pipe. Reading past a limit is an error that gives the fix.
pub struct Unpacked {
    source: Source,
    bytes: u64,
}

type Stored = Take<BufReader<io::Chain<Cursor<Vec<u8>>, File>>>;

enum Source {
    Plain(Stored),
    Gzip(Box<MultiGzDecoder<Stored>>),
}

impl Unpacked {
    pub fn open(path: &Path) -> io::Result<Self> {
        let stated = path.metadata()?;
        if stated.file_type().is_char_device() || stated.file_type().is_block_device() {
            return Err(io::Error::other("it is a device. Pass a file or a pipe"));
        } else if stated.len() > MAX_BYTES {
            return Err(io::Error::other(TOO_LONG));
        }
        let (mut file, mut magic) = (File::open(path)?, Vec::new());
        file.by_ref().take(2).read_to_end(&mut magic)?;
        let is_gzip = magic == [0x1f, 0x8b];
        // What is left of this limit tells how much has been read.
        let stored = BufReader::with_capacity(1 << 15, Cursor::new(magic).chain(file)).take(u64::MAX);
        let source = if is_gzip { Source::Gzip(Box::new(MultiGzDecoder::new(stored))) } else { Source::Plain(stored) };
        Ok(Self { source, bytes: 0 })
    }

    pub fn is_gzipped(&self) -> bool {
        matches!(self.source, Source::Gzip(_))
    }
}

impl Read for Unpacked {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let (count, stored) = match &mut self.source {
            Source::Plain(stored) => (stored.read(into)?, &*stored),
            Source::Gzip(decoder) => (decoder.read(into)?, decoder.get_ref()),
        };
        self.bytes += count as u64;
        if self.bytes > MAX_BYTES {
            Err(io::Error::other(TOO_LONG))
        } else if self.bytes > ANY_GROWTH_BYTES && self.bytes / MAX_GROWTH > u64::MAX - stored.limit() {
            Err(io::Error::other(
                "it unpacks to more than the limit of 200 times its size. If you trust it, unpack it first with gzip -d",
            ))
        } else {
            Ok(count)
        }
    }
}

/// Gives `read` the bytes of `content`, which another thread unpacks meanwhile.
pub fn read_ahead<T>(mut content: impl Read + Send, read: impl FnOnce(ReadAhead) -> T) -> io::Result<T> {
    const PIECE_BYTES: usize = 1 << 18;
    let unpack = |pieces: SyncSender<io::Result<Vec<u8>>>| {
        loop {
            let mut piece = Vec::with_capacity(PIECE_BYTES);
            let outcome = content.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut piece);
            // The bytes before an error are whole, as in a file that is cut off.
            if pieces.send(Ok(piece)).is_err() || !matches!(outcome, Ok(PIECE_BYTES)) {
                return outcome.err().map(|error| pieces.send(Err(error)));
            }
        }
    };
    pipeline(unpack, |pieces| read(ReadAhead { pieces, piece: Cursor::default() })).map(|(_, result)| result)
}

pub struct ReadAhead {
    pieces: Receiver<io::Result<Vec<u8>>>,
    piece: Cursor<Vec<u8>>,
}

impl Read for ReadAhead {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.piece.position() == self.piece.get_ref().len() as u64
            && let Ok(next) = self.pieces.recv()
        {
            self.piece = Cursor::new(next?);
        }
        self.piece.read(into)
    }
}
