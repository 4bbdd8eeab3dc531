//! The names of columns: matching repeated ones, and saying what is wrong with one that is unknown.

use arrow_schema::{Field, Fields};
use foldhash::{HashMap, HashSet};

use crate::Error;

/// A name, and how many columns before this one have it too. Repeated names match by position that way.
type Name<'a> = (&'a str, usize);

pub(crate) fn names(fields: &Fields) -> impl Iterator<Item = Name<'_>> {
    let mut seen = HashMap::<&str, usize>::default();
    fields.iter().map(move |field| {
        let count = seen.entry(field.name()).or_default();
        *count += 1;
        (field.name().as_str(), *count - 1)
    })
}

/// The fields' names, with `_1`, `_2` and so on after those that repeat an earlier one.
pub fn distinct_names(fields: &Fields) -> Vec<String> {
    let mut taken: HashSet<String> = fields.iter().map(|field| field.name().clone()).collect();
    let distinct = |(name, repeats): Name<'_>| match repeats {
        0 => name.into(),
        _ => (repeats..)
            .map(|number| format!("{name}_{number}"))
            .find(|alias| taken.insert(alias.clone()))
            .unwrap_or_default(),
    };
    names(fields).map(distinct).collect()
}

/// The error for a `what`, such as a column, that none of `fields` is called. It suggests the likeliest name.
pub(crate) fn unknown(what: &str, name: &str, fields: &Fields) -> Error {
    let likeness = |field: &Field| strsim::jaro_winkler(&field.name().to_lowercase(), &name.to_lowercase());
    let best = fields.iter().max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
    let hint = match best.filter(|field| likeness(field) > 0.8) {
        Some(field) => format!("did you mean {:?}?", field.name()),
        None => {
            let names: Vec<_> = fields.iter().take(20).map(|field| format!("{:?}", field.name())).collect();
            format!("the {what}s are {}{}", names.join(", "), if fields.len() > names.len() { ", ..." } else { "" })
        }
    };
    Error::invalid(format_args!("there is no {what} {name:?}; {hint}"))
}
