//! An entry that has been read.

use crate::convert::{Text, wrong_type};
use crate::error::raise;
use crate::id::StreamId;
use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyIterator, PyString};
use streamlog::Name;

/// How much of an entry its `repr` shows.
const SHOWN_FIELDS: usize = 16;
const SHOWN_BYTES: usize = 80;

type Pairs<'a> = Vec<(&'a [u8], &'a [u8])>;

enum Content {
    Stored(streamlog::Entry),
    /// By its constructor, as for `pickle`.
    Made(streamlog::StreamId, Vec<(Vec<u8>, Vec<u8>)>),
}

impl Content {
    fn id(&self) -> streamlog::StreamId {
        match self {
            Self::Stored(entry) => entry.id(),
            Self::Made(id, _) => *id,
        }
    }

    fn fields(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let (stored, made) = match self {
            Self::Stored(entry) => (Some(entry.fields()), &[][..]),
            Self::Made(_, fields) => (None, &fields[..]),
        };
        stored.into_iter().flatten().chain(made.iter().map(|(name, value)| (&name[..], &value[..])))
    }

    fn get(&self, name: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.fields().find(|(own, _)| *own == name.as_ref()).map(|(_, value)| value)
    }
}

/// An ID and its fields.
///
/// entry["name"] gives a value as str, and entry[b"name"] gives it as bytes. To test a handler, make one
/// as Entry(StreamId(1), [("name", "value")]).
#[pyclass(module = "streamlog", frozen, mapping)]
pub struct Entry {
    entry: Content,
    /// How often its group has delivered it, this time included. It is 0 unless a worker, read() or
    /// read_pending() of a consumer gave it.
    #[pyo3(get)]
    deliveries: u64,
}

impl From<streamlog::Entry> for Entry {
    fn from(entry: streamlog::Entry) -> Self {
        Self { entry: Content::Stored(entry), deliveries: 0 }
    }
}

impl Entry {
    pub fn delivered(entry: streamlog::Entry, prior_deliveries: u64) -> Self {
        Self { deliveries: prior_deliveries.saturating_add(1), ..entry.into() }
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
    #[new]
    #[pyo3(signature = (id, fields, deliveries=0))]
    fn new(
        id: StreamId,
        fields: Vec<(Bound<'_, PyAny>, Bound<'_, PyAny>)>,
        deliveries: u64,
    ) -> PyResult<Self> {
        let bytes = |part: &Bound<'_, PyAny>| {
            part.extract::<String>().map(Vec::from).or_else(|_| part.extract())
        };
        let fields = fields.iter().map(|(name, value)| Ok((bytes(name)?, bytes(value)?)));
        Ok(Self { entry: Content::Made(id.0, fields.collect::<PyResult<_>>()?), deliveries })
    }

    fn __getnewargs__(&self) -> (StreamId, Pairs<'_>, u64) {
        (self.id(), self.raw(), self.deliveries)
    }

    /// The names of its fields.
    fn keys<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyString>>> {
        self.entry.fields().map(|(name, _)| self.as_text(py, name, name)).collect()
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        self.keys(py)?.into_pyobject(py)?.try_iter()
    }

    fn __len__(&self) -> usize {
        self.entry.fields().count()
    }

    /// Its ID.
    #[getter]
    pub fn id(&self) -> StreamId {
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
    fn raw(&self) -> Pairs<'_> {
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
        self.id() == other.id() && self.entry.fields().eq(other.entry.fields())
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
