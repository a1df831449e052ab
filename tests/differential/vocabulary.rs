//! The words that commands are made of. There are few of each kind, so that they meet often.

/// An ID's ms that the clock will not reach.
pub const FUTURE: u64 = 9_000_000_000_000;
pub const MAX: &str = "18446744073709551615";

pub const KEYS: &[&[u8]] = &[b"a", b"b", b"c", b"", b"k\r\n\xff\0'\"z"];
pub const GROUPS: &[&[u8]] = &[b"g", b"h", b"G", b"", b"STREAMS", b"\r\n\0\xfe"];
pub const CONSUMERS: &[&[u8]] = &[b"ann", b"bob", b"cy", b"", b"\xff\n\0 "];
pub const TEXTS: &[&[u8]] = &[b"f", b"v", b"fv", b"", b"7", b"-0", b"007", b"\0\r\n\x80"];

/// Placeholders that stand for one of a list of phrases. The first in a list are the likeliest.
pub const CHOICES: &[(&str, &str)] = &[
    ("%count", "1|2|3|5|10|100|0|-1|9223372036854775807"),
    ("%refs", "KEEPREF|DELREF|ACKED|ACKED"),
    // Far enough apart that no run is long enough to carry an entry from one to the next.
    ("%age", "100000000|200000000|0|-5|9000000000000"),
    ("%min-idle", "0|0|0|50000000|150000000|1000000000000|-1|9223372036854775807"),
    ("%time", "5|6|1000|0|-1|9000000000000"),
    ("%retries", "0|1|7|-1|9223372036854775807|9223372036854775806"),
    ("%ttl", "100000000|300000000|9000000000000|0|-1|9223372036854775807|-9223372036854775808"),
    ("%deadline", "9000000000000|9000000000499|9000000000500|9223372036854775807|1|0|-1"),
    ("%condition", "NX|XX|GT|LT"),
    ("%producer", "p|q|%text"),
    ("%pattern", "*|?|[a-b]|[^a]|a*|*z|k*\\z|[|[b-a]*|\\|[a|[]|[^]|**|[a-]|*?|%key"),
    ("%exact", "MAXLEN %length|MAXLEN = %length|MINID %id|MINID = %id"),
    ("%trim", "%exact|%exact|%exact|MAXLEN ~ 100000000|MINID ~ 0|MINID ~ 0 LIMIT %count"),
    ("%start", "-|-|%id|%open|+|%ms"),
    ("%end", "+|+|%id|%open|-|%ms"),
    ("%cursor", "0|%id|$|%id|-|+"),
    ("%entries-read", "0|1|3|%added|-1|100|-2"),
    ("%read-from", "%id|0|$|+"),
    ("%fetch", "%next|%next|%next|%next|0|%pending"),
    ("%sync", "SYNC|ASYNC"),
    ("%client-name", "worker|w-1|%text"),
    ("%user", "default|default|%text"),
    (
        "%setting",
        "stream-node-max-entries|databases|MaxMemory|DATABASE?|stream-idmp-duration|timeout|nothing",
    ),
    ("%container", "XINFO|XGROUP|CLIENT|CONFIG|COMMAND|MEMORY|FUNCTION"),
    (
        "%command",
        "xadd|xtrim|xcfgset|xidmprecord|xrange|xrevrange|xlen|xdel|xdelex|xackdel|xsetid|xread|\
         xreadgroup|xack|xnack|xpending|xclaim|xautoclaim|xgroup|xinfo|multi|exec|discard|watch|\
         unwatch|del|unlink|exists|type|keys|scan|rename|renamenx|expire|pexpire|expireat|\
         pexpireat|ttl|pttl|expiretime|pexpiretime|persist|hello|auth|ping|echo|quit|reset|select|\
         client|dbsize|flushdb|flushall|time|info|memory|command|config|function|nothing",
    ),
];

/// What garbling puts into a command, beside the other words here.
pub const ODDITIES: &str = "0|1|2|3|-1|-2|05|+5|-0|1.5|1e3| 1|1 |0x1||x|2147483648|-2147483649|\
    86400|86401|10000|10001|576460752303423487|576460752303423488|9223372036854775807|\
    9223372036854775808|-9223372036854775808|18446744073709551615|18446744073709551616|\
    0-0|0-1|0-*|1-|-1-1|1-1-1|1-x|1-*x|*-1|*-*|01-01|+1-+1| 1- 1|1 -1|\t1|1-18446744073709551616|\
    (|(-|(+|((1|(0-0|(0|(1-*|(18446744073709551615-18446744073709551615|(18446744073709551615|\
    *|$|>|+|-|~|=|$1|>>|1\0|1-1\0x|*\0|$\0|>\0|+\0|-\0|~\0|=\0|COUNT\0|\0|a\r\nb|%s%n|{}|\
    NOMKSTREAM|KEEPREF|DELREF|ACKED|IDMP|IDMPAUTO|MAXLEN|MINID|LIMIT|COUNT|BLOCK|CLAIM|NOACK|\
    GROUP|STREAMS|IDS|FORCE|JUSTID|RETRYCOUNT|IDLE|TIME|LASTID|MKSTREAM|ENTRIESREAD|FULL|HELP|\
    ENTRIESADDED|MAXDELETEDID|IDMP-DURATION|IDMP-MAXSIZE|SILENT|FAIL|NX|GT|MATCH|TYPE|NOVALUES|\
    SYNC|AUTH|SETNAME|SAMPLES|CREATE|SETID|DESTROY|STREAM|GROUPS";

/// Each command with its weight. `{a,b}` stands for some of `a` and `b`, in any order, and
/// `<a|b>` for one of them. A `%word` is in `CHOICES`, or else `generate` makes it from the state.
pub const COMMANDS: &[(u32, &str)] = &[
    (150, "XADD %key <%new-id|%new-id|*> %fields"),
    (40, "XADD %key {NOMKSTREAM,%refs,%trim} %new-id %fields"),
    (
        60,
        "XADD %key <IDMP %producer %text|IDMPAUTO %producer> <||{NOMKSTREAM,%refs,%trim}> * %fields",
    ),
    (20, "XTRIM %key <%trim|%trim %refs|%refs %trim|{%trim,%refs,LIMIT %count}>"),
    (10, "XCFGSET %key {IDMP-DURATION <100|1|86400>,IDMP-MAXSIZE <1|2|3|100|10000>}"),
    (20, "XIDMPRECORD %key %producer %text %id"),
    (20, "XRANGE %key %start %end {COUNT %count}"),
    (20, "XREVRANGE %key %end %start {COUNT %count}"),
    (5, "XLEN %key"),
    (15, "XDEL %key %ids"),
    (20, "XDELEX %key <{%refs} IDS %counted-ids|IDS %counted-ids {%refs}>"),
    (20, "XACKDEL %key %group <{%refs} IDS %counted-ids|IDS %counted-ids {%refs}>"),
    (
        15,
        "XSETID %key <%last-id|%new-id|%id> {ENTRIESADDED <%added|%length|%count>,MAXDELETEDID %id}",
    ),
    (20, "XREAD {COUNT %count} STREAMS %key %read-from"),
    (10, "XREAD {COUNT %count,BLOCK <1|0|-1>} STREAMS %key %other-key %read-from %read-from"),
    (
        90,
        "XREADGROUP GROUP %group %consumer {COUNT %count,NOACK,CLAIM %min-idle} STREAMS %key %fetch",
    ),
    (
        20,
        "XREADGROUP {COUNT %count,CLAIM %min-idle} GROUP %group %consumer {BLOCK <1|0>,NOACK} \
         STREAMS %key <%key|%other-key> %fetch %fetch",
    ),
    (20, "XACK %key %group %ids"),
    (
        40,
        "XNACK %key %group <SILENT|FAIL|FATAL> {FORCE} IDS %counted-ids {RETRYCOUNT %retries,FORCE}",
    ),
    (10, "XPENDING %key %group"),
    (25, "XPENDING %key %group {IDLE %min-idle} %start %end %count {%consumer}"),
    (
        60,
        "XCLAIM %key %group %consumer %min-idle %ids \
         {IDLE %age,TIME %time,RETRYCOUNT %retries,FORCE,JUSTID,LASTID %id}",
    ),
    (30, "XAUTOCLAIM %key %group %consumer %min-idle %start {COUNT %count,JUSTID}"),
    (25, "XGROUP CREATE %key %new-group %cursor {MKSTREAM,ENTRIESREAD %entries-read}"),
    (20, "XGROUP SETID %key %group %cursor {ENTRIESREAD %entries-read}"),
    (8, "XGROUP DESTROY %key %group"),
    (15, "XGROUP <CREATECONSUMER|DELCONSUMER> %key %group %consumer"),
    (20, "XINFO STREAM %key <|FULL|FULL COUNT %count>"),
    (20, "XINFO <GROUPS %key|CONSUMERS %key %group>"),
    (20, "MULTI"),
    (8, "WATCH %key {%other-key}"),
    (3, "<UNWATCH|EXEC|DISCARD>"),
    (3, "<DEL|UNLINK> %key {%other-key}"),
    (4, "<RENAME|RENAMENX> %key %other-key"),
    (6, "<EXISTS %key {%other-key}|TYPE %key|DBSIZE|MEMORY USAGE %key {SAMPLES %count}>"),
    (8, "<KEYS %pattern|SCAN <0|0|5> {MATCH %pattern,COUNT %count,TYPE <stream|hash|nothing>}>"),
    (
        10,
        "<<EXPIRE|PEXPIRE> %key %ttl|<EXPIREAT|PEXPIREAT> %key %deadline> {%condition,%condition}",
    ),
    (10, "<TTL|PTTL|EXPIRETIME|PEXPIRETIME|PERSIST> %key"),
    (1, "<FLUSHDB {%sync}|FLUSHALL {%sync}|FUNCTION FLUSH {%sync}|CONFIG RESETSTAT|TIME>"),
    (8, "HELLO <3|2|3|4|> {AUTH %user %text,SETNAME %client-name}"),
    (6, "<PING {%text}|ECHO %text|RESET|SELECT <0|1|-1>|AUTH {%user} %text|INFO {keyspace}>"),
    (
        6,
        "CLIENT <ID|GETNAME|SETNAME %client-name|SETINFO <LIB-NAME|lib-ver> %client-name|INFO|\
         LIST {TYPE <normal|pubsub|nothing>,ID %count}|UNBLOCK 0 {<TIMEOUT|ERROR>}>",
    ),
    (3, "CONFIG <GET %setting|SET <stream-node-max-entries|nothing> <0|-1|x>>"),
    (3, "<COMMAND <COUNT|INFO %command %command|DOCS %command>|%container <HELP||nothing>>"),
    (2, "<NOTHING|%text> {%text,%long,%key}"),
];

/// Reads that wait until something wakes them. Only a released or long backdated entry is ever
/// idle enough for their CLAIM.
pub const BLOCKING_READ: &str = "<\
    XREAD {COUNT %count} BLOCK <0|100000000> STREAMS <%key <$|+|%last-id|%new-id>|%key %other-key $ $>|\
    XREADGROUP GROUP %group %consumer {COUNT %count,NOACK,CLAIM 1000000000000} BLOCK 0 STREAMS %key %next|\
    XREADGROUP GROUP %group %consumer {COUNT %count} BLOCK 0 STREAMS %key %other-key %next %next>";
