//! The TOML file of `serve --config`, read and checked as far as that needs no table's files.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::num::NonZero;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow};
use arrow::datatypes::DataType;
use ringscan::internal::{as_url, parse_size};
use ringscan::{SortKey, Table};
use ringscan_server::Security;
use ringscan_sql::{FileFormat, ReadOptions, Tenant};
use serde::Deserialize;
use toml::{Spanned, Value};

use crate::arguments::{in_home, parse_cast, parse_duration, parse_sorted_by, read_token};

const FILE_BYTES_MAX: u64 = 16 << 20;

type Sections<T> = BTreeMap<Spanned<String>, T>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    tables: Sections<TableSection>,
    #[serde(default)]
    views: Sections<ViewSection>,
    #[serde(default)]
    tenants: Sections<TenantSection>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TableSection {
    path: Spanned<String>,
    sorted_by: Option<Spanned<Value>>,
    cast: Option<Spanned<Value>>,
    index_dir: Option<String>,
    #[serde(default)]
    auto_pack: bool,
    warm: Option<Spanned<Vec<String>>>,
    #[serde(default)]
    append_only: bool,
    #[serde(default)]
    infer_hive_types: bool,
    input_format: Option<Spanned<Value>>,
    csv_delimiter: Option<Spanned<Value>>,
    csv_skip_rows: Option<usize>,
    csv_no_header: Option<bool>,
    csv_encoding: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ViewSection {
    sql: Spanned<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TenantSection {
    token_file: Spanned<String>,
    tables: Option<Vec<Spanned<String>>>,
    weight: Option<NonZero<u32>>,
    max_queries: Option<NonZero<usize>>,
    query_memory: Option<Spanned<Value>>,
    query_timeout: Option<Spanned<Value>>,
    #[serde(default)]
    admin: bool,
}

/// Where something stands in the file, such as `server.toml, line 3`.
#[derive(Clone, PartialEq)]
pub(super) struct Place(String);

impl Place {
    pub(super) fn error(&self, message: impl Display) -> Error {
        anyhow!("{}: {message}", self.0)
    }
}

#[derive(Default)]
pub(super) struct Config {
    pub(super) tables: Vec<TableConfig>,
    pub(super) views: Vec<ViewConfig>,
    /// Each with its token.
    pub(super) tenants: Vec<(String, Tenant)>,
}

pub(super) struct TableConfig {
    pub(super) name: String,
    pub(super) path: (PathBuf, Place),
    pub(super) sorted_by: Vec<(SortKey, Place)>,
    pub(super) casts: Vec<(String, DataType, Place)>,
    pub(super) index_dir: Option<PathBuf>,
    pub(super) auto_pack: bool,
    pub(super) warm: Vec<(String, Place)>,
    pub(super) options: TableOptions,
}

/// What a section says of how files are read. What it leaves out is as the flags say.
pub(super) struct TableOptions {
    append_only: bool,
    infer_hive_types: bool,
    input_format: Option<FileFormat>,
    csv_delimiter: Option<u8>,
    csv_skip_rows: Option<usize>,
    csv_no_header: Option<bool>,
    csv_encoding: Option<String>,
}

impl TableOptions {
    pub(super) fn apply(&self, table: Table) -> Table {
        let table = if self.append_only { table.with_append_only(true) } else { table };
        let table = if self.infer_hive_types { table.with_inferred_hive_types(true) } else { table };
        let options = table.read_options::<ReadOptions>().cloned().unwrap_or_default();
        let options = self.input_format.into_iter().fold(options, ReadOptions::with_format);
        let options = self.csv_delimiter.into_iter().fold(options, ReadOptions::with_csv_delimiter);
        let options = self.csv_skip_rows.into_iter().fold(options, ReadOptions::with_csv_skip_rows);
        let options =
            self.csv_no_header.into_iter().fold(options, |options, has_none| options.with_csv_header(!has_none));
        self.csv_encoding.iter().fold(options, ReadOptions::with_csv_encoding).apply(table)
    }
}

pub(super) struct ViewConfig {
    pub(super) name: String,
    pub(super) sql: String,
    pub(super) place: Place,
}

impl Config {
    /// `flag_tables` are the names that `--table` has given.
    pub(super) fn read(path: &Path, flag_tables: &[&str], security: &Security) -> Result<Self> {
        let cannot_read = || format!("cannot read {}", path.display());
        let bytes = fs::metadata(path).with_context(cannot_read)?.len();
        anyhow::ensure!(bytes <= FILE_BYTES_MAX, "{} is larger than 16 MiB, so it is no configuration", path.display());
        let text = fs::read_to_string(path).with_context(cannot_read)?;
        let line_starts = text.match_indices('\n').map(|(at, _)| at + 1).collect();
        let source = Source { path, line_starts };
        let file: File = toml::from_str(&text)
            .map_err(|error| source.place(error.span().unwrap_or_default()).error(error.message()))?;

        let mut names = BTreeMap::from_iter(flag_tables.iter().map(|&name| (name, "--table")));
        let tables = file.tables.keys().map(|name| (name, "a table"));
        for (name, kind) in tables.chain(file.views.keys().map(|name| (name, "a view"))) {
            if let Some(other) = names.insert(name.get_ref(), kind) {
                return Err(source
                    .place(name.span())
                    .error(format_args!("{other} has the name {:?} already", name.get_ref())));
            }
        }
        let mut config = Self::default();
        for (name, section) in &file.tenants {
            let mut tables = section.tables.iter().flatten();
            if let Some(missing) = tables.find(|table| !names.contains_key(table.get_ref().as_str())) {
                return Err(source
                    .place(missing.span())
                    .error(format_args!("there is no table or view {:?}", missing.get_ref())));
            }
            let (token, tenant) = source.tenant(name, section)?;
            if let Some((_, other)) = config.tenants.iter().find(|(other, _)| *other == token) {
                return Err(source
                    .place(section.token_file.span())
                    .error(format_args!("the tenant {} has the same token", other.name())));
            }
            if security.has_token(&token) {
                return Err(source.place(section.token_file.span()).error("this is the server's own token"));
            }
            config.tenants.push((token, tenant));
        }
        for (name, section) in &file.tables {
            config.tables.push(source.table(name.get_ref(), section)?);
        }
        for (name, ViewSection { sql }) in file.views {
            config.views.push(ViewConfig {
                name: name.into_inner(),
                place: source.place(sql.span()),
                sql: sql.into_inner(),
            });
        }
        Ok(config)
    }
}

struct Source<'a> {
    path: &'a Path,
    /// Of all lines but the first.
    line_starts: Vec<usize>,
}

impl Source<'_> {
    fn place(&self, span: Range<usize>) -> Place {
        Place(format!(
            "{}, line {}",
            self.path.display(),
            1 + self.line_starts.partition_point(|&start| start <= span.start)
        ))
    }

    /// A relative path starts from the file's own folder.
    fn path(&self, text: &str) -> PathBuf {
        if as_url(text.as_ref()).is_some() {
            text.into()
        } else {
            self.path.parent().unwrap_or("".as_ref()).join(in_home(text))
        }
    }

    /// Parses a value that is written as its flag's would be. A list stands for a flag that is repeated.
    fn parse<T>(
        &self,
        value: Option<&Spanned<Value>>,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<(T, Place)>> {
        let Some(value) = value else { return Ok(Vec::new()) };
        let place = self.place(value.span());
        let text = |value: &Value| match value {
            Value::String(text) => Ok(text.clone()),
            Value::Integer(number) => Ok(number.to_string()),
            Value::Float(number) => Ok(number.to_string()),
            other => Err(format!("expected a text or a number, and found a {}", other.type_str())),
        };
        let texts: Vec<_> = match value.get_ref() {
            Value::Array(items) => items.iter().map(text).collect(),
            Value::Table(pairs) => pairs.iter().map(|(key, value)| Ok(format!("{key}={}", text(value)?))).collect(),
            other => vec![text(other)],
        };
        let parsed =
            texts.into_iter().map(|text| text.and_then(|text| parse(&text)).map_err(|message| place.error(message)));
        parsed.map(|parsed| Ok((parsed?, place.clone()))).collect()
    }

    fn parse_one<T>(
        &self,
        value: Option<&Spanned<Value>>,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>> {
        match value {
            Some(list) if list.get_ref().is_array() => {
                Err(self.place(list.span()).error("expected one value, and found a list"))
            }
            _ => Ok(self.parse(value, parse)?.pop().map(|(parsed, _)| parsed)),
        }
    }

    fn table(&self, name: &str, section: &TableSection) -> Result<TableConfig> {
        let place = self.place(section.path.span());
        if section.path.get_ref().is_empty() {
            return Err(place.error("the path is empty"));
        }
        let orders = self.parse(section.sorted_by.as_ref(), parse_sorted_by)?.into_iter();
        let casts = self.parse(section.cast.as_ref(), parse_cast)?.into_iter();
        let warm = section
            .warm
            .iter()
            .flat_map(|list| list.get_ref().iter().map(|name| (name.clone(), self.place(list.span()))));
        Ok(TableConfig {
            name: name.into(),
            path: (self.path(section.path.get_ref()), place),
            sorted_by: orders
                .flat_map(|(order, place)| order.keys.into_iter().map(move |key| (key, place.clone())))
                .collect(),
            casts: casts.map(|((column, to), place)| (column, to, place)).collect(),
            index_dir: section.index_dir.as_deref().map(|folder| self.path(folder)),
            auto_pack: section.auto_pack,
            warm: warm.collect(),
            options: TableOptions {
                append_only: section.append_only,
                infer_hive_types: section.infer_hive_types,
                input_format: self.parse_one(section.input_format.as_ref(), str::parse)?,
                csv_delimiter: self.parse_one(section.csv_delimiter.as_ref(), ReadOptions::parse_delimiter)?,
                csv_skip_rows: section.csv_skip_rows,
                csv_no_header: section.csv_no_header,
                csv_encoding: section.csv_encoding.clone(),
            },
        })
    }

    fn tenant(&self, name: &Spanned<String>, section: &TenantSection) -> Result<(String, Tenant)> {
        let is_plain = |character: char| character.is_alphanumeric() || "_-.".contains(character);
        if name.get_ref().is_empty() || !name.get_ref().chars().all(is_plain) {
            return Err(self
                .place(name.span())
                .error("a tenant's name may have only letters, digits, and the signs _ - ."));
        }
        let place = self.place(section.token_file.span());
        let token = read_token(&self.path(section.token_file.get_ref()))
            .map_err(|error| place.error(format_args!("{error:#}")))?;
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(place.error("the token must be one word of printable ASCII"));
        }
        let mut tenant =
            Tenant::new(name.get_ref()).with_admin(section.admin).with_weight(section.weight.map_or(1, NonZero::get));
        if let Some(tables) = &section.tables {
            tenant = tenant.with_tables(tables.iter().map(Spanned::get_ref));
        }
        if let Some(queries_max) = section.max_queries {
            tenant = tenant.with_concurrent_queries_max(queries_max.get());
        }
        let some_size = |text: &str| {
            parse_size(text).and_then(|bytes| if bytes > 0 { Ok(bytes) } else { Err("it must not be zero".into()) })
        };
        if let Some(bytes) = self.parse_one(section.query_memory.as_ref(), some_size)? {
            tenant = tenant.with_query_memory_bytes(bytes);
        }
        if let Some(timeout) = self.parse_one(section.query_timeout.as_ref(), parse_duration)? {
            tenant = tenant.with_query_timeout(timeout);
        }
        Ok((token, tenant))
    }
}
