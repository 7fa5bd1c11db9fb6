//! Escaping text for the HTML page.

use std::ffi::OsStr;

use crate::access::text::inert;

/// Makes any text safe in an element or a quoted attribute.
pub fn escape(text: impl AsRef<OsStr>) -> String {
    let replacements = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    replacements.iter().fold(inert(text), |text, (character, entity)| text.replace(*character, entity))
}
