//! Copies the fields of new entries out of Python's objects, so that the GIL can be released.

use crate::convert::wrong_type;
use crate::entry::Entry;
use crate::error::raise;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyDict, PyMapping, PyMemoryView, PyString, PyTuple};

pub struct NewEntries {
    bytes: Vec<u8>,
    /// Where each name and each value ends, after a 0. There are two for each field.
    ends: Vec<u32>,
    /// Where in `ends` each entry ends, after a 0.
    entries: Vec<u32>,
    /// The store's limit on a commit, which is at most 1 GiB. It stops an endless iterator.
    limit: usize,
}

impl NewEntries {
    pub fn new(limit: usize) -> Self {
        Self { bytes: Vec::new(), ends: vec![0], entries: vec![0], limit }
    }

    pub fn one(fields: &Bound<'_, PyAny>, limit: usize) -> PyResult<Self> {
        let mut entries = Self::new(limit);
        entries.push(fields).map(|()| entries)
    }

    fn check(&self, more: usize) -> PyResult<()> {
        match more.saturating_add(self.bytes.len() + self.ends.len() / 2 + self.entries.len())
            <= self.limit
        {
            true => Ok(()),
            false => {
                Err(raise("TooLargeError", format!("a commit takes at most {} bytes", self.limit)))
            }
        }
    }

    fn put(&mut self, part: &Bound<'_, PyAny>) -> PyResult<()> {
        let bytes = if let Ok(text) = part.cast::<PyString>() {
            text.to_str()?.as_bytes()
        } else if let Ok(bytes) = part.cast::<PyBytes>() {
            bytes.as_bytes()
        } else if part.is_instance_of::<PyByteArray>() || part.is_instance_of::<PyMemoryView>() {
            let view = PyMemoryView::from(part)?;
            self.check(view.getattr("nbytes")?.extract()?)?;
            return self.put(&view.call_method0("tobytes")?);
        } else {
            let what = match self.ends[..] {
                [.., start, end] if self.ends.len().is_multiple_of(2) => {
                    let name = String::from_utf8_lossy(&self.bytes[start as usize..end as usize]);
                    format!("field '{name:.50}', as from str() or json.dumps()")
                }
                _ => "a field's name".into(),
            };
            return Err(wrong_type(&format!("str or bytes for {what}"), part));
        };
        self.check(bytes.len())?;
        self.bytes.extend_from_slice(bytes);
        self.ends.push(self.bytes.len() as u32);
        Ok(())
    }

    /// Takes a mapping, or an iterable of pairs.
    pub fn push(&mut self, fields: &Bound<'_, PyAny>) -> PyResult<()> {
        self.check(0)?;
        if let Ok(dict) = fields.cast_exact::<PyDict>() {
            dict.iter()
                .try_for_each(|(name, value)| self.put(&name).and_then(|()| self.put(&value)))?;
        } else if fields.is_instance_of::<Entry>() {
            return self.push(&fields.getattr("raw")?);
        } else {
            let pairs = fields
                .cast::<PyMapping>()
                .map_or(Ok(fields.clone()), |map| map.items().map(Bound::into_any))?;
            for pair in pairs
                .try_iter()
                .map_err(|_| wrong_type("a mapping, or pairs of name and value", fields))?
            {
                let pair = pair?;
                let pair = pair.cast::<PyTuple>().ok().filter(|pair| pair.len() == 2).ok_or_else(
                    || {
                        wrong_type(
                            "a pair of name and value (append_many() takes several entries)",
                            &pair,
                        )
                    },
                )?;
                pair.iter().try_for_each(|part| self.put(&part))?;
            }
        }
        self.entries.push(self.ends.len() as u32 - 1);
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = impl Iterator<Item = (&[u8], &[u8])>> {
        let part = |at: usize| &self.bytes[self.ends[at] as usize..self.ends[at + 1] as usize];
        let fields = move |ends: &[u32]| {
            (ends[0] as usize..ends[1] as usize).step_by(2).map(move |at| (part(at), part(at + 1)))
        };
        self.entries.windows(2).map(fields)
    }

    /// The fields of the only entry.
    pub fn fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.iter().flatten()
    }
}
