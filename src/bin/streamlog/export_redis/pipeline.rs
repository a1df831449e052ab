//! Sends the commands of many streams without waiting for each, and keeps each stream's first error.

use crate::remote::connection::Connection;
use crate::remote::reply::{Refusal, Reply};
use redis::Cmd;
use std::collections::HashMap;
use std::io;

/// The replies are read once this many commands, or bytes, are on their way.
const COMMANDS: usize = 10_000;
const BYTES: usize = 8 << 20;

pub struct Pipeline<'a> {
    connection: &'a mut Connection,
    /// The stream that commands are now sent for, by its number.
    pub stream: usize,
    /// For each reply that is still to come, the stream that its error would end.
    owed: Vec<Option<usize>>,
    bytes: usize,
    errors: HashMap<usize, Refusal>,
}

impl<'a> Pipeline<'a> {
    pub fn new(connection: &'a mut Connection) -> Self {
        Self { connection, stream: 0, owed: Vec::new(), bytes: 0, errors: HashMap::new() }
    }

    /// Whether an error has come for the current stream.
    pub fn has_failed(&self) -> bool {
        self.errors.contains_key(&self.stream)
    }

    pub fn send(&mut self, command: &Cmd) -> io::Result<()> {
        self.send_for(Some(self.stream), command)
    }

    /// For a command that not every server has.
    pub fn offer(&mut self, command: &Cmd) -> io::Result<()> {
        self.send_for(None, command)
    }

    fn send_for(&mut self, stream: Option<usize>, command: &Cmd) -> io::Result<()> {
        self.bytes += self.connection.send(command)?;
        self.owed.push(stream);
        if self.owed.len() >= COMMANDS || self.bytes >= BYTES { self.drain() } else { Ok(()) }
    }

    fn drain(&mut self) -> io::Result<()> {
        self.bytes = 0;
        for stream in self.owed.drain(..) {
            if let (Reply::Error(text), Some(stream)) = (self.connection.receive()?, stream) {
                self.errors.entry(stream).or_insert(Refusal(text));
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<HashMap<usize, Refusal>> {
        self.drain().map(|()| self.errors)
    }
}
