//! Who may use the dashboard: whoever is on this machine, has a token, and is not another site's page.
//!
//! The page's token is the first part of its path. A cookie would go to every other server on this machine too.

use std::io;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use config::{Dirs, private};
use parking_lot::Mutex;

use super::Site;

const METRICS_TOKEN_FILE: &str = "metrics.token";
const TOKEN_BYTES: usize = 16;
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub struct Secrets {
    /// Lasts as long as the node runs.
    pub page: String,
    /// Lasts across restarts, and opens nothing but the metrics.
    metrics: String,
    /// Leads to the page, once.
    pass: Mutex<Option<String>>,
}

fn new_token() -> io::Result<String> {
    Ok(data_encoding::HEXLOWER.encode(&private::random_key().map_err(io::Error::other)?[..TOKEN_BYTES]))
}

/// Hashes are compared in constant time.
fn is_same(given: &str, secret: &str) -> bool {
    blake3::hash(given.as_bytes()) == blake3::hash(secret.as_bytes())
}

impl Secrets {
    pub fn new(dirs: &Dirs) -> io::Result<Self> {
        let path = dirs.data.join(METRICS_TOKEN_FILE);
        let kept = private::read(&path).map_err(io::Error::other)?.unwrap_or_default();
        let mut metrics = String::from_utf8_lossy(&kept).trim().to_owned();
        if metrics.len() < 2 * TOKEN_BYTES {
            metrics = new_token()?;
            private::write(&path, metrics.as_bytes()).map_err(io::Error::other)?;
        }
        Ok(Self { page: new_token()?, metrics, pass: Mutex::default() })
    }

    pub fn new_pass(&self) -> io::Result<String> {
        Ok(self.pass.lock().insert(new_token()?).clone())
    }
}

/// Any port will do, so that a tunnel works. A name that merely resolves to this machine will not.
fn is_from_here(headers: &HeaderMap) -> bool {
    let Some(host) = headers.get(HOST).and_then(|host| host.to_str().ok()) else { return false };
    let is_loopback = |name: &str| ["127.0.0.1", "localhost", "[::1]"].iter().any(|own| name.eq_ignore_ascii_case(own));
    host.parse::<Authority>().is_ok_and(|authority| is_loopback(authority.host()))
        && headers.get(ORIGIN).is_none_or(|origin| *origin == *format!("http://{host}"))
        && headers.get("sec-fetch-site").is_none_or(|site| site == "same-origin" || site == "none")
}

/// The answer to a request that goes no further.
fn intercept(secrets: &Secrets, request: &Request) -> Option<Response> {
    if !is_from_here(request.headers()) {
        return Some((StatusCode::FORBIDDEN, "Only this machine's own dashboard may ask.\n").into_response());
    }
    let bearer = || request.headers().get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ");
    let advice = match request.uri().path().split('/').skip(1).collect::<Vec<_>>()[..] {
        ["metrics"] if bearer().is_some_and(|token| is_same(token, &secrets.metrics)) => return None,
        ["metrics"] => "Send the text of metrics.token, in the node's data directory, as a bearer token.\n",
        [token, _, ..] if is_same(token, &secrets.page) => return None,
        [token] if is_same(token, &secrets.page) => return Some(to_page(secrets)),
        ["open", pass] if secrets.pass.lock().take_if(|secret| is_same(pass, secret)).is_some() => {
            return Some(to_page(secrets));
        }
        _ => "This address has no valid token. `brownian dashboard` gives one that has.\n",
    };
    Some((StatusCode::UNAUTHORIZED, advice).into_response())
}

fn to_page(secrets: &Secrets) -> Response {
    Redirect::to(&format!("/{}/", secrets.page)).into_response()
}

pub async fn check(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let mut response = match intercept(&site.secrets, &request) {
        Some(response) => response,
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_leads_to_the_page_once() {
        let dir = tempfile::tempdir().unwrap();
        let secrets = Secrets::new(&Dirs::within(dir.path().into())).unwrap();
        let open = |pass: &str| {
            let request = Request::get(format!("/open/{pass}")).header(HOST, "localhost").body("".into()).unwrap();
            intercept(&secrets, &request).unwrap().status().as_u16()
        };
        let pass = secrets.new_pass().unwrap();
        assert_eq!([open("guess"), open(&pass), open(&pass)], [401, 303, 401]);
    }
}
