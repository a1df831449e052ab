//! The engine's blocking view of an [`ObjectStore`], on a runtime of its own.

use crate::types::bucket::{Bucket, Reply};
use crate::types::{Error, Remote, Result};
use futures_util::future::OptionFuture;
use futures_util::{StreamExt, stream};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, PutMode};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

/// The longest that a request may go without progress.
const PATIENCE: Duration = Duration::from_secs(10);
/// The progress of an upload cannot be seen, so it has another second for each this many bytes.
const SLOWEST_UPLOAD: usize = 64 << 10;

struct Objects {
    store: Arc<dyn ObjectStore>,
    prefix: Path,
    /// `None` only while it is dropped.
    runtime: Option<Runtime>,
    /// What no error may repeat.
    secrets: Arc<[String]>,
    /// Each takes a connection, and any number of clients may want one.
    range_reads: Arc<Semaphore>,
}

impl Remote {
    /// The objects under `prefix` in any [`ObjectStore`] that supports [`PutMode::Create`].
    ///
    /// ```
    /// use std::sync::Arc;
    /// use std::time::Duration;
    /// use streamlog::object_store::memory::InMemory;
    /// use streamlog::{Options, Remote};
    ///
    /// # let dir = tempfile::tempdir().unwrap();
    /// let remote = Remote::new(Arc::new(InMemory::new()), "orders")?;
    /// let store = Options::new().remote(remote).open(&dir)?;
    /// store.stream("orders").append([("order_id", "1001")])?;
    /// store.wait_remote(Duration::from_secs(30))?;
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    pub fn new(store: Arc<dyn ObjectStore>, prefix: &str) -> Result<Self> {
        let root = store.to_string();
        Self::under((store, &root), prefix, Vec::new())
    }

    /// `root` is what the location starts with.
    pub(super) fn under(
        (store, root): (Arc<dyn ObjectStore>, &str),
        prefix: &str,
        secrets: Vec<String>,
    ) -> Result<Self> {
        let why = "a remote's prefix cannot have control characters, or a part that is empty, `.` or `..`";
        let prefix = Path::parse(prefix).map_err(|_| Error::InvalidArgument(why))?;
        let location = format!("{root}/{prefix}");
        let runtime = Builder::new_multi_thread()
            .worker_threads(2)
            .thread_name("streamlog-remote")
            .enable_all()
            .build();
        let runtime = runtime
            .map_err(|error| Error::bucket("start a thread for", location.clone().into(), error))?;
        let objects = Objects {
            store,
            prefix,
            runtime: Some(runtime),
            secrets: secrets.into(),
            range_reads: Arc::new(Semaphore::new(64)),
        };
        Ok(Self::on(Arc::new(objects), location.trim_end_matches('/')))
    }
}

impl Objects {
    fn path(&self, name: &str) -> Path {
        self.prefix.parts().chain(name.split('/').map(Into::into)).collect()
    }

    fn begin<T: Send + 'static>(
        &self,
        request: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Reply<T> {
        let ((reply, complete), secrets) = (Reply::pending(), Arc::clone(&self.secrets));
        if let Some(runtime) = &self.runtime {
            runtime.spawn(async move {
                complete(request.await.map_err(|failure| failure.describe(&secrets)))
            });
        }
        reply
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        // An ordinary drop would panic on another runtime's thread.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Bucket for Objects {
    fn get(&self, name: &str, range: Option<Range<u64>>) -> Reply<Vec<u8>> {
        let (store, path) = (Arc::clone(&self.store), self.path(name));
        let turns = range.is_some().then(|| Arc::clone(&self.range_reads));
        self.begin(async move {
            let _turn =
                within(PATIENCE, OptionFuture::from(turns.map(Semaphore::acquire_owned))).await?;
            let found =
                match within(PATIENCE, store.get_opts(&path, GetOptions::new().with_range(range)))
                    .await?
                {
                    // The object ends before the range begins.
                    Err(error) if error.to_string().contains("InvalidRange") => {
                        return Ok(Vec::new());
                    }
                    found => found?,
                };
            let mut content = Vec::with_capacity(
                found.range.end.saturating_sub(found.range.start).min(64 << 20) as usize,
            );
            let mut chunks = found.into_stream();
            while let Some(chunk) = within(PATIENCE, chunks.next()).await? {
                content.extend_from_slice(&chunk?);
            }
            Ok(content)
        })
    }

    fn create(&self, name: &str, content: Arc<Vec<u8>>) -> Reply<()> {
        struct Shared(Arc<Vec<u8>>);
        impl AsRef<[u8]> for Shared {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        let (store, path) = (Arc::clone(&self.store), self.path(name));
        let patience = PATIENCE + Duration::from_secs((content.len() / SLOWEST_UPLOAD) as u64);
        let payload = bytes::Bytes::from_owner(Shared(content)).into();
        self.begin(async move {
            Ok(within(patience, store.put_opts(&path, payload, PutMode::Create.into()))
                .await?
                .map(drop)?)
        })
    }

    fn list(&self, folder: &str, after: &str) -> Reply<Vec<String>> {
        let (store, path, depth) =
            (Arc::clone(&self.store), self.path(folder), self.prefix.parts().count());
        let after = (!after.is_empty()).then(|| self.path(after));
        self.begin(async move {
            let mut objects = after.map_or_else(
                || store.list(Some(&path)),
                |after| store.list_with_offset(Some(&path), &after),
            );
            let mut names = Vec::new();
            while let Some(object) = within(PATIENCE, objects.next()).await? {
                names.push(Path::from_iter(object?.location.parts().skip(depth)).into());
            }
            Ok(names)
        })
    }

    fn delete(&self, names: Vec<String>) -> Reply<()> {
        let (store, paths) =
            (Arc::clone(&self.store), Vec::from_iter(names.iter().map(|name| Ok(self.path(name)))));
        self.begin(async move {
            let mut deleted = store.delete_stream(stream::iter(paths).boxed());
            while let Some(result) = within(6 * PATIENCE, deleted.next()).await? {
                match result {
                    Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            Ok(())
        })
    }
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("no reply came in time")]
    Timeout,
    #[error(transparent)]
    Request(#[from] object_store::Error),
}

impl Failure {
    fn describe(&self, secrets: &[String]) -> io::Error {
        use object_store::Error::{AlreadyExists, NotFound};
        let text = self.to_string();
        let kind = match self {
            Self::Timeout => ErrorKind::TimedOut,
            Self::Request(NotFound { .. }) if !text.contains("NoSuchBucket") => ErrorKind::NotFound,
            Self::Request(AlreadyExists { .. }) => ErrorKind::AlreadyExists,
            Self::Request(_) => ErrorKind::Other,
        };
        // The rest of S3's answer may quote the request, with its token.
        let element =
            |name: &str| Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
        let answer = element("Code")
            .map(|code| format!("{code}: {}", element("Message").unwrap_or_default()));
        let root =
            std::iter::successors(Some(self as &dyn std::error::Error), |error| error.source())
                .last()
                .map(ToString::to_string);
        let text = answer.unwrap_or_else(|| {
            root.filter(|root| !text.contains(root))
                .map_or(text.clone(), |root| format!("{text}: {root}"))
        });
        io::Error::new(
            kind,
            secrets.iter().fold(text, |text, secret| text.replace(secret, "[secret]")),
        )
    }
}

async fn within<T>(patience: Duration, step: impl Future<Output = T>) -> Result<T, Failure> {
    tokio::time::timeout(patience, step).await.map_err(|_| Failure::Timeout)
}
