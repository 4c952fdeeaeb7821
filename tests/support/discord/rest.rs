//! The REST request pipeline: latency, authentication, schema validation, rate limits, then routing.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use axum::{
    Json,
    body::Bytes,
    extract::{FromRequest, Multipart, Path, Query, Request, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use super::{
    QA_TOKEN, SharedState, TOKEN,
    guild::{self, CREW, GUILD, QA, USERS, User, permission},
    schema,
    state::{Channel, DiscordState, FORUM, TEXT},
};

pub struct ApiRequest {
    pub method: String,
    pub path: String,
    /// For example, `POST /channels/{id}/messages`.
    pub route: String,
    pub query: HashMap<String, String>,
    pub body: Value,
    pub files: Vec<Vec<u8>>,
    pub bot: &'static User,
    pub received_at: Instant,
}

pub enum ApiError {
    /// The HTTP status, and Discord's error code and message.
    Response(u16, u32, &'static str),
    /// A request that a correct client never sends. It is recorded as a violation.
    Malformed(String),
    RateLimited(Box<Response>),
    /// A proxy's error page, which is not JSON.
    BadGateway,
    NoResponse,
}

/// `Ok(Value::Null)` is sent as a 204.
pub type ApiResult = Result<Value, ApiError>;

pub const MISSING_PERMISSIONS: ApiError = ApiError::Response(403, 50013, "Missing Permissions");

pub fn require_valid(condition: bool, rule: &str) -> Result<(), ApiError> {
    if condition { Ok(()) } else { Err(ApiError::Malformed(rule.to_owned())) }
}

pub async fn handle_request(State(shared): State<SharedState>, request: Request) -> Response {
    let latency = shared.lock_state().latency;
    simulate_latency(latency).await;
    let token =
        request.headers().get(header::AUTHORIZATION).and_then(|header| header.to_str().ok()?.strip_prefix("Bot "));
    let bot = [(TOKEN, &CREW), (QA_TOKEN, &QA)]
        .into_iter()
        .find(|(valid_token, _)| token == Some(valid_token))
        .map(|entry| entry.1);
    let api_request = parse_request(request, bot.unwrap_or(&CREW)).await;

    let mut headers = HeaderMap::new();
    let validation = schema::validate_request(&api_request.route, &api_request.body).map_err(ApiError::Malformed);
    let result = {
        let mut state = shared.lock_state();
        state.record.update_state(|record| record.api_calls.push(api_request.route.clone()));
        let needs_no_token =
            api_request.path.starts_with("/interactions/") || api_request.path.starts_with("/webhooks/");
        let is_authenticated = needs_no_token || bot.is_some_and(|bot| bot.id != QA.id || !state.qa_token_reset);
        let precondition =
            is_authenticated.then_some(()).ok_or(ApiError::Response(401, 0, "401: Unauthorized")).and(validation);
        precondition
            .and_then(|()| state.limits.check_request(&api_request, &mut headers))
            .and_then(|()| state.route_request(&api_request))
    };
    let build_error_response = |status, code: u32, message: &str| {
        (StatusCode::from_u16(status).unwrap(), Json(json!({ "code": code, "message": message }))).into_response()
    };
    let response = match result {
        Ok(Value::Null) => (StatusCode::NO_CONTENT, headers).into_response(),
        Ok(json) => (headers, Json(json)).into_response(),
        Err(ApiError::Response(status, code, message)) => build_error_response(status, code, message),
        Err(ApiError::Malformed(rule)) => {
            shared.lock_state().record_violation(format!("{}: {rule}", api_request.route));
            build_error_response(400, 50035, "Invalid Form Body")
        }
        Err(ApiError::RateLimited(response)) => {
            shared.lock_state().record.update_state(|record| record.rate_limited_count += 1);
            *response
        }
        Err(ApiError::BadGateway) => (StatusCode::BAD_GATEWAY, "<html>502 Bad Gateway</html>").into_response(),
        Err(ApiError::NoResponse) => std::future::pending().await,
    };
    simulate_latency(latency).await;
    response
}

async fn simulate_latency(latency: Duration) {
    // tokio's timer rounds up by 1 to 2 ms, which a benchmark would attribute to threadcrew.
    if !latency.is_zero() {
        let _ = tokio::task::spawn_blocking(move || std::thread::sleep(latency)).await;
    }
}

async fn parse_request(request: Request, bot: &'static User) -> ApiRequest {
    let (received_at, method) = (Instant::now(), request.method().to_string());
    let path = request.uri().path().strip_prefix("/api/v10").unwrap_or("/unversioned").to_owned();
    let Query(query) = Query::try_from_uri(request.uri()).unwrap();
    let is_id = |segment: &str| segment.starts_with(|first: char| first.is_ascii_digit() || first == '%');
    let segments: Vec<_> = path.split('/').map(|segment| if is_id(segment) { "{id}" } else { segment }).collect();
    let route = format!("{method} {}", segments.join("/"));

    let (mut json, mut files) = (Bytes::new(), Vec::new());
    match request.headers().get(header::CONTENT_TYPE).and_then(|header| header.to_str().ok()).unwrap_or_default() {
        "application/json" => json = Bytes::from_request(request, &()).await.unwrap_or_default(),
        form if form.starts_with("multipart/form-data") => {
            let mut form = Multipart::from_request(request, &()).await.unwrap();
            while let Ok(Some(field)) = form.next_field().await {
                match field.name().unwrap_or_default() {
                    "payload_json" => json = field.bytes().await.unwrap_or_default(),
                    name if name == format!("files[{}]", files.len()) => {
                        files.push(field.bytes().await.unwrap_or_default().into());
                    }
                    _ => {}
                }
            }
        }
        _ => {}
    }
    ApiRequest {
        method,
        path,
        route,
        query,
        body: serde_json::from_slice(&json).unwrap_or_default(),
        files,
        bot,
        received_at,
    }
}

pub async fn serve_attachment(State(shared): State<SharedState>, Path(id): Path<u64>, request: Request) -> Response {
    let state = shared.lock_state();
    if request.headers().contains_key(header::AUTHORIZATION) {
        state.record_violation("an attachment request has an Authorization header".to_owned());
    }
    let is_signed = request.uri().query().is_some_and(|query| query.ends_with(&format!("hm={}", state.url_signature)));
    state.files.get(&id).filter(|_| is_signed).cloned().ok_or(StatusCode::NOT_FOUND).into_response()
}

impl DiscordState {
    fn route_request(&mut self, request: &ApiRequest) -> ApiResult {
        let parse_id =
            |text: &str| text.parse::<u64>().map_err(|_| ApiError::Malformed(format!("`{text}` is not an id")));
        match (request.method.as_str(), &request.path.split('/').skip(1).collect::<Vec<_>>()[..]) {
            ("GET", ["gateway", "bot"]) => Ok(self.gateway.build_connection_info(&self.listen_address)),
            ("GET", ["users", "@me"]) => Ok(request.bot.to_json()),
            ("GET", ["users", "@me", "guilds"]) if self.has_left_guild => Ok(json!([])),
            ("GET", ["users", "@me", "guilds"]) => Ok(json!([{ "id": GUILD.to_string(), "name": "Acme" }])),
            ("GET", ["applications", "@me"] | ["oauth2", "applications", "@me"]) => {
                Ok(guild::serialize_application(!self.is_intent_disabled))
            }
            ("PUT", ["applications", _, "commands"]) => self.register_commands(request),

            ("GET", ["guilds", _, "roles"]) => Ok(guild::serialize_roles()),
            ("GET", ["guilds", _, "channels"]) => {
                Ok(self.serialize_channels(|channel| matches!(channel.kind, TEXT | FORUM)))
            }
            ("GET", ["guilds", _, "members", user]) => {
                let user = USERS.iter().find(|candidate| candidate.id.to_string() == *user);
                user.map(|user| user.to_member_json()).ok_or(ApiError::Response(404, 10007, "Unknown Member"))
            }

            ("GET", ["channels", channel]) => self
                .check_access(parse_id(channel)?, 0)
                .and(parse_id(channel))
                .map(|channel_id| self.serialize_channel(channel_id)),
            ("PATCH", ["channels", thread]) => self.update_thread(parse_id(thread)?, request),
            ("GET", ["channels", channel, "threads", "archived", "public"]) => {
                self.list_archived_threads(parse_id(channel)?, request)
            }
            ("POST", ["channels", channel, "typing"]) => self.check_access(parse_id(channel)?, 0).map(|_| Value::Null),
            ("GET", ["channels", channel, "messages"]) => self.list_messages(parse_id(channel)?, request),
            ("POST", ["channels", channel, "messages"]) => self.create_message(parse_id(channel)?, request),
            (method, ["channels", channel, "messages", message, rest @ ..]) => {
                let (channel, message) = (parse_id(channel)?, parse_id(message)?);
                if !self.check_access(channel, 0)?.messages.contains(&message) {
                    return Err(ApiError::Response(404, 10008, "Unknown Message"));
                }
                match (method, rest) {
                    ("GET", []) => self
                        .check_access(channel, permission::READ_MESSAGE_HISTORY)
                        .map(|_| self.serialize_message(message, true)),
                    ("PATCH", []) => self.edit_message(message, request),
                    ("DELETE", []) => self.delete_message(message, request),
                    ("PUT", ["reactions", emoji, "@me"]) => self.add_reaction(message, emoji),
                    ("POST", ["threads"]) => self.create_thread_from_message(channel, message, request),
                    _ => Err(ApiError::Malformed("no such route".to_owned())),
                }
            }

            (_, ["interactions" | "webhooks", ..]) if self.interactions_expired => {
                Err(ApiError::Response(401, 50027, "Invalid Webhook Token"))
            }
            ("POST", ["interactions", _, token, "callback"]) => self.handle_initial_response(parse_id(token)?, request),
            ("PATCH", ["webhooks", _, token, "messages", "@original"]) | ("POST", ["webhooks", _, token]) => {
                self.handle_follow_up(parse_id(token)?, request)
            }
            _ => Err(ApiError::Malformed("no such route".to_owned())),
        }
    }

    /// Returns the channel `id` if our bots have `required_permissions` in it. A thread inherits its parent's
    /// permissions.
    pub fn check_access(&self, id: u64, required_permissions: u64) -> Result<&Channel, ApiError> {
        let channel = self.channels.get(&id).ok_or(ApiError::Response(404, 10003, "Unknown Channel"))?;
        match self.channels[&channel.parent.unwrap_or(id)].denied_permissions {
            denied if denied & permission::VIEW_CHANNEL != 0 => Err(ApiError::Response(403, 50001, "Missing Access")),
            denied if denied & required_permissions != 0 => Err(MISSING_PERMISSIONS),
            _ => Ok(channel),
        }
    }
}
