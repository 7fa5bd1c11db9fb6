//! What a thread has passed to `execve`, read while the kernel waits for the program's file to be opened.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// The most bytes of arguments that are read. The kernel takes no more with the usual size of stack.
const MAX_ARGV_BYTES: usize = 2 << 20;
/// No read crosses a multiple of this, since the next page may not be mapped.
const PAGE_SIZE: u64 = 4096;
/// How long a thread may take to fall asleep after it has sent its request.
const TIME_TO_BLOCK: Duration = Duration::from_secs(2);

/// The arguments of an `execve` that is under way, in the caller's memory.
///
/// Reading that memory may need a page of a file that the guard serves, so only a thread that may wait can do it.
pub struct Exec {
    memory: File,
    path_address: u64,
    argv_address: u64,
}

/// The number of the system call in which a thread waits, and its arguments.
fn system_call(tid: u32) -> Option<(libc::c_long, Vec<u64>)> {
    let start = Instant::now();
    loop {
        let line = std::fs::read_to_string(format!("/proc/{tid}/syscall")).ok()?;
        if line.starts_with("running") && start.elapsed() < TIME_TO_BLOCK {
            std::thread::sleep(Duration::from_micros(50));
            continue;
        }
        let mut fields = line.split_whitespace();
        let number = fields.next()?.parse().ok()?;
        let arguments = fields.map(|field| u64::from_str_radix(field.trim_start_matches("0x"), 16).ok());
        return Some((number, arguments.collect::<Option<_>>()?));
    }
}

impl Exec {
    /// The `execve` in which a thread waits. Returns `None` if the thread is in no such call, may not be looked into,
    /// or is of another architecture.
    pub fn of(tid: u32) -> Option<Self> {
        let (number, arguments) = system_call(tid)?;
        let (path_address, argv_address) = match (number, &arguments[..]) {
            (libc::SYS_execve, &[path, argv, ..]) | (libc::SYS_execveat, &[_, path, argv, ..]) => (path, argv),
            _ => return None,
        };
        Some(Self { memory: File::open(format!("/proc/{tid}/mem")).ok()?, path_address, argv_address })
    }

    /// Reads up to the first null byte, and subtracts that many bytes from `bytes_left`. Returns `None` if they do not
    /// suffice, or if the memory cannot be read.
    fn read_string(&self, mut address: u64, bytes_left: &mut usize) -> Option<Vec<u8>> {
        let mut string = Vec::new();
        loop {
            let mut buffer = [0; 256];
            let part = &mut buffer[..(PAGE_SIZE - address % PAGE_SIZE).min(256) as usize];
            self.memory.read_exact_at(part, address).ok()?;
            let end = part.iter().position(|&byte| byte == 0);
            string.extend(&part[..end.unwrap_or(part.len())]);
            *bytes_left = bytes_left.checked_sub(end.map_or(part.len(), |end| end + 1))?;
            if end.is_some() {
                return Some(string);
            }
            address = address.checked_add(part.len() as u64)?;
        }
    }

    /// The path as the caller has spelled it.
    pub fn path(&self) -> Option<PathBuf> {
        let mut bytes_left = libc::PATH_MAX as usize;
        Some(OsString::from_vec(self.read_string(self.path_address, &mut bytes_left)?).into())
    }

    /// The arguments, or `None` if they cannot be read or are too long.
    pub fn argv(&self) -> Option<Vec<Vec<u8>>> {
        let mut words = Vec::new();
        let mut bytes_left = MAX_ARGV_BYTES;
        let mut pointer = [0; size_of::<usize>()];
        let mut address = self.argv_address;
        while address != 0 {
            self.memory.read_exact_at(&mut pointer, address).ok()?;
            if usize::from_ne_bytes(pointer) == 0 {
                break;
            }
            bytes_left = bytes_left.checked_sub(pointer.len())?;
            words.push(self.read_string(usize::from_ne_bytes(pointer) as u64, &mut bytes_left)?);
            address = address.checked_add(pointer.len() as u64)?;
        }
        Some(words)
    }
}

/// The program that a thread runs now, and its whole command line.
pub fn running(tid: u32) -> Option<(PathBuf, Vec<Vec<u8>>)> {
    let exe = std::fs::read_link(format!("/proc/{tid}/exe")).ok()?;
    let line = std::fs::read(format!("/proc/{tid}/cmdline")).ok()?;
    Some((exe, line.strip_suffix(&[0]).unwrap_or(&line).split(|&byte| byte == 0).map(Vec::from).collect()))
}

pub fn working_directory(tid: u32) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{tid}/cwd")).ok()
}
