//! The server and the command line, as their clients see them.

#[path = "../common/process.rs"]
mod process;
#[path = "../common/resp.rs"]
mod resp;

#[test]
fn the_server_answers_after_a_restart() {
    let dir = tempfile::tempdir().unwrap();
    let mut server = process::Process::start(dir.path(), &[]);
    server.terminate();
    server.restart();
    let mut client = resp::Client::connect(server.address()).unwrap();
    assert_eq!(client.call(&["PING"]), resp::Value::simple("PONG"));
}
