//! `pathward init`: writes a short policy that fits the project.

use std::io::Write;

use anyhow::bail;

use super::live;
use super::options::WorkspaceArg;
use super::output::{Exit, print};
use crate::access::text::inert;
use crate::access::{Problem, Process};
use crate::host::OnDisk;
use crate::host::places::WORKSPACE_POLICY;
use crate::policy::pi_configs;

const HEAD: &str = "\
# This project's pathward policy, on top of the built-in presets. The last matching rule wins.
# It can only tighten them, until someone runs `pathward trust`.
# Try a rule with `pathward check write PATH`.
version = 1
";
const TAIL: &str = "
# To read a directory outside the workspace without a question (needs `pathward trust`):
# [[external]]
# match = \"../shared-lib\"
# read = \"allow\"

# To ask before a command, whichever script starts it:
# [[command]]
# match = \"git push *\"
# run = \"ask\"
";

/// A rule that is written for those of its paths that the project has.
struct StarterRule {
    paths: &'static [&'static str],
    /// The line of TOML that gives the verdict.
    verdict: &'static str,
    reason: &'static str,
}

const STARTER_RULES: [StarterRule; 5] = [
    StarterRule {
        paths: &["secrets", ".secrets", "config/master.key", "terraform.tfstate", "terraform.tfvars", ".dev.vars"],
        verdict: "all = \"deny\"",
        reason: "It holds secrets.",
    },
    StarterRule {
        paths: &["migrations", "db/migrate", "prisma/migrations", "alembic/versions"],
        verdict: "delete = \"ask\"",
        reason: "Migrations may have been applied already.",
    },
    StarterRule {
        paths: &[".github/workflows", ".gitlab-ci.yml", ".circleci", "Jenkinsfile"],
        verdict: "write = \"ask\"",
        reason: "CI runs this with the project's credentials.",
    },
    StarterRule {
        paths: &["Cargo.lock", "package-lock.json", "pnpm-lock.yaml", "yarn.lock", "uv.lock", "poetry.lock", "go.sum"],
        verdict: "delete = \"ask\"",
        reason: "It pins the dependencies.",
    },
    StarterRule {
        paths: &["data", "datasets"],
        verdict: "delete = \"ask\"",
        reason: "Data is often not in version control.",
    },
];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    workspace: WorkspaceArg,
}

pub fn run(args: Args) -> Exit {
    live::require_outside("init")?;
    let (places, workspace) = args.workspace.resolve()?;
    let mut text = HEAD.to_owned();
    for StarterRule { paths, verdict, reason } in STARTER_RULES {
        let found: Vec<String> =
            paths.iter().filter(|path| workspace.join(path).exists()).map(|path| format!("\"./{path}\"")).collect();
        if !found.is_empty() {
            text += &format!("\n[[path]]\nmatch = [{}]\n{verdict}\nreason = \"{reason}\"\n", found.join(", "));
        }
    }
    let note = if text == HEAD { " The presets cover all that was found here, so it has no rules yet." } else { "" };
    let path = workspace.child(WORKSPACE_POLICY);
    let written = std::fs::File::create_new(&path).and_then(|mut file| file.write_all((text + TAIL).as_bytes()));
    if let Err(cause) = written {
        let problem = Problem::plain(format_args!("cannot create {}", path.display())).because(cause);
        bail!(if path.lstat().is_ok() { problem.with_advice("edit that one, or remove it first") } else { problem });
    }
    print(format_args!("Wrote {}.{note}", inert(&*path)))?;
    let configs = pi_configs(&places);
    if !configs.is_empty() {
        let options =
            Process::command_line(configs.iter().flat_map(|config| ["--policy".as_ref(), config.as_os_str()]));
        print(format_args!(
            "There is a config of pi-permission-system, which pathward reads as it is. To use it:\n  pathward run {} -- pi\n\
             Then remove that extension from pi, or both will ask.",
            inert(options)
        ))?;
    }
    Ok(0)
}
