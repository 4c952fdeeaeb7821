//! User-facing text and JSON. No function here changes any state.

mod activity;
mod check;
mod diff;
mod hold;
mod host;
pub mod json;
mod list;
mod pause;
mod permission;
mod reports;
mod task;

pub use activity::*;
pub use check::*;
pub use diff::*;
pub use hold::*;
pub use host::*;
pub use list::*;
pub use pause::*;
pub use permission::*;
pub use reports::*;
pub use task::*;
