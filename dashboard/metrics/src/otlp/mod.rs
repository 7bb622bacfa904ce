//! Pushes snapshots to an OpenTelemetry receiver, as protobuf over HTTP.

mod messages;
mod proxy;
mod settings;

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use ureq::http::header::{CONTENT_ENCODING, CONTENT_TYPE, DATE, RETRY_AFTER};
use ureq::http::{HeaderMap, HeaderValue, Request, StatusCode};

use self::settings::Settings;
pub use self::settings::is_wanted;
use crate::model::Snapshot;

const FIRST_RETRY: Duration = Duration::from_secs(2);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);
const MOST_ANSWER_BYTES: u64 = 64 << 10;
const GRPC_PORT: u16 = 4317;

/// The atomics are tallies that order nothing.
pub struct Exporter {
    settings: Settings,
    agent: ureq::Agent,
    failures: AtomicU64,
    failures_in_a_row: AtomicU32,
    under_way: AtomicU32,
    /// Each kind of failure is told once, so that a lasting one does not hide behind an earlier one.
    told: Mutex<BTreeSet<Kind>>,
}

/// `ExportMetricsServiceResponse`.
#[derive(Message)]
struct Answer {
    #[prost(message, optional, tag = 1)]
    partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(int64, tag = 1)]
    rejected_data_points: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Unanswered,
    /// Such as a certificate that is not trusted.
    Tls,
    /// One of the statuses after which OTLP tries again.
    Busy,
    Refused(StatusCode),
    PartlyRejected,
}

struct Failure {
    kind: Kind,
    /// Never the receiver's own words, which may repeat a header.
    cause: String,
    retry: Retry,
}

enum Retry {
    No,
    Soon,
    After(Duration),
}

impl Exporter {
    pub fn from_variables() -> Result<Self, String> {
        let settings = Settings::from_variables()?;
        let config = ureq::Agent::config_builder()
            .timeout_global(settings.timeout)
            .proxy(proxy::for_endpoint(&settings.endpoint))
            .tls_config(settings.tls.clone())
            .user_agent(concat!("pping-OTLP-Exporter-Rust/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            // The headers are for this endpoint alone.
            .max_redirects(0);
        Ok(Self {
            settings,
            agent: config.build().new_agent(),
            failures: 0.into(),
            failures_in_a_row: 0.into(),
            under_way: 0.into(),
            told: Mutex::default(),
        })
    }

    pub fn interval(&self) -> Duration {
        self.settings.interval
    }

    pub fn failures(&self) -> u64 {
        self.failures.load(Relaxed)
    }

    /// Returns how long to wait before the next push.
    pub fn push(&self, snapshot: &Snapshot) -> Duration {
        self.under_way.fetch_add(1, Relaxed);
        let now = analyze::query::now();
        let sent = self.send(messages::encode(snapshot, self.settings.resource.iter(), now));
        sent.as_ref().err().inspect(|failure| self.complain(failure.kind, &failure.cause));
        self.under_way.fetch_sub(1, Relaxed);
        let Err(Failure { retry, .. }) = sent else {
            self.failures_in_a_row.store(0, Relaxed);
            return self.interval();
        };
        self.failures.fetch_add(1, Relaxed);
        let doublings = self.failures_in_a_row.fetch_add(1, Relaxed).min(16);
        // The clock's low digits keep a fleet from coming back all at once.
        let jitter = 0.5 + (now / 1000 % 1000) as f64 / 2000.0;
        match retry {
            Retry::No => self.interval(),
            Retry::Soon => (FIRST_RETRY * (1 << doublings)).mul_f64(jitter).min(self.interval()),
            Retry::After(asked) => asked.max(FIRST_RETRY),
        }
    }

    /// For when nobody waits any longer.
    pub fn report_unanswered(&self) {
        if self.under_way.load(Relaxed) > 0 {
            self.complain(Kind::Unanswered, "it did not answer in time");
        }
    }

    fn complain(&self, kind: Kind, cause: &str) {
        if crate::lock(&self.told).insert(kind) {
            let Settings { endpoint, receiver_name, .. } = &self.settings;
            let hint = match endpoint.port_u16() {
                Some(GRPC_PORT) => {
                    "That port is normally used for gRPC. pping sends HTTP, which normally uses port 4318"
                }
                _ => "Profiling continues, and later failures of this kind are only counted",
            };
            crate::say(&format!("metrics could not be sent over OTLP to {receiver_name}: {cause}. {hint}"));
        }
    }

    fn send(&self, message: Vec<u8>) -> Result<(), Failure> {
        let unreachable = |error: ureq::Error| {
            // rustls reports a failed handshake as invalid data.
            let is_tls = matches!(&error, ureq::Error::Io(error) if error.kind() == std::io::ErrorKind::InvalidData);
            let cause = match error {
                ureq::Error::BadUri(_) | ureq::Error::Http(_) => "the endpoint or a header is malformed".to_owned(),
                ureq::Error::Io(error) => error.to_string(),
                error => error.to_string(),
            };
            Failure { kind: if is_tls { Kind::Tls } else { Kind::Unanswered }, cause, retry: Retry::Soon }
        };
        let request = self.request(message).map_err(|error| unreachable(error.into()))?;
        let mut response = self.agent.run(request).map_err(unreachable)?;
        let status = response.status();
        if !status.is_success() {
            let (kind, retry) = match status.as_u16() {
                429 | 502..=504 => (Kind::Busy, retry_after(response.headers()).map_or(Retry::Soon, Retry::After)),
                _ => (Kind::Refused(status), Retry::No),
            };
            return Err(Failure { kind, cause: format!("it answered {status}"), retry });
        }
        let body = response.body_mut().with_config().limit(MOST_ANSWER_BYTES).read_to_vec().unwrap_or_default();
        match Answer::decode(&body[..]).ok().and_then(|answer| answer.partial_success) {
            Some(PartialSuccess { rejected_data_points: count @ 1.. }) => Err(Failure {
                kind: Kind::PartlyRejected,
                cause: format!("it rejected {count} data points"),
                retry: Retry::No,
            }),
            _ => Ok(()),
        }
    }

    fn request(&self, mut body: Vec<u8>) -> std::io::Result<Request<Vec<u8>>> {
        let mut headers = self.settings.headers.clone();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
        if self.settings.gzip {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&body)?;
            body = encoder.finish()?;
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let mut request = Request::new(body);
        *request.method_mut() = ureq::http::Method::POST;
        *request.uri_mut() = self.settings.endpoint.clone();
        *request.headers_mut() = headers;
        Ok(request)
    }
}

/// `Retry-After` is a number of seconds or a date (RFC 9110, 10.2.3). A date counts from the answer's own, if it has
/// one, because the receiver's clock may differ from ours.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let pause = match text(RETRY_AFTER)?.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or_else(SystemTime::now)).unwrap_or_default(),
    };
    Some(pause.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_in_any_of_the_three_forms() {
        let seconds = |asked: &'static str| {
            let headers = [(RETRY_AFTER, asked), (DATE, "Sun, 06 Nov 1994 08:48:07 GMT")];
            let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
            retry_after(&HeaderMap::from_iter(headers)).map(|pause| pause.as_secs())
        };
        let forms =
            ["90", "Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT", "Sun Nov  6 08:49:37 1994"];
        assert_eq!(forms.map(seconds), [Some(90); 4]);
        let odd = ["Sat, 05 Nov 1994 08:49:37 GMT", "Fri, 31 Dec 1999 23:59:59 GMT", "soon"];
        assert_eq!(odd.map(seconds), [Some(0), Some(600), None]);
    }
}
