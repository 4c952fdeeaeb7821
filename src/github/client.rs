//! HTTP client for GitHub: conditional requests, pagination and rate limit backoff.

use std::{
    any::{Any, TypeId},
    collections::{HashMap, HashSet, VecDeque},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use reqwest::{Method, RequestBuilder, Response, StatusCode, header};
use serde::de::DeserializeOwned;

use super::{GitHubRepository, error::GitHubError};
use crate::{config::GitHubConfig, panic_safety::Mutex};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const CACHE_TTL: Duration = Duration::from_hours(1);
const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 30;

pub struct GitHubClient {
    pub(super) config: GitHubConfig,
    /// Initialized on first use, because building it loads the system's root certificates.
    http: OnceLock<reqwest::Result<reqwest::Client>>,
    cache: Mutex<ResponseCache>,
}

#[derive(Default)]
struct ResponseCache {
    pages: HashMap<(String, TypeId), CachedPage>,
    rate_limited_until: Option<Instant>,
    /// Repositories whose check runs the token is not permitted to read.
    check_runs_denied: HashSet<String>,
}

/// A cached response. `content` is the deserialized value, so unused fields take no memory.
#[derive(Clone)]
struct CachedPage {
    /// `None` for a 404 response.
    content: Option<Arc<dyn Any + Send + Sync>>,
    etag: Option<header::HeaderValue>,
    next_url: Option<String>,
    fetched_at: Instant,
}

pub trait Resource: DeserializeOwned + Clone + Send + Sync + 'static {}
impl<T: DeserializeOwned + Clone + Send + Sync + 'static> Resource for T {}

impl GitHubClient {
    pub fn new(config: GitHubConfig) -> Self {
        GitHubClient { config, http: OnceLock::new(), cache: Mutex::default() }
    }

    pub(super) fn is_check_runs_access_denied(&self, repository: &str) -> bool {
        self.cache.lock().check_runs_denied.contains(repository)
    }

    pub(super) fn record_check_runs_denied(&self, repository: &str) {
        self.cache.lock().check_runs_denied.insert(repository.to_owned());
    }

    fn build_request(&self, method: Method, url: &str) -> Result<RequestBuilder, GitHubError> {
        let user_agent = concat!("threadcrew/", env!("CARGO_PKG_VERSION"));
        let http = self
            .http
            .get_or_init(|| reqwest::Client::builder().user_agent(user_agent).timeout(REQUEST_TIMEOUT).build());
        let request = http.as_ref().map_err(GitHubError::from_transport_error)?.request(method, url);
        let request = request.header(header::ACCEPT, "application/vnd.github+json");
        let request = request.header("x-github-api-version", "2022-11-28");
        Ok(self.config.token.iter().fold(request, |request, token| request.bearer_auth(token.expose_secret())))
    }

    async fn send_request(&self, request: RequestBuilder) -> Result<Response, GitHubError> {
        if let Some(retry_delay) =
            self.cache.lock().rate_limited_until.and_then(|reset_at| reset_at.checked_duration_since(Instant::now()))
        {
            return Err(GitHubError::RateLimited(retry_delay));
        }
        let response = request.send().await.map_err(|error| GitHubError::from_transport_error(&error))?;
        if response.status().is_success() || response.status() == StatusCode::NOT_MODIFIED {
            return Ok(response);
        }
        let error = GitHubError::from_response(response).await;
        if let GitHubError::RateLimited(retry_delay) = error {
            self.cache.lock().rate_limited_until = Some(Instant::now() + retry_delay);
        }
        Err(error)
    }

    /// Returns the page at `url` and the URL of the next page. A cached response younger than `max_age` is returned
    /// without a request.
    async fn get_page<T: Resource>(&self, url: String, max_age: Duration) -> Result<(T, Option<String>), GitHubError> {
        let key = (url, TypeId::of::<T>());
        let cached_page = self.cache.lock().pages.get(&key).cloned();
        let page = match cached_page {
            Some(page) if page.fetched_at.elapsed() < max_age => page,
            cached_page => {
                let page = self.fetch_page::<T>(&key.0, cached_page).await?;
                let mut cache = self.cache.lock();
                cache.pages.retain(|_, page| page.fetched_at.elapsed() < CACHE_TTL);
                cache.pages.insert(key, page.clone());
                page
            }
        };
        Ok((
            page.content
                .ok_or(GitHubError::NotFound)?
                .downcast_ref::<T>()
                .expect("the cache key includes the `TypeId`")
                .clone(),
            page.next_url,
        ))
    }

    async fn fetch_page<T: Resource>(
        &self,
        url: &str,
        cached_page: Option<CachedPage>,
    ) -> Result<CachedPage, GitHubError> {
        let etag = cached_page.iter().filter_map(|page| page.etag.clone()).map(|etag| (header::IF_NONE_MATCH, etag));
        let response = match self.send_request(self.build_request(Method::GET, url)?.headers(etag.collect())).await {
            Err(GitHubError::NotFound) => {
                return Ok(CachedPage { content: None, etag: None, next_url: None, fetched_at: Instant::now() });
            }
            response => response?,
        };
        if let Some(page) = cached_page.filter(|_| response.status() == StatusCode::NOT_MODIFIED) {
            return Ok(CachedPage { fetched_at: Instant::now(), ..page });
        }
        let (etag, next_url) = (response.headers().get(header::ETAG).cloned(), self.parse_next_link(&response));
        let content: T = response.json().await.map_err(|error| GitHubError::from_transport_error(&error))?;
        Ok(CachedPage { content: Some(Arc::new(content)), etag, next_url, fetched_at: Instant::now() })
    }

    /// Returns the `next` link only if it is under `api_url`, so that the token is never sent elsewhere.
    fn parse_next_link(&self, response: &Response) -> Option<String> {
        let links = response.headers().get(header::LINK)?.to_str().ok()?;
        let link = links.split('<').find(|link| link.contains("rel=\"next\""))?.split('>').next()?;
        link.strip_prefix(&self.config.api_url)?.starts_with('/').then(|| link.to_owned())
    }
}

impl GitHubRepository<'_> {
    fn build_url(&self, path: &str, query: &[(&str, &str)]) -> String {
        let url = format!("{}/repos/{}{path}", self.github.config.api_url, self.name);
        let url_with_query = reqwest::Url::parse_with_params(&url, query).ok().filter(|_| !query.is_empty());
        url_with_query.map_or(url, String::from)
    }

    pub(super) async fn get_resource<T: Resource>(&self, path: &str) -> Result<T, GitHubError> {
        self.get_with_max_age(path, &[], self.max_age).await
    }

    pub(super) async fn get_with_max_age<T: Resource>(
        &self,
        path: &str,
        query: &[(&str, &str)],
        max_age: Duration,
    ) -> Result<T, GitHubError> {
        Ok(self.github.get_page(self.build_url(path, query), max_age).await?.0)
    }

    /// Returns the items of a paginated list, from at most `MAX_PAGES` pages.
    pub(super) async fn list_all_pages<P>(
        &self,
        path: &str,
        query: &[(&str, &str)],
    ) -> Result<Vec<P::Item>, GitHubError>
    where
        P: Resource + IntoIterator,
    {
        let (mut items, mut next_url) =
            (Vec::new(), Some(self.build_url(path, &[query, &[("per_page", &PAGE_SIZE.to_string())]].concat())));
        for _ in 0..MAX_PAGES {
            let Some(url) = next_url else { break };
            let (page, link) = self.github.get_page::<P>(url.clone(), self.max_age).await?;
            let previous_count = items.len();
            items.extend(page);
            if link.is_none() && items.len() - previous_count == PAGE_SIZE {
                // A full last page is evicted: its ETag does not change when a page is appended, and a 304 response has
                // no `Link` header.
                self.github.cache.lock().pages.remove(&(url, TypeId::of::<P>()));
            }
            next_url = link;
        }
        Ok(items)
    }

    /// Returns the last `max_bytes` of a text response of any size.
    pub(super) async fn fetch_text_tail(&self, path: &str, max_bytes: usize) -> Result<String, GitHubError> {
        let mut response =
            self.github.send_request(self.github.build_request(Method::GET, &self.build_url(path, &[]))?).await?;
        let mut tail = VecDeque::<u8>::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| GitHubError::from_transport_error(&error))? {
            tail.extend(chunk.as_ref());
            tail.drain(..tail.len().saturating_sub(max_bytes));
        }
        Ok(String::from_utf8_lossy(tail.make_contiguous()).into_owned())
    }

    pub(super) async fn send_json<T: Resource>(
        &self,
        method: Method,
        path: &str,
        body: serde_json::Value,
    ) -> Result<T, GitHubError> {
        let response = self
            .github
            .send_request(self.github.build_request(method, &self.build_url(path, &[]))?.json(&body))
            .await?;
        response.json().await.map_err(|error| GitHubError::from_transport_error(&error))
    }
}
