//! The flags that spell a retention rule.

use crate::sizes;
use clap::{ArgGroup, Args};
use std::time::Duration;
use streamlog::Retention;

#[derive(Args)]
#[command(group = ArgGroup::new("limit").multiple(true))]
pub struct RetentionFlags {
    /// Streams drop entries older than this, such as 90s or 7d
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, group = "limit")]
    retention_max_age: Option<Duration>,
    /// Streams keep this many bytes of field names and values
    #[arg(long, value_name = "SIZE", value_parser = sizes::parse::<u64>, group = "limit")]
    retention_max_bytes: Option<u64>,
    /// Streams keep this many entries
    #[arg(long, value_name = "COUNT", group = "limit")]
    retention_max_len: Option<u64>,
    /// In spite of those limits, they keep what a group has not read or not acknowledged
    #[arg(long, requires = "limit")]
    retention_acked: bool,
}

impl RetentionFlags {
    pub fn rule(&self) -> Option<Retention> {
        let mut rule =
            self.retention_max_age.into_iter().fold(Retention::new(), Retention::max_age);
        (rule.max_bytes, rule.max_len) = (self.retention_max_bytes, self.retention_max_len);
        rule.acked = self.retention_acked;
        (rule != Retention::new()).then_some(rule)
    }
}
