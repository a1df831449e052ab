//! A simulated object store, which fails, loses replies, and carries requests out late.

use crate::types::Remote;
use crate::types::bucket::{self, Reply};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

/// What becomes of one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fate {
    /// It is carried out and answered.
    Answered,
    /// It fails, and does nothing.
    Failed,
    /// It is carried out, and fails all the same.
    ReplyLost,
    /// It fails, and is carried out by a later [`Bucket::resume`].
    Stalled,
}

type Objects = BTreeMap<String, Vec<u8>>;
type Change = Box<dyn FnOnce(&mut Objects) + Send>;

/// One prefix of an object store, in memory. Clones share it.
#[derive(Clone, Default)]
pub struct Bucket(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    objects: Objects,
    stalled: Vec<Change>,
    requests: u64,
}

impl Bucket {
    /// An empty one.
    pub fn new() -> Self {
        Self::default()
    }

    /// A remote whose requests all work.
    pub fn remote(&self) -> Remote {
        self.remote_with(|_| Fate::Answered)
    }

    /// A remote that asks `fate` before each request, with a text such as `PUT log/…`. It may use other
    /// stores meanwhile, as if the request were slow.
    pub fn remote_with(&self, fate: impl Fn(&str) -> Fate + Send + Sync + 'static) -> Remote {
        Remote::on(
            Arc::new(Connection { bucket: self.clone(), fate: Box::new(fate) }),
            "sim://bucket",
        )
    }

    /// Carries out the requests that have stalled.
    pub fn resume(&self) {
        let State { objects, stalled, .. } = &mut *self.0.lock();
        stalled.drain(..).for_each(|change| change(objects));
    }

    /// How many requests have been made.
    pub fn requests(&self) -> u64 {
        self.0.lock().requests
    }

    /// Shows the objects by name to `edit`, which may damage them.
    pub fn edit<T>(&self, edit: impl FnOnce(&mut BTreeMap<String, Vec<u8>>) -> T) -> T {
        edit(&mut self.0.lock().objects)
    }
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.edit(|objects| f.debug_list().entries(objects.keys()).finish())
    }
}

struct Connection {
    bucket: Bucket,
    fate: Box<dyn Fn(&str) -> Fate + Send + Sync>,
}

impl Connection {
    fn request<T>(
        &self,
        text: &str,
        act: impl FnOnce(&mut Objects) -> io::Result<T> + Send + 'static,
    ) -> Reply<T> {
        let ((reply, complete), fate) = (Reply::pending(), (self.fate)(text));
        let (state, failure) =
            (&mut *self.bucket.0.lock(), Err(io::Error::other("a simulated failure")));
        state.requests += 1;
        match fate {
            Fate::Answered => complete(act(&mut state.objects)),
            Fate::Failed => complete(failure),
            Fate::ReplyLost => complete(failure.and(act(&mut state.objects))),
            Fate::Stalled => {
                state.stalled.push(Box::new(|objects| drop(act(objects))));
                complete(failure);
            }
        }
        reply
    }
}

impl bucket::Bucket for Connection {
    fn get(&self, name: &str, range: Option<Range<u64>>) -> Reply<Vec<u8>> {
        let (name, Range { start, end }) = (name.to_owned(), range.unwrap_or(0..u64::MAX));
        self.request(&format!("GET {name}"), move |objects| {
            let content = objects.get(&name).ok_or(ErrorKind::NotFound)?;
            let [start, end] = [start, end].map(|at| at.min(content.len() as u64) as usize);
            Ok(content[start..end].to_vec())
        })
    }

    fn create(&self, name: &str, content: Arc<Vec<u8>>) -> Reply<()> {
        let name = name.to_owned();
        self.request(&format!("PUT {name}"), move |objects| {
            (!objects.contains_key(&name)).then_some(()).ok_or(ErrorKind::AlreadyExists)?;
            objects.insert(name, content.to_vec());
            Ok(())
        })
    }

    fn list(&self, folder: &str, after: &str) -> Reply<Vec<String>> {
        let (start, after) = (format!("{folder}/"), after.to_owned());
        self.request(&format!("LIST {folder}"), move |objects| {
            Ok(objects
                .keys()
                .rev()
                .filter(|name| name.starts_with(&start) && **name > after)
                .cloned()
                .collect())
        })
    }

    fn delete(&self, names: Vec<String>) -> Reply<()> {
        self.request(&format!("DELETE {}", names.join(" ")), move |objects| {
            names.iter().for_each(|name| drop(objects.remove(name)));
            Ok(())
        })
    }
}
