//! Writes the change from one version of a file to another in the format that `git apply` reads.

use std::time::{Duration, Instant};

use sha1::{Digest, Sha1};
use similar::{Algorithm, ChangeTag};

/// After this long, a file's diff is finished coarsely.
const DIFF_TIMEOUT: Duration = Duration::from_millis(200);
/// git's mode for a symlink.
pub const SYMLINK_MODE: u32 = 0o120000;

/// One side of a file's patch.
pub struct FileVersion {
    /// The path, relative to the workspace.
    pub name: Vec<u8>,
    /// The mode, as git has it.
    pub mode: u32,
    pub bytes: Vec<u8>,
}

/// A name as git writes it: in quotes and with escapes, unless it is plain.
fn quoted(prefix: &str, name: &[u8]) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"\\".contains(byte);
    let escaped: String = name
        .iter()
        .map(|byte| if is_plain(byte) || *byte == b' ' { char::from(*byte).into() } else { format!("\\{byte:03o}") })
        .collect();
    if name.iter().all(is_plain) { format!("{prefix}{escaped}") } else { format!("\"{prefix}{escaped}\"") }
}

/// Appends the patch from `old` to `new`, or nothing if they are the same. A side is `None` if there is no file.
/// With `is_for_reader`, binary content is only described.
pub fn write_patch(text: &mut Vec<u8>, old: Option<&FileVersion>, new: Option<&FileVersion>, is_for_reader: bool) {
    // git's header names both sides, even if one is missing.
    let (first, second, mut header) = match (old, new) {
        (None, None) => return,
        (None, Some(new)) => (new, new, format!("new file mode {:o}\n", new.mode)),
        (Some(old), None) => (old, old, format!("deleted file mode {:o}\n", old.mode)),
        (Some(old), Some(new)) if old.mode != new.mode => {
            (old, new, format!("old mode {:o}\nnew mode {:o}\n", old.mode, new.mode))
        }
        (Some(old), Some(new)) => (old, new, String::new()),
    };
    if first.name != second.name {
        header += &format!("rename from {}\nrename to {}\n", quoted("", &first.name), quoted("", &second.name));
    }
    let before = bytes_of(old);
    let after = bytes_of(new);
    if header.is_empty() && before == after {
        return;
    }
    let old_name = quoted("a/", &first.name);
    let new_name = quoted("b/", &second.name);
    text.extend(format!("diff --git {old_name} {new_name}\n{header}").bytes());
    if before == after {
        return;
    }
    let is_binary = before.contains(&0) || after.contains(&0);
    if !is_binary {
        let old_name = if old.is_some() { &old_name } else { "/dev/null" };
        let new_name = if new.is_some() { &new_name } else { "/dev/null" };
        text.extend(format!("--- {old_name}\n+++ {new_name}\n").bytes());
        write_hunks(text, before, after);
    } else if is_for_reader {
        text.extend(format!("Binary content: {} bytes, now {}\n", before.len(), after.len()).bytes());
    } else {
        text.extend(format!("index {}..{}\nGIT binary patch\n", object_id(old), object_id(new)).bytes());
        write_literal(text, after);
        write_literal(text, before);
    }
}

fn bytes_of(version: Option<&FileVersion>) -> &[u8] {
    version.map_or(&[], |version| &version.bytes)
}

fn lines_of(bytes: &[u8]) -> Vec<&[u8]> {
    bytes.split_inclusive(|&byte| byte == b'\n').collect()
}

/// A range of lines as a hunk's header gives it. Lines count from 1, and an empty range names the line before it.
fn hunk_range(start: usize, length: usize) -> String {
    let first_line = if length == 0 { start } else { start + 1 };
    format!("{first_line},{length}")
}

fn write_hunks(text: &mut Vec<u8>, before: &[u8], after: &[u8]) {
    let old = lines_of(before);
    let new = lines_of(after);
    let edits =
        similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(Instant::now() + DIFF_TIMEOUT));
    for hunk in similar::group_diff_ops(edits, 3) {
        let Some(first) = hunk.first() else { continue };
        let old_range = hunk_range(first.old_range().start, hunk.iter().map(|edit| edit.old_range().len()).sum());
        let new_range = hunk_range(first.new_range().start, hunk.iter().map(|edit| edit.new_range().len()).sum());
        text.extend(format!("@@ -{old_range} +{new_range} @@\n").bytes());
        for line in hunk.iter().flat_map(|edit| edit.iter_changes(&old, &new)) {
            text.push(match line.tag() {
                ChangeTag::Equal => b' ',
                ChangeTag::Delete => b'-',
                ChangeTag::Insert => b'+',
            });
            text.extend(line.value());
            if !line.value().ends_with(b"\n") {
                text.extend(b"\n\\ No newline at end of file\n");
            }
        }
    }
}

/// git's id for the content, or all zeros if there is no file.
fn object_id(version: Option<&FileVersion>) -> String {
    let Some(FileVersion { bytes, .. }) = version else { return "0".repeat(40) };
    hex::encode(Sha1::new().chain_update(format!("blob {}\0", bytes.len())).chain_update(bytes).finalize())
}

/// Appends one side of a binary patch. Each line holds up to 52 compressed bytes in base 85, after a letter that says
/// how many.
fn write_literal(text: &mut Vec<u8>, bytes: &[u8]) {
    text.extend(format!("literal {}\n", bytes.len()).bytes());
    for piece in miniz_oxide::deflate::compress_to_vec_zlib(bytes, 1).chunks(52) {
        let length = piece.len() as u8;
        let mut padded = piece.to_vec();
        padded.resize(piece.len().next_multiple_of(4), 0);
        text.push(if length <= 26 { b'A' + length - 1 } else { b'a' + length - 27 });
        text.extend(base85::encode(&padded).bytes().chain([b'\n']));
    }
    text.push(b'\n');
}
