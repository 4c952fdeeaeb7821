//! The board: a chat that this process serves over HTTP, and a read-only view of the tasks in other workspaces.

mod adapter;
mod address;
mod completion;
mod files;
mod html;
mod http;
mod input;
mod views;

use std::{
    collections::HashMap,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use address::BoardAddress;
use chrono::Utc;
use files::FileStore;
pub use http::{TerminalCommand, TerminalResponse};
pub use input::MessageDraft;
use tokio::sync::{Mutex, broadcast};

use crate::{
    config::BOARD_WORKSPACE_ID,
    domain::{Channel, ChannelId, ChannelKind, ChatAddress, ChatContext, MessageId, User, WorkspaceId},
    orchestrator::{Autocompleter, EngineHandle, Health, Stopped},
    panic_safety::Panic,
    ports::{Chat, Checkouts},
    secrets::Redactor,
    store::{BoardId, BoardMessage, BoardMessageContent, BoardMessageStore, StoreError, StoreReader},
};

/// Capacity of the `changes` channel. A subscriber that lags further gets `RecvError::Lagged` and must reload from the
/// store.
const CHANGE_CHANNEL_CAPACITY: usize = 256;

/// What the board uses from the rest of the process.
pub struct BoardServices {
    pub engine: EngineHandle,
    pub autocompleter: Autocompleter,
    pub checkouts: Arc<dyn Checkouts>,
    pub messages: BoardMessageStore,
    pub reader: StoreReader,
    pub other_chats: HashMap<WorkspaceId, Arc<dyn Chat>>,
    pub redactor: Redactor,
}

pub struct Board {
    engine: EngineHandle,
    health: Health,
    checkouts: Arc<dyn Checkouts>,
    messages: BoardMessageStore,
    reader: StoreReader,
    autocompleter: Autocompleter,
    /// Adapters of the other workspaces, used to resolve links to their threads.
    other_chats: HashMap<WorkspaceId, Arc<dyn Chat>>,
    redactor: Redactor,
    address: BoardAddress,
    user: User,
    files: FileStore,
    changes: broadcast::Sender<MessageChange>,
    /// Locked while stored messages are submitted to the engine, which preserves their order.
    submit_lock: Mutex<()>,
}

/// An event from [`Board::subscribe_to_changes`], sent after the change is committed to the store.
#[derive(Clone, Debug)]
pub enum MessageChange {
    Posted(Arc<BoardMessage>),
    Edited(Arc<BoardMessage>),
    Deleted(BoardId),
}

#[derive(Debug, thiserror::Error)]
pub enum BoardError {
    #[error("the board cannot listen on {0}: {1}; free that address, or change `listen` under [board]")]
    Listen(SocketAddr, std::io::Error),
    #[error("the board cannot use {0}: {1}; check the disk and the directory's permissions")]
    Io(PathBuf, std::io::Error),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    NotFound(&'static str),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Stopped(#[from] Stopped),
    #[error(transparent)]
    Panic(#[from] Panic),
}

type Result<T> = std::result::Result<T, BoardError>;

impl Board {
    /// Binds the listener and writes `board.json` to `state_dir`. The returned future serves requests until it is
    /// dropped.
    pub async fn open(
        listen_address: Option<SocketAddr>,
        state_dir: &Path,
        services: BoardServices,
    ) -> Result<(Arc<Board>, impl Future<Output = std::io::Result<()>> + Send + use<>)> {
        let BoardServices { engine, autocompleter, checkouts, messages, reader, other_chats, redactor } = services;
        let (listener, address, address_file) = address::bind_and_publish_address(listen_address, state_dir).await?;
        redactor.add_secret(&address.token);
        let board = Arc::new(Board {
            health: engine.get_health(),
            engine,
            checkouts,
            messages,
            reader,
            autocompleter,
            other_chats,
            redactor,
            address,
            user: input::build_local_user(),
            files: FileStore::new(state_dir),
            changes: broadcast::Sender::new(CHANGE_CHANNEL_CAPACITY),
            submit_lock: Mutex::default(),
        });
        let server_board = board.clone();
        let server = async move {
            let _address_file = address_file;
            http::serve_http(server_board, listener).await
        };
        Ok((board, server))
    }

    pub fn address(&self) -> &BoardAddress {
        &self.address
    }

    /// Returns a receiver of all subsequent message changes. Changes are not buffered while there is no subscriber.
    pub fn subscribe_to_changes(&self) -> broadcast::Receiver<MessageChange> {
        self.changes.subscribe()
    }

    fn broadcast_change(&self, change: MessageChange) {
        // `send` fails only when there is no subscriber.
        let _ = self.changes.send(change);
    }

    /// Stores and broadcasts `post`, and returns its id. Idempotent: a repeated `key` returns the existing message's
    /// id.
    async fn insert_message(
        &self,
        key: &str,
        thread: Option<BoardId>,
        content: &BoardMessageContent,
    ) -> Result<BoardId> {
        let Some(message) = self.messages.add_message(key, thread, content, Utc::now()).await? else {
            return self.messages.find_message_by_key(key).await?.ok_or(MESSAGE_NOT_FOUND);
        };
        let id = message.id;
        self.broadcast_change(MessageChange::Posted(Arc::new(message)));
        Ok(id)
    }
}

const MESSAGE_NOT_FOUND: BoardError = BoardError::NotFound("The board has no such message.");

/// Returns #general, the board's only channel.
fn build_general_channel() -> Channel {
    Channel { id: ChannelId::new("general"), name: "general".to_owned(), kind: ChannelKind::Public }
}

fn build_chat_context(thread: Option<BoardId>) -> ChatContext {
    ChatContext {
        workspace: WorkspaceId::new(BOARD_WORKSPACE_ID),
        channel: build_general_channel(),
        thread: thread.map(to_message_id),
    }
}

fn to_message_id(id: BoardId) -> MessageId {
    MessageId::new(id.0)
}

fn parse_board_id(id: &MessageId) -> Option<BoardId> {
    id.as_str().parse().ok().map(BoardId)
}

/// Returns the id of the root message of the thread at `address`, or `None` if `address` is not a board thread.
fn find_root_id(address: &ChatAddress) -> Option<BoardId> {
    address.thread.as_ref().filter(|_| address.workspace.as_str() == BOARD_WORKSPACE_ID).and_then(parse_board_id)
}

/// Returns the URL fragment of `thread`, or of #general for `None`.
fn format_route(thread: Option<BoardId>) -> String {
    thread.map_or("#/general".to_owned(), |root| format!("#/m{}", root.0))
}
