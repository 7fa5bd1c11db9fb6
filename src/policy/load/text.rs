//! Reads a policy file as text.

use std::path::Path;

use crate::access::Problem;
use crate::host::{disk, file};
use crate::policy::origin::Origin;

const MAX_BYTES: usize = 1 << 20;

/// Reads a policy file, whatever byte order mark an editor gave it. Returns `None` if there is no such file.
pub fn read_policy(path: &Path) -> Result<Option<String>, Problem> {
    let bytes = disk::if_present(file::read_small(path, MAX_BYTES))
        .map_err(|cause| Origin::file(path).fault(Problem::plain("cannot be read").because(cause)))?;
    bytes.map(|bytes| decode(bytes, path)).transpose()
}

/// Decodes UTF-8, or UTF-16 with a byte order mark. `path` is only for the error.
fn decode(bytes: Vec<u8>, path: &Path) -> Result<String, Problem> {
    let not_text = |origin: Origin| origin.fault(Problem::new("this is not UTF-8 text", "save the file as UTF-8"));
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).map_err(|_| not_text(Origin::file(path)))
    };
    let text = match bytes.first_chunk() {
        Some([0xff, 0xfe]) => utf16(u16::from_le_bytes)?,
        Some([0xfe, 0xff]) => utf16(u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            not_text(Origin::file(path).at(valid.split(|&byte| byte == b'\n').count()))
        })?,
    };
    Ok(text.trim_start_matches('\u{feff}').into())
}
