//! The subset of four providers' streaming APIs that is needed to return one text or one tool call.

use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

pub enum ModelOutput {
    Text(String),
    Call {
        namespace: Option<&'static str>,
        name: String,
        arguments: Value,
    },
    /// A call to a tool with plain-text input. Only the Responses API supports it.
    FreeformCall {
        name: &'static str,
        input: String,
    },
}

#[derive(Clone, Copy)]
pub enum ApiFormat {
    ChatCompletions,
    Messages,
    Responses,
    Gemini,
}

impl ApiFormat {
    pub fn from_path(path: &str) -> Option<ApiFormat> {
        match path {
            "/v1/chat/completions" => Some(ApiFormat::ChatCompletions),
            "/v1/messages" => Some(ApiFormat::Messages),
            "/v1/responses" => Some(ApiFormat::Responses),
            _ => path.ends_with(":streamGenerateContent").then_some(ApiFormat::Gemini),
        }
    }

    /// Returns, as JSON text, the history items that follow the model's last output.
    pub fn extract_latest_input(self, request: &Value) -> String {
        let history = &request[match self {
            ApiFormat::ChatCompletions | ApiFormat::Messages => "messages",
            ApiFormat::Responses => "input",
            ApiFormat::Gemini => "contents",
        }];
        let is_model_output = |item: &Value| {
            item["role"] == "assistant"
                || item["role"] == "model"
                || item["type"].as_str().is_some_and(|item_type| item_type.ends_with("_call"))
        };
        json!(history.as_array().and_then(|items| items.rsplit(is_model_output).next())).to_string()
    }

    pub fn build_stream_response(self, output: &ModelOutput, tokens: u32) -> Response {
        let id = format!("id_{}", fastrand::u64(..));
        let events = match self {
            ApiFormat::ChatCompletions => build_chat_completions_events(&id, output, tokens),
            ApiFormat::Messages => build_messages_events(&id, output, tokens),
            ApiFormat::Responses => build_responses_events(&id, output, tokens),
            ApiFormat::Gemini => build_gemini_events(output, tokens),
        };
        let format_event = |data: &Value| match data["type"].as_str() {
            Some(name) => format!("event: {name}\ndata: {data}\n\n"),
            None => format!("data: {data}\n\n"),
        };
        ([("content-type", "text/event-stream")], events.iter().map(format_event).collect::<String>()).into_response()
    }
}

fn build_chat_completions_events(id: &str, output: &ModelOutput, tokens: u32) -> Vec<Value> {
    let (delta, reason) = match output {
        ModelOutput::Text(text) => (json!({ "role": "assistant", "content": text }), "stop"),
        ModelOutput::Call { name, arguments, .. } => {
            let function = json!({ "name": name, "arguments": arguments.to_string() });
            (
                json!({ "tool_calls": [{ "index": 0, "id": id, "type": "function", "function": function }] }),
                "tool_calls",
            )
        }
        ModelOutput::FreeformCall { .. } => unreachable!("only the Responses API has freeform calls"),
    };
    let usage = json!({ "prompt_tokens": tokens, "completion_tokens": 0 });
    vec![json!({ "id": id, "choices": [{ "index": 0, "delta": delta, "finish_reason": reason }], "usage": usage })]
}

fn build_messages_events(id: &str, output: &ModelOutput, tokens: u32) -> Vec<Value> {
    let (block, delta, reason) = match output {
        ModelOutput::Text(text) => {
            (json!({ "type": "text", "text": "" }), json!({ "type": "text_delta", "text": text }), "end_turn")
        }
        ModelOutput::Call { name, arguments, .. } => (
            json!({ "type": "tool_use", "id": id, "name": name, "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": arguments.to_string() }),
            "tool_use",
        ),
        ModelOutput::FreeformCall { .. } => unreachable!("only the Responses API has freeform calls"),
    };
    let usage = json!({ "input_tokens": tokens, "output_tokens": 0 });
    let message = json!({ "id": id, "type": "message", "role": "assistant", "model": "claude-sonnet-4-5", "content": [], "usage": usage });
    vec![
        json!({ "type": "message_start", "message": message }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ]
}

fn build_responses_events(id: &str, output: &ModelOutput, tokens: u32) -> Vec<Value> {
    let mut events = vec![json!({ "type": "response.created", "response": { "id": id } })];
    let item = match output {
        ModelOutput::Text(text) => {
            let message = |content| json!({ "type": "message", "id": id, "role": "assistant", "content": content });
            events.push(json!({ "type": "response.output_item.added", "output_index": 0, "item": message(json!([])) }));
            events.push(json!({ "type": "response.output_text.delta", "item_id": id, "delta": text }));
            message(json!([{ "type": "output_text", "text": text }]))
        }
        ModelOutput::Call { namespace, name, arguments } => {
            let call = json!({
                "type": "function_call", "id": id, "call_id": id, "status": "completed",
                "namespace": namespace, "name": name, "arguments": arguments.to_string(),
            });
            events.push(json!({ "type": "response.output_item.added", "output_index": 0, "item": call }));
            call
        }
        ModelOutput::FreeformCall { name, input } => {
            json!({ "type": "custom_tool_call", "call_id": id, "name": name, "input": input })
        }
    };
    let usage = json!({ "input_tokens": tokens, "output_tokens": 0, "total_tokens": tokens });
    events.push(json!({ "type": "response.output_item.done", "output_index": 0, "item": item }));
    events.push(json!({ "type": "response.completed", "response": { "id": id, "usage": usage } }));
    events
}

fn build_gemini_events(output: &ModelOutput, tokens: u32) -> Vec<Value> {
    let part = match output {
        ModelOutput::Text(text) => json!({ "text": text }),
        ModelOutput::Call { name, arguments, .. } => json!({ "functionCall": { "name": name, "args": arguments } }),
        ModelOutput::FreeformCall { .. } => unreachable!("only the Responses API has freeform calls"),
    };
    let candidate = json!({ "content": { "role": "model", "parts": [part] }, "finishReason": "STOP" });
    let usage = json!({ "promptTokenCount": tokens, "candidatesTokenCount": 0 });
    vec![json!({ "candidates": [candidate], "usageMetadata": usage })]
}
