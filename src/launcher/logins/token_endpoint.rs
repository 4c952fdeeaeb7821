//! Relays Codex's token refreshes, one at a time. Codex holds no lock while it refreshes, so processes that reach the
//! expiry together would each send the same refresh token, and a provider may revoke a login for that.

use std::{collections::BTreeMap, error::Error, net::Ipv4Addr, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::Bytes,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
use serde_json::{Map, Value};
use tokio::{net::TcpListener, sync::Mutex};
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::{
    merge::{REFRESH_TIME_KEY, get_refresh_token},
    shared_login::SharedLogin,
};

pub const TOKEN_URL_VARIABLE: &str = "CODEX_REFRESH_TOKEN_URL_OVERRIDE";
const DEFAULT_TOKEN_URL: &str = "https://auth.openai.com/oauth/token";
const TOKEN_PATH: &str = "/oauth/token";
/// The keys that the provider's response and the `tokens` object of the login file have in common.
const TOKEN_KEYS: [&str; 3] = ["id_token", "access_token", "refresh_token"];
const REQUEST_TIMEOUT: Duration = Duration::from_mins(1);

pub struct TokenEndpoint {
    pub port: u16,
    relay: Arc<Relay>,
    _server_task: AbortOnDropHandle<std::io::Result<()>>,
}

struct Relay {
    login: Arc<SharedLogin>,
    /// The variables of the Codex runtime, which can set the provider's URL, a proxy and a certificate authority.
    env: BTreeMap<String, String>,
    refresh_lock: Mutex<()>,
}

impl TokenEndpoint {
    pub async fn start(login: Arc<SharedLogin>, env: BTreeMap<String, String>) -> std::io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (port, relay) =
            (listener.local_addr()?.port(), Arc::new(Relay { login, env, refresh_lock: Mutex::new(()) }));
        let routes = Router::new().route(TOKEN_PATH, post(handle_request)).with_state(relay.clone());
        let server_task = tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(TokenEndpoint { port, relay, _server_task: AbortOnDropHandle::new(server_task) })
    }

    pub fn format_url(&self) -> String {
        format!("http://{}:{}{TOKEN_PATH}", Ipv4Addr::LOCALHOST, self.port)
    }

    /// Waits until the result of a refresh in progress is stored.
    pub async fn wait_until_idle(&self) {
        drop(self.relay.refresh_lock.lock().await);
    }
}

async fn handle_request(State(relay): State<Arc<Relay>>, headers: HeaderMap, body: Bytes) -> Response {
    // A separate task stores the new tokens even if the agent exits before the provider responds.
    let response = tokio::spawn(async move { relay.refresh_tokens(headers, body).await }).await;
    response.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

impl Relay {
    /// Commands can reach this endpoint too. It returns the login's tokens only for one of its own refresh tokens.
    async fn refresh_tokens(&self, headers: HeaderMap, body: Bytes) -> Response {
        let request: Value = serde_json::from_slice(&body).unwrap_or_default();
        let Some(token) = get_refresh_token(&request) else { return StatusCode::BAD_REQUEST.into_response() };
        self.login.synchronize(Vec::new()).await;
        // An unknown token is from another store, such as the system's keyring.
        if !self.login.has_known_token(token) {
            return self.forward_request(headers, body).await.into_response();
        }
        let _guard = self.refresh_lock.lock().await;
        if let Some(response) = self.find_newer_tokens(token).await {
            return response;
        }
        let (status, response_body) = self.forward_request(headers, body).await;
        // The user's own Codex may have refreshed first.
        if let Some(response) = self.find_newer_tokens(token).await {
            return response;
        }
        let mut content = self.login.get_content();
        if status.is_success()
            && get_refresh_token(&content["tokens"]) == Some(token)
            && let Ok(response) = serde_json::from_slice(&response_body)
            && let Some(tokens) = content["tokens"].as_object_mut()
        {
            tokens.extend(select_tokens(&response));
            content[REFRESH_TIME_KEY] = chrono::Utc::now().to_rfc3339().into();
            self.login.store_refresh(content).await;
        }
        (status, [(header::CONTENT_TYPE, "application/json")], response_body).into_response()
    }

    /// Returns the current tokens if `refresh_token` has already been exchanged.
    async fn find_newer_tokens(&self, refresh_token: &str) -> Option<Response> {
        self.login.synchronize(Vec::new()).await;
        let tokens = &self.login.get_content()["tokens"];
        (get_refresh_token(tokens)? != refresh_token).then(|| Json(select_tokens(tokens)).into_response())
    }

    async fn forward_request(&self, mut headers: HeaderMap, body: Bytes) -> (StatusCode, Bytes) {
        for name in [header::HOST, header::CONNECTION, header::CONTENT_LENGTH, header::ACCEPT_ENCODING] {
            headers.remove(name);
        }
        let url = self.env.get(TOKEN_URL_VARIABLE).map_or(DEFAULT_TOKEN_URL, String::as_str);
        let send_request = async {
            let response = self.build_client()?.post(url).headers(headers).body(body).send().await?;
            Ok::<_, Box<dyn Error + Send + Sync>>((response.status(), response.bytes().await?))
        };
        send_request.await.unwrap_or_else(|error| {
            let causes = std::iter::successors(Some(&*error as &dyn Error), |error| (*error).source());
            let reason = Vec::from_iter(causes.map(ToString::to_string)).join(": ");
            warn!("cannot refresh Codex's login: {reason}");
            (StatusCode::BAD_GATEWAY, reason.into())
        })
    }

    fn build_client(&self) -> Result<reqwest::Client, Box<dyn Error + Send + Sync>> {
        let get_variable = |name: &str| self.env.get(&name.to_lowercase()).or(self.env.get(name));
        let mut builder = reqwest::Client::builder().timeout(REQUEST_TIMEOUT);
        if let Some(url) = get_variable("HTTPS_PROXY") {
            let excluded_hosts = get_variable("NO_PROXY").and_then(|hosts| reqwest::NoProxy::from_string(hosts));
            builder = builder.proxy(reqwest::Proxy::https(url)?.no_proxy(excluded_hosts));
        }
        if let Some(path) = self.env.get("CODEX_CA_CERTIFICATE").or(self.env.get("SSL_CERT_FILE")) {
            builder = builder.tls_certs_merge(reqwest::Certificate::from_pem_bundle(&std::fs::read(path)?)?);
        }
        Ok(builder.build()?)
    }
}

fn select_tokens(tokens: &Value) -> Map<String, Value> {
    TOKEN_KEYS
        .iter()
        .filter(|key| tokens[key].is_string())
        .map(|key| ((*key).to_owned(), tokens[key].clone()))
        .collect()
}
