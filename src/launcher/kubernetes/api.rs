//! The Kubernetes API requests that threadcrew makes, and the classification of their errors.
//!
//! Objects are untyped JSON, because the typed structs would add megabytes to the binary for the few fields that are
//! read.

use std::{pin::pin, time::Duration};

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Client,
    api::{AttachParams, AttachedProcess, DeleteParams, GetParams, ListParams, PostParams, Preconditions, WatchParams},
    core::Request,
};
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    domain::{format_root_cause, truncate_line},
    launcher::LaunchError,
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// The client pings once a minute, so an exec that receives nothing for this long has lost its connection.
const READ_TIMEOUT: Duration = Duration::from_secs(150);
pub const PIPE_BUFFER_BYTES: usize = 64 << 10;

type RequestBuildResult = Result<axum::http::Request<Vec<u8>>, kube::core::request::Error>;

#[derive(Clone, Copy)]
pub enum ResourceKind {
    Pod,
    Claim,
}

impl ResourceKind {
    fn to_resource_name(self) -> &'static str {
        match self {
            ResourceKind::Pod => "pods",
            ResourceKind::Claim => "persistentvolumeclaims",
        }
    }
}

/// A pod object, or `Null` if it does not exist, with the resource version at which it was read.
pub struct PodSnapshot {
    pub object: Value,
    resource_version: String,
}

#[derive(Clone)]
pub struct Api(Client);

impl Api {
    pub fn new(mut config: kube::Config) -> Result<Self, kube::Error> {
        config.read_timeout = Some(READ_TIMEOUT);
        Client::try_from(config).map(Api)
    }

    pub fn get_namespace(&self) -> &str {
        self.0.default_namespace()
    }

    fn create_request_builder(&self, kind: ResourceKind) -> Request {
        Request::new(format!("/api/v1/namespaces/{}/{}", self.get_namespace(), kind.to_resource_name()))
    }

    async fn send_request(&self, request: RequestBuildResult) -> Result<Value, kube::Error> {
        with_request_timeout(self.0.request(request.map_err(kube::Error::BuildRequest)?)).await
    }

    pub async fn get_pod(&self, name: &str) -> Result<PodSnapshot, LaunchError> {
        let request = self
            .create_request_builder(ResourceKind::Pod)
            .list(&ListParams::default().fields(&format!("metadata.name={name}")));
        let mut list = self.send_request(request).await.map_err(classify_error)?;
        let resource_version = list["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned();
        Ok(PodSnapshot { object: list["items"].get_mut(0).map(Value::take).unwrap_or_default(), resource_version })
    }

    /// Returns when the pod may have changed since `snapshot`.
    pub async fn wait_for_pod_change(&self, name: &str, snapshot: &PodSnapshot) -> Result<(), LaunchError> {
        let watch_params = WatchParams::default().fields(&format!("metadata.name={name}"));
        let request = self
            .create_request_builder(ResourceKind::Pod)
            .watch(&watch_params, &snapshot.resource_version)
            .map_err(kube::Error::BuildRequest);
        let events = with_request_timeout(async { self.0.request_events::<Value>(request?).await })
            .await
            .map_err(classify_error)?;
        pin!(events).next().await.transpose().map(drop).map_err(classify_error)
    }

    /// Returns `Null` if the claim does not exist.
    pub async fn get_claim(&self, name: &str) -> Result<Value, LaunchError> {
        map_not_found_to_null(
            self.send_request(self.create_request_builder(ResourceKind::Claim).get(name, &GetParams::default())).await,
        )
    }

    pub async fn create_object(&self, kind: ResourceKind, object: &Value) -> Result<Value, LaunchError> {
        let mut request =
            self.create_request_builder(kind).create(&PostParams::default(), object.to_string().into_bytes());
        if let Ok(request) = &mut request {
            // Without strict validation, the API server silently drops a misspelled key in the user's settings.
            let strict_uri = format!("{}?fieldValidation=Strict", request.uri().path());
            *request.uri_mut() = strict_uri.parse().expect("a valid path with a query string is a valid URI");
        }
        self.send_request(request).await.map_err(classify_error)
    }

    /// If `uid` is given, a newer object with the same name is not deleted.
    pub async fn delete_object(&self, kind: ResourceKind, name: &str, uid: Option<&str>) -> Result<(), LaunchError> {
        let preconditions = uid.map(|uid| Preconditions { uid: Some(uid.to_owned()), resource_version: None });
        let request =
            self.create_request_builder(kind).delete(name, &DeleteParams { preconditions, ..DeleteParams::default() });
        map_not_found_to_null(self.send_request(request).await).map(drop)
    }

    pub async fn delete_pods(&self, label_selector: &str) -> Result<(), LaunchError> {
        let list_params = ListParams::default().labels(label_selector);
        let request =
            self.create_request_builder(ResourceKind::Pod).delete_collection(&DeleteParams::default(), &list_params);
        self.send_request(request).await.map(drop).map_err(classify_error)
    }

    pub async fn exec_command(
        &self,
        pod: &str,
        container: &str,
        command: &[&str],
    ) -> Result<AttachedProcess, LaunchError> {
        let attach_params = AttachParams::default().container(container).stdin(true);
        let attach_params = attach_params.max_stdin_buf_size(PIPE_BUFFER_BYTES).max_stdout_buf_size(PIPE_BUFFER_BYTES);
        let pods = kube::Api::<Pod>::default_namespaced(self.0.clone());
        with_request_timeout(pods.exec(pod, command.iter().copied(), &attach_params)).await.map_err(|error| match error
        {
            kube::Error::Api(status) if !matches!(status.code, 401 | 403) => LaunchError::Unavailable(format!(
                "the pod `{pod}` is not accepting commands ({})",
                quote_message(&status.message)
            )),
            error => classify_error(error),
        })
    }
}

async fn with_request_timeout<T>(request: impl Future<Output = Result<T, kube::Error>>) -> Result<T, kube::Error> {
    timeout(REQUEST_TIMEOUT, Box::pin(request)).await.unwrap_or_else(|_| Err(kube::Error::Service("timed out".into())))
}

/// Status 409 means that a `uid` precondition failed, so the requested object no longer exists either.
fn map_not_found_to_null(result: Result<Value, kube::Error>) -> Result<Value, LaunchError> {
    match result {
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(Value::Null),
        result => result.map_err(classify_error),
    }
}

/// Only an invalid `[kubernetes]` setting is a permanent error. Other errors can be fixed in the cluster while
/// threadcrew retries.
fn classify_error(error: kube::Error) -> LaunchError {
    let kube::Error::Api(status) = &error else {
        let cause = format_root_cause(&error);
        return LaunchError::Unavailable(format!(
            "the Kubernetes cluster is not responding ({})",
            quote_message(&cause)
        ));
    };
    let message = quote_message(&status.message);
    LaunchError::Unavailable(match status.code {
        400 | 422 => {
            return LaunchError::Failed(format!("Kubernetes returned {message}; correct [kubernetes] and restart"));
        }
        401 => "Kubernetes does not accept threadcrew's credentials; renew them and restart".to_owned(),
        403 if status.message.contains(" cannot ") => {
            format!("Kubernetes returned {message}; grant the permissions in deploy/kubernetes/rbac.yaml")
        }
        _ => format!("Kubernetes returned {message}"),
    })
}

/// Formats a message from the cluster as a one-line code span, so that it is not parsed as markup.
pub fn quote_message(message: &str) -> String {
    format!("`{}`", truncate_line(message, 300).replace('`', "'"))
}
