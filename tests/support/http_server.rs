//! An HTTP server for tests of the proxy.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::Request,
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

/// An HTTP server that records each request. It responds with the request's body, or with `ok` if that is empty.
///
/// As an upstream proxy, it responds to plain requests itself. It tunnels only to IP addresses, and rejects other hosts.
pub struct TestServer {
    pub address: SocketAddr,
    /// The method, the target and the `Proxy-Authorization` header of each request.
    requests: Arc<Mutex<Vec<String>>>,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

impl TestServer {
    pub async fn start(ip: &str) -> TestServer {
        let listener = TcpListener::bind((ip, 0)).await.unwrap();
        let (address, requests) = (listener.local_addr().unwrap(), Arc::<Mutex<Vec<String>>>::default());
        let recorded_requests = requests.clone();
        let router = Router::new().fallback(async move |request: Request| {
            let credentials = request.headers().get("proxy-authorization").map_or("-", |value| value.to_str().unwrap());
            recorded_requests.lock().unwrap().push(format!("{} {} {credentials}", request.method(), request.uri()));
            if request.method() == Method::CONNECT {
                let Ok(address) = request.uri().to_string().parse::<SocketAddr>() else {
                    return StatusCode::BAD_GATEWAY.into_response();
                };
                let mut server = TcpStream::connect(address).await.unwrap();
                tokio::spawn(async move {
                    copy_bidirectional(&mut TokioIo::new(hyper::upgrade::on(request).await.unwrap()), &mut server).await
                });
                return Response::default();
            }
            let body = to_bytes(request.into_body(), usize::MAX).await.unwrap();
            Response::new(if body.is_empty() { Body::from("ok") } else { body.into() })
        });
        let _task = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future()));
        TestServer { address, requests, _task }
    }

    pub fn format_url(&self) -> String {
        format!("http://{}/", self.address)
    }

    pub fn list_requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}
