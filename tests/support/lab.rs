//! A world whose machine has a network of its own, which `lab.py` describes.

use std::ops::Deref;

use parking_lot::Mutex;

use super::{Peer, Python, World};

pub struct Lab {
    /// The process that holds the namespaces and runs the servers.
    servers: Mutex<Peer>,
    world: World,
}

impl Lab {
    pub fn new() -> Self {
        let mut world = World::new();
        world.write("../../lab.py", include_str!("lab.py"));
        let mut servers = world.peer("exec unshare --map-current-user --keep-caps --net --mount");
        servers.py("sys.path.append(HOME + '/..')");
        servers.py("from lab import *");
        // Entering a mount namespace changes the working directory.
        let enter =
            format!(r#"exec nsenter -t {} -U -n -m --preserve-credentials env -C "$PWD" "$@""#, servers.child.id());
        world.entrance = ["sh", "-c", &enter, "sh"].map(String::from).into();
        Self { servers: servers.into(), world }
    }

    /// Defines a module's names for the snippets that run beside the servers.
    #[track_caller]
    pub fn with(self, module: Python) -> Self {
        self.servers.lock().load(module);
        self
    }

    /// Runs a snippet beside the servers, with all that `lab.py` defines.
    #[track_caller]
    pub fn py(&self, code: &str) -> String {
        self.servers.lock().py(code)
    }

    /// Takes the distinct entries of one of the servers' lists, such as `lookups`, in order.
    pub fn take(&self, list: &str) -> Vec<String> {
        let printed = self.py(&format!("print_and_clear({list})"));
        printed.lines().map(Into::into).collect()
    }

    /// Waits until a server has counted what a client sent, and takes all such counts, with spaces between them.
    #[track_caller]
    pub fn take_received(&self) -> String {
        self.py("until(lambda: received)");
        let counts = self.py("print(*received)");
        self.py("received.clear()");
        counts
    }

    /// Takes the questions that were asked since the last call, each as `host:port`.
    pub fn hosts_asked(&self) -> Vec<String> {
        let endpoint =
            |question: &serde_json::Value| format!("{}:{}", question["host"].as_str().unwrap(), question["port"]);
        self.questions().iter().map(endpoint).collect()
    }
}

impl Deref for Lab {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}
