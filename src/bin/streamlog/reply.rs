//! The client's side of the protocol, on an in-process connection.

use std::io;
use std::pin::Pin;
use streamlog::Store;
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};
use tokio::runtime::{self, Runtime};

/// One element of a reply. Those of a collection follow it, so a reply need not fit in memory.
pub enum Element {
    Status(Vec<u8>),
    Error(Vec<u8>),
    Integer(i64),
    Bulk(Vec<u8>),
    /// Meant for people.
    Text(Vec<u8>),
    Null,
    Collection(Shape, u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Array,
    Set,
    /// Its length counts pairs.
    Map,
}

trait Duplex: AsyncBufRead + AsyncWrite {}

impl<T: AsyncBufRead + AsyncWrite> Duplex for T {}

pub struct Connection {
    stream: Pin<Box<dyn Duplex>>,
    runtime: Runtime,
}

impl Connection {
    pub fn new(store: Store) -> io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_time().build()?;
        let stream = runtime.block_on(async { streamlog::server::connect(store) });
        Ok(Self { stream: Box::pin(BufReader::new(stream)), runtime })
    }

    pub fn send(&mut self, words: &[impl AsRef<[u8]>]) -> io::Result<()> {
        let mut request = format!("*{}\r\n", words.len()).into_bytes();
        for word in words.iter().map(AsRef::as_ref) {
            request.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
        }
        match self.runtime.block_on(self.stream.write_all(&request)) {
            // The request was refused before its end, and the reply says why.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            sent => sent,
        }
    }

    pub fn receive(&mut self) -> io::Result<Element> {
        self.runtime.block_on(read_element(&mut self.stream))
    }
}

async fn read_element(stream: &mut Pin<Box<dyn Duplex>>) -> io::Result<Element> {
    let mut line = Vec::new();
    stream.read_until(b'\n', &mut line).await?;
    let [kind, text @ .., b'\r', b'\n'] = &line[..] else {
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the reply ended early"));
    };
    let number = str::from_utf8(text).ok().and_then(|text| text.parse::<i64>().ok());
    Ok(match (kind, number) {
        (b'+', _) => Element::Status(text.to_vec()),
        (b'-', _) => Element::Error(text.to_vec()),
        (b':', Some(number)) => Element::Integer(number),
        (b'_', _) | (b'$' | b'*', Some(-1)) => Element::Null,
        (b'*', Some(len)) => Element::Collection(Shape::Array, len.unsigned_abs()),
        (b'~', Some(len)) => Element::Collection(Shape::Set, len.unsigned_abs()),
        (b'%', Some(len)) => Element::Collection(Shape::Map, len.unsigned_abs()),
        (b'$' | b'=', Some(len @ 0..)) => {
            let mut bytes = vec![0; len as usize];
            stream.read_exact(&mut bytes).await?;
            stream.read_exact(&mut [0; 2]).await?;
            match bytes.strip_prefix(b"txt:").filter(|_| *kind == b'=') {
                Some(text) => Element::Text(text.to_vec()),
                None => Element::Bulk(bytes),
            }
        }
        _ => return Err(io::Error::new(io::ErrorKind::InvalidData, "the reply is malformed")),
    })
}
