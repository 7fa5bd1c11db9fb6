//! Attributes that the kernel keeps for each thread: umask, ids and capabilities.

use std::cell::OnceCell;

use rustix::fs::{Gid, Mode, Uid};
use rustix::io::Result;
use rustix::process::umask;
use rustix::thread::{
    CapabilitySet, CapabilitySets, UnshareFlags, capabilities, set_capabilities, set_thread_groups, set_thread_res_gid,
    set_thread_res_uid,
};

/// Runs `create` under the umask `mask`, and passes it the mode to ask for.
///
/// A umask does not apply in a directory with a default ACL, so the masking is left to the kernel. For that, the thread
/// gets a umask of its own. Only if it cannot is the mode masked here.
pub fn with_umask<T>(mode: u32, mask: u32, create: impl FnOnce(Mode) -> T) -> T {
    thread_local! {
        static HAS_OWN_UMASK: OnceCell<bool> = const { OnceCell::new() };
    }
    let unshare = || super::namespace::unshare(UnshareFlags::FS).is_ok();
    let has_own_umask = HAS_OWN_UMASK.with(|own| *own.get_or_init(unshare));
    if !has_own_umask {
        return create(Mode::from_raw_mode(mode & !mask));
    }
    let before = umask(Mode::from_raw_mode(mask));
    let result = create(Mode::from_raw_mode(mode));
    umask(before);
    result
}

/// Makes a thread of root's act as another user, until this value is dropped.
pub struct Impersonation(());

impl Impersonation {
    pub fn begin(uid: u32, gid: u32, groups: &[u32]) -> Result<Self> {
        // The value is made first, so that dropping it restores root's ids if one of the calls below fails.
        let impersonation = Self(());
        let groups: Vec<Gid> = groups.iter().copied().map(Gid::from_raw_unchecked).collect();
        set_thread_groups(&groups)?;
        set_thread_res_gid(None, Gid::from_raw_unchecked(gid), None)?;
        set_thread_res_uid(None, Uid::from_raw_unchecked(uid), None)?;
        Ok(impersonation)
    }
}

impl Drop for Impersonation {
    fn drop(&mut self) {
        set_thread_res_uid(None, Uid::ROOT, None)
            .and_then(|()| set_thread_res_gid(None, rustix::process::getgid(), None))
            .and_then(|()| set_thread_groups(&[]))
            .expect("root can return to its own ids");
    }
}

/// Runs `work` as root, in a thread of root's that may be impersonating someone.
pub fn as_root<T>(work: impl FnOnce() -> T) -> T {
    let user = rustix::process::geteuid();
    set_thread_res_uid(None, Uid::ROOT, None).expect("root can return to its own id");
    let result = work();
    set_thread_res_uid(None, user, None).expect("root can take any id");
    result
}

/// Gives up every capability of this thread, and of those that it starts. The ones in `reserve` stay permitted, so that
/// [`with_reserved_capabilities`] can take them up again.
pub fn drop_capabilities(reserve: CapabilitySet) -> Result<()> {
    let none = CapabilitySet::empty();
    let permitted = capabilities(None)?.permitted & reserve;
    set_capabilities(None, CapabilitySets { effective: none, permitted, inheritable: none })
}

/// Runs `work` with the capabilities that this thread holds in reserve.
pub fn with_reserved_capabilities<T>(work: impl FnOnce() -> T) -> Result<T> {
    let before = capabilities(None)?;
    set_capabilities(None, CapabilitySets { effective: before.permitted, ..before })?;
    let result = work();
    set_capabilities(None, before).expect("a thread can always drop a capability");
    Ok(result)
}

/// Gives up every capability of this thread but those in `kept`.
pub fn keep_only_capabilities(kept: CapabilitySet) -> Result<()> {
    let kept = capabilities(None)?.permitted & kept;
    set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() })
}

/// Runs `work` such that the programs which it starts keep one of this thread's capabilities.
pub fn with_ambient<T>(capability: CapabilitySet, work: impl FnOnce() -> T) -> Result<T> {
    let before = capabilities(None)?;
    set_capabilities(None, CapabilitySets { inheritable: capability, ..before })?;
    let result = match rustix::thread::configure_capability_in_ambient_set(capability, true) {
        Ok(()) => Ok(work()),
        Err(errno) => Err(errno),
    };
    // A capability that stops being inheritable also leaves the ambient set.
    set_capabilities(None, CapabilitySets { inheritable: CapabilitySet::empty(), ..before })?;
    result
}
