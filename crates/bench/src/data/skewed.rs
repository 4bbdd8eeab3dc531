//! Events as a video service would log them: skewed, interleaved, and with strings that nobody has encoded.
//!
//! A file is one day, in time order. Many sessions are open at once, and each event comes from one of them. A
//! session belongs to a user, and a user has one tenant, country and device.

use std::sync::Arc;

use anyhow::Result;
use arrow::array::{
    ArrayRef, BooleanBuilder, Float64Builder, Int32Builder, Int64Builder, RecordBatch, StringBuilder,
    TimestampMillisecondBuilder,
};
use rand::prelude::*;
use rand_distr::{LogNormal, Zipf};

use super::events::noise;

/// About what a row takes in a file.
pub(super) const ROW_BYTES: u64 = 132;

/// The start of 2026, in UTC.
const FIRST_TIME_MS: i64 = 1_767_225_600_000;
const DAY_MS: u64 = 86_400_000;
/// One session is open for every so many rows of a file.
const ROWS_FOR_EACH_OPEN_SESSION: u64 = 1000;
const USERS: f64 = 3e6;
const TENANTS: f64 = 2000.0;
const URLS: f64 = 200_000.0;

/// These lists begin with their most common values.
const COUNTRIES: [&str; 30] = [
    "US", "IN", "BR", "GB", "DE", "JP", "FR", "MX", "CA", "ID", "ES", "IT", "KR", "AU", "TR", "NL", "PL", "AR", "NG",
    "SE", "ZA", "PH", "EG", "TH", "VN", "CO", "CH", "NO", "NZ", "IE",
];
const DEVICES: [&str; 9] =
    ["android", "iphone", "smart-tv", "chrome", "roku", "ipad", "safari", "playstation", "firefox"];
const SECTIONS: [&str; 8] = ["series", "movies", "sports", "news", "kids", "music", "documentaries", "clips"];
const BITRATES_KBPS: [i32; 8] = [235, 560, 1050, 1750, 2500, 4300, 5800, 15_000];
const ERROR_STATUSES: [i32; 6] = [404, 403, 429, 500, 502, 503];

/// An ordinary user: the owner of one session that begins the fourth day.
pub(crate) fn a_user() -> Result<i64> {
    Ok(Session::new(session_id(3, 5), &Distributions::new()?).user_id)
}

pub(super) fn day(day: u64, rows: u64) -> Result<RecordBatch> {
    let (distributions, mut rng) = (Distributions::new()?, SmallRng::seed_from_u64(day));
    let mut begun = (rows / ROWS_FOR_EACH_OPEN_SESSION).max(16);
    let mut open: Vec<_> = (0..begun).map(|number| Session::new(session_id(day, number), &distributions)).collect();
    let mut columns = Columns::default();
    for row in 0..rows {
        // Each row has a stretch of the day to itself, so no two have the same time.
        let time_ms = day * DAY_MS + rng.random_range(row * DAY_MS / rows..(row + 1) * DAY_MS / rows);
        let at = rng.random_range(0..open.len());
        let session = &mut open[at];
        columns.add_event(FIRST_TIME_MS + time_ms as i64, session, &distributions, &mut rng);
        session.advance(&distributions, &mut rng);
        if session.events_done == session.events {
            *session = Session::new(session_id(day, begun), &distributions);
            begun += 1;
        }
    }
    columns.finish()
}

fn session_id(day: u64, number: u64) -> i64 {
    (day * 10_000_000 + number) as i64
}

struct Distributions {
    user: Zipf<f64>,
    tenant: Zipf<f64>,
    url: Zipf<f64>,
    country: Zipf<f64>,
    device: Zipf<f64>,
    session_events: LogNormal<f64>,
    latency_ms: LogNormal<f64>,
    bytes_sent: LogNormal<f64>,
    watch_seconds: LogNormal<f64>,
}

impl Distributions {
    fn new() -> Result<Self> {
        let around = |median: f64, spread| LogNormal::new(median.ln(), spread);
        Ok(Self {
            user: Zipf::new(USERS, 0.6)?,
            tenant: Zipf::new(TENANTS, 1.1)?,
            url: Zipf::new(URLS, 1.0)?,
            country: Zipf::new(COUNTRIES.len() as f64, 1.1)?,
            device: Zipf::new(DEVICES.len() as f64, 0.9)?,
            session_events: around(18.0, 0.9)?,
            latency_ms: around(60.0, 1.1)?,
            bytes_sent: around(200_000.0, 1.5)?,
            watch_seconds: around(8.0, 0.8)?,
        })
    }
}

struct Session {
    id: i64,
    user_id: i64,
    tenant_id: i32,
    country: &'static str,
    device: &'static str,
    is_live: bool,
    url: String,
    /// A place in [`BITRATES_KBPS`].
    rung: usize,
    events: u32,
    events_done: u32,
}

impl Session {
    fn new(id: i64, distributions: &Distributions) -> Self {
        let mut rng = SmallRng::seed_from_u64(noise(id as u64, 1));
        let user_id = noise(rng.sample(distributions.user) as u64, 2);
        let mut user_rng = SmallRng::seed_from_u64(user_id);
        Self {
            id,
            user_id: user_id as i64,
            tenant_id: user_rng.sample(distributions.tenant) as i32,
            country: COUNTRIES[user_rng.sample(distributions.country) as usize - 1],
            device: DEVICES[user_rng.sample(distributions.device) as usize - 1],
            is_live: rng.random_bool(0.2),
            url: url(rng.sample(distributions.url) as u64),
            rung: rng.random_range(1..BITRATES_KBPS.len() - 1),
            events: 2 + rng.sample(distributions.session_events) as u32,
            events_done: 0,
        }
    }

    /// Now and then the viewer picks another video, or the player another bitrate.
    fn advance(&mut self, distributions: &Distributions, rng: &mut SmallRng) {
        self.events_done += 1;
        match rng.random_range(0..10) {
            0 => self.url = url(rng.sample(distributions.url) as u64),
            1 => self.rung = self.rung.saturating_sub(1),
            2 => self.rung = (self.rung + 1).min(BITRATES_KBPS.len() - 1),
            _ => {}
        }
    }
}

/// The URL that is so far down the list of the most popular.
fn url(rank: u64) -> String {
    let section = SECTIONS[noise(rank, 3) as usize % SECTIONS.len()];
    format!("https://tv.example/{section}/{:x}/ep{}", noise(rank, 4) >> 28, 1 + noise(rank, 5) % 24)
}

#[derive(Default)]
struct Columns {
    time: TimestampMillisecondBuilder,
    tenant_id: Int32Builder,
    user_id: Int64Builder,
    session_id: Int64Builder,
    event: StringBuilder,
    country: StringBuilder,
    device: StringBuilder,
    url: StringBuilder,
    status: Int32Builder,
    bitrate_kbps: Int32Builder,
    latency_ms: Int64Builder,
    bytes_sent: Int64Builder,
    watch_seconds: Float64Builder,
    is_live: BooleanBuilder,
}

impl Columns {
    fn add_event(&mut self, time_ms: i64, session: &Session, distributions: &Distributions, rng: &mut SmallRng) {
        let event = match rng.random_range(0..100) {
            _ if session.events_done == 0 => "start",
            _ if session.events_done + 1 == session.events => "exit",
            0..6 => "buffering",
            6..10 => "seek",
            10..13 => "pause",
            _ => "playing",
        };
        let status = match rng.random_range(0..100) {
            0..2 => ERROR_STATUSES[rng.random_range(0..ERROR_STATUSES.len())],
            2..20 => 206,
            _ => 200,
        };
        self.time.append_value(time_ms);
        self.tenant_id.append_value(session.tenant_id);
        self.user_id.append_value(session.user_id);
        self.session_id.append_value(session.id);
        self.event.append_value(event);
        self.country.append_value(session.country);
        self.device.append_value(session.device);
        self.url.append_value(&session.url);
        self.status.append_value(status);
        self.bitrate_kbps.append_value(BITRATES_KBPS[session.rung]);
        self.latency_ms.append_option(rng.random_bool(0.9).then(|| rng.sample(distributions.latency_ms) as i64));
        self.bytes_sent.append_value(rng.sample(distributions.bytes_sent) as i64);
        self.watch_seconds.append_value((rng.sample(distributions.watch_seconds) * 100.0).round() / 100.0);
        self.is_live.append_value(session.is_live);
    }

    fn finish(mut self) -> Result<RecordBatch> {
        let columns: [(&str, ArrayRef, bool); 14] = [
            ("time", Arc::new(self.time.finish()), false),
            ("tenant_id", Arc::new(self.tenant_id.finish()), false),
            ("user_id", Arc::new(self.user_id.finish()), false),
            ("session_id", Arc::new(self.session_id.finish()), false),
            ("event", Arc::new(self.event.finish()), false),
            ("country", Arc::new(self.country.finish()), false),
            ("device", Arc::new(self.device.finish()), false),
            ("url", Arc::new(self.url.finish()), false),
            ("status", Arc::new(self.status.finish()), false),
            ("bitrate_kbps", Arc::new(self.bitrate_kbps.finish()), false),
            ("latency_ms", Arc::new(self.latency_ms.finish()), true),
            ("bytes_sent", Arc::new(self.bytes_sent.finish()), false),
            ("watch_seconds", Arc::new(self.watch_seconds.finish()), false),
            ("is_live", Arc::new(self.is_live.finish()), false),
        ];
        Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::AsArray;
    use arrow::datatypes::{Int32Type, Int64Type, TimestampMillisecondType};

    use super::*;

    #[test]
    fn a_day_is_seeded_ordered_skewed_and_interleaved() {
        let batch = day(3, 20_000).unwrap();
        assert_eq!(batch, day(3, 20_000).unwrap());
        assert!(batch["time"].as_primitive::<TimestampMillisecondType>().values().is_sorted_by(|one, next| one < next));
        let tenants = batch["tenant_id"].as_primitive::<Int32Type>().values();
        assert!(tenants.iter().filter(|&&tenant| tenant <= 10).count() > 20_000 / 3);
        let sessions = batch["session_id"].as_primitive::<Int64Type>().values();
        assert!(sessions.windows(2).filter(|pair| pair[0] == pair[1]).count() < 20_000 / 10);
        assert!((1000..3000).contains(&batch["latency_ms"].null_count()));
        assert!(batch["user_id"].as_primitive::<Int64Type>().values().contains(&a_user().unwrap()));
    }
}
