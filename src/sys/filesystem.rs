//! The sorts of filesystem that the guard treats differently.

use std::os::fd::AsFd;
use std::path::Path;

use rustix::io::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filesystem {
    /// All changes to it pass through this kernel, and so can be watched.
    Local,
    /// A network or FUSE filesystem, or an unknown one.
    Remote,
    /// A window into the kernel, such as `/proc`, where `self` would be the guard. Shown as empty.
    Sealed,
}

impl Filesystem {
    pub fn of(file: impl AsFd) -> Result<Self> {
        Ok(Self::of_type(rustix::fs::fstatfs(file)?.f_type as u32))
    }

    pub fn at(path: &Path) -> Result<Self> {
        Ok(Self::of_type(rustix::fs::statfs(path)?.f_type as u32))
    }

    fn of_type(magic: u32) -> Self {
        // ext4, XFS, btrfs, F2FS, tmpfs, ramfs, overlayfs, ZFS, bcachefs, squashfs, EROFS
        const LOCAL: [u32; 11] = [
            0xef53,
            0x5846_5342,
            0x9123_683e,
            0xf2f5_2010,
            0x0102_1994,
            0x8584_58f6,
            0x794c_7630,
            0x2fc1_2fc1,
            0xca45_1a4e,
            0x7371_7368,
            0xe0f5_e1e2,
        ];
        // proc, sysfs, devpts, cgroup, cgroup2, debugfs, tracefs, securityfs, bpf, configfs, efivarfs,
        // binfmt_misc, fusectl, selinuxfs, pstore, mqueue
        const SEALED: [u32; 16] = [
            0x9fa0,
            0x6265_6572,
            0x1cd1,
            0x27_e0eb,
            0x6367_7270,
            0x6462_6720,
            0x7472_6163,
            0x7363_6673,
            0xcafe_4a11,
            0x6265_6570,
            0xde5e_81e4,
            0x4249_4e4d,
            0x6573_5543,
            0xf97c_ff8c,
            0x6165_676c,
            0x1980_0202,
        ];
        match magic {
            _ if LOCAL.contains(&magic) => Self::Local,
            _ if SEALED.contains(&magic) => Self::Sealed,
            _ => Self::Remote,
        }
    }
}

/// Whether the mount table shows that a server or a program stands behind a device. Even `statfs` can
/// hang on such a filesystem.
pub fn has_server(device: u64) -> bool {
    let table = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
    let wanted = format!("{}:{}", rustix::fs::major(device), rustix::fs::minor(device));
    String::from_utf8_lossy(&table).lines().any(|line| is_served_mount(line, &wanted))
}

fn is_served_mount(line: &str, device: &str) -> bool {
    const SERVED: [&str; 14] = [
        "fuse", "fuseblk", "virtiofs", "nfs", "nfs4", "cifs", "smb3", "9p", "ceph", "afs", "lustre", "vboxsf",
        "autofs", "coda",
    ];
    let kind = line.split_once(" - ").and_then(|(_, rest)| rest.split([' ', '.']).next());
    line.split(' ').nth(2) == Some(device) && kind.is_some_and(|kind| SERVED.contains(&kind))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mount_table_tells_which_devices_have_a_server() {
        let line = |kind: &str| format!(r"36 35 0:51 / /home/a\040-\040b rw shared:1 - {kind} source rw");
        assert!(is_served_mount(&line("fuse.sshfs"), "0:51") && is_served_mount(&line("nfs4"), "0:51"));
        assert!(!is_served_mount(&line("fuse.sshfs"), "0:5") && !is_served_mount(&line("fusectl"), "0:51"));
    }
}
