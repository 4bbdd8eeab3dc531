//! Lets `userId` find the column `userId` without quotes.
//!
//! SQL lowers the case of such a name. This rewrite is tried only on a statement that fails to plan as it
//! is, so it never changes the meaning of valid SQL.

use std::collections::{BTreeSet, HashMap};
use std::iter;
use std::ops::ControlFlow;

use arrow::datatypes::{DataType, Fields};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, Ident, JoinConstraint, JoinOperator, ObjectName, ObjectNamePart, Query, Select,
    SelectItem, TableFactor, VisitorMut,
};
use ringscan_datafusion_fixes::visit_mut;

/// Spellings, by their lower case.
type Names = HashMap<String, BTreeSet<String>>;

/// What a name may refer to, given where it stands.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Column,
    QualifiedColumn,
    Field,
}

/// The names that a statement's tables have.
#[derive(Default)]
pub(crate) struct Spellings {
    columns: Names,
    fields: Names,
    /// Those among `columns` that only the statement's aliases have.
    aliases: BTreeSet<String>,
    /// The names and aliases of tables, which qualify columns and must stay as they are.
    tables: BTreeSet<String>,
    changed: bool,
}

/// Returns whether the spelling is new.
fn add(names: &mut Names, name: &str) -> bool {
    names.entry(name.to_lowercase()).or_default().insert(name.into())
}

impl Spellings {
    pub(crate) fn learn(&mut self, columns: &Fields) {
        for column in columns {
            add(&mut self.columns, column.name());
            self.learn_fields(column.data_type());
        }
    }

    fn learn_fields(&mut self, data_type: &DataType) {
        match data_type {
            DataType::Struct(fields) => fields.iter().for_each(|field| {
                add(&mut self.fields, field.name());
                self.learn_fields(field.data_type());
            }),
            DataType::List(item)
            | DataType::LargeList(item)
            | DataType::FixedSizeList(item, _)
            | DataType::Map(item, _) => {
                self.learn_fields(item.data_type());
            }
            _ => {}
        }
    }

    /// The statement with such names quoted, if it has any.
    pub(crate) fn respell(mut self, mut statement: Statement) -> Option<Statement> {
        // The first pass finds the names that the statement itself gives to tables and columns.
        _ = visit_mut(&mut statement.clone(), &mut self);
        self.changed = false;
        _ = visit_mut(&mut statement, &mut self);
        self.changed.then_some(statement)
    }

    fn quote(&mut self, ident: &mut Ident, role: Role) {
        let lower = ident.value.to_lowercase();
        let known = self.columns.get(&lower).filter(|_| role != Role::Field).or_else(|| self.fields.get(&lower));
        let Some(known) = known.filter(|_| ident.quote_style.is_none()) else { return };
        let spelling = match known.get(&ident.value) {
            // Some column does match, and only a qualifier can say that another is meant. An alias may be out of sight.
            exact if known.contains(&lower) => {
                exact.filter(|exact| (role != Role::Column || self.aliases.contains(&lower)) && **exact != lower)
            }
            None if known.len() == 1 => known.first(),
            exact => exact,
        };
        if let Some(spelling) = spelling {
            (ident.value, ident.quote_style, self.changed) = (spelling.clone(), Some('"'), true);
        }
    }

    fn quote_names<'a>(&mut self, names: impl IntoIterator<Item = &'a mut ObjectName>) {
        for part in names.into_iter().flat_map(|name| &mut name.0) {
            if let ObjectNamePart::Identifier(ident) = part {
                self.quote(ident, Role::Column);
            }
        }
    }
}

impl VisitorMut for Spellings {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        match expr {
            Expr::Identifier(ident) => self.quote(ident, Role::Column),
            Expr::CompoundIdentifier(parts) => {
                let has_table = parts.first().is_some_and(|first| self.tables.contains(&first.value.to_lowercase()));
                let roles = [if has_table { Role::QualifiedColumn } else { Role::Column }]
                    .into_iter()
                    .chain(iter::repeat(Role::Field));
                parts.iter_mut().skip(has_table.into()).zip(roles).for_each(|(part, role)| self.quote(part, role));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        let tables = query.with.iter_mut().flat_map(|with| &mut with.cte_tables);
        tables.flat_map(|table| &mut table.alias.columns).for_each(|column| self.quote(&mut column.name, Role::Column));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, .. } = table {
            self.tables
                .extend(name.0.iter().filter_map(ObjectNamePart::as_ident).map(|part| part.value.to_lowercase()));
        }
        if let TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } = table {
            self.tables.insert(alias.name.value.to_lowercase());
            alias.columns.iter_mut().for_each(|column| self.quote(&mut column.name, Role::Column));
        }
        ControlFlow::Continue(())
    }

    /// An alias with such a name is quoted too, so that references to it still find it.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        for item in &mut select.projection {
            match item {
                SelectItem::ExprWithAlias { alias, .. } if alias.quote_style.is_some() => {
                    self.aliases.extend(add(&mut self.columns, &alias.value).then(|| alias.value.clone()));
                }
                SelectItem::ExprWithAlias { alias, .. } => self.quote(alias, Role::Column),
                SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
                    match &mut options.opt_exclude {
                        Some(ExcludeSelectItem::Single(name)) => self.quote_names([name]),
                        Some(ExcludeSelectItem::Multiple(names)) => self.quote_names(names),
                        None => {}
                    }
                }
                _ => {}
            }
        }
        for join in select.from.iter_mut().flat_map(|from| &mut from.joins) {
            use JoinOperator::*;
            if let Join(how) | Inner(how) | Left(how) | LeftOuter(how) | Right(how) | RightOuter(how) | FullOuter(how) =
                &mut join.join_operator
                && let JoinConstraint::Using(names) = how
            {
                self.quote_names(names);
            }
        }
        ControlFlow::Continue(())
    }
}
