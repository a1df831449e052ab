//! The flags for the library's sizes, and how a size is written.

use bytesize::ByteSize;
use clap::Args;
use streamlog::Options;

/// Those that are not given keep the library's defaults.
#[derive(Args)]
#[command(next_help_heading = "Sizes, written like 64MiB or 1GB")]
pub struct Sizes {
    /// The most that the store's directory may take, from 16MiB up. When it is full, appends are
    /// refused
    #[arg(long, value_name = "SIZE", value_parser = parse::<u64>)]
    max_disk: Option<u64>,
    /// How much journal makes a checkpoint due, from 1KiB to 1GiB [default: 32MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse::<usize>)]
    journal_size: Option<usize>,
    /// The size of a large stream's segment files, from 256B to 1GiB [default: 32MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse::<usize>)]
    segment_size: Option<usize>,
    /// The memory for all streams' newest entries, up to 1GiB [default: 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse::<usize>)]
    tail_budget: Option<usize>,
    /// The memory for segments' indexes [default: 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse::<usize>)]
    index_cache: Option<usize>,
    /// The memory for blocks that groups and trims have read [default: 4MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse::<usize>)]
    block_cache: Option<usize>,
}

impl Sizes {
    pub fn options(&self) -> Options {
        let options = self.max_disk.into_iter().fold(Options::new(), Options::max_disk_bytes);
        let options = self.journal_size.into_iter().fold(options, Options::journal_size);
        let options = self.segment_size.into_iter().fold(options, Options::segment_size);
        let options = self.tail_budget.into_iter().fold(options, Options::tail_budget);
        let options = self.index_cache.into_iter().fold(options, Options::index_cache);
        self.block_cache.into_iter().fold(options, Options::block_cache)
    }
}

/// A number of bytes, with or without a unit.
pub fn parse<T: TryFrom<u64>>(text: &str) -> Result<T, &'static str> {
    let size = text.parse::<ByteSize>().ok().and_then(|size| size.as_u64().try_into().ok());
    size.ok_or("give a number of bytes, or a size such as 64MiB or 1GB")
}
