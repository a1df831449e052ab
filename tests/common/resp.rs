//! A Redis client that hides nothing: replies keep their exact RESP2 or RESP3 type.

// Each test binary uses a part.
#![allow(dead_code)]

use std::fmt;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

/// Only a hung server takes this long. It makes the test fail, where it would never end.
pub const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Simple(Vec<u8>),
    Error(Vec<u8>),
    Integer(i64),
    Bulk(Vec<u8>),
    /// `$-1`
    NilBulk,
    Array(Vec<Value>),
    /// `*-1`
    NilArray,
    /// `_`
    Null,
    Map(Vec<(Value, Value)>),
    Set(Vec<Value>),
    Push(Vec<Value>),
    /// With its format, as in `txt:hello`.
    Verbatim(Vec<u8>),
    Double(Vec<u8>),
}

impl Value {
    pub fn simple(text: &str) -> Self {
        Self::Simple(text.into())
    }

    pub fn error(text: &str) -> Self {
        Self::Error(text.into())
    }

    pub fn bulk(bytes: impl AsRef<[u8]>) -> Self {
        Self::Bulk(bytes.as_ref().to_vec())
    }

    pub fn read(input: &mut impl BufRead) -> io::Result<Self> {
        let mut line = Vec::new();
        input.read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let malformed = || io::Error::new(ErrorKind::InvalidData, line.escape_ascii().to_string());
        let [kind, body @ .., b'\r', b'\n'] = &line[..] else { return Err(malformed()) };
        let number = || String::from_utf8_lossy(body).parse::<i64>().map_err(|_| malformed());
        Ok(match (kind, body) {
            (b'+', _) => Self::Simple(body.to_vec()),
            (b'-', _) => Self::Error(body.to_vec()),
            (b',', _) => Self::Double(body.to_vec()),
            (b':', _) => Self::Integer(number()?),
            (b'_', b"") => Self::Null,
            (b'$', b"-1") => Self::NilBulk,
            (b'*', b"-1") => Self::NilArray,
            (b'$', _) => Self::Bulk(read_blob(input, number()?)?),
            (b'=', _) => Self::Verbatim(read_blob(input, number()?)?),
            (b'*', _) => Self::Array(read_many(input, number()?)?),
            (b'>', _) => Self::Push(read_many(input, number()?)?),
            (b'~', _) => Self::Set(read_many(input, number()?)?),
            (b'%', _) => {
                let pairs = (0..number()?).map(|_| Ok((Self::read(input)?, Self::read(input)?)));
                Self::Map(pairs.collect::<io::Result<_>>()?)
            }
            _ => return Err(malformed()),
        })
    }

    /// The text of any kind of string, or of an error.
    #[track_caller]
    pub fn text(&self) -> String {
        let (Self::Simple(bytes) | Self::Error(bytes) | Self::Bulk(bytes) | Self::Verbatim(bytes)) =
            self
        else {
            panic!("not a string: {self:?}")
        };
        String::from_utf8_lossy(bytes).into_owned()
    }

    #[track_caller]
    pub fn integer(&self) -> i64 {
        let Self::Integer(number) = self else { panic!("not an integer: {self:?}") };
        *number
    }

    #[track_caller]
    pub fn items(&self) -> &[Value] {
        let (Self::Array(items) | Self::Set(items)) = self else { panic!("not a list: {self:?}") };
        items
    }
}

fn read_blob(input: &mut impl BufRead, len: i64) -> io::Result<Vec<u8>> {
    let len = usize::try_from(len).map_err(io::Error::other)?;
    let mut bytes = vec![0; len + 2];
    input.read_exact(&mut bytes)?;
    if bytes.split_off(len) != b"\r\n" {
        return Err(io::Error::new(ErrorKind::InvalidData, "a string does not end in CRLF"));
    }
    Ok(bytes)
}

fn read_many(input: &mut impl BufRead, count: i64) -> io::Result<Vec<Value>> {
    (0..count).map(|_| Value::read(input)).collect()
}

/// One line, on which no two values look alike.
impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Simple(text) => write!(f, "+{}", text.escape_ascii()),
            Self::Error(text) => write!(f, "-{}", text.escape_ascii()),
            Self::Double(text) => write!(f, ",{}", text.escape_ascii()),
            Self::Verbatim(text) => write!(f, "=\"{}\"", text.escape_ascii()),
            Self::Bulk(text) => write!(f, "\"{}\"", text.escape_ascii()),
            Self::Integer(number) => write!(f, "{number}"),
            Self::NilBulk => f.write_str("$-1"),
            Self::NilArray => f.write_str("*-1"),
            Self::Null => f.write_str("_"),
            Self::Array(items) => write!(f, "{items:?}"),
            Self::Set(items) => write!(f, "~{items:?}"),
            Self::Push(items) => write!(f, ">{items:?}"),
            Self::Map(pairs) => f.debug_map().entries(pairs.iter().map(|(k, v)| (k, v))).finish(),
        }
    }
}

/// A command as an array of bulk strings.
pub fn encode(command: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", command.len()).into_bytes();
    for word in command.iter().map(AsRef::as_ref) {
        bytes.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
    }
    bytes
}

pub struct Client {
    input: BufReader<Box<dyn Read + Send>>,
    output: Box<dyn Write + Send>,
}

impl Client {
    pub fn connect(address: SocketAddr) -> io::Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Self::over(socket.try_clone()?, socket))
    }

    #[cfg(unix)]
    pub fn connect_unix(path: &std::path::Path) -> io::Result<Self> {
        let socket = std::os::unix::net::UnixStream::connect(path)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Self::over(socket.try_clone()?, socket))
    }

    pub fn over(input: impl Read + Send + 'static, output: impl Write + Send + 'static) -> Self {
        Self { input: BufReader::new(Box::new(input)), output: Box::new(output) }
    }

    pub fn send_raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.output.write_all(bytes)
    }

    #[track_caller]
    pub fn send(&mut self, command: &[impl AsRef<[u8]>]) {
        self.send_raw(&encode(command)).expect("sending a command");
    }

    pub fn try_receive(&mut self) -> io::Result<Value> {
        Value::read(&mut self.input)
    }

    #[track_caller]
    pub fn receive(&mut self) -> Value {
        self.try_receive().expect("receiving a reply")
    }

    #[track_caller]
    pub fn call(&mut self, command: &[impl AsRef<[u8]>]) -> Value {
        self.send(command);
        self.receive()
    }

    /// Sends all in one write, and then reads a reply for each.
    #[track_caller]
    pub fn pipeline<W: AsRef<[u8]>>(&mut self, commands: &[impl AsRef<[W]>]) -> Vec<Value> {
        let bytes: Vec<u8> = commands.iter().flat_map(|command| encode(command.as_ref())).collect();
        self.send_raw(&bytes).expect("sending a pipeline");
        commands.iter().map(|_| self.receive()).collect()
    }

    /// Waits for the first byte of a reply, and leaves it unread. False if the server hangs up.
    #[track_caller]
    pub fn has_reply(&mut self) -> bool {
        match self.input.fill_buf() {
            Ok(bytes) => !bytes.is_empty(),
            Err(error) if error.kind() == ErrorKind::ConnectionReset => false,
            Err(error) => panic!("waiting for a reply: {error}"),
        }
    }
}
