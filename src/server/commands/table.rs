//! Every command: how it is called, and what runs it.

use super::spec::{Handler, Spec, Table};
use super::{acl, append, claim, client, config, connection, describe, entries, expire, group};
use super::{info, keys, pending, pubsub, queue, read, slowlog, streamlog, transaction, xinfo};
#[cfg(feature = "cluster")]
use super::{nodes, replication, sentinel};
use std::sync::LazyLock;

pub(super) static TABLE: LazyLock<Table> = LazyLock::new(|| Table::new(ROWS));

/// A handler that is marked `as table` is handed the table too.
macro_rules! handler {
    ($run:path) => {
        Handler::Plain($run)
    };
    ($run:path, table) => {
        Handler::WithTable($run)
    };
}

macro_rules! table {
    ($($group:literal { $($(#[$only:meta])? $name:literal $arity:literal $flags:literal $keys:tt $run:path $(as $with:ident)?, $usage:literal, $summary:literal;)* })*) => {
        &[$($($(#[$only])? Spec {
            name: $name, arity: $arity, flags: $flags, keys: $keys, group: $group,
            run: handler!($run $(, $with)?),
            usage: $usage, summary: $summary,
        },)*)*]
    };
}

const ROWS: &[Spec] = table! {
    "stream" {
        "xadd" -5 "write denyoom fast" (1, 1) append::xadd,
            "key [NOMKSTREAM] [KEEPREF|DELREF|ACKED] [IDMPAUTO pid|IDMP pid iid] \
             [<MAXLEN|MINID> [=|~] threshold [LIMIT count]] <*|id> <field value>...",
            "Appends an entry, creating the stream if need be.";
        "xtrim" -4 "write" (1, 1) append::xtrim,
            "key <MAXLEN|MINID> [=|~] threshold [LIMIT count] [KEEPREF|DELREF|ACKED]",
            "Removes a stream's oldest entries.";
        "xcfgset" -2 "write fast" (1, 1) append::xcfgset,
            "key [IDMP-DURATION seconds] [IDMP-MAXSIZE count]",
            "Sets how many idempotency keys a stream keeps, and for how long.";
        "xidmprecord" 5 "write denyoom fast" (1, 1) append::xidmprecord, "key pid iid id",
            "Records an idempotency key for an entry that exists.";
        "xrange" -4 "readonly" (1, 1) entries::xrange, "key start end [COUNT count]",
            "Gives the entries between two IDs, oldest first.";
        "xrevrange" -4 "readonly" (1, 1) entries::xrevrange, "key end start [COUNT count]",
            "Gives the entries between two IDs, newest first.";
        "xlen" 2 "readonly fast" (1, 1) entries::xlen, "key", "Counts a stream's entries.";
        "xdel" -3 "write fast" (1, 1) entries::xdel, "key id...", "Deletes entries.";
        "xdelex" -5 "write fast" (1, 1) entries::xdelex, "key [KEEPREF|DELREF|ACKED] IDS numids id...",
            "Deletes entries, with a rule for the groups that refer to them.";
        "xackdel" -6 "write fast" (1, 1) entries::xackdel,
            "key group [KEEPREF|DELREF|ACKED] IDS numids id...", "Acknowledges entries and deletes them.";
        "xsetid" -3 "write denyoom fast" (1, 1) entries::xsetid,
            "key last-id [ENTRIESADDED count] [MAXDELETEDID id]", "Sets a stream's counters.";
        "xread" -4 "readonly blocking movablekeys" (0, 0) read::xread,
            "[COUNT count] [MAXCOUNT maxcount] [MAXSIZE maxsize] [BLOCK milliseconds] STREAMS key... id...",
            "Gives the entries above an ID in each stream, and can wait for them.";
        "xreadgroup" -7 "write blocking movablekeys" (0, 0) read::xreadgroup,
            "GROUP group consumer [COUNT count] [MAXCOUNT maxcount] [MAXSIZE maxsize] [BLOCK milliseconds] \
             [CLAIM min-idle-time] [NOACK] STREAMS key... id...",
            "Gives a consumer new entries, or its pending ones, and can wait for them.";
        "xack" -4 "write fast" (1, 1) pending::xack, "key group id...", "Acknowledges pending entries.";
        "xnack" -7 "write fast" (1, 1) pending::xnack,
            "key group <SILENT|FAIL|FATAL> IDS numids id... [RETRYCOUNT count] [FORCE]",
            "Releases pending entries, for any consumer to claim.";
        "xpending" -3 "readonly" (1, 1) pending::xpending,
            "key group [[IDLE min-idle-time] start end count [consumer]]",
            "Sums up or lists a group's pending entries.";
        "xclaim" -6 "write fast" (1, 1) claim::xclaim,
            "key group consumer min-idle-time id... [IDLE milliseconds] [TIME unix-milliseconds] \
             [RETRYCOUNT count] [FORCE] [JUSTID] [LASTID id]",
            "Takes over the given pending entries.";
        "xautoclaim" -6 "write fast" (1, 1) claim::xautoclaim,
            "key group consumer min-idle-time start [COUNT count] [JUSTID]",
            "Takes over pending entries that have been idle too long.";
        "xgroup" -2 "" (0, 0) describe::help as table, "", "Manages groups and consumers.";
        "xgroup|create" -5 "write denyoom" (2, 2) group::create,
            "key group <id|$> [MKSTREAM] [ENTRIESREAD count]", "Creates a group.";
        "xgroup|setid" -5 "write" (2, 2) group::set_id, "key group <id|$> [ENTRIESREAD count]",
            "Moves a group's cursor.";
        "xgroup|destroy" 4 "write" (2, 2) group::destroy, "key group", "Destroys a group.";
        "xgroup|createconsumer" 5 "write denyoom" (2, 2) group::create_consumer, "key group consumer",
            "Creates a consumer.";
        "xgroup|delconsumer" 5 "write" (2, 2) group::delete_consumer, "key group consumer",
            "Deletes a consumer, and drops its pending entries.";
        "xgroup|help" 2 "loading stale" (0, 0) describe::help as table, "", "Lists the subcommands.";
        "xinfo" -2 "" (0, 0) describe::help as table, "", "Describes streams, groups and consumers.";
        "xinfo|stream" -3 "readonly" (2, 2) xinfo::stream, "key [FULL [COUNT count]]", "Describes a stream.";
        "xinfo|groups" 3 "readonly" (2, 2) xinfo::groups, "key", "Describes a stream's groups.";
        "xinfo|consumers" 4 "readonly" (2, 2) xinfo::consumers, "key group", "Describes a group's consumers.";
        "xinfo|help" 2 "loading stale" (0, 0) describe::help as table, "", "Lists the subcommands.";
        "streamlog" -2 "" (0, 0) describe::help as table, "", "Does what Redis has no command for.";
        "streamlog|retention" -3 "write" (2, 2) streamlog::retention,
            "key [OFF|[MAXAGE milliseconds] [MAXBYTES bytes] [MAXLEN count] [ACKED]]",
            "Shows, replaces or clears the rule by which a stream's oldest entries go.";
        "streamlog|deadletter" -4 "write" (2, 2) streamlog::dead_letter, "key group [OFF|max target]",
            "Shows, replaces or clears where a group puts an entry after max deliveries.";
        "streamlog|delivery" -4 "write" (2, 2) queue::delivery,
            "key group [OFF|[ACKWAIT milliseconds] [BACKOFF first-ms max-ms] [ORDERBY field] [FILTER field n value...]]",
            "Shows, replaces or clears how a group retries, orders and filters its entries.";
        "streamlog|touch" -6 "write" (2, 2) queue::touch, "key group consumer id...",
            "Restarts the clock of those entries that the consumer still owns, and returns their IDs.";
        "streamlog|redrive" -4 "write" (2, 2) queue::redrive, "key group [COUNT count] [ALLGROUPS]",
            "Gives a group its dead letters again.";
        "streamlog|pause" 4 "write" (2, 2) queue::pause, "key group", "Has a group deliver nothing.";
        "streamlog|resume" 4 "write" (2, 2) queue::resume, "key group", "Ends a group's pause.";
        "streamlog|groups" 3 "readonly" (2, 2) queue::groups, "key",
            "Tells how many entries each group has scheduled, waiting, dead and missed.";
        "streamlog|schedule" -7 "write denyoom" (2, 2) queue::schedule,
            "key <AT unix-time-milliseconds|IN milliseconds> <field value>...",
            "Appends an entry when it is due, and returns a token for it.";
        "streamlog|unschedule" 4 "write" (2, 2) queue::unschedule, "key token", "Cancels a scheduled entry.";
        "streamlog|scheduled" -3 "readonly" (2, 2) queue::scheduled, "key [COUNT count]",
            "Lists the scheduled entries that are due soonest.";
        "streamlog|feed" -3 "write" (2, 2) queue::feed, "key [MATCH pattern|OFF]",
            "Has a stream get a pointer for each append to the streams that match.";
        "streamlog|feedrule" 3 "readonly" (2, 2) queue::feed_rule, "key", "Gives a feed's pattern.";
        "streamlog|waiting" -4 "readonly" (2, 2) queue::waiting, "key group [COUNT count]",
            "Lists the entries that wait for a retry or for their key.";
        "streamlog|retire" 5 "write" (2, 2) streamlog::retire, "key group consumer",
            "Releases a consumer's pending entries to its group, and deletes it.";
        "streamlog|skip" 5 "write no_multi" (2, 2) streamlog::skip, "key start end",
            "Deletes the entries of the damaged blocks in that range, so that reads get past them.";
        "streamlog|backup" 3 "admin noscript no_multi" (0, 0) streamlog::backup, "name",
            "Copies the store to that name in the server's backup directory.";
        "streamlog|waitremote" 3 "noscript blocking no_multi" (0, 0) streamlog::wait_remote, "milliseconds",
            "Waits until the bucket has every commit so far.";
        #[cfg(feature = "cluster")]
        "streamlog|nodes" 2 "noscript loading stale" (0, 0) nodes::list, "", "Describes the cluster's nodes.";
        #[cfg(feature = "cluster")]
        "streamlog|addnode" 4 "admin noscript no_multi" (0, 0) nodes::add, "node-id address",
            "Makes a node a member of the cluster, and waits until it has caught up.";
        #[cfg(feature = "cluster")]
        "streamlog|removenode" 3 "admin noscript no_multi" (0, 0) nodes::remove, "node-id",
            "Takes a node out of the cluster.";
        #[cfg(feature = "cluster")]
        "streamlog|transfer" -2 "admin noscript no_multi" (0, 0) nodes::transfer, "[node-id]",
            "Hands the lead to another node.";
        "streamlog|help" 2 "loading stale" (0, 0) describe::help as table, "", "Lists the subcommands.";
    }
    "transactions" {
        "multi" 1 "noscript loading stale fast allow_busy unqueued" (0, 0) transaction::multi, "",
            "Starts a transaction.";
        "exec" 1 "noscript loading stale skip_slowlog unqueued" (0, 0) transaction::exec as table, "",
            "Runs the transaction as one commit.";
        "discard" 1 "noscript loading stale fast allow_busy unqueued" (0, 0) transaction::discard, "",
            "Drops the transaction.";
        "watch" -2 "noscript loading stale fast allow_busy unqueued" (1, -1) transaction::watch, "key...",
            "Makes the next transaction fail if one of these streams changes first.";
        "unwatch" 1 "noscript loading stale fast allow_busy" (0, 0) transaction::unwatch, "",
            "Stops watching.";
    }
    "generic" {
        "del" -2 "write" (1, -1) keys::del, "key...", "Deletes streams.";
        "unlink" -2 "write fast" (1, -1) keys::del, "key...", "Deletes streams.";
        "exists" -2 "readonly fast" (1, -1) keys::exists, "key...", "Counts the streams that exist.";
        "type" 2 "readonly fast" (1, 1) keys::kind, "key", "Says stream, or none.";
        "keys" 2 "readonly" (0, 0) keys::keys, "pattern", "Lists the streams whose names match.";
        "scan" -2 "readonly" (0, 0) keys::scan, "cursor [MATCH pattern] [COUNT count] [TYPE type]",
            "Lists streams, a page at a time.";
        "rename" 3 "write" (1, 2) keys::rename, "key newkey", "Renames a stream, replacing any other.";
        "renamenx" 3 "write fast" (1, 2) keys::renamenx, "key newkey", "Renames a stream, if the name is free.";
        "expire" -3 "write fast" (1, 1) expire::expire, "key seconds [NX|XX|GT|LT]",
            "Has a stream deleted after some seconds.";
        "pexpire" -3 "write fast" (1, 1) expire::expire, "key milliseconds [NX|XX|GT|LT]",
            "Has a stream deleted after some milliseconds.";
        "expireat" -3 "write fast" (1, 1) expire::expire, "key unix-seconds [NX|XX|GT|LT]",
            "Has a stream deleted at a time in seconds.";
        "pexpireat" -3 "write fast" (1, 1) expire::expire, "key unix-milliseconds [NX|XX|GT|LT]",
            "Has a stream deleted at a time in milliseconds.";
        "ttl" 2 "readonly fast" (1, 1) expire::ttl, "key", "Gives the seconds that a stream has left.";
        "pttl" 2 "readonly fast" (1, 1) expire::ttl, "key", "Gives the milliseconds that a stream has left.";
        "expiretime" 2 "readonly fast" (1, 1) expire::ttl, "key", "Gives a stream's expiry time in seconds.";
        "pexpiretime" 2 "readonly fast" (1, 1) expire::ttl, "key",
            "Gives a stream's expiry time in milliseconds.";
        "persist" 2 "write fast" (1, 1) expire::persist, "key", "Takes a stream's expiry time away.";
    }
    "connection" {
        "hello" -1 "noscript loading stale fast no_auth allow_busy" (0, 0) connection::hello,
            "[protover [AUTH username password] [SETNAME name]]", "Chooses the protocol, and can log in.";
        "auth" -2 "noscript loading stale fast no_auth allow_busy" (0, 0) connection::auth,
            "[username] password", "Logs in.";
        "ping" -1 "fast" (0, 0) connection::ping, "[message]", "Shows that the server answers.";
        "echo" 2 "loading stale fast" (0, 0) connection::ping, "message", "Gives the message back.";
        "quit" -1 "noscript loading stale fast no_auth allow_busy unqueued" (0, 0) connection::quit, "",
            "Ends the connection.";
        "reset" 1 "noscript loading stale fast no_auth allow_busy unqueued" (0, 0) connection::reset, "",
            "Makes the connection as new.";
        "select" 2 "loading stale fast" (0, 0) connection::select, "index", "Accepts 0, the only database.";
        #[cfg(feature = "cluster")]
        "wait" 3 "blocking" (0, 0) replication::wait, "numreplicas timeout",
            "Waits until so many followers have synced every commit so far.";
        #[cfg(feature = "cluster")]
        "readonly" 1 "loading stale fast" (0, 0) replication::read_only, "",
            "Lets this connection read from a follower, which may be behind.";
        #[cfg(feature = "cluster")]
        "readwrite" 1 "loading stale fast" (0, 0) replication::read_only, "", "Takes READONLY back.";
        "client" -2 "" (0, 0) describe::help as table, "", "Describes and manages connections.";
        "client|id" 2 "noscript loading stale" (0, 0) client::id, "", "Gives this connection's number.";
        "client|setname" 3 "noscript loading stale" (0, 0) client::set_name, "name", "Names this connection.";
        "client|getname" 2 "noscript loading stale" (0, 0) client::get_name, "", "Gives this connection's name.";
        "client|setinfo" 4 "noscript loading stale" (0, 0) client::set_info, "<LIB-NAME|LIB-VER> value",
            "Notes which library this client uses.";
        "client|info" 2 "noscript loading stale" (0, 0) client::info, "", "Describes this connection.";
        "client|list" -2 "admin noscript loading stale" (0, 0) client::list, "[TYPE type|ID client-id...]",
            "Describes the connections.";
        "client|unblock" -3 "admin noscript loading stale" (0, 0) client::unblock, "client-id [TIMEOUT|ERROR]",
            "Ends another client's blocking read.";
        "client|kill" -3 "admin noscript loading stale" (0, 0) client::kill,
            "<address|[ID client-id] [TYPE type] [USER username] [ADDR address] [LADDR address] [SKIPME answer] [MAXAGE seconds]>",
            "Ends the connections that match.";
        "client|pause" -3 "admin noscript loading stale" (0, 0) client::pause, "milliseconds [WRITE|ALL]",
            "Has requests wait for a while.";
        "client|unpause" 2 "admin noscript loading stale" (0, 0) client::unpause, "", "Ends a pause of writes.";
        "client|help" 2 "loading stale" (0, 0) describe::help as table, "", "Lists the subcommands.";
    }
    "server" {
        "dbsize" 1 "readonly fast" (0, 0) keys::dbsize, "", "Counts the streams.";
        "flushdb" -1 "write" (0, 0) keys::flush, "[ASYNC|SYNC]", "Deletes every stream.";
        "flushall" -1 "write" (0, 0) keys::flush, "[ASYNC|SYNC]", "Deletes every stream.";
        "time" 1 "loading stale fast" (0, 0) connection::time, "", "Gives the server's time.";
        "info" -1 "loading stale" (0, 0) info::info as table, "[section...]", "Gives the server's state and counters.";
        #[cfg(feature = "cluster")]
        "role" 1 "noscript loading stale fast" (0, 0) replication::role, "", "Tells whether this node leads.";
        #[cfg(feature = "cluster")]
        "sentinel" -2 "" (0, 0) describe::help as table, "", "Tells clients where a cluster's leader is.";
        #[cfg(feature = "cluster")]
        "sentinel|get-master-addr-by-name" 3 "loading stale" (0, 0) sentinel::address, "name",
            "Gives the leader's host and port.";
        #[cfg(feature = "cluster")]
        "sentinel|master" 3 "loading stale" (0, 0) sentinel::master, "name", "Describes the leader.";
        #[cfg(feature = "cluster")]
        "sentinel|masters" 2 "loading stale" (0, 0) sentinel::masters, "", "Lists the leader, if there is one.";
        #[cfg(feature = "cluster")]
        "sentinel|replicas" 3 "loading stale" (0, 0) sentinel::replicas, "name", "Describes the followers.";
        #[cfg(feature = "cluster")]
        "sentinel|slaves" 3 "loading stale" (0, 0) sentinel::replicas, "name", "Describes the followers.";
        #[cfg(feature = "cluster")]
        "sentinel|sentinels" 3 "loading stale" (0, 0) sentinel::sentinels, "name", "Describes the other nodes.";
        #[cfg(feature = "cluster")]
        "sentinel|help" 2 "loading stale" (0, 0) describe::help as table, "", "Lists the subcommands.";
        "acl" -2 "" (0, 0) describe::help as table, "", "Describes and reloads the users.";
        "acl|whoami" 2 "noscript loading stale" (0, 0) acl::who_am_i, "", "Gives this connection's user.";
        "acl|list" 2 "admin noscript loading stale" (0, 0) acl::list, "", "Gives each user's rules.";
        "acl|users" 2 "admin noscript loading stale" (0, 0) acl::users, "", "Lists the users.";
        "acl|cat" -2 "noscript loading stale" (0, 0) acl::categories, "[category]",
            "Lists the categories, or the commands of one.";
        "acl|load" 2 "admin noscript loading stale" (0, 0) acl::load, "", "Reads the file of users again.";
        "acl|help" 2 "loading stale" (0, 0) describe::help as table, "", "Lists the subcommands.";
        "slowlog" -2 "" (0, 0) describe::help as table, "", "Shows the commands that took long to run.";
        "slowlog|get" -2 "admin loading stale" (0, 0) slowlog::get, "[count]", "Gives the newest of them.";
        "slowlog|len" 2 "admin loading stale" (0, 0) slowlog::len, "", "Counts them.";
        "slowlog|reset" 2 "admin loading stale" (0, 0) slowlog::reset, "", "Forgets them.";
        "slowlog|help" 2 "loading stale" (0, 0) describe::help as table, "", "Lists the subcommands.";
        "memory" -2 "" (0, 0) describe::help as table, "", "Describes the use of space.";
        "memory|usage" -3 "readonly" (2, 2) keys::memory_usage, "key [SAMPLES count]",
            "Gives the bytes that a stream takes, on disk and in memory.";
        "memory|help" 2 "loading stale" (0, 0) describe::help as table, "", "Lists the subcommands.";
        "command" -1 "loading stale" (0, 0) describe::info as table, "", "Describes the commands.";
        "command|count" 2 "loading stale" (0, 0) describe::count as table, "", "Counts the commands.";
        "command|info" -2 "loading stale" (0, 0) describe::info as table, "[command...]",
            "Gives the arity, flags and keys of commands.";
        "command|docs" -2 "loading stale" (0, 0) describe::docs as table, "[command...]",
            "Gives the summaries and arguments of commands.";
        "command|help" 2 "loading stale" (0, 0) describe::help as table, "", "Lists the subcommands.";
        "config" -2 "" (0, 0) describe::help as table, "", "Shows the settings.";
        "config|get" -3 "admin noscript loading stale" (0, 0) config::get, "pattern...",
            "Gives the settings whose names match.";
        "config|set" -4 "admin noscript loading stale" (0, 0) config::set, "<parameter value>...",
            "Sets the slow log's limits. It accepts stream-node-max-entries, which has nothing to act on.";
        "config|resetstat" 2 "admin noscript loading stale" (0, 0) config::reset_stats, "",
            "Sets INFO's counters to zero.";
        "config|help" 2 "loading stale" (0, 0) describe::help as table, "", "Lists the subcommands.";
    }
    "pubsub" {
        "subscribe" -2 "denyoom pubsub noscript loading stale" (0, 0) pubsub::subscribe, "channel...", "Listens to channels.";
        "psubscribe" -2 "denyoom pubsub noscript loading stale" (0, 0) pubsub::subscribe, "pattern...",
            "Listens to the channels that match.";
        "ssubscribe" -2 "denyoom pubsub noscript loading stale" (0, 0) pubsub::subscribe, "shardchannel...",
            "Listens to shard channels.";
        "unsubscribe" -1 "pubsub noscript loading stale" (0, 0) pubsub::unsubscribe, "[channel...]",
            "Stops listening to these channels, or to all.";
        "punsubscribe" -1 "pubsub noscript loading stale" (0, 0) pubsub::unsubscribe, "[pattern...]",
            "Stops listening to these patterns, or to all.";
        "sunsubscribe" -1 "pubsub noscript loading stale" (0, 0) pubsub::unsubscribe, "[shardchannel...]",
            "Stops listening to these shard channels, or to all.";
        "publish" 3 "pubsub loading stale fast" (0, 0) pubsub::publish, "channel message",
            "Sends a message to those who listen now. It is not stored.";
        "spublish" 3 "pubsub loading stale fast" (0, 0) pubsub::publish, "shardchannel message",
            "Sends a message to a shard channel.";
        "pubsub" -2 "" (0, 0) describe::help as table, "", "Describes the subscriptions.";
        "pubsub|channels" -2 "pubsub loading stale" (0, 0) pubsub::channels, "[pattern]",
            "Lists the channels that have subscribers.";
        "pubsub|shardchannels" -2 "pubsub loading stale" (0, 0) pubsub::channels, "[pattern]",
            "Lists the shard channels that have subscribers.";
        "pubsub|numsub" -2 "pubsub loading stale" (0, 0) pubsub::count_subscribers, "[channel...]",
            "Counts the subscribers of channels.";
        "pubsub|shardnumsub" -2 "pubsub loading stale" (0, 0) pubsub::count_subscribers, "[shardchannel...]",
            "Counts the subscribers of shard channels.";
        "pubsub|numpat" 2 "pubsub loading stale" (0, 0) pubsub::count_patterns, "", "Counts the patterns.";
        "pubsub|help" 2 "loading stale" (0, 0) describe::help as table, "", "Lists the subcommands.";
    }
    "scripting" {
        "function" -2 "" (0, 0) describe::help as table, "", "There are no functions.";
        "function|flush" -2 "write noscript" (0, 0) config::function_flush, "[ASYNC|SYNC]",
            "Is accepted, and has nothing to act on.";
        "function|help" 2 "loading stale" (0, 0) describe::help as table, "", "Lists the subcommands.";
    }
};
