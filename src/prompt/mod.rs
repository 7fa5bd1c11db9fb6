//! The channels through which a person is asked.

mod approver;
mod command;
mod dialog;
mod panel;
mod relay;

pub use approver::approve;
pub use command::{AskCommand, attach_command};
pub use relay::Relay;
