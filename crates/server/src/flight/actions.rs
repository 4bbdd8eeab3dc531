//! The protocol's actions on sessions, whose messages `arrow-flight` lacks. A session here has no state: it has one
//! catalog and one schema, and a client may only name those.

use std::collections::BTreeMap;

use prost::{DecodeError, Message};
use ringscan_sql::Session;

use super::catalog;

pub(super) const SET_OPTIONS: &str = "SetSessionOptions";
pub(super) const GET_OPTIONS: &str = "GetSessionOptions";
pub(super) const CLOSE_SESSION: &str = "CloseSession";

const INVALID_NAME: i32 = 1;
const INVALID_VALUE: i32 = 2;
const CLOSED: i32 = 1;

#[derive(Message)]
struct Options {
    #[prost(btree_map = "string, message", tag = "1")]
    options: BTreeMap<String, Value>,
}

/// The other kinds of value are skipped as unknown fields.
#[derive(Clone, PartialEq, Message)]
struct Value {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
}

#[derive(Message)]
struct Refusals {
    #[prost(btree_map = "string, message", tag = "1")]
    errors: BTreeMap<String, Outcome>,
}

#[derive(Clone, PartialEq, Message)]
struct Outcome {
    #[prost(int32, tag = "1")]
    code: i32,
}

fn current(session: &Session) -> BTreeMap<String, Value> {
    let (catalog, schema) = catalog::names(session);
    [("catalog", catalog), ("schema", schema)].map(|(name, text)| (name.into(), Value { text: Some(text) })).into()
}

pub(super) fn get_options(session: &Session) -> Vec<u8> {
    Options { options: current(session) }.encode_to_vec()
}

pub(super) fn set_options(session: &Session, request: &[u8]) -> Result<Vec<u8>, DecodeError> {
    let (current, mut errors) = (current(session), BTreeMap::new());
    for (name, value) in Options::decode(request)?.options {
        match current.get(&name) {
            None => _ = errors.insert(name, Outcome { code: INVALID_NAME }),
            // No value asks for the default.
            Some(own) if value.text.as_ref().is_none_or(String::is_empty) || *own == value => {}
            Some(_) => _ = errors.insert(name, Outcome { code: INVALID_VALUE }),
        }
    }
    Ok(Refusals { errors }.encode_to_vec())
}

pub(super) fn close_session() -> Vec<u8> {
    Outcome { code: CLOSED }.encode_to_vec()
}
