//! Random filters, top-ks and joins with every kind of skipping on, against DataFusion over the same rows in
//! memory. `RINGSCAN_SEEDS=a..b` runs other seeds.

use std::sync::Arc;

use datafusion::datasource::MemTable;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::prelude::{SessionConfig, SessionContext};
use rand::prelude::*;
use ringscan::internal::Hooks;
use ringscan::{Engine, PackOptions};

use crate::random::{Domain, domains, filter, seeds, write};
use crate::support::*;

const QUERIES_PER_SEED: usize = 150;

fn query(domains: &[Domain], rng: &mut StdRng) -> String {
    let (filter, name) = (filter(domains, 2, rng), domains.choose(rng).unwrap().name);
    let order = ["", "DESC", "NULLS FIRST", "DESC NULLS LAST"].choose(rng).unwrap();
    match rng.random_range(0..10) {
        0 => format!("SELECT id, pad FROM t ORDER BY {name} {order}, id DESC LIMIT {}", rng.random_range(1..400)),
        1 => format!("SELECT id, pad FROM t WHERE {filter} ORDER BY {name} {order}, id LIMIT 9"),
        2 => {
            let on = ["=", "IS NOT DISTINCT FROM"].choose(rng).unwrap();
            let join = ["JOIN", "LEFT JOIN", "RIGHT JOIN"].choose(rng).unwrap();
            let few = format!(
                "SELECT {name} AS key FROM t WHERE id IN ({}, {})",
                rng.random_range(0..12_000),
                rng.random_range(0..12_000)
            );
            format!("SELECT count(*), sum(id), max(pad) FROM ({few}) {join} t ON key {on} {name}")
        }
        4 | 5 => joins(&filter, rng),
        3 => format!("SELECT min(id), min(u), max(i), max(id + 1) FROM t WHERE {filter}"),
        _ => format!("SELECT count(*), sum(id), max(pad) FROM t WHERE {filter}"),
    }
}

/// Three inputs whose columns have the same names and other values.
fn joins(filter: &str, rng: &mut StdRng) -> String {
    let input = |rng: &mut StdRng| {
        let shifted = "SELECT id + 20000 AS id, id AS k FROM t";
        let inputs = [
            "SELECT id, id AS k FROM t".into(),
            "SELECT id, 11999 - id AS k FROM t".into(),
            shifted.into(),
            format!("{shifted} WHERE {filter}"),
            format!("{shifted} ORDER BY k LIMIT 7000"),
            format!("{shifted} WHERE id < 6000 UNION ALL SELECT id AS k, id + 6000 AS id FROM t"),
            "SELECT max(id) AS id, id / 2 AS k FROM t GROUP BY 2".into(),
        ];
        inputs.choose(rng).unwrap().clone()
    };
    let (a, b, id) = (input(rng), input(rng), rng.random_range(0..12_000));
    let join =
        ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN", "LEFT SEMI JOIN", "LEFT ANTI JOIN"].choose(rng).unwrap();
    let (on, other) = if join.len() > 10 { ("a.id = b.k AND a.k <> b.id", "a.k") } else { ("a.k = b.k", "b.id") };
    let (from, key) = (format!("({a}) a {join} ({b}) b ON {on}"), *["a.id", other].choose(rng).unwrap());
    let sums = format!("SELECT count(*), sum(a.id), sum({other})");
    match rng.random_range(0..3) {
        0 => format!("{sums} FROM {from} JOIN (VALUES ({id}), ({id} + 20000)) v(n) ON n = {key}"),
        1 => format!("{sums} FROM {from} WHERE {key} IS NULL OR {key} < {id}"),
        _ => format!("SELECT a.id, {other} FROM {from} ORDER BY {key} DESC NULLS LAST, 1, 2 LIMIT 5"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn skipping_never_changes_an_answer() {
    compare_answers(false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn packing_never_changes_an_answer() {
    compare_answers(true).await;
}

/// Odd seeds have an index or, if everything is packed, copies.
async fn compare_answers(packs_everything: bool) {
    let (domains, mut answered, mut skipped) = (domains(), 0, [0; 3]);
    for seed in seeds(0..4) {
        let (mut rng, mut fixture) = (StdRng::seed_from_u64(seed), Fixture::new(32));
        let rows = write(&fixture, &domains, &mut rng);
        let engine = |chunk_bytes| {
            let hooks = Hooks { chunk_bytes, packs_everything, unit_rows: Some(512), ..Hooks::default() };
            Engine::builder().with_memory_bytes(32 * MIB).with_hooks(hooks).build().unwrap()
        };
        let table = engine(Some(1 << 14)).table(fixture.folder.path());
        if seed % 2 == 1 && packs_everything {
            table.pack(&PackOptions::new()).await.unwrap();
        } else if seed % 2 == 1 {
            table.snapshot().await.unwrap().build_index().await.unwrap();
        }
        fixture.engine = engine(Some([2048, 8192, 32_768][seed as usize / 2 % 3]));
        let partitioned = |config: SessionConfig| {
            let config = config.set_usize("datafusion.optimizer.hash_join_single_partition_threshold", 0);
            config.set_usize("datafusion.optimizer.hash_join_single_partition_threshold_rows", 0)
        };
        let session =
            fixture.session_with(|builder| if seed % 4 < 2 { builder } else { builder.with_config(partitioned) });
        let plain = SessionConfig::new().set_bool("datafusion.optimizer.enable_dynamic_filter_pushdown", false);
        let mut rules = PhysicalOptimizer::new().rules;
        rules.retain(|rule| !rule.name().starts_with("FilterPushdown"));
        let state = ringscan_sql::with_planning_rules(SessionStateBuilder::new_with_default_features());
        let state = state.with_physical_optimizer_rules(rules);
        let reference = SessionContext::new_with_state(state.with_config(plain.with_target_partitions(1)).build());
        reference.register_table("t", Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]]).unwrap())).unwrap();

        for _ in 0..QUERIES_PER_SEED {
            let sql = query(&domains, &mut rng);
            let Ok(expected) = ask_context(&reference, &sql).await else { continue };
            if rng.random_bool(0.7) {
                fixture
                    .engine
                    .table(fixture.folder.path())
                    .snapshot()
                    .await
                    .unwrap()
                    .evict(&Default::default())
                    .unwrap();
            }
            match ask(&session, &sql).await {
                // Whether a cast meets a value that it cannot take depends on how rows fall into batches.
                Err(error) if sql.contains("CAST") || sql.contains("abs") || sql.contains("AT TIME") => {
                    println!("{sql}: {error}")
                }
                answer => assert_eq!(answer.map_err(|error| error.to_string()), Ok(expected), "seed {seed}: {sql}"),
            }
            answered += 1;
        }
        let usage = fixture.engine.stats().usage;
        assert_eq!(usage.packed_bytes > 0, packs_everything);
        let counts = [usage.pruned_morsels, usage.dynamically_pruned_morsels, usage.filtered_morsels];
        skipped = std::array::from_fn(|at| skipped[at] + counts[at]);
    }
    println!("{answered} answers; morsels skipped by zones, dynamic filters and filter first: {skipped:?}");
    assert!(answered > QUERIES_PER_SEED / 2 && skipped.iter().all(|&count| count > 0));
}
