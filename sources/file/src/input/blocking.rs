//! Lets a parser that blocks read a stored file, on a thread of its own.

use std::cell::{Cell, RefCell};
use std::io::{self, BufRead, Read, Seek, SeekFrom};
use std::rc::Rc;

use bytes::Bytes;
use fanfold::{Error, Result};
use fanfold_formats::limits::{RECORD_BYTES, record_too_large};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::{Head, InputFile, TextReader};

/// A fetch that follows on from the last is twice as long, up to the most.
const FIRST_FETCH: u64 = 64 << 10;
const LONGEST_FETCH: u64 = 4 << 20;

thread_local! {
    /// Why this thread's reader failed. The parser would report a lost connection as damage.
    static FAILURE: RefCell<Option<Error>> = const { RefCell::new(None) };
}

/// Runs work that uses the readers below.
pub(crate) async fn run<T: Send + 'static>(
    file: &InputFile,
    work: impl FnOnce(&InputFile) -> Result<T> + Send + 'static,
) -> Result<T> {
    finish(file, &mut start(file, work)).await
}

/// Runs work that sends items, which stays at most one ahead. Sending fails once nobody listens.
pub(crate) fn produce<T: Send + 'static>(
    file: &InputFile,
    work: impl FnOnce(&InputFile, &mut dyn FnMut(T) -> Result<()>) -> Result<()> + Send + 'static,
) -> Produced<T> {
    let (sender, items) = mpsc::channel(1);
    let mut send = move |item| sender.blocking_send(item).map_err(|_| Error::transient("reading has stopped"));
    Produced { file: file.clone(), items, running: Some(start(file, move |file| work(file, &mut send))) }
}

pub(crate) struct Produced<T> {
    file: InputFile,
    items: mpsc::Receiver<T>,
    running: Option<JoinHandle<Result<()>>>,
}

impl<T> Produced<T> {
    pub(crate) async fn next(&mut self) -> Result<Option<T>> {
        let item = self.items.recv().await;
        if let Some(mut running) = self.running.take_if(|_| item.is_none()) {
            finish(&self.file, &mut running).await?;
        }
        Ok(item)
    }
}

fn start<T: Send + 'static>(
    file: &InputFile,
    work: impl FnOnce(&InputFile) -> Result<T> + Send + 'static,
) -> JoinHandle<Result<T>> {
    let file = file.clone();
    tokio::task::spawn_blocking(move || {
        FAILURE.take();
        let result = work(&file);
        FAILURE.take().map_or(result, Err)
    })
}

/// Parsers still panic on some damage.
async fn finish<T>(file: &InputFile, running: &mut JoinHandle<Result<T>>) -> Result<T> {
    running.await.map_err(|cause| match cause.is_panic() {
        true => {
            Error::data(format!("{file} is damaged: its content contradicts itself")).with_help("get a good copy of it")
        }
        false => Error::transient(format!("cannot read {file}")).because(cause),
    })?
}

pub(crate) fn wait<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    Handle::current().block_on(work)
}

fn failed(error: Error) -> io::Error {
    let told = io::Error::other(error.message().to_owned());
    FAILURE.set(Some(error));
    told
}

fn read_buffered(reader: &mut impl BufRead, into: &mut [u8]) -> io::Result<usize> {
    let length = reader.fill_buf()?.read(into)?;
    reader.consume(length);
    Ok(length)
}

/// A file's stored bytes.
#[derive(Debug, Clone)]
pub(crate) struct Seekable {
    file: InputFile,
    position: u64,
    /// The last fetch, and where it starts.
    fetched: Bytes,
    start: u64,
}

impl Seekable {
    pub(crate) fn new(file: &InputFile) -> Self {
        Self { file: file.clone(), position: 0, fetched: Bytes::new(), start: 0 }
    }
}

impl BufRead for Seekable {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let end = self.start + self.fetched.len() as u64;
        if self.position >= self.file.size() {
            return Ok(&[]);
        } else if !(self.start..end).contains(&self.position) {
            let length =
                if self.position == end { self.fetched.len() as u64 * 2 } else { 0 }.clamp(FIRST_FETCH, LONGEST_FETCH);
            let range = self.position..self.file.size().min(self.position + length);
            (self.fetched, self.start) = (wait(self.file.get_range(range)).map_err(failed)?, self.position);
        }
        Ok(&self.fetched[(self.position - self.start) as usize..])
    }

    fn consume(&mut self, amount: usize) {
        self.position += amount as u64;
    }
}

impl Read for Seekable {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        read_buffered(self, into)
    }
}

impl Seek for Seekable {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.file.size().checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// A file's text, as UTF-8.
pub(crate) struct Text {
    location: String,
    reader: TextReader,
    buffer: Vec<u8>,
    used: usize,
    place: Rc<Place>,
}

/// How far a parser has come in a [`Text`] that it owns.
pub(crate) struct Place {
    line: Cell<i64>,
    /// How much more it may take before it passes the limit for one record.
    room: Cell<usize>,
}

impl Place {
    pub(crate) fn line(&self) -> i64 {
        self.line.get()
    }

    pub(crate) fn start_record(&self) {
        self.room.set(RECORD_BYTES);
    }

    /// For text that the parser passes over without holding it.
    pub(crate) fn lift_limit(&self) {
        self.room.set(usize::MAX);
    }
}

impl Text {
    pub(crate) fn new(file: &InputFile, head: Head) -> (Self, Rc<Place>) {
        let place = Rc::new(Place { line: Cell::new(1), room: Cell::new(RECORD_BYTES) });
        (
            Self {
                location: file.location().to_owned(),
                reader: head.rest,
                buffer: head.text,
                used: 0,
                place: place.clone(),
            },
            place,
        )
    }
}

impl BufRead for Text {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.place.room.get() == 0 {
            return Err(failed(record_too_large(&self.location, self.place.line().unsigned_abs())));
        }
        while self.used == self.buffer.len() && !self.reader.is_done() {
            self.buffer.clear();
            self.used = 0;
            wait(self.reader.read(&mut self.buffer)).map_err(failed)?;
        }
        Ok(&self.buffer[self.used..])
    }

    fn consume(&mut self, amount: usize) {
        let line_ends = self.buffer[self.used..][..amount].iter().map(|&byte| i64::from(byte == b'\n'));
        self.place.line.set(self.place.line() + line_ends.sum::<i64>());
        self.place.room.set(self.place.room.get().saturating_sub(amount));
        self.used += amount;
    }
}

impl Read for Text {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        read_buffered(self, into)
    }
}
