//! What a method takes for an ID.

use crate::convert::{Moment, wrong_type};
use crate::entry::Entry;
use crate::error::{invalid, raise};
use crate::id::StreamId;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDateTime, PyString};
use streamlog::{NewId, Start};

/// An endless iterator must not fill the memory.
const MOST_IDS: usize = 1 << 24;

fn text(object: &Bound<'_, PyAny>) -> Option<String> {
    let bytes =
        object.cast::<PyBytes>().ok().map(|bytes| String::from_utf8_lossy(bytes.as_bytes()).into());
    bytes.or_else(|| Some(object.cast::<PyString>().ok()?.to_string_lossy().into()))
}

/// A `StreamId`, its text, an `Entry`, or a `datetime` for the first ID of that millisecond.
#[derive(Clone, Copy)]
pub struct Id(pub streamlog::StreamId);

impl FromPyObject<'_, '_> for Id {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(if let Ok(id) = object.cast::<StreamId>() {
            id.get().0
        } else if let Ok(entry) = object.cast::<Entry>() {
            entry.get().id().0
        } else if object.is_instance_of::<PyDateTime>() {
            streamlog::StreamId::new(object.extract::<Moment>()?.0.as_millis(), 0)
        } else {
            let text = text(&object).ok_or_else(|| wrong_type("an ID", &object))?;
            let hint = "Where reading starts can also be 'beginning' or 'end', and a range's open end is None";
            text.parse()
                .map_err(|error| invalid(format!("'{text:.50}' is no ID: {error}. {hint}")))?
        }))
    }
}

/// The end of a range. One that names only a millisecond takes all of that in.
pub struct LastId(pub streamlog::StreamId);

impl FromPyObject<'_, '_> for LastId {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let Id(id) = object.extract()?;
        let is_time = object.is_instance_of::<PyDateTime>()
            || text(&object).is_some_and(|text| !text.contains('-'));
        Ok(Self(if is_time { streamlog::StreamId::new(id.ms(), u64::MAX) } else { id }))
    }
}

/// One ID, or any iterable of them.
pub struct Ids(pub Vec<streamlog::StreamId>);

impl FromPyObject<'_, '_> for Ids {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if object.is_instance_of::<StreamId>()
            || object.is_instance_of::<Entry>()
            || text(&object).is_some()
        {
            return Ok(Self(vec![object.extract::<Id>()?.0]));
        }
        let ids = object.try_iter()?.take(MOST_IDS + 1).map(|id| Ok(id?.extract::<Id>()?.0));
        let ids = Some(ids.collect::<PyResult<Vec<_>>>()?).filter(|ids| ids.len() <= MOST_IDS);
        ids.map(Self)
            .ok_or_else(|| raise("TooLargeError", format!("a call takes at most {MOST_IDS} IDs")))
    }
}

/// Where reading starts: "beginning", "end", or after an ID. A `datetime` takes its own millisecond in.
#[derive(Clone, Copy)]
pub struct After(pub Start);

impl FromPyObject<'_, '_> for After {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(match text(&object).as_deref() {
            Some("beginning") => Start::Beginning,
            Some("end" | "$") => Start::End,
            _ if object.is_instance_of::<PyDateTime>() => {
                object.extract::<Id>()?.0.predecessor().map_or(Start::Beginning, Start::After)
            }
            _ => Start::After(object.extract::<Id>()?.0),
        }))
    }
}

/// An ID for a new entry, or "ms-*" for the next of that millisecond.
pub struct Chosen(pub NewId);

impl FromPyObject<'_, '_> for Chosen {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(match text(&object).as_deref() {
            Some("*") => NewId::Auto,
            Some(text) if let Some(ms) = text.strip_suffix("-*") => {
                NewId::InMillisecond(ms.parse().map_err(invalid)?)
            }
            _ if object.is_instance_of::<PyDateTime>() => {
                NewId::InMillisecond(object.extract::<Id>()?.0.ms())
            }
            _ => NewId::Exact(object.extract::<Id>()?.0),
        }))
    }
}
