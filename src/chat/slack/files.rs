//! File uploads and downloads.

use std::time::Duration;

use reqwest::{StatusCode, Url};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::{
    Slack,
    client::{ApiClient, check_http_status, get_header, get_http_client},
    error::{ApiError, ApiResult},
    model,
};
use crate::{
    chat::download,
    domain::{Attachment, ChatAddress, File, MessageId},
    ports::{ChatError, ChatResult},
};

const TRANSFER_TIMEOUT: Duration = Duration::from_mins(2);
/// Slack redelivers an event that is not acknowledged within 3 s.
const FILE_INFO_TIMEOUT: Duration = Duration::from_secs(2);

impl Slack {
    /// Returns the file id as the message id, because Slack creates the file's message later and does not return its
    /// `ts`.
    pub(super) async fn upload_file(
        &self,
        bot: &ApiClient,
        address: &ChatAddress,
        file: &File,
    ) -> ApiResult<MessageId> {
        #[derive(Deserialize)]
        struct UploadUrl {
            upload_url: String,
            file_id: String,
        }
        let content = get_upload_content(file).to_vec();
        let form = [("filename", file.name.as_str()), ("length", &content.len().to_string())];
        let upload: UploadUrl = bot.call_method("files.getUploadURLExternal", &form).await?;
        check_http_status(
            get_http_client()?.post(upload.upload_url).timeout(TRANSFER_TIMEOUT).body(content).send().await?,
            "an upload",
        )?;

        let files = json!([{ "id": upload.file_id, "title": file.name }]).to_string();
        let mut form = vec![("files", files.as_str()), ("channel_id", address.channel.as_str())];
        form.extend(address.thread.as_ref().map(|root| ("thread_ts", root.as_str())));
        bot.call_method::<IgnoredAny>("files.completeUploadExternal", &form).await?;
        Ok(MessageId(upload.file_id))
    }

    /// In a Slack Connect channel, a message contains only the file id, so the rest is fetched with `files.info`. If
    /// that fails, the attachment is kept with an empty `source`, so that the download error is reported.
    pub(super) async fn resolve_attachment(&self, file: &model::File) -> Attachment {
        #[derive(Deserialize)]
        struct FileInfoResponse {
            file: model::File,
        }
        let mut info: Option<FileInfoResponse> = None;
        if file.file_access.as_deref() == Some("check_file_info") {
            let form = [("file", file.id.as_str())];
            let result = tokio::time::timeout(FILE_INFO_TIMEOUT, self.bot.call_method("files.info", &form)).await;
            info = result.ok().and_then(Result::ok);
        }
        let file = info.as_ref().map_or(file, |info| &info.file);
        Attachment {
            source: file.url_private_download.clone().or(file.url_private.clone()).unwrap_or_default(),
            id: file.id.clone(),
            name: file.name.clone().unwrap_or_else(|| file.id.clone()),
            media_type: file.mimetype.clone(),
            size_bytes: file.size.unwrap_or_default(),
        }
    }

    pub(super) async fn download_file(&self, attachment: &Attachment) -> ChatResult<Vec<u8>> {
        let create_rejection = |message: &str| ChatError::Rejected(message.to_owned());
        let create_permission_error =
            || create_rejection("Slack denied access to the file; add the scope files:read and reinstall the app");
        let url = Url::parse(&attachment.source)
            .map_err(|_| create_rejection("Slack returned no download URL for the file; upload it again"))?;
        if !is_file_host(&url, self.bot.base_url()) {
            return Err(create_rejection("the file is hosted outside this workspace; upload the file itself"));
        }

        let response = self.bot.authorize_request(get_http_client()?.get(url).timeout(TRANSFER_TIMEOUT))?.send().await;
        let response = match response.map_err(ApiError::from)? {
            response if response.status() == StatusCode::NOT_FOUND => {
                return Err(ChatError::NotFound("the file was deleted".to_owned()));
            }
            response if [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&response.status()) => {
                return Err(create_permission_error());
            }
            response => check_http_status(response, "a download")?,
        };
        let is_html =
            get_header(&response, "content-type").is_some_and(|content_type| content_type.starts_with("text/html"));
        let content = download::read_limited_body(response, |error| ApiError::from(error).into()).await?;
        // Slack returns its login page if the token may not read the file. An uploaded HTML file has the declared size.
        if is_html && content.len() as u64 != attachment.size_bytes {
            Err(create_permission_error())
        } else {
            Ok(content)
        }
    }
}

/// Returns the bytes to upload. Slack rejects empty files, so an empty file becomes one newline.
pub fn get_upload_content(file: &File) -> &[u8] {
    if file.content.is_empty() { b"\n" } else { &file.content }
}

/// Returns true if `url` is on the API's origin or its `files.` subdomain. A file URL can point to any host, such as a
/// cloud drive, and the token must not be sent there.
fn is_file_host(url: &Url, api_url: &str) -> bool {
    Url::parse(api_url).is_ok_and(|api_url| {
        let files_host = api_url.host_str().map(|host| format!("files.{host}"));
        url.origin() == api_url.origin() || (url.scheme() == "https" && url.host_str() == files_host.as_deref())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_file_host_accepts_only_slack_hosts() {
        let is_slack = |url| is_file_host(&Url::parse(url).unwrap(), "https://slack.com/api");
        assert!(is_slack("https://files.slack.com/files-pri/T1-F1/a.txt"));
        for url in
            ["http://files.slack.com/a", "https://files.slack.com.example/a", "https://files.slack.com@a.example/"]
        {
            assert!(!is_slack(url), "{url}");
        }
    }
}
