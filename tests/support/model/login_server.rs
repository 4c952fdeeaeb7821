//! A fake OAuth provider in front of the scripted model. Each of its refresh tokens works once.
//!
//! It also acts as the HTTPS proxy, and answers every tunnel itself, so agents with a fixed token URL reach it too.

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};

use axum::{
    Json,
    body::{Body, to_bytes},
    extract::Request,
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use futures_util::{FutureExt, future::BoxFuture};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls::{
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::ScriptedModel;
use crate::support::{install_tls_provider, observable::Observable};

/// The simulated latency of the token endpoint. Refreshes that start within it overlap.
const REFRESH_LATENCY: Duration = Duration::from_secs(1);
const HOST_NAMES: &str = "DNS:platform.claude.com,DNS:api.anthropic.com,DNS:auth.openai.com,DNS:chatgpt.com";
/// 1 January 2100.
pub const FAR_FUTURE_SECONDS: u64 = 4_102_444_800;

#[derive(Debug, Default)]
pub struct LoginState {
    /// The number of successful refreshes, which identifies the valid tokens.
    pub refresh_count: u32,
    /// The number of refreshes that were rejected because their token had been used.
    pub reuse_count: u32,
    pub is_expired: bool,
    /// Responses with status 401 are held until this is zero, so that all agents notice the expiry together.
    pub awaited_rejection_count: u32,
}

pub struct LoginServer {
    pub url: String,
    pub certificate_path: PathBuf,
    pub state: Observable<LoginState>,
    _server_task: AbortOnDropHandle<()>,
}

struct Provider {
    model_url: String,
    tls_acceptor: TlsAcceptor,
    state: Observable<LoginState>,
}

impl LoginServer {
    /// Writes a certificate and its key to `directory`.
    pub async fn start(model: &ScriptedModel, directory: &Path) -> LoginServer {
        install_tls_provider();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, state) = (format!("http://{}", listener.local_addr().unwrap()), Observable::default());
        let (certificate_path, tls_acceptor) = create_tls_acceptor(directory);
        let provider = Arc::new(Provider { model_url: model.url.clone(), tls_acceptor, state: state.clone() });
        let server_task = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve_connection(provider.clone(), stream));
            }
        });
        LoginServer { url, certificate_path, state, _server_task: AbortOnDropHandle::new(server_task) }
    }
}

/// Returns a JSON Web Token, because Codex reads the expiry and the account from it.
pub fn format_access_token(refresh_count: u32) -> String {
    let account = json!({ "chatgpt_account_id": "made-up-account", "chatgpt_plan_type": "pro" });
    let claims = json!({ "exp": FAR_FUTURE_SECONDS, "jti": refresh_count, "https://api.openai.com/auth": account });
    format!("e30.{}.made-up", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))
}

pub fn format_refresh_token(refresh_count: u32) -> String {
    format!("made-up-refresh-token-{refresh_count}")
}

fn create_tls_acceptor(directory: &Path) -> (PathBuf, TlsAcceptor) {
    let arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out certificate.pem \
         -subj /CN=made-up -addext subjectAltName={HOST_NAMES}"
    );
    let output = Command::new("openssl").current_dir(directory).args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let certificate_path = directory.join("certificate.pem");
    let certificate = CertificateDer::from_pem_file(&certificate_path).unwrap();
    let key = PrivateKeyDer::from_pem_file(directory.join("key.pem")).unwrap();
    let builder = rustls::ServerConfig::builder_with_provider(CryptoProvider::get_default().unwrap().clone());
    let config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key);
    (certificate_path, Arc::new(config.unwrap()).into())
}

fn serve_connection(
    provider: Arc<Provider>,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> BoxFuture<'static, ()> {
    let service = service_fn(move |request: Request<_>| {
        handle_request(provider.clone(), request.map(Body::new)).map(Ok::<_, Infallible>)
    });
    http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades().map(drop).boxed()
}

async fn handle_request(provider: Arc<Provider>, request: Request) -> Response {
    if request.method() == Method::CONNECT {
        tokio::spawn(async move {
            let tunnel = TokioIo::new(hyper::upgrade::on(request).await.ok()?);
            serve_connection(provider.clone(), provider.tls_acceptor.accept(tunnel).await.ok()?).await;
            Some(())
        });
        return Response::default();
    }
    let (parts, body) = request.into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let name = match parts.uri.path().rsplit('/').next() {
        Some("token") => return provider.refresh_tokens(&String::from_utf8_lossy(&body)).await,
        Some(name @ ("responses" | "messages")) if parts.method == Method::POST => name,
        _ => return StatusCode::NOT_FOUND.into_response(),
    };
    let token = parts.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    if !provider.state.read_state(|state| !state.is_expired && token == Some(&format_access_token(state.refresh_count)))
    {
        provider
            .state
            .update_state(|state| state.awaited_rejection_count = state.awaited_rejection_count.saturating_sub(1));
        provider.state.wait_until("the other agents", |state| (state.awaited_rejection_count == 0).then_some(())).await;
        let error =
            json!({ "type": "authentication_error", "code": "token_expired", "message": "The token has expired." });
        return (StatusCode::UNAUTHORIZED, Json(json!({ "type": "error", "error": error }))).into_response();
    }
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let request =
        client.post(format!("{}/v1/{name}", provider.model_url)).header(header::CONTENT_TYPE, "application/json");
    match request.body(body).send().await {
        Ok(response) => axum::http::Response::from(response).map(Body::new),
        Err(_) => StatusCode::BAD_GATEWAY.into_response(),
    }
}

impl Provider {
    async fn refresh_tokens(&self, request_body: &str) -> Response {
        let refresh_count = self.state.update_state(|state| {
            if !request_body.contains(&format_refresh_token(state.refresh_count)) {
                state.reuse_count += 1;
                return None;
            }
            (state.refresh_count, state.is_expired) = (state.refresh_count + 1, false);
            Some(state.refresh_count)
        });
        let Some(refresh_count) = refresh_count else {
            return (StatusCode::BAD_REQUEST, Json(json!({ "error": "invalid_grant" }))).into_response();
        };
        tokio::time::sleep(REFRESH_LATENCY).await;
        let tokens: Value = json!({
            "id_token": format_access_token(refresh_count),
            "access_token": format_access_token(refresh_count),
            "refresh_token": format_refresh_token(refresh_count),
            "expires_in": 86400,
            "scope": "user:inference user:profile",
        });
        Json(tokens).into_response()
    }
}
