//! Requests whose URL is their only credential: interaction responses and attachment downloads.
//!
//! They bypass twilight, which would send interaction responses sequentially although each has a three-second deadline.

use std::time::Duration;

use reqwest::{Client, Method, StatusCode, header::CONTENT_TYPE, redirect::Policy};
use serde_json::Value;
use twilight_http::request::Request;

use super::{Discord, client::get_request_timeout, error::DiscordError};

const USER_AGENT: &str = concat!("DiscordBot (threadcrew, ", env!("CARGO_PKG_VERSION"), ")");

pub fn convert_transport_error(error: reqwest::Error) -> DiscordError {
    DiscordError::from_transport_error(&error.without_url())
}

impl Discord {
    pub(super) async fn get_unauthenticated_client(&self) -> Result<&Client, DiscordError> {
        let build_client =
            async || Client::builder().user_agent(USER_AGENT).redirect(Policy::none()).no_proxy().build();
        self.unauthenticated_client.get_or_try_init(build_client).await.map_err(convert_transport_error)
    }

    pub(super) async fn send_interaction_response(&self, request: &Request) -> Result<(), DiscordError> {
        let method = Method::from_bytes(request.method().name().as_bytes())
            .expect("every twilight method is a valid HTTP method");
        let builder = self
            .get_unauthenticated_client()
            .await?
            .request(method, self.shared_bot.build_request_url(request))
            .timeout(get_request_timeout(request));
        let builder = match request.form() {
            Some(form) => builder.header(CONTENT_TYPE, form.content_type()).body(form.clone().build()),
            None => builder.header(CONTENT_TYPE, "application/json").body(request.body().unwrap_or_default().to_vec()),
        };
        let response = builder.send().await.map_err(convert_transport_error)?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        if [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN, StatusCode::TOO_MANY_REQUESTS].contains(&status) {
            self.shared_bot.rate_limiter.record_rejection();
        }
        let error: Value = response.json().await.unwrap_or_default();
        let retry_after = error["retry_after"].as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        Err(match (retry_after, error["code"].as_u64().filter(|_| status.is_client_error())) {
            (Some(retry_after), _) => DiscordError::RateLimited(retry_after),
            (_, Some(code)) => {
                let message = error["message"].as_str().unwrap_or_default().to_owned();
                DiscordError::Api { status: status.as_u16(), code, message }
            }
            _ => DiscordError::from_status(status.as_u16()),
        })
    }
}
