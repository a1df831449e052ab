//! Just enough of a RESP2 client for what redis-benchmark can't express.

use crate::Result;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

pub enum Reply {
    /// A status, an integer or a bulk string; empty for nil.
    Text(String),
    List(Vec<Reply>),
}

impl Reply {
    pub fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    pub fn list(&self) -> &[Reply] {
        if let Self::List(list) = self { list } else { &[] }
    }
}

pub struct Client {
    reader: BufReader<TcpStream>,
    writer: BufWriter<TcpStream>,
}

impl Client {
    pub fn connect(port: u16) -> Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(Duration::from_secs(60)))?;
        Ok(Self {
            reader: BufReader::with_capacity(1 << 16, stream.try_clone()?),
            writer: BufWriter::with_capacity(1 << 16, stream),
        })
    }

    /// Queues a command; `receive` sends what is queued.
    pub fn send(&mut self, words: &[&[u8]]) -> Result<()> {
        write!(self.writer, "*{}\r\n", words.len())?;
        for word in words {
            write!(self.writer, "${}\r\n", word.len())?;
            self.writer.write_all(word)?;
            self.writer.write_all(b"\r\n")?;
        }
        Ok(())
    }

    /// Runs a command whose words are separated by spaces.
    pub fn call(&mut self, command: &str) -> Result<Reply> {
        self.post(command)?;
        self.receive()
    }

    /// Runs `count` commands, in pipelines of up to 1,000.
    pub fn call_many(&mut self, count: usize, command: impl Fn(usize) -> String) -> Result<()> {
        for first in (0..count).step_by(1000) {
            let mut pipeline = first..count.min(first + 1000);
            pipeline.clone().try_for_each(|i| self.post(&command(i)))?;
            pipeline.try_for_each(|_| self.receive().map(drop))?;
        }
        Ok(())
    }

    /// Sends a command that will block, and does not wait for its reply.
    pub fn block_on(&mut self, command: &str) -> Result<()> {
        self.post(command)?;
        Ok(self.writer.flush()?)
    }

    fn post(&mut self, command: &str) -> Result<()> {
        self.send(&command.split(' ').map(str::as_bytes).collect::<Vec<_>>())
    }

    /// Reads new entries of stream `s` as group `g`, and returns their IDs with spaces between.
    pub fn read_as_group(&mut self, count: usize) -> Result<String> {
        let reply = self.call(&format!("XREADGROUP GROUP g c COUNT {count} STREAMS s >"))?;
        let entries = reply.list().first().ok_or("nothing to read")?.list()[1].list();
        Ok(entries.iter().map(|entry| entry.list()[0].text()).collect::<Vec<_>>().join(" "))
    }

    pub fn receive(&mut self) -> Result<Reply> {
        self.writer.flush()?;
        let mut line = String::new();
        self.reader.read_line(&mut line)?;
        match line.trim_end().split_at_checked(1).ok_or("connection closed")? {
            ("-", error) => Err(error.into()),
            ("$" | "*", "-1") => Ok(Reply::Text(String::new())),
            ("*", count) => {
                let items = (0..count.parse::<usize>()?).map(|_| self.receive());
                Ok(Reply::List(items.collect::<Result<_>>()?))
            }
            ("$", length) => {
                let mut bytes = vec![0; length.parse::<usize>()? + 2];
                self.reader.read_exact(&mut bytes)?;
                bytes.truncate(bytes.len() - 2);
                Ok(Reply::Text(String::from_utf8(bytes)?))
            }
            (_, text) => Ok(Reply::Text(text.into())),
        }
    }
}
