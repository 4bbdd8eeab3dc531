//! What the server says of its SQL and its types. A JDBC driver fails, or denies a feature, if a fact is missing.

use std::collections::BTreeMap;

use arrow_flight::error::Result;
use arrow_flight::sql::metadata::{
    SqlInfoData, SqlInfoDataBuilder, XdbcTypeInfo, XdbcTypeInfoData, XdbcTypeInfoDataBuilder,
};
use arrow_flight::sql::{
    Nullable, Searchable, SqlInfo, SqlNullOrdering, SqlSupportedCaseSensitivity, SqlSupportedTransaction, XdbcDataType,
};
use ringscan_sql::Session;

/// A set of an enumeration's first values.
const fn first(count: u32) -> i32 {
    (1 << count) - 1
}

pub(super) fn of_server(session: &Session) -> Result<SqlInfoData> {
    use SqlInfo::*;
    let mut facts = SqlInfoDataBuilder::new();
    for (fact, text) in [
        (FlightSqlServerName, "Ringscan"),
        (FlightSqlServerVersion, env!("CARGO_PKG_VERSION")),
        (FlightSqlServerArrowVersion, arrow::ARROW_VERSION),
        (SqlIdentifierQuoteChar, "\""),
        (SqlSearchStringEscape, "\\"),
        (SqlExtraNameCharacters, ""),
        (SqlSchemaTerm, "schema"),
        (SqlProcedureTerm, "procedure"),
        (SqlCatalogTerm, "catalog"),
    ] {
        facts.append(fact, text);
    }
    HOLDS.into_iter().for_each(|fact| facts.append(fact, true));
    DOES_NOT_HOLD.into_iter().for_each(|fact| facts.append(fact, false));
    for (fact, number) in [
        (FlightSqlServerTransaction, SqlSupportedTransaction::None as i32),
        (SqlIdentifierCase, SqlSupportedCaseSensitivity::SqlCaseSensitivityLowercase as i32),
        (SqlQuotedIdentifierCase, SqlSupportedCaseSensitivity::SqlCaseSensitivityUnknown as i32),
        (SqlNullOrdering, self::SqlNullOrdering::SqlNullsSortedHigh as i32),
        (SqlSupportedGroupBy, first(2)),
        (SqlSupportedGrammar, first(1)),
        (SqlAnsi92SupportedLevel, first(1)),
        // The first value stands for no outer joins, and the other two for limited and full ones.
        (SqlOuterJoinsSupportLevel, first(3) - first(1)),
        (SqlSupportedSubqueries, first(4)),
        (SqlSupportedUnions, first(2)),
        (SqlSchemasSupportedActions, 0),
        (SqlCatalogsSupportedActions, 0),
        (SqlSupportedPositionedCommands, 0),
        (SqlSupportedTransactionsIsolationLevels, first(1)),
        // Results are forward-only and read-only, each the second value of its enumeration.
        (SqlSupportedResultSetTypes, 1 << 1),
        (SqlSupportedConcurrenciesForResultSetUnspecified, 0),
        (SqlSupportedConcurrenciesForResultSetForwardOnly, 1 << 1),
        (SqlSupportedConcurrenciesForResultSetScrollSensitive, 0),
        (SqlSupportedConcurrenciesForResultSetScrollInsensitive, 0),
    ] {
        facts.append(fact, number);
    }
    ZERO.into_iter().for_each(|fact| facts.append(fact, 0_i64));
    facts.append(SqlKeywords, ["ILIKE", "KILL", "LIMIT", "OFFSET", "QUALIFY"].as_slice());
    let state = session.context().state_ref();
    for (fact, section) in [
        (SqlNumericFunctions, "Math"),
        (SqlStringFunctions, "String"),
        (SqlDatetimeFunctions, "Time and Date"),
        (SqlSystemFunctions, "Other"),
    ] {
        let state = state.read();
        let functions = state.scalar_functions().iter().filter(|(_, function)| {
            function.documentation().is_some_and(|text| text.doc_section.label.starts_with(section))
        });
        let mut names: Vec<_> = functions.map(|(name, _)| name.to_uppercase()).collect();
        names.sort();
        facts.append(fact, names);
    }
    facts.append(SqlSupportsConvert, BTreeMap::<i32, Vec<i32>>::new());
    facts.build()
}

const HOLDS: [SqlInfo; 12] = {
    use SqlInfo::*;
    [
        FlightSqlServerReadOnly,
        FlightSqlServerSql,
        SqlAllTablesAreSelectable,
        SqlSupportsColumnAliasing,
        SqlNullPlusNullIsNull,
        SqlSupportsTableCorrelationNames,
        SqlSupportsExpressionsInOrderBy,
        SqlSupportsOrderByUnrelated,
        SqlSupportsLikeEscapeClause,
        SqlSupportsNonNullableColumns,
        SqlCatalogAtStart,
        SqlCorrelatedSubqueriesSupported,
    ]
};

const DOES_NOT_HOLD: [SqlInfo; 18] = {
    use SqlInfo::*;
    [
        FlightSqlServerSubstrait,
        FlightSqlServerCancel,
        SqlDdlCatalog,
        SqlDdlSchema,
        SqlDdlTable,
        SqlSupportsDifferentTableCorrelationNames,
        SqlSupportsIntegrityEnhancementFacility,
        SqlSelectForUpdateSupported,
        SqlStoredProceduresSupported,
        SqlMaxRowSizeIncludesBlobs,
        SqlTransactionsSupported,
        SqlDataDefinitionCausesTransactionCommit,
        SqlDataDefinitionsInTransactionsIgnored,
        SqlBatchUpdatesSupported,
        SqlSavepointsSupported,
        SqlNamedParametersSupported,
        SqlLocatorsUpdateCopy,
        SqlStoredFunctionsUsingCallSyntaxSupported,
    ]
};

/// For a limit, zero means that there is none or that it is not known.
const ZERO: [SqlInfo; 21] = {
    use SqlInfo::*;
    [
        SqlMaxBinaryLiteralLength,
        SqlMaxCharLiteralLength,
        SqlMaxColumnNameLength,
        SqlMaxColumnsInGroupBy,
        SqlMaxColumnsInIndex,
        SqlMaxColumnsInOrderBy,
        SqlMaxColumnsInSelect,
        SqlMaxColumnsInTable,
        SqlMaxConnections,
        SqlMaxCursorNameLength,
        SqlMaxIndexLength,
        SqlDbSchemaNameLength,
        SqlMaxProcedureNameLength,
        SqlMaxCatalogNameLength,
        SqlMaxRowSize,
        SqlMaxStatementLength,
        SqlMaxStatements,
        SqlMaxTableNameLength,
        SqlMaxTablesInSelect,
        SqlMaxUsernameLength,
        SqlDefaultTransactionIsolation,
    ]
};

pub(super) fn of_types() -> Result<XdbcTypeInfoData> {
    use XdbcDataType::*;
    let mut types = XdbcTypeInfoDataBuilder::new();
    for (name, data_type, digits, prefix) in [
        ("BOOLEAN", XdbcBit, Some(1), None),
        ("TINYINT", XdbcTinyint, Some(3), None),
        ("SMALLINT", XdbcSmallint, Some(5), None),
        ("INTEGER", XdbcInteger, Some(10), None),
        ("BIGINT", XdbcBigint, Some(19), None),
        ("REAL", XdbcReal, Some(7), None),
        ("DOUBLE", XdbcDouble, Some(15), None),
        ("DECIMAL", XdbcDecimal, Some(76), None),
        ("VARCHAR", XdbcVarchar, None, Some("'")),
        ("BYTEA", XdbcVarbinary, None, Some("X'")),
        ("DATE", XdbcDate, None, Some("DATE '")),
        ("TIME", XdbcTime, None, Some("TIME '")),
        ("TIMESTAMP", XdbcTimestamp, None, Some("TIMESTAMP '")),
        ("INTERVAL", XdbcInterval, None, Some("INTERVAL '")),
    ] {
        types.append(XdbcTypeInfo {
            type_name: name.into(),
            data_type,
            sql_data_type: data_type,
            column_size: digits,
            literal_prefix: prefix.map(Into::into),
            literal_suffix: prefix.map(|_| "'".into()),
            nullable: Nullable::NullabilityNullable,
            case_sensitive: data_type == XdbcVarchar,
            searchable: if data_type == XdbcVarchar { Searchable::Full } else { Searchable::Basic },
            ..XdbcTypeInfo::default()
        });
    }
    types.build()
}
