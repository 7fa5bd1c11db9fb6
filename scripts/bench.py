#!/usr/bin/env python3
"""Measures pathward against native, its last release, a bare FUSE server, bindfs and bubblewrap, interleaved, on real trees.

usage: scripts/bench.sh [--rounds N] [--only WORD,...] [--against NAME,...] [--tree DIR]

Each contender is a shell that stays open, on a copy of the tree of its own. "Warm" is the median of its later runs.
"First touch" is the median of the first runs in new shells, with the host's caches warm: at once, and after three idle seconds.
"""

import argparse
import json
import os
import shlex
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
BINARY = os.environ["PATHWARD_BIN"]
AS_USER = str(CHECKOUT / "scripts/as-user.sh")
IS_ROOT = os.geteuid() == 0
BWRAP = "bwrap --unshare-user --unshare-pid --unshare-ipc --bind / / --dev /dev --proc /proc"
WRAPPERS = {
    "native": "",
    "user": "pathward run --",
    "released": "../pathward run --",
    "one core": "taskset -c 0 pathward run --",
    "root": "pathward run --",
    "lane": "pathward run --workspace ../spare --unguarded . 2> /dev/null --",
    "bindfs": "",
    "bare": "",
    "bare on one core": "",
    "bwrap": BWRAP,
}
# These serve the workspace at ../spare. The bare server is examples/bare.rs, which shows what FUSE itself costs.
BARE = "../pathward . ../spare & until mountpoint -q ../spare; do kill -0 $!; sleep 0.01; done"
SERVERS = {
    "bindfs": "bindfs --no-allow-other . ../spare",
    "bare": BARE,
    "bare on one core": f"taskset -pc 0 $$ > /dev/null; {BARE}",
}
# The variables that name the programs of those who do not run today's binary.
PROGRAMS = {"released": "PATHWARD_RELEASED", "bare": "PATHWARD_BARE", "bare on one core": "PATHWARD_BARE"}
TURN = (
    "rg -l unsafe tree crate > /dev/null; cat crate/src/*.rs > /dev/null; "
    'echo "const _: u32 = $RANDOM;" >> crate/src/utf8.rs; '
    "(cd crate; cargo build -q --offline; cargo test -q --offline --lib utf8 > /dev/null); "
    "git diff > /dev/null; git commit -qam turn"
)
MANIFEST = """
package = { name = "regex-syntax", version = "0.0.0", edition = "2021" }
features = { default = ["std"], std = [] }
lints.rust = { warnings = "allow" }
"""
# How many new shells each first touch is measured in.
SESSIONS = 3
IDLE_SECONDS = 3
IDLERS = ("native", "user", "released", "one core")


@dataclass(frozen=True)
class Work:
    name: str
    command: str
    before: str = "true"
    # It handles each file of the tree once.
    walks: bool = False


UNTAR = "tar xf tree.tar --no-same-owner -C scratch"
WORKS = [
    Work("cc", "for f in c/*.c; do cc -O2 -c $f -o ${f%.c}.o; done"),
    Work("cargo", "(cd crate; cargo build -q --offline)", "rm -rf crate/target"),
    Work("agent turn", TURN),
    Work("git status", "git status --short > /dev/null", walks=True),
    Work("find", "find tree -size +1000M", walks=True),
    Work("grep -r", "grep -r no_such_word tree || true", walks=True),
    Work("rg", "rg no_such_word tree || true", walks=True),
    Work("untar", UNTAR, "rm -rf scratch; mkdir scratch", walks=True),
    Work("rm -r", "rm -r scratch", f"mkdir -p scratch; {UNTAR}", walks=True),
    Work("large read", "dd if=large of=/dev/null bs=1M status=none"),
    Work("large write", "dd if=/dev/zero of=written bs=1M count=256 status=none", "rm -f written"),
]


# These run in a workspace of their own, which scripts/bench-apps.sh fills.
APP_WORKS = [
    Work("npm ci", "(cd js; npm ci --silent --offline --no-audit --ignore-scripts --cache ~/.npm)"),
    Work("jest", "(cd js; node_modules/.bin/jest --silent 2> /dev/null)"),
    Work("pytest", "(cd py; .venv/bin/python -m pytest -q > /dev/null)"),
]


def sh(script: str, cwd: Path) -> str:
    return subprocess.run(["bash", "-ec", script], cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def make_template(path: Path, tree: Path) -> int:
    """Fills a workspace with a copy of `tree`, C files and one of this project's dependencies. Gives the tree's file count."""
    shutil.copytree(tree, path / "tree", symlinks=True)
    packages = json.loads(sh("cargo metadata -q --locked --format-version 1", CHECKOUT))["packages"]
    crate = next(Path(package["manifest_path"]).parent for package in packages if package["name"] == "regex-syntax")
    shutil.copytree(crate / "src", path / "crate/src")
    (path / "crate/Cargo.toml").write_text(MANIFEST)
    sh(
        """
        tar cf tree.tar tree; mkdir c; (cd crate; cargo generate-lockfile -q --offline)
        for n in $(seq 10); do
          printf '#include <%s.h>\\n' stdio stdlib string math pthread signal unistd > c/$n.c
          for f in $(seq 30); do echo "double f$f(double *a, int n) { double s = 0; while (n--) s += sin(a[n]) * $f; return s; }"; done >> c/$n.c
        done
        head -c 256M /dev/urandom > large; printf '%s\\n' target '*.o' /scratch /large /written /tree.tar > .gitignore
        git init -q; git config user.name Bench; git config user.email bench@example.com; git config gc.auto 0
        git add -A; git commit -qm tree
        """,
        path,
    )
    return int(sh("find tree -type f | wc -l", path))


def cpu_seconds(pid: int) -> float:
    # This is the clock that `clock_getcpuclockid` gives. It counts the threads that have ended too.
    return time.clock_gettime(~pid << 3 | 2)


class Shell:
    """One contender's open shell."""

    def __init__(self, name: str, home: Path, wrapper: str | None = None) -> None:
        self.name, self.home = name, home
        wrapper = WRAPPERS[name] if wrapper is None else wrapper
        enter = f"export HOME={home} RUSTUP_HOME=${{RUSTUP_HOME:-{Path.home()}/.rustup}}; cd ~/work"
        script = f"{enter}; exec {wrapper} bash -e"
        if name in SERVERS:
            script = f"{enter}; {SERVERS[name]}; (cd ../spare; bash -e); fusermount3 -uz ../spare"
        if name == "root":
            script = f"PATH={Path(BINARY).parent}:$(rustc --print sysroot)/bin:/usr/local/bin:/usr/bin:/bin; {script}"
        command = ([] if name == "root" else [AS_USER]) + ["bash", "-ec", script]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True)
        self.run("sleep 0.1")

    def run(self, command: str) -> float:
        """Gives the seconds that the command took."""
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(f"a=$EPOCHREALTIME; {{ {command}; }} >&2 < /dev/null; echo $a $EPOCHREALTIME\n")
        self.process.stdin.flush()
        start, end = map(float, self.process.stdout.readline().split())
        return end - start

    def status(self) -> dict[str, int]:
        """The guard's process id and its count of requests."""
        user = ["setpriv", "--reuid=nobody"] if IS_ROOT and self.name != "root" else []
        binary = self.home / "pathward"
        said = subprocess.run([*user, binary, "status", "--json"], cwd="/", env={"HOME": str(self.home), "PATH": os.environ["PATH"]}, check=True, capture_output=True)
        session: dict[str, int] = json.loads(said.stdout)["sessions"][0]
        return session

    def costs(self) -> tuple[float, int]:
        """The guard's CPU seconds and requests so far."""
        status = self.status()
        return cpu_seconds(status["pid"]), status["requests"]

    def memory(self) -> float:
        """The guard's peak resident size, in MB."""
        return int(Path(f"/proc/{self.status()['pid']}/status").read_text().split("VmHWM:")[1].split()[0]) / 1000

    def close(self) -> None:
        self.process.communicate()


@contextmanager
def opened(name: str, home: Path, wrapper: str | None = None) -> Iterator[Shell]:
    shell = Shell(name, home, wrapper)
    try:
        yield shell
    finally:
        shell.close()


def give_away(path: Path) -> None:
    if IS_ROOT:
        sh(f"chown -R nobody: {path}", CHECKOUT)


def make_home(top: Path, name: str, binary: Path) -> Path:
    home = top / name.replace(" ", "-")
    (home / "spare").mkdir(parents=True)
    shutil.copy(binary, home / "pathward")
    sh(f"cp -a template {home}/work; [ ! -d npm-cache ] || cp -a npm-cache {home}/.npm", top)
    if name != "root":
        give_away(home)
    with opened("root" if name == "root" else "native", home, "") as shell:
        shell.run("sleep 1; git status > /dev/null")
    return home


def warm_host(work: Work, name: str, home: Path) -> None:
    """Brings what the work reads into the host's caches."""
    with opened("root" if name == "root" else "native", home, "") as shell:
        if work in APP_WORKS:
            shell.run("grep -rq no_such_word . || true")
        else:
            shell.run(f"[ -d crate/target ] || {{ {TURN}; }}" if work.command == TURN else "true")
            shell.run("cat tree.tar large .git/index > /dev/null; grep -r no_such_word tree || true")


def first_touch(work: Work, homes: dict[str, Path], pause: float) -> dict[str, float]:
    """Each contender's first run in a new shell, as a multiple of native."""
    times: dict[str, list[float]] = {name: [] for name in homes}
    for _ in range(SESSIONS):
        os.sync()
        for name, home in homes.items():
            warm_host(work, name, home)
            with opened(name, home) as shell:
                shell.run(f"{work.before}; sleep {pause}")
                times[name].append(shell.run(work.command))
    return {name: statistics.median(times[name]) / statistics.median(times["native"]) for name in homes}


def warm_runs(work: Work, homes: dict[str, Path], rounds: int) -> tuple[dict[str, list[float]], float, float]:
    """Each contender's times, and the median CPU seconds and requests of the guard for "user"."""
    times: dict[str, list[float]] = {name: [] for name in homes}
    cpu, requests = [], []
    os.sync()
    with ExitStack() as stack:
        shells = {name: stack.enter_context(opened(name, home)) for name, home in homes.items()}
        for name, shell in shells.items():
            warm_host(work, name, homes[name])
            shell.run(f"{work.before}; {work.command}")
        # No guard's own warming may fall into another contender's turn.
        time.sleep(IDLE_SECONDS)
        for _ in range(rounds):
            for name, shell in shells.items():
                shell.run(f"{work.before}; sleep 0.05")
                before = shell.costs() if name == "user" else None
                times[name].append(shell.run(work.command))
                if before:
                    after = shell.costs()
                    cpu.append(after[0] - before[0])
                    requests.append(after[1] - before[1])
    return times, statistics.median(cpu), statistics.median(requests)


def measure(work: Work, homes: dict[str, Path], options: argparse.Namespace, files: int) -> str:
    """One row of the table."""
    warm, cpu, requests = warm_runs(work, homes, options.rounds)
    pauses = [] if options.warm else [0.05, IDLE_SECONDS]
    # The others have no use for idle time, and waiting for each would take long.
    touched = [first_touch(work, {name: homes[name] for name in homes if pause < 1 or name in IDLERS}, pause) for pause in pauses]
    native = statistics.median(warm["native"])
    cells = [work.name, f"{native * 1000:.0f} ms"]
    for name in list(homes)[1:]:
        ratios = sorted(time / native for time in warm[name])
        firsts = "".join(f" / {touch[name]:.2f}" for touch in touched if name in touch)
        cells.append(f"{statistics.median(ratios):.2f} ±{(ratios[-1] - ratios[0]) / 2:.2f}{firsts}")
    count = f"{requests / files:.2f} a file" if work.walks else f"{requests:.0f}"
    return "| " + " | ".join([*cells, f"{cpu * 1000:.0f} ms", count]) + " |"


def busy(homes: dict[str, Path]) -> None:
    """Some of the rows again, while one endless loop for each core competes."""
    with ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            stack.callback(stack.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"])).kill)
        for work in filter(lambda work: work.name in ("git status", "grep -r", "untar"), WORKS):
            times, _, _ = warm_runs(work, {name: homes[name] for name in homes if name in (*IDLERS, "bindfs")}, 3)
            cells = [f"{name} {statistics.median(taken) * 1000:.0f} ms (at most {max(taken) * 1000:.0f})" for name, taken in times.items()]
            print(f"{work.name} with every core busy: " + ", ".join(cells), flush=True)


def startup(home: Path) -> None:
    with opened("native", home) as shell:
        commands = ["pathward run -- true", f"{BWRAP} true", "(cd ../spare; pathward run -- true)"]
        times = [[shell.run(command) * 1000 for command in commands] for _ in range(60)]
    ours, theirs, empty = (statistics.median(row[column] for row in times) for column in range(3))
    print(f"start and exit: {ours:.1f} ms ({empty:.1f} ms in an empty workspace), {ours / theirs:.1f} times bubblewrap's {theirs:.1f} ms")


def opening(home: Path) -> None:
    command = "python3 -c \"import os; [os.close(os.open('c/1.c', 0)) for _ in range(100_000)]\""
    with opened("user", home) as ours, opened("native", home) as native:
        times = [[shell.run(command) * 10 for shell in (ours, native)] for _ in range(5)]
    print("open and close of one file: {:.1f} µs, and {:.1f} µs natively".format(*map(statistics.median, zip(*times))))


def idle(home: Path) -> None:
    with opened("user", home) as shell:
        pid = shell.status()["pid"]
        shell.run("grep -r no_such_word tree || sleep 6")
        before = cpu_seconds(pid)
        time.sleep(10)
        print(f"idle: {(cpu_seconds(pid) - before) * 1e6:.0f} µs of CPU in ten seconds")


def rules(home: Path, rounds: int) -> None:
    shapes = ["name{}", "*.ext{}", "tree/dir{}/*.key", "~/other{}", "**/part{}/secret*"]
    times: dict[int, list[float]] = {10: [], 1000: []}
    for _ in range(rounds):
        for count, taken in times.items():
            text = "".join(f"[[path]]\nmatch = '{shapes[n % 5].format(n)}'\nall = 'deny'\n" for n in range(count))
            (home / "rules.toml").write_text(text)
            with opened("user", home, "pathward run --policy ../rules.toml --") as shell:
                taken.append(sum(shell.run("grep -r no_such_word tree || true") for _ in range(3)))
    print(f"1,000 rules against ten, grep -r: {statistics.median(times[1000]) / statistics.median(times[10]):.2f} times")


def scale(home: Path) -> None:
    many = home / "work/many"
    for total in 100_000, 1_000_000:
        sh(f"mkdir -p {many}; cd {many}; for d in $(seq {total // 1000}); do [ -d $d ] || (mkdir $d; cd $d; seq -f 'source_%g.rs' 1000 | xargs touch); done; find . -size +1000M", home)
        with opened("user", home) as shell:
            taken = shell.run("find many -size +1000M")
            memory = shell.memory()
        with opened("native", home) as shell:
            native = shell.run("find many -size +1000M")
        print(f"{total:,} files: {taken:.2f} s at first touch, {taken / native:.1f} times native, {memory:.0f} MB")
    shutil.rmtree(many)


def review(top: Path) -> None:
    for total in 100_000, 1_000_000:
        with (top / "log.jsonl").open("w") as log:
            for n in range(total):
                process = {"pid": n, "exe": f"/usr/bin/tool{n % 5}", "command": f"tool --read file{n}", "parents": ["sh", "node"]}
                record = {
                    "v": 1, "time": f"2026-01-01T10:{n * 60 // total:02}:00.123456789Z", "session": "20260101-100000-0a1b2c",
                    "kind": "read", "path": f"/srv/data/set{n // 10000}/part{n // 50}/file{n}", "location": "external",
                    "result": "blocked", "resolution": "unavailable", "rule": "default.external (policies/system.toml:17)",
                    "reason": None, "agent": None, "process": process, "count": 1, "gates": ["external"],
                }  # fmt: skip
                log.write(json.dumps(record, separators=(",", ":")) + "\n")
        os.sync()
        said = sh(f"/usr/bin/time -f '%e %M' {shlex.quote(BINARY)} review --log log.jsonl 2>&1 > /dev/null", top).split()
        print(f"review of {total:,} records: {said[0]} s, {int(said[1]) / 1000:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, choices=range(3, 100), metavar="N")
    parser.add_argument("--only", default="", help="the rows whose names start with one of these words")
    parser.add_argument("--against", default=",".join(list(WRAPPERS)[2:]))
    parser.add_argument("--warm", action="store_true", help="leave out the first touches")
    parser.add_argument("--tree", type=Path, default=min(Path("/usr/share").glob("go-1.*"), default=None), help="by default, Go's source")
    options = parser.parse_args()

    def wanted(name: str) -> bool:
        return name.startswith(tuple(options.only.split(",")))

    names = ["native", "user", *(name for name in options.against.split(",") if name and (IS_ROOT or name != "root"))]
    binaries = {name: Path(os.environ[PROGRAMS.get(name, "PATHWARD_BIN")]) for name in names}
    with tempfile.TemporaryDirectory(prefix="pathward-bench.", dir="/var/tmp") as scratch:
        top = Path(scratch)
        top.chmod(0o755)
        files = make_template(top / "template", options.tree)
        assert files >= 10_000, f"the tree has only {files} files; name a larger one"
        homes = {name: make_home(top, name, binaries[name]) for name in names}
        app_homes = {}
        if any(wanted(work.name) for work in APP_WORKS):
            sh(f"{CHECKOUT}/scripts/bench-apps.sh apps", top)
            app_homes = {name: make_home(top / "apps", name, binaries[name]) for name in names}
        print(f"{files:,} files. Each cell is warm ±spread / first touch / first touch after idling, as multiples of native.\n")
        print("| work | " + " | ".join(names) + " | guard's CPU | requests |\n" + "|---" * (len(names) + 3) + "|")
        for work in filter(lambda work: wanted(work.name), WORKS + APP_WORKS):
            print(measure(work, app_homes if work in APP_WORKS else homes, options, files), flush=True)
        extras: dict[str, Callable[[], None]] = {
            "startup": lambda: startup(homes["user"]),
            "open": lambda: opening(homes["user"]),
            "idle": lambda: idle(homes["user"]),
            "busy": lambda: busy(homes),
            "rules": lambda: rules(homes["user"], options.rounds),
            "scale": lambda: scale(homes["user"]),
            "review": lambda: review(top),
        }
        for name, extra in extras.items():
            if wanted(name):
                extra()


if __name__ == "__main__":
    main()
