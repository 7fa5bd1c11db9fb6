//! The channels through which a person is asked.

mod approver;
mod command;
mod dialog;
mod held;
pub mod input;
mod panel;
pub mod paste;
mod presence;
mod relay;

pub use approver::approve;
pub use command::{AskCommand, attach_command};
pub use presence::expect_approvers;
pub use relay::{Relay, ShowInside};
