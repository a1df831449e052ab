//! MAXCOUNT and MAXSIZE.

use crate::fixture::Embedded;
use crate::resp::Client;

/// Each stream of the reply, with how many entries it has there.
fn counts(client: &mut Client, request: &str) -> Vec<(String, usize)> {
    client.tell(request);
    Vec::from_iter(
        client
            .receive()
            .items()
            .iter()
            .map(|row| (row.items()[0].text(), row.items()[1].items().len())),
    )
}

#[test]
fn a_reply_is_bounded_over_all_its_streams_and_a_group_keeps_the_rest() {
    let server = Embedded::new();
    let [mut client] = server.clients();
    for (stream, id) in
        ["a", "b", "c"].into_iter().flat_map(|stream| (1..=3).map(move |id| (stream, id)))
    {
        client.ask(&format!("XADD {stream} {id} f v\nXGROUP CREATE {stream} g 0"));
    }
    let size = server.store.stream("a").range(..).unwrap().next().unwrap().unwrap().reply_size();
    assert_eq!(size, "*2\r\n$3\r\n1-0\r\n*2\r\n$1\r\nf\r\n$1\r\nv\r\n".len());
    for (limits, expected) in [
        ("MAXCOUNT 4".into(), &[3, 1][..]),
        ("COUNT 2 MAXCOUNT 5".into(), &[2, 2, 1]),
        ("MAXCOUNT 3".into(), &[3]),
        ("MAXSIZE 1".into(), &[1]),
        (format!("MAXSIZE {}", 3 * size), &[3]),
        (format!("MAXSIZE {} MAXCOUNT 9", 3 * size + 1), &[3, 1]),
    ] {
        let expected = Vec::from_iter(
            ["a", "b", "c"].map(String::from).into_iter().zip(expected.iter().copied()),
        );
        assert_eq!(
            counts(&mut client, &format!("XREAD {limits} STREAMS a b c 0 0 0")),
            expected,
            "{limits}"
        );
        assert_eq!(
            counts(&mut client, &format!("XREADGROUP GROUP g c {limits} STREAMS a b c > > >")),
            expected,
            "{limits}"
        );
        let pending = ["a", "b", "c"]
            .map(|name| server.store.stream(name).group("g").info().unwrap().pending as usize);
        assert_eq!(
            pending.iter().sum::<usize>(),
            expected.iter().map(|(_, count)| count).sum::<usize>()
        );
        client.ask("XREADGROUP GROUP g c STREAMS a b c > > >");
        assert_eq!(
            counts(&mut client, &format!("XREADGROUP GROUP g c {limits} STREAMS a b c 0 0 0")),
            expected,
            "{limits}"
        );
        for stream in ["a", "b", "c"] {
            client.ask(&format!("XGROUP DESTROY {stream} g\nXGROUP CREATE {stream} g 0"));
        }
    }
    client.expect("XREAD MAXCOUNT 0 STREAMS a 0", "-ERR MAXCOUNT must be a positive integer");
    client.expect("XREAD MAXSIZE x STREAMS a 0", "-ERR MAXSIZE must be a positive integer");
    client.expect(
        "XREAD COUNT 2 MAXCOUNT 1 STREAMS a 0",
        "-ERR MAXCOUNT must be greater than or equal to COUNT",
    );
}

#[test]
fn the_limits_hold_for_a_read_that_has_waited() {
    let server = Embedded::new();
    let [mut writer, mut plain, mut member] = server.clients();
    writer.ask("XGROUP CREATE s g 0 MKSTREAM");
    writer.block(&mut plain, "XREAD MAXSIZE 1 BLOCK 0 STREAMS s $");
    writer.block(&mut member, "XREADGROUP GROUP g c MAXCOUNT 1 BLOCK 0 STREAMS s >");
    writer.ask("MULTI\nXADD s 1 f v\nXADD s 2 f v\nEXEC");
    assert_eq!([plain.hear(), member.hear()], ["[['s', [['1-0', ['f', 'v']]]]]"; 2]);
}
