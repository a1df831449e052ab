//! Cuts the power under a real file system, in a loop-mounted image of the test's own. It needs root, loop
//! devices, `xfs_io`, and that file system's `mkfs`.

use super::{check, run_writer};
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

fn run(program: &str, arguments: &[&dyn AsRef<OsStr>]) {
    let status = Command::new(program).args(arguments).status();
    assert!(status.is_ok_and(|status| status.success()), "{program} failed");
}

struct Mounted(PathBuf);

impl Drop for Mounted {
    fn drop(&mut self) {
        run("umount", &[&self.0]);
    }
}

fn cut_power_under(file_system: &str) -> streamlog::Result<()> {
    const ROUNDS: u64 = 200;
    let scratch = tempfile::tempdir().unwrap();
    let [image, point] = ["image", "mounted"].map(|name| scratch.path().join(name));
    std::fs::File::create(&image).and_then(|file| file.set_len(512 << 20)).unwrap();
    std::fs::create_dir(&point).unwrap();
    run(&format!("mkfs.{file_system}"), &[&"-q", &image]);
    let mount = || {
        run("mount", &[&"-o", &"loop", &image, &point]);
        Mounted(point.clone())
    };
    // Without `-f`, this is the shutdown ioctl that flushes neither data nor the log.
    let cut = || run("xfs_io", &[&"-x", &"-c", &"shutdown", &point]);
    let (dir, mut rng, mut known) = (point.join("store"), fastrand::Rng::with_seed(1), [0; 3]);
    let (mut mounted, mut unsynced_lost) = (mount(), 0);
    for round in 0..ROUNDS {
        let mode = ["always", "synced", "always", "synced-mapped"][round as usize % 4];
        let unsynced = point.join(format!("unsynced-{round}"));
        // The writer dies first, as it would with the power: a sync that overlaps the shutdown can
        // report success for what is then lost.
        let acknowledged = run_writer(&dir, mode, &mut rng);
        std::fs::write(&unsynced, "content").unwrap();
        cut();
        drop(mounted);
        mounted = mount();
        unsynced_lost += u64::from(std::fs::read(&unsynced).unwrap_or_default() != b"content");
        check(&dir, &mut known, acknowledged, round % 3 == 0)?;
    }
    drop(mounted);
    println!(
        "{file_system}: {} commits in {ROUNDS} cuts, which lost {unsynced_lost} unsynced files",
        known.iter().sum::<u64>()
    );
    assert!(unsynced_lost > 0, "the cuts lose nothing, so they show nothing");
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn a_power_cut_under_ext4_loses_nothing_that_was_synced() -> streamlog::Result<()> {
    cut_power_under("ext4")
}

#[test]
#[ignore = "needs root"]
fn a_power_cut_under_xfs_loses_nothing_that_was_synced() -> streamlog::Result<()> {
    cut_power_under("xfs")
}

#[test]
#[ignore = "needs root"]
fn a_power_cut_under_btrfs_loses_nothing_that_was_synced() -> streamlog::Result<()> {
    cut_power_under("btrfs")
}
