#!/usr/bin/env python3
"""Shows that the crash tests can fail: breaks each sync and ordering rule of FORMAT.md in turn,
in a copy of the source, and reports which test notices. Arguments pick mutants by name."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple


class Mutant(NamedTuple):
    name: str
    file: str
    # The expression between the two marks is replaced. The rest only finds the place.
    place: str
    replacement: str = "()"


JOURNAL, RECOVER = "engine/journal.rs", "engine/recover.rs"
CHECKPOINT, COMMIT = "engine/checkpoint.rs", "engine/commit.rs"
BACKUP = "engine/backup.rs"
JOURNAL_FILE, WRITER = "disk/journal_file.rs", "disk/segment_writer.rs"
SYNC = "file.sync().map_err(|error| self.poison(error))?"

MUTANTS = [
    Mutant("commit-sync", JOURNAL, f"drop(writer); «{SYNC}»"),
    Mutant("commit-wait", COMMIT, "«self.journal.wait_durable(seq)»", "self.journal.wait_written(seq)"),
    Mutant("commit-wait-of-readers", COMMIT, "«txn.observed().min(core.committed)»", "Seq(0)"),
    Mutant("commit-write-in-interval-mode", COMMIT, "«self.journal.wait_written(seq)», }", "Ok(())"),
    Mutant("commit-watermark", JOURNAL, "kind, at, «writer.synced»", "at.offset"),
    Mutant("failed-sync-is-final", JOURNAL, f"drop(writer); «{SYNC}»", "file.sync().or_else(|_| file.sync()).map_err(|e| self.poison(e))?"),
    Mutant("failed-write-is-final", JOURNAL, "«written.map_err(|error| self.poison(error.fatal()))?»", "drop(written)"),
    Mutant("allocate-sync", JOURNAL, "for damage. «self.sync_now()?»"),
    Mutant("mark", JOURNAL, "«writer.unmarked.is_none_or(|end| end > writer.synced)»", "true"),
    Mutant("mark-sync-on-closing", JOURNAL, "self.mark()?; «self.sync_now()»", "Ok(())"),
    Mutant("new-journal-header-sync", JOURNAL_FILE, "«file.sync()?»"),
    Mutant("new-journal-folder-sync", JOURNAL_FILE, "«dir.sync_folder(&dir.journals())?»; Ok(Self { id, file, len"),
    Mutant("reused-journal-folder-sync", JOURNAL_FILE, "&path)?; «dir.sync_folder(&dir.journals())?»"),
    Mutant("old-journal-sync", JOURNAL, f"«writer.file.{SYNC}»"),
    Mutant("checkpoint-journal-sync", JOURNAL, "next else { «self.sync_now()?»"),
    Mutant("checkpoint-segment-sync", WRITER, "-> Result<()> { «self.sync_files(threads)?»", "self.files.clear()"),
    Mutant("checkpoint-folder-sync", WRITER, "extend(«[folder, self.dir.segments()]»)", "[self.dir.segments(), self.dir.segments()]"),
    Mutant("checkpoint-segments-sync", WRITER, "extend(«[folder, self.dir.segments()]»)", "[folder.clone(), folder]"),
    Mutant("checkpoint-file-sync", "disk/checkpoint_file.rs", "incomplete. «file.sync()?»"),
    Mutant("checkpoint-root-sync", "disk/checkpoint_file.rs", "«dir.sync_folder(&dir.root)?»"),
    Mutant("checkpoint-before-removing-journals", CHECKPOINT, "«checkpoints.unsynced.append(unsynced)»",
           "if checkpoints.first_journal < summary.journal.file.no { self.dir.remove(&self.dir.journal(checkpoints.first_journal))?; checkpoints.first_journal += 1 } checkpoints.unsynced.append(unsynced)"),
    Mutant("compact-keeps-the-old-segment", "engine/compact.rs", "«superseded.extend(old)»", "self.with_state(|state| state.retire(&old))?; self.journal.sync_all()?; old.iter().try_for_each(|s| self.dir.remove(&self.dir.segment(s.file.no)))?"),
    Mutant("extend-only-what-is-durable", "engine/flush.rs", "«self.journal.sync_all()?»"),
    Mutant("extend-only-beyond-the-blocks", WRITER, "«file.write(start, bytes)?»", "let kept = file.read(Offset(0), start.0 as usize)?; file.file.truncate(Offset(0)).during(\"cut\", &file.path)?; file.write(Offset(0), &[&kept, bytes].concat())?"),
    Mutant("extend-sync-before-closing", WRITER, "«self.unsynced.sync_files(self.sync_threads)?»", "self.unsynced.files.clear()"),
    Mutant("extend-keeps-the-file-open", WRITER, "«self.unsynced.files.insert(no, file.clone())»; Ok(file)", "let path = file.path.to_path_buf(); drop(file); self.unsynced.files.insert(no, self.dir.open(path.clone(), Mode::Read)?.0); return Ok(self.dir.open(path, Mode::Write)?.0)"),
    Mutant("drop-sync", "engine/flush.rs", "«self.journal.wait_durable(died_at)?»"),
    Mutant("create-ancestors-sync", RECOVER, "«dir.sync_ancestors()?»"),
    Mutant("create-checkpoint-first", RECOVER, "«write(summary)?»; dir.create_folder", "Offset(0)"),
    Mutant("create-root-sync", RECOVER, "segments())?; «dir.sync_folder(&dir.root)?»"),
    Mutant("open-root-sync", RECOVER, "«dir.sync_folder(&dir.root)?»; for unproven"),
    Mutant("open-rewrite", RECOVER, "«unproven.file.write(unproven.offset, &unproven.bytes)?»"),
    Mutant("open-rewrite-sync", RECOVER, "«unproven.file.sync()?»"),
    Mutant("open-before-removing-leftovers", RECOVER, "«make_durable(&dir, &journal)?»", "remove_leftovers(&dir, summary.journal.file.no..=journal.end.file.no, &segments)?; make_durable(&dir, &journal)?"),
    Mutant("open-new-epoch", "disk/journal_reader.rs", "«epoch.0.checked_add(1)»", "Some(epoch.0)"),
    Mutant("open-epoch-sync", JOURNAL, "FrameKind::Commits)?; «self.sync_now()»", "Ok(())"),
    Mutant("copy-marker-sync", "disk/copying.rs", "«dir.sync_folder(&dir.root)?»"),
    Mutant("copy-close-first", "rescue/copy.rs", "«self.store.close()?»"),
    Mutant("copy-final-sync", "disk/copying.rs", "«dir.sync_folder(&dir.root)» }", "Ok(())"),
    Mutant("backup-only-what-is-durable", BACKUP, "«self.journal.wait_durable(seq)?»"),
    Mutant("backup-segment-sync", BACKUP, "«to.sync()»", "Ok(())"),
    Mutant("backup-folder-sync", BACKUP, "«into.sync_folder(folder)»", "Ok::<(), Error>(())"),
    Mutant("backup-ancestors-sync", BACKUP, "«into.sync_ancestors()?»"),
]

ROOT = Path(__file__).resolve().parent.parent
COPY = ROOT / "target" / "mutants"


def spaced(text: str) -> str:
    return r"\s*".join(map(re.escape, text.split()))


def build() -> dict[str, str]:
    """Builds the tests once, with every mutant behind an environment variable."""
    for name in ["src", "tests", "benches"]:
        shutil.copytree(ROOT / name, COPY / name, dirs_exist_ok=True)
    for name in ["Cargo.toml", "Cargo.lock"]:
        shutil.copy(ROOT / name, COPY / name)
    for file in {mutant.file for mutant in MUTANTS}:
        source, spans = (ROOT / "src" / file).read_text(), {}
        for mutant in (mutant for mutant in MUTANTS if mutant.file == file):
            before, old, after = map(spaced, re.split("[«»]", mutant.place))
            matches = list(re.finditer(rf"{before}\s*({old})\s*{after}", source))
            assert len(matches) == 1, f"{mutant.name} has {len(matches)} places"
            spans.setdefault(matches[0].span(1), []).append(mutant)
        for (start, end), mutants in sorted(spans.items(), reverse=True):
            arms = "".join(f'Ok("{m.name}") => {{ {m.replacement} }} ' for m in mutants)
            switch = f'(match std::env::var("MUTANT").as_deref() {{ {arms} _ => {source[start:end]} }})'
            source = source[:start] + switch + source[end:]
        (COPY / "src" / file).write_text("#![allow(warnings)]\n" + source)
    command = "cargo test --no-default-features --no-run --test model --test store --message-format json-render-diagnostics"
    output = subprocess.run(command.split(), cwd=COPY, check=True, stdout=subprocess.PIPE, text=True).stdout
    built = (json.loads(line) for line in output.splitlines())
    return {item["target"]["name"]: item["executable"] for item in built if item.get("executable")}


def first_failure(programs: dict[str, str], name: str) -> str | None:
    for program, tests in [("model", "failing_calls"), ("store", ""), ("model", "")]:
        env = {**os.environ, "MUTANT": name}
        # Tests with real threads may wait for ever once the store is broken.
        command = [programs[program], tests, "--skip", "real_disk", "--skip", "blocking"]
        run = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace", timeout=900)
        if run.returncode != 0:
            return (re.findall(r"test (\S+) \.\.\. FAILED", run.stdout) + ["a crash"])[0]
    return None


def main() -> int:
    programs = build()
    assert first_failure(programs, "none") is None, "the tests fail without a mutant"
    names, missed = sys.argv[1:] or [mutant.name for mutant in MUTANTS], 0
    for name in names:
        failure = first_failure(programs, name)
        missed += failure is None
        print(f"{name}: {failure or 'NOT NOTICED'}", flush=True)
    print(f"{len(names) - missed} of {len(names)} noticed")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
