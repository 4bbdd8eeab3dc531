//! A cluster together with the other settings of a session.

use ringscan_server::{Cluster, Security};
use ringscan_sql::Session;

#[tokio::test]
async fn attaching_a_cluster_keeps_earlier_changes_to_the_state() {
    let engine = ringscan::Engine::builder().build().unwrap();
    let builder = Session::builder(&engine).with_state(|state| state.with_session_id("mine".into()));
    // Nothing connects to a worker before the first query.
    let session = Cluster::new(["127.0.0.1:0"], &Security::new()).unwrap().attach(builder).build().unwrap();
    assert_eq!(session.context().session_id(), "mine");
}
