//! The sorts of filesystem that the guard treats differently.

use std::os::fd::AsFd;
use std::path::Path;

use rustix::io::Result;

/// The sort of a filesystem, which decides whether it can be watched and whether a call on it may hang.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filesystem {
    /// All changes to the filesystem pass through this kernel, and so can be watched.
    Local,
    /// A network or FUSE filesystem, or an unknown one.
    Remote,
    /// A pseudo-filesystem of the kernel's, such as `/proc`, where `self` would be the guard. It is shown as empty.
    Pseudo,
}

impl Filesystem {
    pub fn of(file: impl AsFd) -> Result<Self> {
        Ok(Self::of_type(rustix::fs::fstatfs(file)?.f_type as u32))
    }

    pub fn at(path: &Path) -> Result<Self> {
        Ok(Self::of_type(rustix::fs::statfs(path)?.f_type as u32))
    }

    fn of_type(magic: u32) -> Self {
        const LOCAL: [u32; 11] = [
            0xef53,      // ext4
            0x5846_5342, // XFS
            0x9123_683e, // btrfs
            0xf2f5_2010, // F2FS
            0x0102_1994, // tmpfs
            0x8584_58f6, // ramfs
            0x794c_7630, // overlayfs
            0x2fc1_2fc1, // ZFS
            0xca45_1a4e, // bcachefs
            0x7371_7368, // squashfs
            0xe0f5_e1e2, // EROFS
        ];
        const PSEUDO: [u32; 16] = [
            0x9fa0,      // proc
            0x6265_6572, // sysfs
            0x1cd1,      // devpts
            0x27_e0eb,   // cgroup
            0x6367_7270, // cgroup2
            0x6462_6720, // debugfs
            0x7472_6163, // tracefs
            0x7363_6673, // securityfs
            0xcafe_4a11, // bpf
            0x6265_6570, // configfs
            0xde5e_81e4, // efivarfs
            0x4249_4e4d, // binfmt_misc
            0x6573_5543, // fusectl
            0xf97c_ff8c, // selinuxfs
            0x6165_676c, // pstore
            0x1980_0202, // mqueue
        ];
        if LOCAL.contains(&magic) {
            Self::Local
        } else if PSEUDO.contains(&magic) {
            Self::Pseudo
        } else {
            Self::Remote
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

/// Whether a line of `mountinfo` is about `device`, which is written `major:minor`, and names a type of filesystem that
/// has a server.
fn is_served_mount(line: &str, device: &str) -> bool {
    const SERVED: [&str; 14] = [
        "fuse", "fuseblk", "virtiofs", "nfs", "nfs4", "cifs", "smb3", "9p", "ceph", "afs", "lustre", "vboxsf",
        "autofs", "coda",
    ];
    // The type follows the separator, and may have a subtype, as in `fuse.sshfs`.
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
