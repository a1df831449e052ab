//! Losing the directory, undoing a mistake, and replacing a writer.

use crate::common::{eventually, ms};
use crate::minio::SECRET;
use crate::resp::{Client, Value};
use crate::{Site, call, fill, size};
use std::fs;
use std::time::SystemTime;
use streamlog::Timestamp;

fn everything(client: &mut Client) -> Vec<Value> {
    let reads = [
        "XRANGE s - +",
        "XINFO GROUPS s",
        "XPENDING s g",
        "STREAMLOG DELIVERY s g",
        "STREAMLOG SCHEDULED s",
        "XRANGE small:77 - +",
        "DBSIZE",
    ];
    reads.map(|read| call(client, read)).into()
}

#[test]
fn a_store_that_is_killed_and_deleted_is_restored_and_carries_on() {
    let site = Site::new();
    let (mut server, mut client) =
        site.serve("--dir data --remote REMOTE --local-bytes 512KiB --restore-window 8s");
    (0..100).for_each(|n| drop(call(&mut client, &format!("XADD small:{n} * n {n:02000}"))));
    fill(&mut client, 1..=5000);
    eventually(|| {
        size(&site.path("data/segments")) < 1 << 20 && site.objects("manifests").len() > 1
    });
    for line in [
        "XGROUP CREATE s g 0",
        "STREAMLOG DELIVERY s g ACKWAIT 9999999",
        "XREADGROUP GROUP g c COUNT 9 STREAMS s >",
        "STREAMLOG SCHEDULE s IN 9999999 n later",
    ] {
        assert!(!matches!(call(&mut client, line), Value::Error(_)), "{line}");
    }
    // Nothing waits for these, and they get there all the same.
    eventually(|| site.ok("info --dir data").contains("has every commit"));
    let expected = everything(&mut client);
    server.kill();
    assert!(
        !server.logged().contains(SECRET)
            && !fs::read(site.path("data/remote"))
                .unwrap()
                .escape_ascii()
                .to_string()
                .contains(SECRET)
    );
    fs::remove_dir_all(site.path("data")).unwrap();

    assert!(site.ok("verify --remote REMOTE").contains("is intact"));
    site.ok("restore --from REMOTE --into data");
    let (mut server, mut client) = site.serve("--dir data --remote REMOTE");
    assert_eq!(everything(&mut client), expected);
    fill(&mut client, 5001..=5010);
    server.terminate();
    site.ok("restore --from REMOTE --into whole --full");
    site.ok("backup --dir data copy");
    site.ok("repair --dir data --into repaired");
    assert!(site.ok("verify --dir data").contains("are only in its bucket"));
    drop(site.minio);
    for dir in ["whole", "copy", "repaired"] {
        let store = streamlog::Store::open(site.dir.path().join(dir)).unwrap();
        assert_eq!(store.stream("s").range(..).unwrap().map(Result::unwrap).count(), 5010, "{dir}");
    }
}

#[test]
fn a_restore_to_a_time_undoes_flushall_and_fences_the_store_that_it_replaces() {
    let site = Site::new();
    let (mut old, mut client) = site.serve("--dir data --remote REMOTE --backup-dir backups");
    call(&mut client, "STREAMLOG BACKUP early");
    fill(&mut client, 1..=100);
    let before = Timestamp::from(SystemTime::now());
    std::thread::sleep(ms(5));
    call(&mut client, "FLUSHALL");
    call(&mut client, "STREAMLOG WAITREMOTE 60000");
    assert!(
        site.fails("serve --port 0 --dir backups/early --remote REMOTE").contains("--take-over")
    );
    assert!(site.fails("serve --port 0 --dir other --remote REMOTE").contains("a different store"));
    assert!(
        site.fails("restore --from REMOTE --into undone --at 2020-01-01T00:00:00Z")
            .contains("the nearest that it has: 20")
    );

    site.ok(&format!("restore --from REMOTE --into undone --at {before}"));
    let (_new, mut successor) = site.serve("--dir undone --remote REMOTE");
    fill(&mut successor, 101..=101);
    assert_eq!(site.ok("export --remote REMOTE s").lines().count(), 101);

    eventually(|| matches!(call(&mut client, "XADD late * n 1"), Value::Error(_)));
    eventually(|| old.logged().contains("fenced"));
    old.restart();
    let mut client = Client::connect(old.address()).unwrap();
    assert!(
        call(&mut client, "XADD late * n 1").text().starts_with("READONLY the store is fenced")
    );
    assert!(call(&mut client, "INFO persistence").text().contains("remote_status:fenced"));
    assert!(site.ok("info --dir data").contains("FENCED"));
}

#[test]
fn a_server_without_a_directory_follows_the_bucket() {
    let site = Site::new();
    let (_writer, mut client) = site.serve("--dir data --remote REMOTE --restore-window 8s");
    fill(&mut client, 1..=2000);
    let (_reader, mut follower) = site.serve("--read-only --remote REMOTE");
    follower.send(&["XREAD", "BLOCK", "0", "STREAMS", "s", "2000"]);
    fill(&mut client, 2001..=2001);
    assert_eq!(follower.receive(), call(&mut client, "XREAD STREAMS s 2000"));
    assert_eq!(call(&mut follower, "XRANGE s - +"), call(&mut client, "XRANGE s - +"));
    assert!(call(&mut follower, "XADD s * n 1").text().starts_with("READONLY"));
}

#[test]
fn a_trim_frees_the_bucket_and_verify_finds_an_object_that_has_gone() {
    let site = Site::new();
    let (mut server, mut client) =
        site.serve("--dir data --remote REMOTE --local-bytes 0 --restore-window 1s");
    fill(&mut client, 1..=3000);
    eventually(|| site.objects("data").len() > 15);
    call(&mut client, "XTRIM s MAXLEN 300");
    eventually(|| site.objects("data").len() < 5);
    server.terminate();
    site.ok("verify --remote REMOTE");
    site.objects("data").into_iter().for_each(|object| fs::remove_dir_all(object).unwrap());
    assert!(site.fails("verify --remote REMOTE").contains("the file is missing"));
    assert!(site.fails("restore --from REMOTE --into new").contains("the file is missing"));
}
