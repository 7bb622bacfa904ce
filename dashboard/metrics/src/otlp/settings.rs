//! The standard `OTEL_*` variables. Endpoints and headers may hold secrets, so no message repeats their values.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig};

const DEFAULT_ENDPOINT: &str = "http://localhost:4318/v1/metrics";
const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Settings {
    pub endpoint: Uri,
    /// For messages.
    pub receiver_name: String,
    pub headers: HeaderMap,
    pub gzip: bool,
    pub interval: Duration,
    /// `None` for no limit.
    pub timeout: Option<Duration>,
    pub tls: TlsConfig,
    pub resource: BTreeMap<String, String>,
}

struct Variable {
    name: String,
    value: String,
}

/// An empty one counts as unset.
fn variable(name: &str) -> Option<Variable> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then(|| Variable { name: name.to_owned(), value })
}

/// The metrics' own variable beats that of all signals.
fn exporter_variable(option: &str) -> Option<Variable> {
    variable(&format!("OTEL_EXPORTER_OTLP_METRICS_{option}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{option}")))
}

/// An SDK would try its default endpoint unasked. A profiler that is always on must not.
pub fn is_wanted() -> bool {
    let names_otlp = |list: Variable| list.value.split(',').any(|name| name.trim().eq_ignore_ascii_case("otlp"));
    !variable("OTEL_SDK_DISABLED").is_some_and(|disabled| disabled.is("true"))
        && variable("OTEL_METRICS_EXPORTER").map_or_else(|| exporter_variable("ENDPOINT").is_some(), names_otlp)
}

impl Settings {
    pub fn from_variables() -> Result<Self, String> {
        if let Some(Variable { name, value }) = exporter_variable("PROTOCOL").filter(|set| !set.is("http/protobuf")) {
            return Err(format!(
                "{name} is {value}, and pping supports only http/protobuf. Set \
                 OTEL_EXPORTER_OTLP_METRICS_PROTOCOL to http/protobuf and OTEL_EXPORTER_OTLP_METRICS_ENDPOINT to \
                 the HTTP receiver, or OTEL_METRICS_EXPORTER=none"
            ));
        }
        let preference = variable("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE");
        preference.filter(|set| !set.is("cumulative")).inspect(|set| set.ignore("counters are always cumulative"));
        let compression = exporter_variable("COMPRESSION");
        compression
            .as_ref()
            .filter(|set| !set.is("gzip") && !set.is("none"))
            .inspect(|set| set.ignore("use gzip or none"));
        let interval = variable("OTEL_METRIC_EXPORT_INTERVAL").and_then(Variable::milliseconds);
        let timeout = |set: Option<Variable>| set.and_then(Variable::milliseconds);
        let timeouts = [
            timeout(exporter_variable("TIMEOUT")).or(Some(DEFAULT_TIMEOUT)),
            timeout(variable("OTEL_METRIC_EXPORT_TIMEOUT")),
        ];
        let endpoint = exporter_variable("ENDPOINT").map_or(Ok(Uri::from_static(DEFAULT_ENDPOINT)), endpoint)?;
        // After a password with a `/` in it, what reads as the host and the port is the user and the password's start.
        let receiver_name = match (exporter_variable("ENDPOINT"), endpoint.authority()) {
            (Some(set), _) if set.value.contains('@') => format!("the receiver in {}", set.name),
            (_, host_and_port) => host_and_port.map(ToString::to_string).unwrap_or_default(),
        };
        Ok(Self {
            endpoint,
            receiver_name,
            headers: exporter_variable("HEADERS").map(headers).transpose()?.unwrap_or_default(),
            gzip: compression.is_some_and(|set| set.is("gzip")),
            interval: interval.unwrap_or(DEFAULT_INTERVAL).max(SHORTEST_INTERVAL),
            timeout: timeouts.into_iter().flatten().filter(|timeout| !timeout.is_zero()).min(),
            tls: tls()?,
            resource: resource(),
        })
    }
}

impl Variable {
    fn is(&self, word: &str) -> bool {
        self.value.eq_ignore_ascii_case(word)
    }

    fn ignore(&self, why: &str) {
        crate::say(&format!("{} is ignored: {why}", self.name));
    }

    fn milliseconds(self) -> Option<Duration> {
        let number =
            self.value.parse::<u32>().inspect_err(|_| self.ignore("use a whole number of milliseconds, such as 10000"));
        number.ok().map(|number| Duration::from_millis(number.into()))
    }

    /// `a=1,b=two%20words`. The error is the place of the first entry that is no pair, counted from 1.
    fn pairs(&self) -> Result<Vec<(String, Vec<u8>)>, usize> {
        let entries = self.value.split(',').zip(1..).filter(|(entry, _)| !entry.trim().is_empty());
        let pair = |entry: &str| {
            let (key, value) = entry.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
            Some((String::from_utf8(percent_decoded(key.trim())).ok()?, percent_decoded(value.trim())))
        };
        entries.map(|(entry, place)| pair(entry).ok_or(place)).collect()
    }

    fn file(&self) -> Result<Vec<u8>, String> {
        std::fs::read(&self.value).map_err(|error| format!("the file that {} names cannot be read: {error}", self.name))
    }

    fn certificates(&self) -> Result<Vec<Certificate<'static>>, String> {
        let certificate = |item| if let PemItem::Certificate(found) = item { Some(found) } else { None };
        let found: Vec<_> = ureq::tls::parse_pem(&self.file()?).map_while(Result::ok).filter_map(certificate).collect();
        if found.is_empty() {
            Err(format!("{} contains no PEM certificate ({})", self.value, self.name))
        } else {
            Ok(found)
        }
    }
}

/// A `%` without two hexadecimal digits stands for itself.
fn percent_decoded(text: &str) -> Vec<u8> {
    let mut parts = text.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let digits = part.get(..2).filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
        let byte = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok());
        bytes.push(byte.unwrap_or(b'%'));
        bytes.extend(&part.as_bytes()[if byte.is_some() { 2 } else { 0 }..]);
    }
    bytes
}

fn endpoint(Variable { name, value }: Variable) -> Result<Uri, String> {
    let is_base = !name.contains("METRICS");
    let url = if is_base { format!("{}/v1/metrics", value.trim_end_matches('/')) } else { value };
    let is_http = |uri: &Uri| {
        matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some_and(|host| !host.is_empty())
    };
    url.parse().ok().filter(is_http).ok_or_else(|| format!("{name} must be a URL that begins with http:// or https://"))
}

fn headers(set: Variable) -> Result<HeaderMap, String> {
    let bad = |place| format!("entry {place} of {} is not a header. Write name=value,name=value", set.name);
    let header = |((name, value), place): ((String, Vec<u8>), usize)| {
        let mut value = HeaderValue::from_bytes(&value).map_err(|_| bad(place))?;
        value.set_sensitive(true);
        Ok((HeaderName::try_from(name).map_err(|_| bad(place))?, value))
    };
    set.pairs().map_err(bad)?.into_iter().zip(1..).map(header).collect()
}

fn tls() -> Result<TlsConfig, String> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but its rival needs a long C build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut config = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
    if let Some(trusted) = exporter_variable("CERTIFICATE") {
        config = config.root_certs(RootCerts::new_with_certs(&trusted.certificates()?));
    }
    match (exporter_variable("CLIENT_CERTIFICATE"), exporter_variable("CLIENT_KEY")) {
        (Some(chain), Some(key)) => {
            let no_key = |_| format!("the file that {} names contains no PEM private key", key.name);
            let key = PrivateKey::from_pem(&key.file()?).map_err(no_key)?;
            Ok(config.client_cert(Some(ClientCert::new_with_certs(&chain.certificates()?, key))).build())
        }
        (Some(only), None) | (None, Some(only)) => {
            Err(format!("{} is set alone: set both a client certificate and its key", only.name))
        }
        (None, None) => Ok(config.build()),
    }
}

/// The instance's id keeps two collectors on one host apart.
fn resource() -> BTreeMap<String, String> {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned();
    let instance = format!("{host}:{}", std::process::id());
    let own = [("service.name", "pping".to_owned()), ("service.instance.id", instance), ("host.name", host)];
    let mut resource: BTreeMap<_, _> = own.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
    if let Some(set) = variable("OTEL_RESOURCE_ATTRIBUTES") {
        let pairs = set.pairs().inspect_err(|place| set.ignore(&format!("entry {place} is not name=value")));
        let text = |(key, value): (String, Vec<u8>)| (key, String::from_utf8_lossy(&value).into_owned());
        resource.extend(pairs.into_iter().flatten().map(text));
    }
    resource.extend(variable("OTEL_SERVICE_NAME").map(|set| ("service.name".to_owned(), set.value)));
    resource
}
