//! Just enough of a NATS client for JetStream. It blocks, as the RESP client does.

use crate::Result;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

pub struct Message {
    /// Where an acknowledgement goes.
    pub reply_to: String,
    pub body: String,
}

pub struct Client {
    reader: BufReader<TcpStream>,
    writer: BufWriter<TcpStream>,
    inbox: String,
}

impl Client {
    pub fn connect(port: u16, timeout: Duration) -> Result<Self> {
        static INBOXES: AtomicU64 = AtomicU64::new(0);
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(timeout))?;
        let inbox = format!("_INBOX.{}", INBOXES.fetch_add(1, Ordering::Relaxed));
        let (reader, mut writer) = (
            BufReader::with_capacity(1 << 16, stream.try_clone()?),
            BufWriter::with_capacity(1 << 16, stream),
        );
        write!(writer, "CONNECT {{\"verbose\":false}}\r\nSUB {inbox} 1\r\n")?;
        Ok(Self { reader, writer, inbox })
    }

    /// Queues a request; `receive` sends what is queued.
    pub fn send(&mut self, subject: &str, body: &str) -> Result<()> {
        Ok(write!(self.writer, "PUB {subject} {} {}\r\n{body}\r\n", self.inbox, body.len())?)
    }

    pub fn call(&mut self, subject: &str, body: &str) -> Result<String> {
        self.send(subject, body)?;
        Ok(self.receive()?.body)
    }

    pub fn receive(&mut self) -> Result<Message> {
        loop {
            self.writer.flush()?;
            let mut line = String::new();
            self.reader.read_line(&mut line)?;
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["INFO", ..] => {}
                ["PING"] => self.writer.write_all(b"PONG\r\n")?,
                ["MSG", _, _, ref reply_to @ .., len] => {
                    let mut body = vec![0; len.parse::<usize>()? + 2];
                    self.reader.read_exact(&mut body)?;
                    let (reply_to, body) = (reply_to.concat(), String::from_utf8(body)?);
                    return if body.contains("\"error\"") {
                        Err(body.into())
                    } else {
                        Ok(Message { reply_to, body })
                    };
                }
                _ => return Err(format!("NATS says {line:?}").into()),
            }
        }
    }
}
