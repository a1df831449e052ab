#!/usr/bin/env bash
# Checks that the first release's examples and library tests still compile against this tree, and that
# this tree's binary has its commands and flags. `tests/format` opens what it stored.
set -euo pipefail
cd "$(dirname "$0")/.."

release=e0b4cb5f540a16688066fe0d803d9398358a1d9c
old=target/release-1
rm -rf $old && mkdir -p $old
git archive $release FORMAT.md examples fuzz/src src \
    tests/{common,corpus.rs,format,kill,model,scenarios.rs,store} | tar x -C $old
mv $old/src $old/its-src

cp Cargo.lock $old
cat >$old/Cargo.toml <<TOML
[package]
name = "release-1"
edition = "2024"

[workspace]

[dependencies]
crc32fast = "1"
fastrand = "2"
futures-core = "0.3"
streamlog = { path = "../..", default-features = false, features = ["server", "sim"] }
tempfile = "3"
tokio = { version = "1", features = ["macros", "rt-multi-thread", "time"] }
TOML
cargo check --quiet --manifest-path $old/Cargo.toml --target-dir target --examples --tests

cargo build --quiet --profile test
streamlog=target/debug/streamlog
while read -r command flags; do
    help=$($streamlog "$command" --help)
    for flag in $flags; do
        grep -qE -- "^ +(-., )?$flag( |,|$)" <<<"$help" || { echo "$command has lost $flag" && exit 1; }
    done
done <tests/cli/released-flags.txt

commands=$(sed -nE 's/^ +"([a-z|-]+)" -?[0-9]+ ".*/\1/p' $old/its-src/server/commands/table.rs)
[[ $(wc -l <<<"$commands") -gt 50 ]]
mkdir $old/empty
for command in $commands; do
    [[ $($streamlog exec --dir $old/empty --json COMMAND INFO "$command") == "[[\"$command\""* ]] ||
        { echo "the server has lost $command" && exit 1; }
done
echo "the first release's programs, flags and $(wc -l <<<"$commands") commands are all still there"
