//! The REST client for all requests that use a bot token. Each request is rate-limited, attempted once, and has a
//! timeout.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, timeout};
use tracing::warn;
use twilight_http::{
    API_VERSION, Client,
    api_error::ApiError,
    error::ErrorType,
    request::{Form, Request, RequestBuilder},
    routing::Route,
};

use super::{error::DiscordError, rate_limit::RateLimiter};
use crate::{config::Token, domain::File, panic_safety::Mutex, ports::Priority};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Sufficient for the largest file at 300 kbit/s.
const UPLOAD_TIMEOUT: Duration = Duration::from_mins(5);
/// Additional time for twilight's own wait after a 429, and for reading the response body.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(50);

pub struct Bot {
    pub token: Token,
    api_url: String,
    /// Keyed by timeout, because a twilight client has only one. Built lazily, because that loads the system's root
    /// certificates.
    clients: Mutex<HashMap<Duration, Arc<Client>>>,
    is_token_rejected: AtomicBool,
    pub rate_limiter: RateLimiter,
}

pub fn build_request(route: Route) -> Request {
    Request::from_route(&route)
}

pub fn build_json_request(route: Route, body: &Value) -> Request {
    build_upload_request(route, body, None)
}

pub fn build_upload_request(route: Route, body: &Value, file: Option<&File>) -> Request {
    let (request, body) = (RequestBuilder::new(&route), body.to_string().into_bytes());
    let request = match file {
        // The real file name is in the JSON part, where its characters cannot terminate a header.
        Some(file) => {
            request.form(Form::new().json_part(b"payload_json", &body).file_part(b"files[0]", b"file", &file.content))
        }
        None => request.body(body),
    };
    request.build().expect("build fails only on serialization, and the body is already serialized")
}

pub fn get_request_timeout(request: &Request) -> Duration {
    if request.form().is_some() { UPLOAD_TIMEOUT } else { REQUEST_TIMEOUT }
}

impl Bot {
    pub fn new(token: Token, api_url: &str) -> Self {
        Bot {
            token,
            api_url: api_url.to_owned(),
            clients: Mutex::default(),
            is_token_rejected: AtomicBool::new(false),
            rate_limiter: RateLimiter::new(),
        }
    }

    pub fn is_token_rejected(&self) -> bool {
        self.is_token_rejected.load(Ordering::Relaxed)
    }

    pub async fn get_json<T: DeserializeOwned>(&self, route: Route<'_>) -> Result<T, DiscordError> {
        let body = self.send_request(build_request(route), Priority::High).await?;
        serde_json::from_slice(&body)
            .map_err(|error| DiscordError::Unreachable(format!("invalid JSON in the response: {error}")))
    }

    pub async fn send_request(&self, request: Request, priority: Priority) -> Result<Vec<u8>, DiscordError> {
        let mut bucket = self.rate_limiter.acquire_bucket(&request, priority).await?;
        let request_timeout = get_request_timeout(&request);
        let client =
            self.clients.lock().entry(request_timeout).or_insert_with(|| self.build_client(request_timeout)).clone();

        let sent_at = Instant::now();
        let mut response = client.request::<()>(request);
        // Cancel the second attempt. Otherwise twilight retries for as long as it receives 429s.
        let was_attempted = AtomicBool::new(false);
        response.set_pre_flight(move || !was_attempted.swap(true, Ordering::Relaxed));
        let round_trip = async {
            let response = response.await.map_err(|error| self.convert_error(error))?;
            bucket.record_success(response.headers());
            response.bytes().await.map_err(|error| DiscordError::from_transport_error(&error))
        };
        let result = timeout(request_timeout + TIMEOUT_MARGIN, round_trip)
            .await
            .unwrap_or_else(|elapsed| Err(DiscordError::from_transport_error(&elapsed)));

        if let Err(DiscordError::RateLimited(_) | DiscordError::Api { status: 401 | 403, .. }) = result {
            self.rate_limiter.record_rejection();
        }
        match result {
            Err(DiscordError::RateLimited(_)) => Err(DiscordError::RateLimited(bucket.record_rate_limit(sent_at))),
            result => result,
        }
    }

    fn parse_scheme_and_host(&self) -> (&str, &str) {
        let (scheme, host) = self.api_url.split_once("://").unwrap_or(("https", &self.api_url));
        (scheme, host.trim_end_matches("/v10").trim_end_matches("/api"))
    }

    pub fn build_request_url(&self, request: &Request) -> String {
        let (scheme, host) = self.parse_scheme_and_host();
        format!("{scheme}://{host}/api/v{API_VERSION}/{}", request.path())
    }

    fn build_client(&self, timeout: Duration) -> Arc<Client> {
        let (scheme, host) = self.parse_scheme_and_host();
        let client = Client::builder().token(self.token.expose_secret().to_owned()).timeout(timeout);
        Arc::new(client.proxy(host.to_owned(), scheme.eq_ignore_ascii_case("http")).build())
    }

    fn convert_error(&self, error: twilight_http::Error) -> DiscordError {
        let bad_token = || {
            let variable = self.token.variable.clone();
            if !self.is_token_rejected.swap(true, Ordering::Relaxed) {
                warn!("the bot in {variable} cannot send messages, because Discord rejected its token");
            }
            DiscordError::BadToken { variable }
        };
        match error.kind() {
            ErrorType::RequestCanceled => DiscordError::RateLimited(Duration::from_secs(1)),
            ErrorType::RequestTimedOut => {
                // All requests share one HTTP/2 connection, which would be reused for 15 minutes after it has died.
                self.clients.lock().clear();
                DiscordError::from_transport_error(&error)
            }
            ErrorType::Unauthorized | ErrorType::CreatingHeader { .. } => bad_token(),
            ErrorType::Response { status, .. } if status.get() == 401 => bad_token(),
            ErrorType::Response { status, error: ApiError::General(error), .. } if status.is_client_error() => {
                DiscordError::Api { status: status.get(), code: error.code, message: error.message.clone() }
            }
            ErrorType::Response { status, .. } => DiscordError::from_status(status.get()),
            ErrorType::Parsing { .. } => DiscordError::Unreachable(format!(
                "invalid JSON in the response from {}; check for a proxy",
                self.api_url
            )),
            _ => DiscordError::from_transport_error(&error),
        }
    }
}
