//! The flags that name a bucket, and how its times are written.

use crate::sizes;
use chrono::{DateTime, SecondsFormat};
use clap::Args;
use std::path::Path;
use std::time::{Duration, SystemTime};
use streamlog::{Remote, Timestamp};

#[derive(Args)]
pub struct Keys {
    /// For a bucket, when AWS_ACCESS_KEY_ID is not set: use the credentials of the EC2 instance, ECS task or
    /// Kubernetes service account
    #[arg(long)]
    instance_credentials: bool,
}

impl Keys {
    pub fn remote(&self, url: &str) -> streamlog::Result<Remote> {
        if self.instance_credentials {
            Remote::s3_with_instance_credentials(url)
        } else {
            Remote::s3(url)
        }
    }

    /// The remote that has the cold segments of the store in `dir`, for reading them. Without keys the rest of
    /// the store can still be used.
    pub fn remote_of(&self, dir: &Path) -> Option<Remote> {
        Some(self.remote(&Remote::location_of(dir).ok()??).ok()?.uploads(false))
    }
}

/// Those that are not given keep the library's defaults.
#[derive(Args)]
#[command(next_help_heading = "Object storage")]
pub struct RemoteFlags {
    /// Keep a continuous backup there. Keys, region and endpoint come from AWS_ACCESS_KEY_ID,
    /// AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN, AWS_REGION, AWS_ENDPOINT_URL and AWS_ALLOW_HTTP
    #[arg(long, value_name = "s3://BUCKET/PREFIX")]
    remote: Option<String>,
    /// The most that sealed segments take here. Older ones are read from the bucket
    #[arg(long, value_name = "SIZE", value_parser = sizes::parse::<u64>, requires = "remote", conflicts_with = "evict_oldest")]
    local_bytes: Option<u64>,
    /// How far back `restore --at` can go [default: 7days]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, requires = "remote")]
    restore_window: Option<Duration>,
    /// The memory for commits that are not in the bucket yet. Past it, they give way to a checkpoint [default: 32MiB]
    #[arg(long, value_name = "SIZE", value_parser = sizes::parse::<usize>, requires = "remote")]
    remote_backlog: Option<usize>,
    /// The memory for what has been read of cold segments [default: 32MiB]
    #[arg(long, value_name = "SIZE", value_parser = sizes::parse::<usize>, requires = "remote")]
    remote_cache: Option<usize>,
    /// Become the prefix's writer even though it has commits that this store lacks, or has fenced it
    #[arg(long, requires = "remote", conflicts_with = "read_only")]
    take_over: bool,
    #[command(flatten)]
    keys: Keys,
}

impl RemoteFlags {
    /// For the store in `dir`, if it has one.
    pub fn remote(&self, dir: Option<&Path>) -> streamlog::Result<Option<Remote>> {
        let Some(url) = &self.remote else {
            return Ok(dir.and_then(|dir| self.keys.remote_of(dir)));
        };
        let remote = self.keys.remote(url)?.local_bytes(self.local_bytes).take_over(self.take_over);
        let remote = self.restore_window.into_iter().fold(remote, Remote::restore_window);
        let remote = self.remote_backlog.into_iter().fold(remote, Remote::max_backlog);
        Ok(Some(self.remote_cache.into_iter().fold(remote, Remote::cache)))
    }
}

/// In UTC, as [`parse_time`] reads it.
pub fn show_time(time: Timestamp) -> String {
    let date = time.as_millis().try_into().ok().and_then(DateTime::from_timestamp_millis);
    date.map_or(time.to_string(), |date| date.to_rfc3339_opts(SecondsFormat::Millis, true))
}

pub fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    /// In seconds this is the year 5138, and in milliseconds 1973.
    const LEAST_MILLIS: u64 = 100_000_000_000;
    let (text, now) = (text.trim(), SystemTime::now());
    let time = if let Ok(number) = text.parse::<u64>() {
        Some(Timestamp::from_millis(if number < LEAST_MILLIS { number * 1000 } else { number }))
    } else if let Ok(date) = text.parse::<DateTime<chrono::FixedOffset>>() {
        Some(SystemTime::from(date).into())
    } else {
        let ago =
            text.strip_suffix("ago").and_then(|time| humantime::parse_duration(time.trim()).ok());
        ago.and_then(|ago| now.checked_sub(ago)).map(Timestamp::from)
    };
    match time.ok_or("give a time with its zone, such as 2026-03-01T12:00:00Z, a Unix time, or the likes of '10m ago'")? {
        // It would restore the very mistake that it is meant to undo.
        time if time > (now + Duration::from_secs(60)).into() => Err("that is in the future; check its time zone"),
        time => Ok(time),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_as_people_write_it_unless_it_is_ambiguous() {
        for text in [
            "2024-03-01T12:00:00Z",
            "2024-03-01 13:00:00+01:00",
            " 2024-03-01T12:00:00.000z\r",
            "2024-03-01 07:00:00 -0500",
            "1709294400",
            "1709294400000",
        ] {
            assert_eq!(
                parse_time(text).map(show_time).as_deref(),
                Ok("2024-03-01T12:00:00.000Z"),
                "{text}"
            );
        }
        assert!(parse_time("10m ago").unwrap() < parse_time("9 min ago").unwrap());
        for text in
            ["2024-03-01 12:00:00", "2024-03-01", "12:00", "10m", "", "2999-01-01T00:00:00Z"]
        {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }
}
