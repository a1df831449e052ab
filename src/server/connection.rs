//! A connection's loop: run the requests that have arrived, wait once for the disk, send the replies.

use super::acl::Denial;
use super::clients::Blocking;
use super::commands::{self, dispatch, dispatch_slow, read};
use super::failure::{Answer, Failure};
use super::node::NodeSession;
use super::output::{Mark, Output};
use super::request::{Malformed, Requests};
use super::session::{Blocked, Session, Slow};
use super::shared::Shared;
use super::transport::Socket;
use crate::{ColdRead, Error, Name, Range, Ticket};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::task::JoinError;

/// How long a client that is being dropped has to read why.
const LINGER: Duration = Duration::from_secs(1);
/// Bounds how long one pipeline keeps a runtime thread from other clients.
const MAX_ROUND: usize = 4096;

/// The socket, and what has come from it.
struct Wire {
    socket: Socket,
    shared: Arc<Shared>,
    requests: Requests,
    /// Whether `requests` may hold a whole one. They also arrive while replies are being sent.
    has_more: bool,
    has_ended: bool,
    /// The most that may be received ahead of being handled.
    limit: usize,
    /// Whether that was exceeded. Input is then dropped, so that the client gets to read why.
    is_overrun: bool,
}

impl Wire {
    fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.is_overrun {
            self.requests = Requests::default();
        } else if self.requests.unhandled() > self.limit {
            self.is_overrun = true;
            return Poll::Ready(Ok(()));
        }
        let len = ready!(self.socket.poll_read(context, self.requests.buffer_mut()))?;
        self.shared.bytes_in.add(len as u64);
        self.has_more |= len > 0;
        self.has_ended = len == 0;
        Poll::Ready(Ok(()))
    }

    /// Takes in requests without handling them, until the client has sent its last or too many.
    fn poll_end(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.has_ended && !self.is_overrun {
            ready!(self.poll_receive(context))?;
        }
        Poll::Ready(Ok(()))
    }

    async fn send(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        self.shared.bytes_out.add(bytes.len() as u64);
        poll_fn(|context| {
            while !bytes.is_empty()
                && let Poll::Ready(len) = self.socket.poll_write(context, bytes)?
            {
                if len == 0 {
                    return Poll::Ready(Err(ErrorKind::WriteZero.into()));
                }
                bytes = &bytes[len..];
            }
            if bytes.is_empty() && self.socket.poll_flush(context)?.is_ready() {
                return Poll::Ready(Ok(()));
            }
            // Many clients read nothing until they have sent their whole pipeline.
            while !self.has_ended && self.poll_receive(context)?.is_ready() {}
            Poll::Pending
        })
        .await
    }
}

pub(super) struct Connection {
    wire: Wire,
    session: Session,
}

impl Connection {
    pub fn new(socket: Socket, session: Session) -> Self {
        let shared = Arc::clone(&session.shared);
        let wire = Wire {
            socket,
            shared,
            requests: Requests::default(),
            has_more: false,
            has_ended: false,
            limit: 0,
            is_overrun: false,
        };
        Self { wire, session }
    }

    pub async fn serve(mut self) {
        let ended = loop {
            match self.converse().await {
                Ok(Some(slow)) => match self.run_slow(slow).await {
                    Ok(connection) => self = connection,
                    Err(_) => return,
                },
                ended => break ended,
            }
        };
        let Self { wire: Wire { socket, has_ended, .. }, session } = self;
        drop(session);
        if ended.is_ok() && !has_ended {
            hang_up(&socket, b"").await;
        }
    }

    /// Goes on to the end, or to a request that it returns because that would hold up other clients.
    async fn converse(&mut self) -> io::Result<Option<Slow>> {
        loop {
            self.wire.limit = self.session.limits().bytes;
            self.send_messages().await?;
            if let Some(slow) = self.session.slow.take() {
                return Ok(Some(slow));
            } else if let Some(blocked) = self.session.blocked.take() {
                self.finish_blocked(blocked).await?;
            } else if self.session.paused.is_some() {
                self.sit_out_pause().await?;
            } else if self.wire.has_more {
                tokio::task::yield_now().await;
            }
            while !self.wire.has_more && !self.wire.has_ended && !self.is_over() {
                self.receive().await?;
            }
            if !self.wire.has_more || self.is_over() {
                break;
            }
            self.run_round().await;
        }
        // Only now, between replies, where it cannot pass for part of a value.
        if self.wire.is_overrun {
            self.session.fail(&"ERR Protocol error: too much sent ahead of the replies".into());
            self.flush().await?;
        }
        Ok(None)
    }

    /// Waits for more of its requests. A subscriber is sent its messages meanwhile.
    async fn receive(&mut self) -> io::Result<()> {
        let received = poll_fn(|context| self.wire.poll_receive(context));
        let Session { node, client, subscriptions, .. } = &mut self.session;
        if subscriptions.is_empty() && node.is_none() {
            return received.await;
        }
        let until_outdated = async {
            node.as_mut()?.until_outdated().await;
            Some(())
        };
        tokio::select! {
            () = client.has_news.notified(), if !subscriptions.is_empty() => self.send_messages().await,
            received = received => received,
            Some(()) = until_outdated => {
                // One that stays must let go of the old store.
                self.session.begin_round();
                self.session.is_closing |= self.session.node.as_ref().is_some_and(NodeSession::is_outdated);
                Ok(())
            }
        }
    }

    /// They follow the replies that are in the output.
    async fn send_messages(&mut self) -> io::Result<()> {
        if !self.session.subscriptions.is_empty() {
            self.session.follow_roster();
            self.session.subscriptions.put_inbox(&mut self.session.out);
        }
        self.flush().await
    }

    /// The request of a client that leaves meanwhile is never run.
    async fn sit_out_pause(&mut self) -> io::Result<()> {
        tokio::select! {
            () = self.session.shared.pause.changed() => self.wire.has_more = true,
            ended = poll_fn(|context| self.wire.poll_end(context)) => self.session.is_closing = ended.map(|()| true)?,
        }
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.session.is_closing || self.wire.is_overrun
    }

    async fn run_slow(mut self, slow: Slow) -> Result<Self, JoinError> {
        let shared = Arc::clone(&self.session.shared);
        until_fetched(&slow.cold).await;
        let _cold_turn =
            if slow.cold.is_empty() { None } else { Some(shared.cold_reads.acquire().await) };
        let turn = if slow.may_append { Some(shared.slow_appends.lock().await) } else { None };
        let (mut connection, ticket) = tokio::task::spawn_blocking(move || {
            let ticket = self.session.begin_round().pipeline(|| {
                dispatch_slow(&mut self.session, slow);
                Ok(())
            });
            self.guard_blocked();
            (self, ticket)
        })
        .await?;
        drop(turn);
        let count = usize::from(!connection.session.owes_a_reply());
        connection.wait_for_disk(ticket, count).await;
        Ok(connection)
    }

    /// Runs whole requests, and returns once all that their replies report is durable.
    async fn run_round(&mut self) {
        let (session, Wire { requests, has_more, .. }) = (&mut self.session, &mut self.wire);
        let (store, mut count) = (session.begin_round(), 0);
        let ticket = store.nonblocking_pipeline(|| {
            if let Some(words) = session.paused.take() {
                dispatch(session, &Vec::from_iter(words.iter().map(Vec::as_slice)));
                count += usize::from(!session.owes_a_reply());
            }
            while count < MAX_ROUND
                && !session.out.is_full()
                && !session.is_closing
                && !session.owes_a_reply()
            {
                match requests.next(session.limits()) {
                    Ok(Some(words)) => dispatch(session, &words),
                    Ok(None) => {
                        *has_more = false;
                        break;
                    }
                    Err(Malformed(why)) => {
                        session.fail(&Failure::naming("ERR Protocol error: {}", &[&why]));
                        session.is_closing = true;
                    }
                }
                count += usize::from(!session.owes_a_reply());
            }
            Ok(())
        });
        self.guard_blocked();
        self.wait_for_disk(ticket, count).await;
    }

    /// If that fails, so do the `count` requests whose replies are in the output.
    async fn wait_for_disk(&mut self, ticket: Ticket<()>, count: usize) {
        let Session { shared, client, node, .. } = &self.session;
        let (waited, must_close) = match node {
            Some(node) => node.confirm(ticket).await,
            None => {
                let synced =
                    shared.syncs.wait(ticket, client.id, self.session.store().durability());
                (synced.await.map_err(Failure::from), false)
            }
        };
        self.session.is_closing |= must_close;
        if let Err(failure) = waited {
            self.session.out.truncate(Mark::default());
            self.session.subscriptions.outbox.clear();
            (0..count).for_each(|_| self.session.fail(&failure));
            if must_close {
                self.fail_unfinished(failure).await;
            }
        }
        self.session.subscriptions.send_outbox();
    }

    /// On a node that may have lost the lead, even a blocked read that finds nothing would be stale.
    async fn fail_unfinished(&mut self, failure: Failure) {
        let may_have_written = match self.session.blocked.take() {
            Some(Blocked::Group { ticket, .. }) => {
                ticket.stop_waiting();
                ticket.await.map_or_else(
                    |error| matches!(error, Error::OutcomeUnknown(_)),
                    |found| !found.is_empty(),
                )
            }
            Some(blocked) => matches!(blocked, Blocked::Work(_)),
            None if self.session.slow.take().is_some() => false,
            None => return,
        };
        self.session.fail(&if may_have_written { Error::ReadOnly.fatal().into() } else { failure });
    }

    /// Lets `encode` read entries into the output, without waiting for the bucket.
    fn encode<T>(&mut self, encode: impl FnOnce(&mut Output, &Shared) -> T) -> io::Result<T> {
        let store = self.session.store().clone();
        let Session { out, shared, .. } = &mut self.session;
        store.nonblocking_pipeline(|| Ok(encode(out, shared))).wait().map_err(io::Error::other)
    }

    async fn flush(&mut self) -> io::Result<()> {
        loop {
            let encode = |out: &mut Output, shared: &Shared| {
                out.encode_chunk(|failure| shared.count_error(failure))
            };
            let cold = if self.session.out.must_encode() { self.encode(encode)? } else { None };
            let Some(bytes) = self.session.out.next_chunk() else { return Ok(()) };
            self.wire.send(bytes).await?;
            until_fetched(cold.as_slice()).await;
            // A fast reader never makes a write wait, so it would keep the thread.
            if self.session.out.is_streaming() {
                tokio::task::yield_now().await;
            }
        }
    }

    /// Keeps a blocked read from taking entries for a client that is gone or has been unblocked.
    fn guard_blocked(&self) {
        let Some(blocked @ (Blocked::Plain { .. } | Blocked::Group { .. })) = &self.session.blocked
        else {
            return;
        };
        let (socket, client) = (self.wire.socket.clone(), Arc::clone(&self.session.client));
        client.details.lock().blocking = Blocking::Waiting;
        let check_rights = self.rights_check();
        // The wait ends here either way, so CLIENT UNBLOCK cannot claim a read that was served.
        let is_unblocked = move || {
            check_rights();
            let mut details = client.details.lock();
            let is_unblocked =
                details.is_killed || !matches!(details.blocking, Blocking::Waiting | Blocking::No);
            if !is_unblocked {
                details.blocking = Blocking::No;
            }
            is_unblocked
        };
        match blocked {
            Blocked::Work(_) | Blocked::Replicas(_) => {}
            Blocked::Plain { ticket, .. } => ticket.stop_waiting_if(is_unblocked),
            Blocked::Group { ticket, .. } => {
                ticket.stop_waiting_if(move || is_unblocked() || socket.has_hung_up());
            }
        }
    }

    /// What ends the wait of its blocked read if the user has lost the right to that.
    fn rights_check(&self) -> impl Fn() + Send + use<> {
        let Session { shared, client, user, blocked_request, .. } = &self.session;
        let needs = blocked_request
            .clone()
            .map(|request| (Arc::clone(shared), Arc::clone(client), user.name.clone(), request));
        move || {
            let Some((shared, client, name, request)) = &needs else { return };
            let users = shared.roster.users();
            let user = users.enabled(name);
            if let Err(denial) =
                user.map_or(Err(Denial::Key), |user| commands::check_rights(user, request))
            {
                client.details.lock().blocking = Blocking::Denied(denial);
            }
        }
    }

    async fn finish_blocked(&mut self, blocked: Blocked) -> io::Result<()> {
        let answer = match blocked {
            Blocked::Work(work) => {
                let done = work.await.unwrap_or_else(|error| Err(format!("ERR {error}").into()));
                done.and_then(|()| self.session.out.ok())
            }
            Blocked::Replicas(mut count) => loop {
                if let Some(count) = count() {
                    break self.session.reply_integer(count);
                }
                tokio::select! {
                    () = tokio::time::sleep(Duration::from_millis(2)) => {}
                    ended = poll_fn(|context| self.wire.poll_end(context)) => {
                        return ended.map(|()| self.session.is_closing = true);
                    }
                }
            },
            Blocked::Plain { ticket, max_size } => {
                let is_on_node = self.session.node.is_some();
                let describe = |error| match error {
                    Error::OutcomeUnknown(_) if is_on_node => Error::ReadOnly.into(),
                    error => Failure::from(error),
                };
                let found = self.wait(ticket, describe).await?;
                match found {
                    Ok(found) => self.reply_plain(found, max_size).await?,
                    Err(failure) => Err(failure),
                }
            }
            Blocked::Group { ticket, group, claims } => {
                let found = self.wait(ticket, |error| read::group_failure(error, &group)).await?;
                found.map(|found| read::reply_group(&mut self.session.out, found, claims))
            }
        };
        self.session.blocked_request = None;
        if let Err(failure) = answer {
            self.session.out.truncate(Mark::default());
            commands::count_late_failure(&self.session);
            self.session.fail(&failure);
        }
        self.flush().await
    }

    async fn reply_plain(
        &mut self,
        found: Vec<(Name, Range)>,
        max_size: Option<usize>,
    ) -> io::Result<Answer> {
        let mut cold = Vec::new();
        loop {
            match self.encode(|out, _| read::reply_plain(out, found.clone(), max_size))? {
                Err(failure) if !failure.cold.is_empty() => cold.extend(failure.cold),
                answer => return Ok(answer),
            }
            self.session.out.truncate(Mark::default());
            until_fetched(&cold).await;
        }
    }

    async fn wait<T>(
        &mut self,
        mut ticket: Ticket<Vec<T>>,
        describe: impl FnOnce(Error) -> Failure,
    ) -> io::Result<Answer<Vec<T>>> {
        let client = Arc::clone(&self.session.client);
        let result = loop {
            tokio::select! {
                biased;
                result = &mut ticket => break result,
                () = client.has_news.notified() => {
                    self.rights_check()();
                    if client.details.lock().blocking != Blocking::Waiting {
                        ticket.stop_waiting();
                    }
                    self.send_messages().await?;
                }
                ended = poll_fn(|context| self.wire.poll_end(context)) => {
                    ended?;
                    // It may have shut only its sending side, so entries that it took are sent.
                    ticket.stop_waiting();
                    self.session.is_closing = true;
                    break ticket.await;
                }
            }
        };
        // A read behind this one would take the entries that this one has just passed up.
        self.session.is_closing |=
            result.as_ref().is_ok_and(Vec::is_empty) && self.wire.socket.has_hung_up();
        let blocking = std::mem::take(&mut client.details.lock().blocking);
        Ok(match result {
            Ok(found) if found.is_empty() && blocking == Blocking::Refused => {
                Err("UNBLOCKED client unblocked via CLIENT UNBLOCK".into())
            }
            Ok(found)
                if found.is_empty()
                    && let Blocking::Denied(denial) = blocking =>
            {
                Err(Failure::denied(&self.session.user.name, denial))
            }
            result => result.map_err(describe),
        })
    }
}

/// It takes no thread, so any number of clients can wait for a bucket that hangs.
async fn until_fetched(reads: &[ColdRead]) {
    let mut pause = Duration::from_millis(1);
    while !reads.iter().all(ColdRead::has_ended) {
        tokio::time::sleep(pause).await;
        pause = (pause * 5 / 4).min(Duration::from_millis(50));
    }
}

/// Closing with unread input would reset the connection, and could discard the last reply.
pub(super) async fn hang_up(socket: &Socket, last_words: &[u8]) {
    let linger = async {
        if !last_words.is_empty() {
            poll_fn(|context| socket.poll_write(context, last_words)).await?;
        }
        poll_fn(|context| socket.poll_shutdown(context)).await?;
        let mut ignored = Vec::with_capacity(16 << 10);
        while poll_fn(|context| socket.poll_read(context, &mut ignored)).await? > 0 {
            ignored.clear();
        }
        io::Result::Ok(())
    };
    // Either way the connection is over.
    drop(tokio::time::timeout(LINGER, linger).await);
}
