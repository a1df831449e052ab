//! Users from an ACL file. Where Redis 8.8 has the command, the replies are its own.

use crate::fixture::{Site, refusal};
use crate::process::serve;
use crate::resp::{Client, Value};
use std::fs;
use tempfile::NamedTempFile;

const ADMIN: &str = "user admin on >pw ~* &* +@all\n";
const NO_KEY: &str = "-NOPERM No permissions to access a key";
const NO_CHANNEL: &str = "-NOPERM No permissions to access a channel";

struct Team {
    site: Site,
    file: NamedTempFile,
}

impl Team {
    fn new(users: &str) -> Self {
        Self::saved_as(format!("{ADMIN}{users}").as_bytes())
    }

    fn saved_as(bytes: &[u8]) -> Self {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, bytes).unwrap();
        Self { site: Site::new(&["--aclfile", file.path().to_str().unwrap()]), file }
    }

    fn log_in(&self, user: &str) -> Client {
        let [mut client] = self.site.clients();
        client.expect(&format!("AUTH {user} pw"), "+OK");
        client
    }

    fn change(&self, users: &str) {
        fs::write(&self.file, format!("{ADMIN}{users}")).unwrap();
        self.log_in("admin").expect("ACL LOAD", "+OK");
    }

    fn list(&self) -> Vec<String> {
        self.log_in("admin").call(&["ACL", "LIST"]).items().iter().map(Value::text).collect()
    }
}

#[test]
fn users_log_in_with_any_of_their_passwords_and_default_is_off_unless_it_is_named() {
    let hash = "5e884898da28047151d0e56f8dc6292773603d0d6aabbdd62a11ef721d1542d8";
    let team = Team::new(&format!(
        "user a on >pw >old <old #{hash} +@all\nuser b >pw\nuser c on nopass -@all"
    ));
    let [mut client] = team.site.clients();
    client.expect("PING", "-NOAUTH Authentication required.");
    for wrong in ["pw", "default pw", "a old", "b pw", "nobody pw", &format!("a {hash}")] {
        assert!(client.ask(&format!("AUTH {wrong}")).starts_with("-WRONGPASS"), "{wrong}");
    }
    client.expect("AUTH a password\nACL WHOAMI\nAUTH c anything", "+OK; 'a'; +OK");
    client.expect("PING", "-NOPERM User c has no permissions to run the 'ping' command");
    client.expect("RESET\nPING", "+RESET; -NOAUTH Authentication required.");
    team.site.await_log("a command was denied user=\"c\"", 1);
}

#[test]
fn the_list_is_as_redis_gives_it_and_is_a_file_itself() {
    let team = Team::new(
        "user a ON nopass ~k1 ~k1 %R~k2 %w~k2 %R~r:* %W~w:* &news* nocommands +PING +@all -@dangerous +info\n\
         user b on >pw +@all ~* reset +@stream -xadd +@stream +xinfo|stream +xinfo",
    );
    let list = team.list();
    assert_eq!(
        list[0],
        "user a on nopass sanitize-payload ~k1 ~k2 %R~r:* %W~w:* resetchannels &news* +@all -@dangerous +info"
    );
    assert_eq!(list[2], "user b off sanitize-payload resetchannels -@all -xadd +@stream +xinfo");
    assert_eq!(list[3], "user default off sanitize-payload resetchannels -@all");
    let text = format!(
        "\u{feff}# Who may do what\r\n\r\n  {}  \r\n",
        list.join("\r\n").replace(' ', " \t")
    );
    assert_eq!(Team::saved_as(text.as_bytes()).list(), list);
    assert_eq!(
        Team::saved_as(&Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))).list(),
        list
    );
}

#[test]
fn a_rule_that_is_not_supported_is_refused_with_its_line_and_without_a_password() {
    let (dir, file) = (tempfile::tempdir().unwrap(), NamedTempFile::new().unwrap());
    for (line, cause) in [
        ("user x on secret", "word 4 is not a rule"),
        ("user x (~a +xlen)", "selectors"),
        ("user x +select|0", "no such command"),
        ("user x -flushal", "no such command"),
        ("user x +@nosuch", "no such command"),
        ("user x %X~a", "is not a rule"),
        ("user x ~* ~a", "no effect"),
        ("user x on # secret", "A comment needs a line"),
        ("user x <secret", "does not have"),
        ("user admin", "has a line already"),
        ("x on >secret", "must start with `user`"),
    ] {
        fs::write(&file, format!("{ADMIN}{line}")).unwrap();
        let said =
            refusal(serve(&dir.path().join("data"), &["--aclfile", file.path().to_str().unwrap()]));
        assert!(
            said.contains("line 2: ") && said.contains(cause) && !said.contains("secret"),
            "{line}: {said}"
        );
    }
    assert!(!dir.path().join("data").exists());
}

#[test]
fn rights_cover_keys_channels_and_all_that_a_rule_would_touch() {
    let team = Team::new("user a on >pw ~a:* %R~r:* %W~w:* &news* +@all -@dangerous");
    let (mut admin, mut client) = (team.log_in("admin"), team.log_in("a"));
    admin.ask("XGROUP CREATE a:1 g 0 MKSTREAM\nXGROUP CREATE w:1 g 0 MKSTREAM\nXGROUP CREATE r:1 g 0 MKSTREAM");
    for refused in [
        "XADD z * f v",
        "XADD r:1 * f v",
        "XRANGE w:1 - +",
        "XLEN z",
        "EXISTS a:1 z",
        "DEL a:1 r:1",
        "WATCH z",
        "RENAME w:1 a:2",
        "RENAME a:1 r:2",
        "XREAD STREAMS a:1 z 0 0",
        "XREADGROUP GROUP STREAMS a:1 STREAMS w:1 >",
        "XINFO STREAM w:1",
        "STREAMLOG DEADLETTER a:1 g 1 z",
        "STREAMLOG DEADLETTER w:1 g 1 a:dead",
        "STREAMLOG RETENTION r:1 OFF",
        "STREAMLOG SCHEDULED w:1",
        "STREAMLOG FEED a:feed",
        "STREAMLOG FEED a:feed MATCH a*",
        "STREAMLOG FEED a:feed MATCH w:*",
        "STREAMLOG FEED a:feed MATCH [az]:*",
        "STREAMLOG FEED z MATCH a:*",
    ] {
        client.expect(refused, NO_KEY);
    }
    for allowed in [
        "XADD w:1 * f v",
        "XLEN w:1",
        "XREAD STREAMS a:1 r:1 0 0",
        "STREAMLOG RETENTION r:1",
        "STREAMLOG FEED a:feed MATCH r:?x*",
        "STREAMLOG FEED a:feed OFF",
        "STREAMLOG DEADLETTER a:1 g 1 w:dead",
        "PUBLISH news1 x",
    ] {
        assert!(!client.ask(allowed).starts_with('-'), "{allowed}");
    }
    client.expect("STREAMLOG REDRIVE a:1 g", NO_KEY);
    ["PUBLISH x y", "SPUBLISH x y", "SUBSCRIBE news1 x", "PSUBSCRIBE news1*"]
        .iter()
        .for_each(|refused| client.expect(refused, NO_CHANNEL));
    for refused in ["FLUSHALL", "KEYS *", "ACL LIST", "CLIENT KILL ID 1", "STREAMLOG BACKUP b"] {
        assert!(
            client.ask(refused).starts_with("-NOPERM User a has no permissions to run"),
            "{refused}"
        );
    }
    client.expect(
        "MULTI\nXADD z * f v\nEXEC",
        &format!("+OK; {NO_KEY}; -EXECABORT Transaction discarded because of previous errors."),
    );
}

#[test]
fn new_rights_hold_at_once_for_transactions_blocked_readers_and_subscribers() {
    let team =
        Team::new("user a on >pw ~* &* +@all\nuser gone on >pw +@all\nuser off on >pw +@all");
    let [mut admin, mut open, mut member, mut plain, mut kept, mut listener, mut gone, mut off] =
        ["admin", "a", "a", "a", "a", "a", "gone", "off"].map(|user| team.log_in(user));
    admin.ask("XGROUP CREATE s g 0 MKSTREAM");
    open.ask("MULTI\nXADD s 9 f v\nXLEN kept");
    listener.ask("SUBSCRIBE news");
    admin.block(&mut member, "XREADGROUP GROUP g c BLOCK 0 STREAMS s >");
    admin.block(&mut plain, "XREAD BLOCK 0 STREAMS s $");
    admin.block(&mut kept, "XREAD BLOCK 0 STREAMS kept $");
    fs::write(&team.file, format!("{ADMIN}user a on >pw ~kept +@all\nuser off off >pw +@all"))
        .unwrap();
    let replies =
        admin.ask("ACL LOAD\nPUBLISH news x\nXADD s 1 f v\nXADD kept 1 f v\nXPENDING s g - + 9");
    assert!(replies.starts_with("+OK") && replies.ends_with("'1-0'; '1-0'; []"), "{replies}");
    assert_eq!([member.hear(), plain.hear()], [NO_KEY; 2]);
    assert!(kept.hear().contains("1-0"));
    assert!(open.ask("EXEC").ends_with("no permission to touch the specified keys, 1]"));
    assert!(!listener.has_reply() && !gone.has_reply() && !off.has_reply());
    team.change("user a on >pw ~* +@all");
    plain.expect("XLEN s", "1");
}

#[cfg(unix)]
#[test]
fn sighup_reloads_the_users_and_keeps_the_old_ones_if_the_new_are_bad() {
    let team = Team::new("user a on >pw +@all");
    for (bad, count) in ["user b on >pw +nonsense", ""].into_iter().zip(1..) {
        fs::write(&team.file, bad).unwrap();
        team.site.process.send("HUP");
        team.site.await_log("the old ones stay", count);
        assert!(team.log_in("a").ask("ACL LOAD").ends_with("The users have not been changed"));
    }
    fs::write(&team.file, "user b on >pw +@all").unwrap();
    team.site.process.send("HUP");
    team.site.await_log("reloaded the users", 1);
    team.log_in("b").expect("ACL USERS", "['b', 'default']");

    fs::write(&team.file, "old\n").unwrap();
    let site = Site::new(&["--password-file", team.file.path().to_str().unwrap()]);
    fs::write(&team.file, "new\n").unwrap();
    site.process.send("HUP");
    site.await_log("reloaded the users", 1);
    let [mut client] = site.clients();
    assert!(client.ask("AUTH old\nAUTH new").ends_with("disabled.; +OK"));
}
