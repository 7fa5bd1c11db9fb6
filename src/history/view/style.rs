//! The terminal's styles in summaries and diffs, as the parameters of its SGR sequence.

pub const PLAIN: &str = "0";
pub const BOLD: &str = "1";
pub const DIM: &str = "2";
pub const RED: &str = "31";
pub const GREEN: &str = "32";
pub const CYAN: &str = "36";
pub const BOLD_RED: &str = "1;31";
pub const BOLD_YELLOW: &str = "1;33";

pub fn paint(style: &str, text: &str) -> String {
    format!("\x1b[{style}m{text}\x1b[0m")
}
