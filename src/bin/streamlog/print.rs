//! Prints replies in redis-cli's three styles, as they arrive.

use crate::escape;
use crate::reply::{Connection, Element, Shape};
use std::io::{self, Write};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Numbered and quoted, for a terminal.
    Human,
    /// The bare values, a line each.
    Raw,
    Json,
}

pub struct Printer<'a, W> {
    pub connection: &'a mut Connection,
    pub out: &'a mut W,
    /// Whether the reply has had an error, at any depth.
    pub has_error: bool,
}

impl<W: Write> Printer<'_, W> {
    /// Prints the reply that starts with `element`.
    pub fn reply(&mut self, element: Element, style: Style) -> io::Result<()> {
        self.note(&element);
        match (style, element) {
            (Style::Json, element) => self.json(element)?,
            // It has its own line ends.
            (_, Element::Text(text)) if text.is_empty() || text.ends_with(b"\n") => {
                return self.out.write_all(&printable_text(&text));
            }
            (Style::Raw, element) => self.raw(element)?,
            (Style::Human, element) => self.human(element, 0)?,
        }
        self.out.write_all(b"\n")
    }

    fn note(&mut self, element: &Element) {
        self.has_error |= matches!(element, Element::Error(_));
    }

    fn next(&mut self) -> io::Result<Element> {
        self.connection.receive().inspect(|element| self.note(element))
    }

    fn raw(&mut self, element: Element) -> io::Result<()> {
        match element {
            Element::Status(bytes) | Element::Bulk(bytes) | Element::Text(bytes) => {
                self.out.write_all(&bytes)
            }
            Element::Error(text) => writeln!(self.out, "{}", escape::name(&text)),
            Element::Integer(number) => write!(self.out, "{number}"),
            Element::Null => Ok(()),
            Element::Collection(shape, len) => (0..len).try_for_each(|at| {
                self.out.write_all(if at == 0 { b"" } else { b"\n" })?;
                if shape == Shape::Map {
                    self.next().and_then(|key| self.raw(key))?;
                    self.out.write_all(b" ")?;
                }
                self.next().and_then(|item| self.raw(item))
            }),
        }
    }

    fn human(&mut self, element: Element, indent: usize) -> io::Result<()> {
        let (shape, len) = match element {
            Element::Status(text) | Element::Text(text) => {
                return self.out.write_all(&printable_text(&text));
            }
            Element::Error(text) => return write!(self.out, "(error) {}", escape::name(&text)),
            Element::Integer(number) => return write!(self.out, "(integer) {number}"),
            Element::Bulk(bytes) => return write!(self.out, "\"{}\"", escape::bytes(&bytes)),
            Element::Null => return write!(self.out, "(nil)"),
            Element::Collection(shape, len) => (shape, len),
        };
        let (mark, name) = match shape {
            Shape::Array => (')', "array"),
            Shape::Set => ('~', "set"),
            Shape::Map => ('#', "hash"),
        };
        if len == 0 {
            return write!(self.out, "(empty {name})");
        }
        let width = len.to_string().len();
        let inner = indent + width + 2;
        for number in 1..=len {
            if number > 1 {
                write!(self.out, "\n{:indent$}", "")?;
            }
            write!(self.out, "{number:>width$}{mark} ")?;
            let mut item = self.next()?;
            if shape == Shape::Map {
                self.human(item, inner)?;
                write!(self.out, " => ")?;
                item = self.next()?;
                if matches!(item, Element::Collection(_, 1..)) {
                    write!(self.out, "\n{:inner$}", "")?;
                }
            }
            self.human(item, inner)?;
        }
        Ok(())
    }

    fn json(&mut self, element: Element) -> io::Result<()> {
        match element {
            Element::Status(bytes) | Element::Bulk(bytes) | Element::Text(bytes) => {
                self.json_string(&bytes)
            }
            Element::Error(text) => {
                write!(self.out, "{{\"error\":")?;
                self.json_string(&text)?;
                write!(self.out, "}}")
            }
            Element::Integer(number) => write!(self.out, "{number}"),
            Element::Null => write!(self.out, "null"),
            Element::Collection(shape, len) => {
                let [open, close] = if shape == Shape::Map { ['{', '}'] } else { ['[', ']'] };
                write!(self.out, "{open}")?;
                for at in 0..len {
                    self.out.write_all(if at == 0 { b"" } else { b"," })?;
                    if shape == Shape::Map {
                        self.next().and_then(|key| self.json(key))?;
                        write!(self.out, ":")?;
                    }
                    self.next().and_then(|item| self.json(item))?;
                }
                write!(self.out, "{close}")
            }
        }
    }

    /// JSON has no bytes, so what is not UTF-8 is given with the escapes of the human style.
    fn json_string(&mut self, bytes: &[u8]) -> io::Result<()> {
        let text = String::from_utf8(bytes.to_vec()).unwrap_or_else(|_| escape::bytes(bytes));
        escape::write_json(&mut self.out, &text)
    }
}

fn printable_text(text: &[u8]) -> Vec<u8> {
    escape::lines(&String::from_utf8_lossy(text)).into()
}
