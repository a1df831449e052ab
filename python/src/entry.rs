//! An entry that has been read.

use crate::convert::{Text, wrong_type};
use crate::error::raise;
use crate::id::StreamId;
use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString};
use streamlog::Name;

/// How much of an entry its `repr` shows.
const SHOWN_FIELDS: usize = 16;
const SHOWN_BYTES: usize = 80;

/// An ID and its fields.
///
/// entry["name"] gives a value as str, and entry[b"name"] gives it as bytes.
#[pyclass(module = "streamlog", frozen, mapping)]
pub struct Entry {
    pub entry: streamlog::Entry,
    /// How often its group has delivered it, this time included. None unless a read by a consumer gave it.
    #[pyo3(get)]
    pub deliveries: Option<u64>,
}

impl From<streamlog::Entry> for Entry {
    fn from(entry: streamlog::Entry) -> Self {
        Self { entry, deliveries: None }
    }
}

impl Entry {
    pub fn delivered(entry: streamlog::Entry, prior_deliveries: u64) -> Self {
        Self { entry, deliveries: Some(prior_deliveries.saturating_add(1)) }
    }

    fn as_text<'py>(
        &self,
        py: Python<'py>,
        name: &[u8],
        bytes: &[u8],
    ) -> PyResult<Bound<'py, PyString>> {
        PyString::from_bytes(py, bytes).map_err(|_| {
            let (name, id) = (Name::new(&name[..name.len().min(SHOWN_BYTES)]), self.entry.id());
            raise("DecodeError", format!("field {name:?} of entry {id} is not UTF-8; ask for it as entry[b{name:?}], or use entry.raw"))
        })
    }
}

#[pymethods]
impl Entry {
    /// Its ID.
    #[getter]
    fn id(&self) -> StreamId {
        StreamId(self.entry.id())
    }

    /// Its fields as a new dict of str. Of several with one name, the first counts.
    #[getter]
    fn fields<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (fields, mut count) = (PyDict::new(py), 0);
        for (name, value) in self.entry.fields() {
            fields.set_item(self.as_text(py, name, name)?, self.as_text(py, name, value)?)?;
            count += 1;
        }
        // It is rare, so the usual entry does not pay for a look before each field.
        if fields.len() < count {
            for (name, value) in Vec::from_iter(self.entry.fields()).into_iter().rev() {
                fields.set_item(self.as_text(py, name, name)?, self.as_text(py, name, value)?)?;
            }
        }
        Ok(fields)
    }

    /// Its fields as they are stored: pairs of bytes, in their order.
    #[getter]
    fn raw(&self) -> Vec<(&[u8], &[u8])> {
        self.entry.fields().collect()
    }

    /// The value of a field, as str or bytes like its name, or else the default.
    #[pyo3(signature = (name, default=None, /))]
    fn get<'py>(
        &self,
        name: &Bound<'py, PyAny>,
        default: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let value = if let Ok(text) = name.cast::<PyString>() {
            let text = text.to_str()?.as_bytes();
            self.entry
                .get(text)
                .map(|value| self.as_text(name.py(), text, value))
                .transpose()?
                .map(Bound::into_any)
        } else {
            let bytes = name.cast::<PyBytes>().map_err(|_| wrong_type("a field's name", name))?;
            self.entry.get(bytes.as_bytes()).map(|value| PyBytes::new(name.py(), value).into_any())
        };
        Ok(value.or(default))
    }

    fn __getitem__<'py>(&self, name: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        self.get(name, None)?.ok_or_else(|| PyKeyError::new_err(name.clone().unbind()))
    }

    fn __contains__(&self, name: Text) -> bool {
        self.entry.get(name).is_some()
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.entry == other.entry
    }

    fn __hash__(&self) -> u64 {
        self.entry.id().ms().rotate_left(16) ^ self.entry.id().seq()
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let show = |bytes: &[u8]| {
            let (shown, more) = bytes.split_at(bytes.len().min(SHOWN_BYTES));
            let text = PyString::from_bytes(py, shown)
                .map_or_else(|_| PyBytes::new(py, shown).into_any(), Bound::into_any);
            PyResult::Ok(format!("{}{}", text.repr()?, if more.is_empty() { "" } else { "..." }))
        };
        let shown = self
            .entry
            .fields()
            .take(SHOWN_FIELDS)
            .map(|(name, value)| Ok(format!("{}: {}", show(name)?, show(value)?)));
        let more = self.entry.fields().nth(SHOWN_FIELDS).map(|_| Ok("...".into()));
        let fields = shown.chain(more).collect::<PyResult<Vec<_>>>()?.join(", ");
        Ok(format!("<Entry {} {{{fields}}}>", self.entry.id()))
    }
}
