//! Runs each fault of the table twice: with the corrections, and on DataFusion alone.
#![allow(clippy::unwrap_used)]

mod table;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeBinaryArray, Int8Array, Int64Array, RecordBatch, TimestampSecondArray};
use arrow::datatypes::{Field, Schema};
use arrow::util::display::array_value_to_string;
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::collect;
use datafusion::prelude::{SessionConfig, SessionContext, col};
use ringscan_datafusion_fixes::{
    batch_windows_rule, logical_plan, physical_plan, with_planning_rules, with_session_rules,
};

use self::table::{FAULTS, Fault, Right, SETUP};

#[derive(Clone, Copy, PartialEq)]
enum Corrections {
    None,
    PlanningRules,
    All,
}

async fn context(corrections: Corrections) -> Result<SessionContext> {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(64 << 20, 1.0).build_arc()?;
    let config = SessionConfig::new().with_target_partitions(2);
    let state = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime).with_default_features();
    let state = match corrections {
        Corrections::None => state,
        Corrections::PlanningRules => with_planning_rules(state),
        Corrections::All => {
            with_session_rules(with_planning_rules(state)).with_physical_optimizer_rule(batch_windows_rule())
        }
    };
    let context = SessionContext::new_with_state(state.build());
    for sql in SETUP {
        context.sql(sql).await?;
    }

    // SQL can declare neither an order nor an extension type.
    let sorted = RecordBatch::try_from_iter([
        ("id", Arc::new(Int64Array::from(vec![0, 1, 2, 3])) as ArrayRef),
        ("down", Arc::new(Int64Array::from(vec![3, 2, 1, 0]))),
        ("at", Arc::new(TimestampSecondArray::from(vec![3600, 86_400, 90_000, 90_000]))),
    ])?;
    let orders = ["id", "at"].map(|name| vec![col(name).sort(true, false)]).into();
    let sorted = MemTable::try_new(sorted.schema(), vec![vec![sorted]])?.with_sort_order(orders);
    context.register_table("sorted", Arc::new(sorted))?;
    let uuids = FixedSizeBinaryArray::try_from_iter([[0x12; 16], [0xab; 16]].into_iter())?;
    let columns: Vec<ArrayRef> = vec![Arc::new(uuids), Arc::new(Int8Array::from(vec![2, 0]))];
    let fields = [("u", "arrow.uuid"), ("b", "arrow.bool8")].into_iter().zip(&columns).map(|((name, kind), column)| {
        let metadata = [("ARROW:extension:name".into(), kind.into())];
        Field::new(name, column.data_type().clone(), true).with_metadata(metadata.into())
    });
    let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
    context.register_batch("extended", RecordBatch::try_new(schema, columns)?)?;
    Ok(context)
}

/// Values with spaces between them, and rows with `|`.
async fn rows(sql: &str, corrections: Corrections) -> Result<String> {
    let context = context(corrections).await?;
    let state = context.state();
    let batches = if corrections == Corrections::All {
        let statement = state.sql_to_statement(sql, &state.config_options().sql_parser.dialect)?;
        collect(physical_plan(&state, &logical_plan(&state, statement).await?).await?, context.task_ctx()).await?
    } else {
        context.sql(sql).await?.collect().await?
    };
    let row = |batch: &RecordBatch, row| {
        Vec::from_iter(batch.columns().iter().map(|column| array_value_to_string(column, row).unwrap())).join(" ")
    };
    Ok(Vec::from_iter(batches.iter().flat_map(|batch| (0..batch.num_rows()).map(|at| row(batch, at)))).join("|"))
}

/// What the query gives, and whether that is right.
async fn judge(fault: &Fault, corrections: Corrections) -> (String, bool) {
    let outcome = rows(fault.sql, corrections).await.map_err(|error| error.find_root().to_string());
    let is_right = match (&outcome, fault.right) {
        (Ok(rows), Right::Rows(right)) => rows == right,
        (Ok(text), Right::PlanWith(part)) | (Err(text), Right::Error(part)) => text.contains(part),
        _ => false,
    };
    (format!("{}: {} gives {outcome:?}", fault.module, fault.sql), is_right)
}

fn is_planning_rule(fault: &Fault) -> bool {
    fault.module.starts_with("logical/") || fault.module.starts_with("physical/")
}

#[tokio::test]
async fn each_fault_is_corrected() {
    let mut wrong = Vec::new();
    for fault in FAULTS {
        for corrections in
            [Corrections::All].into_iter().chain(is_planning_rule(fault).then_some(Corrections::PlanningRules))
        {
            let (outcome, is_right) = judge(fault, corrections).await;
            wrong.extend((!is_right).then_some(outcome));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[tokio::test]
async fn datafusion_alone_still_has_each_fault() {
    let mut mended = Vec::new();
    for fault in FAULTS {
        let (outcome, is_right) = judge(fault, Corrections::None).await;
        mended.extend(is_right.then_some(outcome));
    }
    assert!(
        mended.is_empty(),
        "DataFusion now gets these right. Delete each module that has no other fault: {mended:#?}"
    );
}

#[test]
fn every_module_has_a_fault() {
    let mut modules = BTreeSet::new();
    for folder in ["logical", "physical", "session", "statements"] {
        for file in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(folder)).unwrap() {
            modules.insert(format!("{folder}/{}", file.unwrap().path().file_stem().unwrap().display()));
        }
    }
    // These only call others.
    modules.retain(|module| !module.ends_with("/mod") && module != "logical/subqueries");
    assert_eq!(modules, FAULTS.iter().map(|fault| fault.module.to_owned()).collect());
}

#[test]
fn the_manual_lists_each_correction() {
    let manual = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/sql.md")).unwrap();
    for is_rule in [true, false] {
        let faults = FAULTS.iter().filter(|fault| is_planning_rule(fault) == is_rule && !fault.promise.is_empty());
        let list = String::from_iter(faults.map(|fault| format!("- {}\n", fault.promise)));
        assert!(manual.contains(&format!("\n\n{list}\n")), "docs/sql.md should have this list:\n\n{list}");
    }
}
