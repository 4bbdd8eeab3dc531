//! Building indexes, and what a killed run leaves behind.

use std::fs;
use std::path::Path;

use crate::support::*;

fn drafts(folder: &Path) -> usize {
    let Ok(entries) = fs::read_dir(folder.join(".ringscan")) else { return 0 };
    entries.filter(|entry| entry.as_ref().unwrap().file_name().to_string_lossy().starts_with(".draft-")).count()
}

#[test]
fn the_next_run_removes_the_drafts_of_a_killed_one_and_not_those_of_a_running_one() {
    let (folder, gate) = (Folder::new(), Gate::new());
    let path = folder.write("n.arrow", &[numbers(0..100)]);
    let running = gate.engine(16).table(&path).snapshot().wait().unwrap().build_index();
    eventually(|| gate.is_holding());
    assert_eq!(drafts(folder.path()), 1);

    let snapshot = engine(16).table(&path).snapshot().wait().unwrap();
    for expected_new in [1, 0] {
        folder.put(".ringscan/.draft-killed", b"half an index");
        assert_eq!(snapshot.build_index().wait().unwrap().indexed_files, expected_new);
        assert_eq!(drafts(folder.path()), 1);
    }
    drop(gate);
    assert_eq!(running.wait().unwrap().indexed_files, 1);
    assert_eq!(drafts(folder.path()), 0);
}
