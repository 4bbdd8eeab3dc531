//! The parameters that were last bound to each prepared statement, for clients that go on using its first handle.

use std::collections::VecDeque;

use arrow_flight::FlightData;

/// For each tenant. The oldest go first, and a client that needs one of those is told that its parameters are missing.
const STATEMENTS_MAX: usize = 1024;
const BYTES_MAX: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Bindings(VecDeque<(u64, Vec<FlightData>)>);

impl Bindings {
    pub(super) fn set(&mut self, statement: u64, parameters: &[FlightData]) {
        self.remove(statement);
        self.0.push_back((statement, parameters.into()));
        while self.0.len() > STATEMENTS_MAX || self.bytes() > BYTES_MAX {
            self.0.pop_front();
        }
    }

    pub(super) fn get(&self, statement: u64) -> Vec<FlightData> {
        self.0
            .iter()
            .find(|(known, _)| *known == statement)
            .map(|(_, parameters)| parameters.clone())
            .unwrap_or_default()
    }

    pub(super) fn remove(&mut self, statement: u64) {
        self.0.retain(|(known, _)| *known != statement);
    }

    fn bytes(&self) -> usize {
        self.0.iter().flat_map(|(_, messages)| messages).map(prost::Message::encoded_len).sum()
    }
}
