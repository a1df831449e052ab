//! A remote on S3, or on a server that speaks its protocol, set up from the environment.

use crate::types::{Error, Remote, Result};
use object_store::aws::AmazonS3Builder;
use object_store::{BackoffConfig, ClientOptions, RetryConfig};
use std::io;
use std::sync::Arc;
use std::time::Duration;

impl Remote {
    /// The remote at a URL like `s3://BUCKET/PREFIX`. This makes no request.
    ///
    /// The keys come from `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and `AWS_SESSION_TOKEN`, and it
    /// is an error if the first two are not set. `AWS_REGION`, `AWS_ENDPOINT_URL` and `AWS_ALLOW_HTTP`
    /// say where the server is.
    pub fn s3(url: &str) -> Result<Self> {
        let (Some(key), Some(secret)) =
            (setting("AWS_ACCESS_KEY_ID")?, setting("AWS_SECRET_ACCESS_KEY")?)
        else {
            // Without keys, `object_store` would ask the cloud's metadata address for some.
            return Err(Error::InvalidArgument(
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or ask for the instance's credentials",
            ));
        };
        let token = setting("AWS_SESSION_TOKEN")?;
        let builder =
            AmazonS3Builder::new().with_access_key_id(key).with_secret_access_key(&secret);
        let builder = token.iter().fold(builder, AmazonS3Builder::with_token);
        connect(builder, url, token.into_iter().chain([secret]).collect())
    }

    /// Like [`s3`](Self::s3), but without keys in the environment it gets the credentials of the EC2
    /// instance, ECS task or Kubernetes service account that it runs as.
    pub fn s3_with_instance_credentials(url: &str) -> Result<Self> {
        match setting("AWS_ACCESS_KEY_ID")? {
            Some(_) => Self::s3(url),
            None => connect(AmazonS3Builder::from_env(), url, Vec::new()),
        }
    }
}

/// `None` if it is unset or empty. A file of settings from Windows leaves a line's end behind each.
fn setting(name: &str) -> Result<Option<String>> {
    let value = std::env::var_os(name).unwrap_or_default();
    match value
        .to_str()
        .map(str::trim)
        .filter(|text| text.bytes().all(|byte| byte.is_ascii_graphic()))
    {
        Some(text) => Ok(Some(text.to_owned()).filter(|text| !text.is_empty())),
        None => Err(Error::bucket(
            "use",
            name.into(),
            io::Error::other("it has a space, or a character that is not ASCII"),
        )),
    }
}

fn connect(builder: AmazonS3Builder, url: &str, secrets: Vec<String>) -> Result<Remote> {
    let rest = url
        .trim()
        .split_once("://")
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("s3"))
        .map(|(_, rest)| rest);
    let (bucket, prefix) =
        rest.map(|rest| rest.split_once('/').unwrap_or((rest, ""))).unwrap_or_default();
    // The error repeats nothing, since people put keys into URLs.
    if !is_name(bucket) {
        return Err(Error::InvalidArgument(
            "a remote is written s3://BUCKET/PREFIX; its keys and endpoint come from AWS_ variables",
        ));
    }
    let region = setting("AWS_REGION")?.or(setting("AWS_DEFAULT_REGION")?);
    if region.as_deref().is_some_and(|region| !is_name(region)) {
        return Err(Error::InvalidArgument("AWS_REGION must be a name such as eu-west-1"));
    }
    let allows_http = setting("AWS_ALLOW_HTTP")?
        .is_some_and(|text| ["true", "1", "yes", "on"].contains(&&*text.to_lowercase()));
    // Each kind of request has its own limit on time, and the engine's jobs try again for themselves.
    let client = ClientOptions::new().with_allow_http(allows_http).with_timeout_disabled();
    let backoff = BackoffConfig {
        init_backoff: Duration::from_millis(50),
        max_backoff: Duration::from_secs(1),
        base: 2.0,
    };
    let retry = RetryConfig { backoff, max_retries: 3, retry_timeout: Duration::from_secs(5) };
    let builder = builder.with_bucket_name(bucket).with_client_options(client).with_retry(retry);
    let builder = region.into_iter().fold(builder, AmazonS3Builder::with_region);
    let builder = endpoint(allows_http)?.into_iter().fold(builder, AmazonS3Builder::with_endpoint);
    // It fails only if the program has chosen a provider already.
    #[allow(deprecated, reason = "ring lacks only post-quantum algorithms")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let root = format!("s3://{bucket}");
    let store = builder
        .build()
        .map_err(|error| Error::bucket("use", root.clone().into(), io::Error::other(error)))?;
    Remote::under((Arc::new(store), &root), prefix, secrets)
}

fn is_name(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

fn endpoint(allows_http: bool) -> Result<Option<String>> {
    let Some(text) = setting("AWS_ENDPOINT_URL")? else { return Ok(None) };
    let url = reqwest::Url::parse(&text)
        .ok()
        .filter(|url| !url.authority().contains('@') && url.query().or(url.fragment()).is_none());
    match url.as_ref().map(|url| (url.scheme(), url)) {
        Some(("http", _)) if !allows_http => {
            Err(Error::InvalidArgument("an AWS_ENDPOINT_URL without TLS needs AWS_ALLOW_HTTP=true"))
        }
        Some(("http" | "https", url)) => Ok(Some(url.to_string())),
        _ => Err(Error::InvalidArgument(
            "AWS_ENDPOINT_URL must be like https://HOST:PORT, without keys",
        )),
    }
}
