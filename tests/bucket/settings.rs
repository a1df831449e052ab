//! Keys, endpoints and URLs that are wrong.

use crate::minio::{KEY, SECRET};
use crate::{Site, fill, said};

#[test]
fn a_wrong_setting_is_named_and_no_secret_is_repeated() {
    let site = Site::new();
    fill(&mut site.serve("--dir data --remote REMOTE").1, 1..=1);
    let with = |name: &str, value: &str, succeeds| {
        let mut command = site.command("info --remote REMOTE");
        command.env(name, value);
        said(command, succeeds)
    };
    with("AWS_ACCESS_KEY_ID", &format!(" {KEY}\r"), true);
    for (name, value, cause) in [
        ("AWS_SECRET_ACCESS_KEY", "", "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"),
        ("AWS_SECRET_ACCESS_KEY", "another-secret", "SignatureDoesNotMatch"),
        ("AWS_SESSION_TOKEN", SECRET, "cannot list"),
        ("AWS_ACCESS_KEY_ID", "made\nup", "AWS_ACCESS_KEY_ID"),
        ("AWS_REGION", "eu/west", "AWS_REGION"),
        ("AWS_ALLOW_HTTP", "false", "AWS_ALLOW_HTTP=true"),
        ("AWS_ENDPOINT_URL", &site.minio.address.to_string(), "AWS_ENDPOINT_URL must be"),
        (
            "AWS_ENDPOINT_URL",
            &format!("http://{KEY}:{SECRET}@{}", site.minio.address),
            "without keys",
        ),
    ] {
        let error = with(name, value, false);
        assert!(error.contains(cause), "{name}={value}: {error}");
    }
    for (url, cause) in [
        ("s3://nobucket/orders", "NoSuchBucket"),
        ("s3://backups/shop", "there is no store at s3://backups/shop"),
        ("s3://backups/a//b", "prefix"),
        ("backups/orders", "s3://BUCKET/PREFIX"),
        (&format!("s3://{KEY}:{SECRET}@backups/orders"), "s3://BUCKET/PREFIX"),
    ] {
        let error = site.fails(&format!("verify --remote {url}"));
        assert!(error.contains(cause), "{url}: {error}");
    }
    site.ok("verify --remote REMOTE/");
}
