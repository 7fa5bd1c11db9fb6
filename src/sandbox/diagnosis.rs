//! Explains why a sandbox cannot start, and gives the fix. `run` and `doctor` use the same words.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use landlock::{CompatLevel, Compatible, Ruleset, RulesetAttr, Scope};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::access::Problem;
use crate::sys::features::Feature;

fn restricts_namespaces_by_apparmor() -> bool {
    sysctl("kernel/apparmor_restrict_unprivileged_userns") == Some(1)
}

/// Docker and Podman each leave a file, and most other engines set a variable.
fn is_in_container() -> bool {
    ["/.dockerenv", "/run/.containerenv"].iter().any(|file| Path::new(file).exists())
        || std::env::var_os("container").is_some()
}

/// The flags that a container needs. Where AppArmor restricts user namespaces, it does so for all that is
/// `unconfined`, and only the host can load the profile that lifts this.
fn docker_advice() -> String {
    let is_restricted = restricts_namespaces_by_apparmor();
    let profile = if is_restricted { "pathward" } else { "unconfined" };
    let preparation = if is_restricted {
        "; first, on the host, save what `pathward doctor --apparmor-profile` prints as /etc/apparmor.d/pathward, \
         and run `sudo apparmor_parser -r /etc/apparmor.d/pathward`"
    } else {
        ""
    };
    format!(
        "in Docker, add `--device /dev/fuse --security-opt seccomp=unconfined --security-opt apparmor={profile} \
         --security-opt systempaths=unconfined`{preparation}"
    )
}

/// The number in a file beneath `/proc/sys`.
pub fn sysctl(name: &str) -> Option<u64> {
    std::fs::read_to_string(Path::new("/proc/sys").join(name)).ok()?.trim().parse().ok()
}

/// The AppArmor profile for the binary at `path`.
pub fn apparmor_profile(path: &Path) -> String {
    include_str!("../../packaging/pathward.apparmor").replace("/usr/bin/pathward", &format!("{path:?}"))
}

/// The settings by which distributions forbid user namespaces.
pub(super) struct NamespaceLimits {
    apparmor: bool,
    switched_off: bool,
    /// The first sort of namespace of which none is allowed, as `/proc/sys/user` names it.
    none_allowed: Option<&'static str>,
    in_container: bool,
    docker_advice: String,
}

impl NamespaceLimits {
    pub fn read() -> Self {
        Self {
            apparmor: restricts_namespaces_by_apparmor(),
            switched_off: sysctl("kernel/unprivileged_userns_clone") == Some(0),
            none_allowed: ["user", "mnt", "pid", "ipc", "net"]
                .into_iter()
                .find(|sort| sysctl(&format!("user/max_{sort}_namespaces")) == Some(0)),
            in_container: is_in_container(),
            docker_advice: docker_advice(),
        }
    }

    /// Gives the most likely reason that making a namespace, or mounting in one, has failed with `cause`.
    pub fn explain(&self, cause: &io::Error) -> Problem {
        let errno = Errno::from_io_error(cause);
        let fix = if matches!(errno, Some(Errno::NOSYS | Errno::NODEV)) {
            "Linux 5.15 or later is needed, with FUSE: `sudo modprobe fuse`".into()
        } else if self.apparmor && self.in_container {
            format!("the container's host restricts them; {}", self.docker_advice)
        } else if self.apparmor {
            "AppArmor restricts them; allow them for pathward with `pathward doctor --apparmor-profile \
             | sudo tee /etc/apparmor.d/pathward && sudo apparmor_parser -r /etc/apparmor.d/pathward`"
                .into()
        } else if self.switched_off {
            "they are switched off; run `sudo sysctl kernel.unprivileged_userns_clone=1`".into()
        } else if self.none_allowed == Some("user") || errno == Some(Errno::NOSPC) {
            let sort = self.none_allowed.unwrap_or("user");
            format!("their limit is reached or zero; run `sudo sysctl user.max_{sort}_namespaces=15000`")
        } else {
            format!("a container, chroot or seccomp filter forbids them; {}", self.docker_advice)
        };
        Problem::new(format!("cannot use user namespaces: {cause}"), fix)
    }
}

pub(super) fn open_device() -> Result<OwnedFd, Problem> {
    rustix::fs::open("/dev/fuse", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty()).map_err(explain_device)
}

pub fn check_device() -> Result<(), Problem> {
    open_device().map(drop)
}

fn explain_device(cause: Errno) -> Problem {
    let fix = match cause {
        Errno::ACCESS => "let all users open it, as distributions do, with `sudo chmod 666 /dev/fuse`",
        _ => "install the package `fuse3` and run `sudo modprobe fuse`",
    };
    Problem::new(format!("cannot open /dev/fuse: {}", io::Error::from(cause)), format!("{fix}; {}", docker_advice()))
}

pub(super) fn explain_proc(cause: Errno) -> Problem {
    Problem::new(
        format!("cannot mount a fresh /proc: {}", io::Error::from(cause)),
        format!("parts of the host's are covered; {}", docker_advice()),
    )
}

/// Why fusermount3 has failed, from the `message` that it gave.
pub fn explain_mount(mountpoint: &Path, message: &str, allow_other: bool) -> Problem {
    // fusermount3 has checked the user's own rights by then, so it is fusermount3 itself that was refused.
    let fix = if message.contains("mount failed: Permission denied") {
        let place = format!("{:?}", mountpoint.join(""));
        format!(
            "AppArmor, as on Ubuntu 25.04 and later, lets fusermount3 mount only beneath a home, /mnt, /media, /tmp or \
             /run/user/UID; choose such a mount point, or add `mount fstype={{fuse,fuse.*}} options=(nosuid,nodev,rw) -> {place},` and `umount {place},` \
             to the host's /etc/apparmor.d/local/fusermount3, and run `sudo apparmor_parser -r /etc/apparmor.d/fusermount3`"
        )
    } else if allow_other {
        "without root, --allow-other needs `user_allow_other` in /etc/fuse.conf".into()
    } else {
        "the package `fuse3` must be installed, and the mount point yours".into()
    };
    Problem::new(format!("cannot mount on {}: {}", mountpoint.display(), message.trim()), fix)
}

/// Whether Landlock can keep a sandbox from the host's abstract sockets.
pub fn has_socket_scope() -> bool {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    Feature::Landlock.is_wanted() && strict.scope(Scope::AbstractUnixSocket).is_ok()
}
