//! Who may ask: whoever has the token, or else the same user by a loopback name.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::{IpAddr, SocketAddr};

use axum::http::header::{AUTHORIZATION, COOKIE, HOST};
use axum::http::{HeaderMap, HeaderName};

const MAX_TOKEN_BYTES: usize = 1024;

/// Has neither `Debug` nor `Display`, so that it cannot end up in a message.
pub struct Token(String);

impl Token {
    /// Blanks and a byte-order mark around it are dropped, as editors and `echo` leave them.
    pub fn new(text: &str) -> Result<Self, &'static str> {
        let text = text.trim_start_matches('\u{feff}').trim();
        match (1..=MAX_TOKEN_BYTES).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic()) {
            true => Ok(Self(text.to_owned())),
            false => Err("a token is one word of 1 to 1,024 ASCII characters, such as `openssl rand -hex 16` makes"),
        }
    }

    /// A cookie's name and value. Browsers share cookies between the ports of a host, and a tunnel hides ours from
    /// them. So the name comes from the token, and servers with different tokens leave each other's cookies alone.
    fn cookie(&self) -> String {
        let name = BuildHasherDefault::<DefaultHasher>::default().hash_one(&self.0) as u32;
        // A cookie cannot hold every character.
        let value: String = self.0.bytes().map(|byte| format!("{byte:02x}")).collect();
        format!("pping_{name:08x}={value}")
    }
}

pub struct Guard {
    is_loopback: bool,
    token: Option<Token>,
}

pub enum Admission {
    Admitted,
    /// No token is set.
    IfSameUser,
    /// By a token in the address. A cookie then spares the browser sending it there again.
    InAddress,
    ForeignHost,
    NoToken,
}

impl Guard {
    pub fn new(address: SocketAddr, token: Option<Token>) -> Self {
        Self { is_loopback: is_loopback(address.ip()), token }
    }

    /// The header that signs a browser in. `None` if no token is set.
    pub fn cookie(&self) -> Option<String> {
        self.token.as_ref().map(|token| format!("{}; Path=/; HttpOnly; SameSite=Lax", token.cookie()))
    }

    pub fn judge(&self, headers: &HeaderMap, in_address: Option<&str>) -> Admission {
        let texts =
            |name: HeaderName| headers.get_all(name).into_iter().map(|value| value.to_str().unwrap_or_default());
        // A web page that reaches us by a name of its own has neither the token nor the cookie.
        let Some(own @ Token(token)) = &self.token else {
            let is_named = matches!(texts(HOST).collect::<Vec<_>>()[..], [host] if names_loopback(host));
            return if self.is_loopback && !is_named { Admission::ForeignHost } else { Admission::IfSameUser };
        };
        // A pasted `+` has been read as a blank.
        if in_address.is_some_and(|offered| is_same(&offered.replace(' ', "+"), token)) {
            return Admission::InAddress;
        }
        let is_bearer = (texts(AUTHORIZATION).filter_map(|text| text.split_once(' ')))
            .any(|(scheme, offered)| scheme.eq_ignore_ascii_case("bearer") && is_same(offered.trim(), token));
        let cookie = own.cookie();
        let has_cookie = texts(COOKIE).flat_map(|text| text.split(';')).any(|pair| is_same(pair.trim(), &cookie));
        if is_bearer || has_cookie { Admission::Admitted } else { Admission::NoToken }
    }
}

pub fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

/// With any port, since a forwarded one differs from ours.
fn names_loopback(host: &str) -> bool {
    let has_port = |(_, port): &(&str, &str)| port.parse::<u16>().is_ok();
    let name = host.rsplit_once(':').filter(has_port).map_or(host, |(name, _)| name);
    let address = name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(name);
    name.eq_ignore_ascii_case("localhost") || address.parse().is_ok_and(is_loopback)
}

/// Its time depends on what was offered, and not on how much of that is right.
fn is_same(offered: &str, secret: &str) -> bool {
    let pairs = offered.bytes().zip(secret.bytes().cycle());
    pairs.fold(offered.len() ^ secret.len(), |differs, (a, b)| std::hint::black_box(differs | usize::from(a ^ b))) == 0
}
