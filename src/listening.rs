//! Where the dashboard listens and who may ask, for `serve` and for the collectors.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use analyze::Options;
use analyze::query::Reporter;
use anyhow::{Result, anyhow};
use collector::Collector;
use dashboard::{Api, Listener, Token};
use metrics::{Metrics, OwnCollector};

use crate::output;
use crate::recording::Variables;

pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8766);
/// Replicas on one host each get a dashboard.
const SPARE_PORTS: u16 = 9;
const MAX_TOKEN_FILE_BYTES: u64 = 4096;

#[derive(clap::Args)]
pub struct Listening {
    /// The address of the dashboard, its API and /metrics: 127.0.0.1:8766, a port, or `off` [default: 127.0.0.1:8766
    /// for serve and vllm, otherwise off] [env: PPING_LISTEN]
    #[arg(long, value_name = "ADDR", value_parser = parse_listen)]
    listen: Option<Listen>,
    /// A file with the token that HTTP requests must include; required for any address other than loopback [env:
    /// PPING_TOKEN_FILE, or the token itself in PPING_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

/// `None` for `off`.
#[derive(Clone, Copy)]
struct Listen(Option<SocketAddr>);

/// Takes no host names: looking one up could hold up an engine's start.
fn parse_listen(text: &str) -> Result<Listen, &'static str> {
    let text = text.trim().to_lowercase();
    let text = text.trim_start_matches("http://").trim_end_matches('/').replace("localhost", "127.0.0.1");
    if text == "off" {
        return Ok(Listen(None));
    }
    let of_port = || Some(SocketAddr::new(DEFAULT_ADDRESS.ip(), text.trim_start_matches(':').parse().ok()?));
    let of_host = || Some(SocketAddr::new(text.parse().ok()?, DEFAULT_ADDRESS.port()));
    let address = text.parse().ok().or_else(of_port).or_else(of_host);
    address.map(|address| Listen(Some(address))).ok_or("use an IP address and a port, such as 127.0.0.1:8766, or off")
}

/// What the flags and the variables ask for.
pub struct Wanted {
    address: Option<SocketAddr>,
    token_file: Option<PathBuf>,
}

impl Listening {
    pub fn wanted(self, default: Option<SocketAddr>, variables: &mut Variables) -> Wanted {
        let listen = self.listen.or_else(|| variables.read("PPING_LISTEN", parse_listen));
        let token_file = self.token_file.or_else(|| Variables::path("PPING_TOKEN_FILE"));
        Wanted { address: listen.map_or(default, |listen| listen.0), token_file }
    }
}

impl Wanted {
    /// `None` if the dashboard is off.
    pub fn bind(&self, spare_ports: u16) -> Result<Option<Bound>> {
        let Some(address) = self.address else { return Ok(None) };
        let token = self.token()?;
        let needs_token = token.is_some();
        Ok(Some(Bound { listener: Listener::bind(address, token, spare_ports)?, needs_token }))
    }

    /// Its errors never show the value, as those of [`Variables`] would.
    fn token(&self) -> Result<Option<Token>> {
        let (place, bytes) = match (&self.token_file, std::env::var_os("PPING_TOKEN")) {
            (Some(path), _) => {
                let text = collector::read_small_file(path, MAX_TOKEN_FILE_BYTES);
                (path.display().to_string(), text.map_err(|error| anyhow!("{}: {error}", path.display()))?.into_bytes())
            }
            (None, Some(value)) if !value.is_empty() => ("PPING_TOKEN".into(), value.into_encoded_bytes()),
            (None, _) => return Ok(None),
        };
        Token::new(&String::from_utf8_lossy(&bytes)).map(Some).map_err(|fix| anyhow!("{place}: {fix}"))
    }

    /// For a capture that is being written. Nothing here stops collection.
    pub fn serve_beside_collector(&self, collector: &Collector, capture: &Path, options: &Options) -> Serving {
        let start = |bound: Option<Bound>| {
            let own =
                OwnCollector { capture: capture.into(), findings: collector.findings(), hangs: collector.hangs() };
            let name = capture.to_string_lossy().into_owned();
            Serving::start(bound, collector.reporter(), vec![name], options.clone(), Some(own))
        };
        let (bound, refusal) = match self.bind(SPARE_PORTS) {
            Ok(bound) => (bound, None),
            Err(error) => (None, Some(format!("the dashboard is off: {error}"))),
        };
        if bound.is_none() && !metrics::otlp_is_wanted() {
            return Serving { line: refusal, metrics: None };
        }
        match start(bound) {
            Ok(serving) => Serving { line: serving.line.or(refusal), ..serving },
            Err(error) => {
                Serving { line: Some(format!("there is no dashboard and no metrics: {error}")), metrics: None }
            }
        }
    }
}

pub struct Bound {
    listener: Listener,
    needs_token: bool,
}

/// The dashboard and the metrics, each on threads of its own.
pub struct Serving {
    /// Where the dashboard is, or why it is not.
    pub line: Option<String>,
    metrics: Option<Metrics>,
}

impl Serving {
    /// Without a port there are only the metrics, for OTLP.
    pub fn start(
        bound: Option<Bound>,
        reporter: Reporter,
        names: Vec<String>,
        options: Options,
        collector: Option<OwnCollector>,
    ) -> Result<Self> {
        let metrics = Metrics::start(reporter.clone(), options.clone(), collector)?;
        let serve = |Bound { listener, needs_token }| {
            let hint = if needs_token { " (open it once with ?token= and your token)" } else { "" };
            let line = format!("the dashboard is at http://{}/{hint}", listener.address());
            listener.serve(Api::new(reporter, names, options), metrics.clone()).map(|()| line)
        };
        Ok(Self { line: bound.map(serve).transpose()?, metrics: Some(metrics) })
    }

    pub fn announce(&self) {
        self.line.as_deref().into_iter().for_each(output::say);
    }

    /// Pushes the last metrics, once the capture is complete.
    pub fn finish(self) {
        self.metrics.iter().filter(|_| metrics::otlp_is_wanted()).for_each(Metrics::finish);
    }
}
