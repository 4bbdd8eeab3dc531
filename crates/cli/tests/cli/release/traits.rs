//! The traits of every public type, those that the compiler derives included. A loss fails to compile.

use std::error::Error as StdError;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::iter::FusedIterator;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};

use futures::stream::{FusedStream, Stream};
use ringscan::arrow_array::{ArrayRef, RecordBatch};
use ringscan::*;
use ringscan_server::{Client, Cluster, Listener, Security, Server, Worker};
use ringscan_sql::datafusion::catalog::{TableProvider, TableProviderFactory};
use ringscan_sql::datafusion::config::{ConfigExtension, ExtensionOptions};
use ringscan_sql::{Overloaded, RingscanOptions, RingscanTable, RingscanTableFactory, Session, SessionBuilder};
use ringscan_stage::{Stage, StageBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;

macro_rules! implement {
    ([$($name:ty),+]: $($bounds:tt)+) => {
        const _: () = {
            const fn check<T: $($bounds)+>() {}
            $(check::<$name>();)+
        };
    };
}

type ServerError = ringscan_server::Error;
type ServerErrorKind = ringscan_server::ErrorKind;

// Plain data.
implement!([IoBackend, MemoryGrowth, PageSize, ErrorKind, ServerErrorKind, Usage, IndexReport]: Copy + Eq);
implement!([Column, ScanOptions, Source]: Eq + Serialize + DeserializeOwned);
implement!([SortKey]: Eq);
implement!([Column, ErrorKind, ServerErrorKind]: Hash);
implement!([IoBackend, MemoryGrowth, Usage, IndexReport, ScanOptions, RingscanOptions, Security]: Default);
implement!([Source, Stats]: Display);
implement!([Error, ServerError, Overloaded]: StdError);
implement!([
    IoBackend, MemoryGrowth, PageSize, ErrorKind, ServerErrorKind, Usage, IndexReport, Column, ScanOptions, Source,
    SortKey, Stats, Error, ServerError, RingscanOptions, Security
]: Clone + Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static);
implement!([Overloaded]: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static);

// Handles, builders and work that is under way.
implement!([Engine, EngineBuilder, Table, Snapshot, BatchHandle, Session, Stage, Client, Cluster]: Clone);
implement!([
    Engine, EngineBuilder, Table, Snapshot, BatchHandle, Scan, ScanStream, Batches, Materialized,
    Session, RingscanTable, RingscanTableFactory, Stage, StageBuilder, Client, Cluster, Listener, Server, Worker
]: Debug + Send + Sync + Unpin + 'static);
implement!([SessionBuilder]: Debug + Send + Unpin + 'static);
implement!([
    Prefetch, Pending<Snapshot>, Pending<()>, Pending<IndexReport>, Pending<Vec<BatchHandle>>
]: Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static);

implement!([Column]: From<String> + From<usize> + for<'a> From<&'a str> + for<'a> From<&'a String>);
implement!([Column]: for<'a, 'b> From<&'a &'b str> + for<'a> From<&'a usize> + for<'a> From<&'a Column>);
implement!([Source]: From<String> + From<PathBuf> + for<'a> From<&'a str> + for<'a> From<&'a Path>);
implement!([Scan]: IntoIterator<Item = Result<RecordBatch>, IntoIter = Batches>);
implement!([Batches]: FusedIterator<Item = Result<RecordBatch>>);
implement!([ScanStream]: Stream<Item = Result<RecordBatch>> + FusedStream);
implement!([Materialized]: Iterator<Item = Result<ArrayRef>>);
implement!([Pending<Snapshot>]: Future<Output = Result<Snapshot>>);
implement!([RingscanTable]: TableProvider);
implement!([RingscanTableFactory]: TableProviderFactory);
implement!([RingscanOptions]: ConfigExtension + ExtensionOptions);
