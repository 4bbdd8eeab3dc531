//! Where a session spills to, and the limit on that. `tests/interop/test_limits.py` kills processes that spill.

use std::fs;
use std::path::Path;

use futures::TryStreamExt;
use ringscan_sql::Session;

use crate::support::*;

const SORT: &str = "SELECT pad FROM t ORDER BY down";

fn small_session(fixture: &Fixture) -> Session {
    fixture.session_with(|it| it.with_query_memory_bytes(16 * MIB).with_config(|it| it.with_target_partitions(1)))
}

async fn spilling_session(fixture: &Fixture, folder: &Path) -> Session {
    let session = small_session(fixture);
    ask(&session, &format!("SET datafusion.runtime.temp_directory = '{}'", folder.display())).await.unwrap();
    session
}

fn entries(folder: &Path) -> usize {
    fs::read_dir(folder).unwrap().count()
}

#[tokio::test]
async fn a_named_folder_is_swept_and_left_clean() {
    let (fixture, folder) = (Fixture::new(32), tempfile::tempdir().unwrap());
    fixture.write_rows(100_000);
    // A lock file that nobody holds is what a killed process leaves. The other two are not Ringscan's.
    fs::create_dir_all(folder.path().join("ringscan-spill-killed/inner")).unwrap();
    fs::create_dir(folder.path().join("ringscan-spill-notes")).unwrap();
    for name in ["ringscan-spill-killed.lock", "ringscan-spill-killed/inner/rows", "ringscan-spill-notes.txt"] {
        fs::write(folder.path().join(name), "").unwrap();
    }
    let session = spilling_session(&fixture, folder.path()).await;
    assert!(!folder.path().join("ringscan-spill-killed").exists());
    assert_eq!(entries(folder.path()), 2);

    let mut batches = session.sql(SORT).await.unwrap();
    let first_rows = batches.try_next().await.unwrap().unwrap().num_rows();
    drop((session, spilling_session(&fixture, folder.path()).await));
    assert_eq!(entries(folder.path()), 4, "a running query keeps its lock file and its folder");
    let rows = batches.try_fold(first_rows, async |rows, batch| Ok(rows + batch.num_rows())).await.unwrap();
    assert_eq!(rows, 100_000);
    let began = std::time::Instant::now();
    while entries(folder.path()) > 2 {
        assert!(began.elapsed().as_secs() < 60, "the spill folder stays");
        tokio::task::yield_now().await;
    }
}

#[tokio::test]
async fn the_limit_on_spilled_bytes_holds_however_it_is_set() {
    let fixture = Fixture::new(32);
    fixture.write_rows(100_000);
    let [by_sql, by_call] = [(); 2].map(|()| small_session(&fixture));
    ask(&by_sql, "SET datafusion.runtime.max_temp_directory_size = '1K'").await.unwrap();
    by_call.context().runtime_env().disk_manager.set_max_temp_directory_size(1024).unwrap();
    for session in [by_sql, by_call] {
        let error = ask(&session, SORT).await.map(drop).unwrap_err().to_string();
        assert!(error.contains("max_temp_directory_size"), "{error}");
    }
}
